import json

import pytest

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._sandbox.crds import built_in_crds, read_crds
from tests.support.shared import CRDS, needs_public_files


def outline(schema, path=()):
    """Each field's type and default, and whether it is required."""
    found = {}
    children = {**schema.get("properties", {})}
    children.update({k: schema[k] for k in ("items", "additionalProperties") if k in schema})
    for name, child in children.items():
        traits = [child.get(key) for key in ("type", "default")]
        found[(*path, name)] = (*traits, name in schema.get("required", []))
        found.update(outline(child, (*path, name)))
    return found


@needs_public_files
def test_the_built_in_crds_agree_with_kuberays(kubectl):
    core = json.loads(kubectl("get", "--raw", "/openapi/v3/api/v1"))["components"]["schemas"]
    real = {crd["metadata"]["name"]: crd["spec"]["versions"][0] for crd in read_crds(CRDS)}
    for crd in built_in_crds(core):
        versions = crd["spec"]["versions"][0], real[crd["metadata"]["name"]]
        ours, theirs = (
            outline(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
            for version in versions
        )
        # KubeRay's generator and Kubernetes describe two corners of the core types differently.
        differing = [path for path in ours if ours[path] != theirs.get(path)]
        assert [path for path in differing if {"azureDisk", "loadBalancer"}.isdisjoint(path)] == []
        # Inside a Pod template, KubeRay knows the fields of a later Kubernetes too.
        open_ended = {"template", "submitterPodTemplate", "ingressOptions", "storage"}
        open_ended |= {"networkPolicy", "historyServerOptions"}
        assert [path for path in theirs.keys() - ours.keys() if open_ended.isdisjoint(path)] == []
        columns = [[c["name"] for c in version["additionalPrinterColumns"]] for version in versions]
        assert columns[0] == columns[1]


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / "bad.yaml").write_text("a: [")
    with pytest.raises(InvalidSpec, match=r"bad\.yaml is not valid YAML"):
        read_crds(tmp_path)
