import asyncio
import base64
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sandbox.kubelet import containers
from kuberay_nb._sandbox.kubelet.containers import Log
from kuberay_nb._sandbox.kubelet.device_plugin import Chips
from kuberay_nb._sandbox.kubelet.inside.sitecustomize import refusal, relocated
from kuberay_nb._sandbox.kubelet.volumes import MountedVolume, Mounts, files_of


@pytest.mark.parametrize(
    ("image", "pulls"),
    [
        ("rayproject/ray", True),
        ("rayproject/ray:2.52.0-py310", True),
        ("rayproject/ray:2.61.0-py311-tpu", True),
        ("rayproject/ray:nightly-py312-cu128-aarch64", True),
        ("localhost:5000/team/app:v1", True),
        ("busybox@sha256:" + "0" * 64, True),
        ("rayproject/ray:2.61", False),
        ("docker.io/rayproject/ray:typo", False),
        ("registry.invalid/app", False),
        ("registry.example.com:5000/app:1", False),
    ],
)
def test_which_images_pull(image, pulls):
    assert containers.is_valid_image(image)
    assert (containers.pull_error(image) is None) == pulls


@pytest.mark.parametrize("image", ["Ray", "ray:", "<your image>", "a//b"])
def test_malformed_image_names(image):
    assert not containers.is_valid_image(image)


def resolve(**container):
    async def read(plural, name):
        secret = {"data": {"key": base64.b64encode(b"hidden").decode()}}
        return secret if (plural, name) == ("secrets", "s") else None

    pod = {"metadata": {"namespace": "ml", "labels": {"a.b/c": "x"}}, "status": {"hostIP": "ip"}}
    return asyncio.run(containers.resolve_env(pod, container, read))


def test_variables_resolve_in_order():
    assert resolve(
        envFrom=[{"prefix": "S_", "secretRef": {"name": "s"}}],
        resources={"limits": {"cpu": "1500m"}},
        env=[
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": "A", "value": "$(IP):1 $(L) $$(IP)"},
            {"name": "L", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['a.b/c']"}}},
            {"name": "C", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
            {
                "name": "O",
                "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k", "optional": True}},
            },
        ],
    ) == {"S_key": "hidden", "IP": "ip", "A": "ip:1 $(L) $(IP)", "L": "x", "C": "2"}


def test_a_missing_key_is_named():
    with pytest.raises(containers.ConfigError, match="couldn't find key k in Secret ml/s"):
        resolve(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}])


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/spill/objects", "/disk/sub/objects"),
        ("/spill/inner/x", "/scratch/x"),
        ("/spillover", "/root/spillover"),
        ("/spill/../../../etc", "/root/etc"),
        ("//spill", "/disk/sub"),
    ],
)
def test_a_path_lies_in_its_deepest_mount_and_never_outside_the_pod(path, expected):
    volumes = {"disk": MountedVolume(Path("/disk")), "scratch": MountedVolume(Path("/scratch"))}
    container = {
        "volumeMounts": [
            {"name": "disk", "mountPath": "/spill/", "subPath": "sub"},
            {"name": "scratch", "mountPath": "/spill/inner"},
        ]
    }
    assert Mounts({}, volumes, Path("/root")).locate(container, path) == Path(expected)


def test_the_ephemeral_storage_limit_counts_the_containers_own_files(tmp_path):
    spec = {"containers": [{"resources": {"limits": {"ephemeral-storage": "512"}}}] * 2}
    mounts = Mounts(spec, {}, tmp_path)
    (tmp_path / "a").write_bytes(bytes(1024))
    assert mounts.overflow() is None
    (tmp_path / "b").write_bytes(b"1")
    assert "exceeds the total limit of containers 1Ki" in mounts.overflow()


CHIPS = Chips(Slice("v6e", "4x4"), 4, "node", "ml", "pod", "ray-worker")


def readings(held, idle=()):
    families = text_string_to_metric_families(CHIPS.metrics(held, idle, host_index=2, now=7))
    return {
        family.name: {
            int(sample.labels["accelerator_id"].split("-")[1]): sample.value
            for sample in family.samples
        }
        for family in families
    }


def test_idle_chips_read_zero_and_have_no_runtime_series():
    zeros = dict.fromkeys(range(4), 0)
    assert readings([]) == {"tensorcore_utilization": zeros, "memory_bandwidth_utilization": zeros}


def test_only_held_chips_are_busy_and_runtime_series_count_across_the_slice():
    page = readings([1])
    assert [chip for chip, value in page["tensorcore_utilization"].items() if value] == [1]
    assert list(page["duty_cycle"]) == [8, 9, 10, 11]
    assert 0 == page["memory_used"][8] < page["memory_used"][9] < page["memory_total"][9]


def test_a_chip_whose_process_sleeps_is_idle_and_keeps_its_memory():
    page = readings([0, 1], idle=[1])
    assert [chip for chip, value in page["tensorcore_utilization"].items() if value] == [0]
    assert page["duty_cycle"][9] == 0 < page["memory_used"][9]


def test_the_plugins_variables_describe_the_slice():
    assert CHIPS.variables().items() >= {
        ("TPU_ACCELERATOR_TYPE", "v6e-16"),
        ("TPU_HOST_BOUNDS", "2,2,1"),
    }


@pytest.mark.parametrize(
    ("field", "value", "refused"),
    [
        ("working_dir", "gcs://_ray_pkg_1.zip", False),
        ("env_vars", {"A": "https://host.invalid"}, False),
        ("pip", [], False),
        ("working_dir", "https://host.invalid/a.zip", True),
        ("py_modules", ["gcs://a.zip", "gs://bucket/b.zip"], True),
        ("uv", ["emoji"], True),
        ("conda", "base", True),
    ],
)
def test_which_runtime_envs_are_refused(field, value, refused):
    assert (refusal(field, value) is not None) == refused


def test_a_long_log_keeps_its_end():
    log = Log()
    log.write("\n".join(map(str, range(10_005))))
    assert log.after(0)[0][1] == "5"
    assert [text for _, text in log.after(10_003)] == ["10003", "10004"]
    assert log.after(log.written) == []


def test_a_volume_has_only_the_listed_keys():
    found = {"kind": "ConfigMap", "data": {"a": "1", "b": "2"}, "binaryData": {"c": "AA=="}}
    assert files_of({}, found) == {"a": b"1", "b": b"2", "c": b"\0"}
    assert files_of({"items": [{"key": "a", "path": "x/a.py"}]}, found) == {"x/a.py": b"1"}
    with pytest.raises(KeyError):
        files_of({"items": [{"key": "z", "path": "z"}]}, found)


def test_only_whole_mount_paths_are_rewritten():
    line = "PATH=/code:/code2 python /code/a.py /my/code ./code"
    assert relocated(line, {"/code": "/x"}) == "PATH=/x:/code2 python /x/a.py /my/code ./code"
