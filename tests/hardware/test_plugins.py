import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._hardware import registry
from kuberay_nb._sizing.candidates import candidates
from kuberay_nb._sizing.cost import cost_of
from tests.support.plugin import (
    MODEL_LABEL,
    RESOURCE,
    SOURCE,
    installed,
    installed_plugin,
    plugin_node,
)

__all__ = ["installed_plugin"]

OTHERS = kn.Inventory(
    {"cpu": {"machine_type": "e2-standard-16"}, "tpu": {"tpu": "v5e 2x2"}}
)._nodes()
ACCELERATORS = [None, kn.Slice("v6e", "4x4"), kn.GPU("nvidia-l4", 2)]
OWN = {
    "env": {"A": "1"},
    "node_selector": {"team": "a"},
    "tolerations": ({"key": "team", "operator": "Exists"},),
    "annotations": {"note": "b"},
    "mounts": {"/data": kn.Claim("data")},
}


def spec_of(group):
    return kn.ClusterSpec("demo", workers=[group], ray_version="2.52.0")


def test_a_third_partys_device_reaches_candidates_manifest_and_placement(installed_plugin):
    capacity = Capacity(nodes=(*OTHERS, plugin_node("npu-0"), plugin_node("npu-1")))
    (candidate,) = candidates(kn.Request(chips=8, hbm="40Gi", require=["npu"]), capacity)
    assert candidate.accelerator == installed_plugin.with_count(4)
    assert (candidate.replicas, candidate.free, candidate.price_per_hour) == (2, 2, None)

    spec = spec_of(candidate.group("npu"))
    pod = spec.workers[0].pod_template["spec"]
    assert pod["nodeSelector"] == {MODEL_LABEL: "x1"}
    assert pod["tolerations"] == [{"key": RESOURCE, "operator": "Exists", "effect": "NoSchedule"}]
    assert pod["containers"][0]["resources"]["limits"][RESOURCE] == "4"
    assert {"name": "ACME_CHIPS", "value": "4"} in pod["containers"][0]["env"]
    assert not [finding for finding in kn.check(spec) if finding.severity == "error"]

    placement = place(spec.to_manifest(), capacity, namespace="default")
    assert placement.fits is True
    assert placement.layout["npu-0"] == placement.layout["npu-1"] == {"npu": 1}
    too_many = spec.replace_group("npu", replicas=3).to_manifest()
    assert place(too_many, capacity, namespace="default").fits is False


def test_a_device_reads_back_and_rebuilds(installed_plugin):
    device = installed_plugin.with_count(2)
    spec = spec_of(kn.WorkerGroup("npu", accelerator=device, **OWN))
    assert kn.ClusterSpec.from_manifest(spec.to_manifest()).workers[0].accelerator == device
    scope, source = {}, spec.to_python()
    exec(source, scope)
    assert scope["spec"] == spec
    assert "kn.Device(" in source
    assert "ACME_CHIPS" not in source
    assert pickle.loads(pickle.dumps(device)) == device


def test_other_options_neither_show_nor_drop_what_the_device_needs(installed_plugin):
    plain = kn.WorkerGroup("npu", accelerator=installed_plugin)
    group = plain.replace(**OWN)
    assert {keyword: getattr(group, keyword) for keyword in OWN} == OWN
    assert group.replace(**dict.fromkeys(OWN.keys() - {"mounts"})) == plain.replace(
        mounts=OWN["mounts"]
    )
    assert group.replace(env={"ACME_CHIPS": "9"}).env == {"ACME_CHIPS": "9"}


@pytest.mark.parametrize("other", ACCELERATORS, ids=repr)
@pytest.mark.parametrize("own", [{}, OWN], ids=["bare", "with options"])
def test_changing_the_accelerator_leaves_nothing_behind(installed_plugin, other, own):
    def content(group):
        return sorted(re.findall(r"[\w./$():-]+", repr(group.to_manifest())))

    with_device = kn.WorkerGroup("g", accelerator=installed_plugin, **own)
    with_other = kn.WorkerGroup("g", accelerator=other, **own)
    assert with_device.replace(accelerator=other).accelerator == other
    assert content(with_device.replace(accelerator=other)) == content(with_other)
    assert content(with_other.replace(accelerator=installed_plugin)) == content(with_device)


def test_another_count_rewrites_what_depends_on_it(installed_plugin):
    four = installed_plugin.with_count(4)
    group = kn.WorkerGroup("g", accelerator=installed_plugin)
    assert group.replace(accelerator=four) == kn.WorkerGroup("g", accelerator=four)


def test_a_device_is_priced_only_by_its_plugin_or_the_user(installed_plugin):
    spec = spec_of(kn.WorkerGroup("npu", accelerator=installed_plugin.with_count(2)))
    assert [line.item for line in cost_of(spec).not_priced] == ["acme-x1 device"]
    priced = cost_of(spec, kn.Prices(gpu={"acme-x1": 1.5}))
    assert priced.per_hour - cost_of(spec).per_hour == pytest.approx(3)


