import json
from pathlib import Path

import pytest

from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._sandbox.kubelet.containers import Crash
from kuberay_nb._sandbox.kubelet.ray_settings import (
    PORT_NAMES,
    RaySettings,
    StartLine,
    check_memory,
    read_start_line,
    script_of,
)

GENERATED = {"KUBERAY_GEN_RAY_START_CMD": """ray start  --head  --resources='{"TPU":4}' """}
WHOLE = ("--head", '--resources={"TPU":4}')


def words(script, **variables):
    line = read_start_line({"command": ["/bin/bash", "-c", "--"], "args": [script]}, variables)
    return line and line.words


def settings(*flags):
    ports = {name: 20_000 + index for index, name in enumerate(PORT_NAMES)}
    return RaySettings(StartLine(flags), ports, 30_000, Path("/links"))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("""ulimit -n ${N:-65536}; ray start  --head  --resources='{"TPU":4}' """, WHOLE),
        ('ray start --head --resources="{\\"TPU\\":4}" && echo "it\'s', WHOLE),
        ('ray start --resources={"TPU":4}', ("--resources={TPU:4}",)),
        ("ray start \\\n --head 2>&1 | tee log", ("--head",)),
        ("ray start --head\nsleep 1", ("--head",)),
        ("ray start --a=$CPUS --b=$(CPUS) --c='$CPUS'", ("--a=2", "--b=2", "--c=$CPUS")),
        ("eval $KUBERAY_GEN_RAY_START_CMD", WHOLE),
        ("echo hi; $(KUBERAY_GEN_RAY_START_CMD)", WHOLE),
        ("echo hi; $KUBERAY_GEN_RAY_START_CMD", ("--head", """--resources='{"TPU":4}'""")),
        ("sleep infinity", None),
    ],
)
def test_the_line_is_split_as_bash_would(script, expected):
    assert words(script, CPUS="2", **GENERATED) == expected


@pytest.mark.parametrize(
    "options", [["-c"], ["-lc", "--"], ["-ce", "--"], ["-o", "pipefail", "-c"]]
)
def test_a_shell_may_have_other_options(options):
    container = {"command": ["bash", *options], "args": [GENERATED["KUBERAY_GEN_RAY_START_CMD"]]}
    assert read_start_line(container, {}).words == WHOLE


def test_a_command_without_a_shell_keeps_its_words():
    assert read_start_line({"command": ["ray", "start"], "args": list(WHOLE)}, {}).words == WHOLE


@pytest.mark.parametrize("program", ["python", "bash"])
def test_a_script_in_a_jobs_entrypoint_is_not_the_containers(program):
    container = {"command": ["ray", "job", "submit", "--", program, "-c", "a b"]}
    assert script_of(container, {}) == f"ray job submit -- {program} -c 'a b'"


def test_a_shell_runs_only_the_first_word_after_its_options():
    container = {"command": ["tini", "--", "bash", "-c"], "args": ["ray", "start", "--head"]}
    assert read_start_line(container, {}) is None


def test_the_autoscalers_line_is_found_in_its_variable():
    container = {"command": ["bash", "-c"], "args": ["true; $KUBERAY_GEN_AUTOSCALER_START_CMD"]}
    variables = {"KUBERAY_GEN_AUTOSCALER_START_CMD": "ray kuberay-autoscaler --cluster-name a"}
    line = read_start_line(container, variables, "kuberay-autoscaler")
    assert line.words == ("--cluster-name", "a")
    assert read_start_line(container, variables) is None


def test_an_open_quote_crashes():
    with pytest.raises(Crash, match="unexpected EOF"):
        words("ray start --resources='{")


def test_the_spill_directory_follows_rays_precedence():
    config = json.dumps({"type": "filesystem", "params": {"directory_path": ["/env"]}})
    variables = {"RAY_object_spilling_config": config}
    assert StartLine(()).spill_directory({}) is None
    assert StartLine(()).spill_directory(variables) == "/env"
    assert StartLine(("--object-spilling-directory", "/f")).spill_directory(variables) == "/f"


@pytest.mark.parametrize(
    ("flags", "cpus", "store"),
    [
        ([], 1, 100 * MIB),
        (["--num-cpus=0", f"--object-store-memory={200 * MIB}"], 0, 200 * MIB),
        (["--num-cpus=180", f"--object-store-memory={60 * GIB}"], 1, 512 * MIB),
    ],
)
def test_ray_is_scaled_down(flags, cpus, store):
    assert (settings(*flags).cpus, settings(*flags).store_bytes) == (cpus, store)


def test_a_manifest_cannot_point_ray_at_this_machines_files_or_another_host():
    config = json.dumps({"object_spilling_directory": "/theirs", "max_io_workers": 2})
    chosen = settings(
        *("--head", "--dashboard-host=0.0.0.0", "--plasma-directory=/theirs"),
        *("--temp-dir=/theirs", f"--system-config={config}"),
    )
    flags = chosen.flags(own_spill_directory=False)
    assert not [flag for flag in flags if "theirs" in flag or "0.0.0.0" in flag]
    assert '--system-config={"max_io_workers": 2}' in flags
    names = ["RAY_REDIS_ADDRESS", "http_proxy", "LD_PRELOAD", "PATH", "RAY_AUTH_MODE", "MINE"]
    variables = chosen.environment(dict.fromkeys(names, "theirs"), spare_token="t", dead_end="x")
    assert [name for name, value in variables.items() if value == "theirs"] == ["MINE"]
    assert variables["RAY_AUTH_TOKEN"] == "t"


def test_a_moved_dashboard_port_is_the_one_forwarded():
    assert {9999, 8265} & settings("--dashboard-port=9999").pod_ports.keys() == {9999}


def test_memory_limits():
    limited = {"resources": {"limits": {"memory": "512Mi"}}}
    check_memory(StartLine(()), limited)
    with pytest.raises(Crash, match="object store memory size is greater"):
        check_memory(StartLine((f"--object-store-memory={GIB}",)), limited)
    with pytest.raises(Crash) as crash:
        check_memory(StartLine(("--head",)), limited)
    assert crash.value.exit.reason == "OOMKilled"
