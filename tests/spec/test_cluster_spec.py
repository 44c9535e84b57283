import copy
import pickle
import re
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
import yaml

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import CONTAINER, dig, env_value
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import Head, WorkerGroup

PYTHON = f"py{sys.version_info.major}{sys.version_info.minor}"
TPU = WorkerGroup("tpu", accelerator=Slice("v6e", "4x4"))
WORKERS = [TPU, WorkerGroup("gpu", accelerator=GPU("nvidia-l4")), WorkerGroup("own", image="my:1")]


def design(**options):
    return ClusterSpec(**{"name": "demo", "workers": WORKERS, "ray_version": "2.61.0", **options})


def auth_modes(spec):
    containers = [dig(group.to_manifest(), *CONTAINER) for group in (spec.head, *spec.workers)]
    return {env_value(container, "RAY_AUTH_MODE") for container in containers}


def test_images_match_this_kernel():
    spec = design(ray_version=None)
    assert spec.ray_version == metadata.version("ray")
    image = f"rayproject/ray:{spec.ray_version}-{PYTHON}"
    assert [g.image for g in (spec.head, *spec.workers)] == [image, image, f"{image}-gpu", "my:1"]


def test_the_version_comes_from_a_ray_images_tag():
    assert ClusterSpec("a", image="mirror.example/ray:2.46.0-py310").ray_version == "2.46.0"
    assert ClusterSpec("a", image="my/app:2.1.0").ray_version == metadata.version("ray")
    assert design().replace(image="rayproject/ray:2.55.1").ray_version == "2.55.1"


def test_building_a_spec_imports_nothing_heavy():
    code = (
        "import sys; from kuberay_nb._spec.cluster import ClusterSpec; ClusterSpec('a');"
        "print(*{'ray', 'yaml', 'kubernetes', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_token_is_the_default_where_ray_has_one():
    assert design().to_manifest()["spec"]["authOptions"] == {"mode": "token"}
    assert auth_modes(design()) == {None}
    assert design(ray_version="2.51.0").auth is None


def test_no_auth_reaches_every_ray_container():
    spec = design(auth=None).replace(workers=[*WORKERS, WorkerGroup("more", max_replicas=2)])
    assert auth_modes(spec) == {"disabled"}
    assert "authOptions" not in spec.to_manifest()["spec"]
    autoscaler = spec.to_manifest()["spec"]["autoscalerOptions"]
    assert env_value(autoscaler, "RAY_AUTH_MODE") == "disabled"


def test_a_range_of_replicas_switches_the_autoscaler_on():
    assert not design().replace_group("tpu", replicas=2).autoscaling
    assert design().replace_group("tpu", max_replicas=2).autoscaling
    assert not design(autoscaling=False).replace_group("tpu", max_replicas=2).autoscaling


@pytest.mark.parametrize(
    ("keyword", "value", "usual"),
    [
        ("name", "other", "demo"),
        ("namespace", "team-a", None),
        ("labels", {"team": "ml"}, None),
        ("ray_version", "2.55.1", "2.61.0"),
        ("image", "my/app:3", None),
        ("auth", None, "token"),
        ("autoscaling", True, None),
        ("service_account", "trainer", None),
    ],
)
def test_replacing_an_option_equals_designing_with_it(keyword, value, usual):
    spec = design(**{keyword: value})
    assert getattr(spec, keyword) == value
    assert design().replace(**{keyword: value}) == spec != design()
    assert spec.replace(**{keyword: usual}) == design()


def test_groups_can_be_copied_renamed_removed_and_moved():
    spec = design(auth=None, service_account="old", ray_version="2.55.1")
    twice = spec.replace(workers=[*spec.workers, spec.group("tpu").replace(name="copy")])
    assert twice.replace_group("copy", name="tpu-2").group("tpu-2").accelerator == TPU.accelerator
    assert twice.replace(workers=twice.workers[:-1]) == spec
    assert design(workers=spec.workers, head=spec.head) == design()
    assert design().replace_group("head", cpu=4) == design(head=Head(cpu=4))


def test_a_spec_is_an_immutable_value():
    spec = design()
    spec.to_manifest()["spec"].clear()
    spec.head.pod_template["spec"].clear()
    with pytest.raises(AttributeError, match="replace"):
        spec.head.cpu = 3
    assert {spec, design(), copy.deepcopy(spec), pickle.loads(pickle.dumps(spec))} == {design()}


def test_a_repr_shows_no_env_value_or_start_parameter():
    group = WorkerGroup("g", env={"KEY": "marker"}, ray_start_params={"redis-password": "marker"})
    shown = repr(design(workers=[group], head=Head(env={"KEY": "marker"})))
    assert "KEY" in shown
    assert "marker" not in shown


def test_yaml_quotes_what_kubernetes_would_not_read_as_text():
    values = ["1e-4", "y", "N", "0o17", "089", "on", "1.10"]
    spec = design(head=Head(env={f"V{at}": value for at, value in enumerate(values)}))
    assert all(f"value: '{value}'\n" in spec.to_yaml() for value in values)
    assert ClusterSpec.from_manifest(yaml.safe_load(spec.to_yaml())) == spec


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"name": "My_Cluster"}, "'my-cluster'"),
        ({"name": "1st"}, "start with a letter"),
        ({"name": "a" * 42}, "at most 41"),
        ({"name": "a" * 54, "workers": []}, "at most 53"),
        ({"worker": []}, "Did you mean 'workers'"),
        ({"workers": TPU}, "list of groups"),
        ({"workers": [TPU, TPU]}, "2 worker groups are named 'tpu'"),
        ({"head": TPU}, "Head(...)"),
        ({"ray_version": 2.5}, "as text"),
        ({"ray_version": "2.46.0", "auth": "token"}, "auth=None"),
        ({"auth": True}, "'token' or None"),
    ],
)
def test_a_bad_argument_names_the_fix(options, says):
    with pytest.raises(InvalidSpec, match=re.escape(says)):
        design(**options)


def test_an_unknown_group_suggests_a_known_one():
    with pytest.raises(InvalidSpec, match="Did you mean 'tpu'"):
        design().replace_group("tpus", replicas=2)


def test_a_development_version_moves_the_image_to_nightly_and_back():
    stable, nightly = (ClusterSpec("a", ray_version=v) for v in ("2.61.0", "3.0.0.dev0"))
    assert stable.replace(ray_version="3.0.0.dev0").image == nightly.image
    assert nightly.replace(ray_version="2.61.0").image == stable.image


@pytest.mark.parametrize(
    ("python", "ray", "tag"),
    [
        (13, "2.54.0", "py313"),
        (13, "2.53.0", "py312"),
        (14, "2.9.0", "py311"),
        (10, "2.9.0", "py310"),
    ],
)
def test_the_default_image_is_one_that_ray_publishes(monkeypatch, python, ray, tag):
    kernel = SimpleNamespace(version_info=SimpleNamespace(minor=python))
    monkeypatch.setattr("kuberay_nb._spec.images.sys", kernel)
    expected = f"rayproject/ray:{ray}-{tag}"
    assert ClusterSpec("demo", ray_version=ray).image == expected
    newest = ClusterSpec("demo", ray_version="2.61.0", auth=None)
    assert newest.replace(ray_version=ray).image == expected