def test_a_plugins_trait_is_enforced_by_selectors(installed_plugin):
    fast = plugin_node("fast-0", pool="fast", more_labels={"example.com/link": "fast"})
    capacity = Capacity(nodes=(plugin_node(), fast))
    for keyword, pool in (("require", "fast"), ("forbid", "npu")):
        (found,) = candidates(kn.Request(chips=4, **{keyword: ["fast-link"]}), capacity)
        assert list(found.group("g").node_selector.values()) == [pool]


def test_the_example_in_the_docs_works(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "extend.md").read_text(encoding="utf-8")
    with installed(tmp_path, re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]):
        spec = spec_of(kn.WorkerGroup("npu", accelerator=registry.device_of(plugin_node())))
        assert [line.per_hour for line in cost_of(spec).lines if "acme" in line.item] == [6]
        assert registry.broken() == ()


def test_without_its_plugin_a_device_is_refused_and_its_manifest_kept(tmp_path):
    with installed(tmp_path, SOURCE):
        device = registry.device_of(plugin_node())
        group = kn.WorkerGroup("npu", accelerator=device)
    with pytest.raises(kn.InvalidSpec, match="Install its plugin"):
        kn.WorkerGroup("npu", accelerator=device)
    assert group.accelerator is None
    assert group.replace(replicas=2).pod_template == group.pod_template
    assert (
        "no plugin recognizes" in candidates(kn.Request(), Capacity(nodes=(plugin_node(),))).reason
    )


def test_the_built_in_devices_are_slices_and_gpus():
    groups = [kn.WorkerGroup("g", accelerator=device) for device in registry.catalog()]
    assert {type(group.accelerator) for group in groups} == {kn.Slice, kn.GPU}
    assert registry.broken() == ()


def test_part_of_a_gpu_has_no_known_memory():
    (node,) = kn.Inventory({"l4": {"machine_type": "g2-standard-24"}})._nodes()
    shared = {**node.labels, "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}
    assert registry.device_of(node).hbm == "24Gi"
    assert registry.device_of(replace(node, labels=shared)).hbm is None


def overriding(method, body):
    return f"{SOURCE}\nAcme.{method} = lambda self, *given: {body}\n"


BROKEN = {
    "missing import": ("import not_installed", "loading", False),
    "syntax": ("def", "loading", False),
    "exit": ("raise SystemExit(3)", "loading", False),
    "wrong type": ("Acme = 3", "loading", False),
    "wrong class": ("class Acme: pass", "loading", False),
    "no recognize": (f"{SOURCE}\ndel Acme.recognize, Acme.traits", "recognize()", False),
    "raises": (overriding("recognize", "1 / 0"), "recognize()", False),
    "not a device": (overriding("recognize", "'x1'"), "recognize()", False),
    "claims every node": (overriding("recognize", "x1(77)"), "recognize()", False),
    "traits as text": (overriding("traits", "'npu'"), "traits()", True),
    "traits as numbers": (overriding("traits", "[1]"), "traits()", True),
    "no traits": (overriding("traits", "None"), "traits()", True),
    "catalog of text": (overriding("catalog", "['x1']"), "catalog()", True),
    **{
        f"template {body}": (overriding("pod_template", body), "pod_template()", False)
        for body in (
            *("None", "{'env': []}", "{'spec': 1}", "{'spec': {'x': object()}}"),
            "{'spec': {'containers': [{'env': {'A': '1'}}]}}",
            "{'spec': {'containers': [{'name': 'sidecar'}]}}",
        )
    },
}


@pytest.mark.parametrize(("source", "step", "has_device"), BROKEN.values(), ids=list(BROKEN))
def test_a_broken_plugin_is_reported_once_and_skipped(tmp_path, caplog, source, step, has_device):
    capacity = Capacity(nodes=(*OTHERS, plugin_node()))
    with installed(tmp_path, source):
        for _ in range(2):
            found = candidates(kn.Request(chips=4), capacity)
        assert found[0].group("g").accelerator == kn.Slice("v5e", "2x2")
        assert len(found) == 1 + has_device
        (report,) = [line for line in registry.broken() if f"'acme' failed in {step}" in line]
        assert report in found.reason
        assert caplog.messages.count(report) == 1


def test_one_plugin_cannot_displace_another(tmp_path, installed_plugin):
    with installed(tmp_path / "other", SOURCE, module="other", name="tpu"):
        assert "name of another plugin" in registry.broken()[0]
        assert registry.device_of(OTHERS[-1]).name == "v5e-2x2"
        assert registry.device_of(plugin_node()).name == "acme-x1"


def test_plugins_load_on_first_use(tmp_path, installed_plugin):
    script = (
        "import sys, kuberay_nb as kn; kn.WorkerGroup('cpu'); assert 'acme_npu' not in sys.modules;"
        "kn.WorkerGroup('gpu', accelerator=kn.GPU(None)); assert 'acme_npu' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "site-packages", check=True)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"name": "it's"}, "cannot name a device"),
        ({"resource": "cpu"}, "not an extended resource"),
        ({"count": 0}, "device count"),
        ({"hbm": 48}, "with its unit"),
        ({"price_per_hour": "1"}, "US dollars"),
        ({"selector": {"a": "b c"}}, "not a Kubernetes label"),
    ],
)
def test_a_wrong_device_says_why(keywords, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        kn.Device(**{"name": "x1", "resource": RESOURCE, **keywords})
