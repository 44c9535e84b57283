"""The manual's JAX programs, unchanged, on the eight chips of a slice of two hosts."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import kuberay_nb as kn

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")]

MANUAL = Path(__file__).parents[3] / "docs" / "run-code.md"


def save_example(folder, holding):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [program] = [block for block in blocks if holding in block]
    (folder / "train.py").write_text(program)


def test_jax_adds_up_across_hosts_and_again_in_the_same_pods(cluster, tmp_path):
    save_example(tmp_path, "jax.distributed.initialize()")
    for _ in range(2):
        job = cluster.submit("python train.py", on="tpu", working_dir=tmp_path)
        job.wait(timeout=240)
        assert [job.logs(host=host).splitlines()[-1] for host in (0, 1)] == ["8.0", "8.0"]


@pytest.mark.parametrize("failure", ["raise ValueError", "sys.exit"])
def test_a_host_that_fails_ends_the_job_while_the_other_waits_for_it(cluster, tmp_path, failure):
    (tmp_path / "train.py").write_text(
        "import jax, sys, time\n"
        "jax.distributed.initialize()\n"
        f"if jax.process_index(): {failure}('no shard')\n"
        "time.sleep(3600)\n"
    )
    job = cluster.submit("python train.py", on="tpu", working_dir=tmp_path)
    try:
        with pytest.raises(kn.JobFailed, match="no shard"):
            job.wait(timeout=240)  # less than JAX waits at exit
    finally:
        job.stop()


def test_a_jax_trainer_takes_the_slice(cluster, tmp_path):
    save_example(tmp_path, "JaxTrainer(")
    job = cluster.submit("python train.py", working_dir=tmp_path)
    try:
        job.wait(timeout=240)
    finally:
        job.stop()
    assert "chips: 8.0" in job.logs()
