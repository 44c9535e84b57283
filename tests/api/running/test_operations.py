import pytest

import kuberay_nb as kn

pytestmark = pytest.mark.slow


def test_a_worker_joins_real_ray_restarts_and_leaves(cluster, capsys):
    before = cluster.spec
    grown = before.replace(workers=[*before.workers, kn.WorkerGroup("extra", replicas=0)])

    def extra():
        cluster.wait(quiet=True)
        return list(cluster.pods().query("group == 'extra'").pod)

    try:
        cluster.apply(grown)
        cluster.scale("extra", 1)
        [first] = extra()
        cluster.follow_logs(first, container="wait-gcs-ready")
        assert "GCS is ready" in capsys.readouterr().out

        lines = cluster._log(first, None, raw=False).follow(tail=1)
        assert next(lines)
        cluster.apply(cluster.spec.replace_group("extra", env={"RUN": "2"}), restart=True)
        list(lines)  # it ends with the container
        [second] = extra()
        assert second != first

        cluster.remove_workers(second)
        assert extra() == []
    finally:
        cluster.apply(cluster.spec.replace(workers=before.workers))
        cluster.wait(quiet=True)
