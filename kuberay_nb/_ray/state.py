"""Ray's state API: its nodes, tasks, actors, workers and placement groups. Asked on demand only."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import urlencode

from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.client import Object
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.metrics import RayNode

MOST_ROWS = 10_000  # Ray's own bound
_SECONDS = 20


def rows(ray: RayApi, kind: str, *, limit: int = MOST_ROWS, **equal: str) -> list[Object]:
    """The rows of one kind, in detail, that have these values ("!x" is not x). Not masked."""
    query = [("detail", "1"), ("limit", str(limit)), ("timeout", str(_SECONDS))]
    for column, value in equal.items():
        query += [("filter_keys", column), ("filter_values", value.removeprefix("!"))]
        query += [("filter_predicates", "!=" if value.startswith("!") else "=")]
    answer = ray.json("GET", f"/api/v0/{kind}?{urlencode(query)}", timeout=_SECONDS + 5)
    return list(dig(answer, "data", "result", "result", default=[]))


def submission_ids(ray: RayApi) -> dict[str, str]:
    """Each submission's id, by the job id that Ray's rows carry for its driver."""
    jobs = ray.items("/api/jobs/")
    return {j["job_id"]: j["submission_id"] for j in jobs if j["job_id"] and j["submission_id"]}


def pods_of_nodes(ray: RayApi, summaries: Iterable[RayNode]) -> dict[str, str]:
    """The Pod of each node, living or dead, by the node's id."""
    at = {pod.ip: pod.name for pod in ray.cluster.state.pods}
    return {
        node.node_id: pod
        for node in (summary.raylet for summary in summaries)
        if (pod := node.instance_id or at.get(node.node_manager_address))
    }


def worker_errors(ray: RayApi, node_id: str, worker_id: str) -> str:
    """The end of what a worker wrote to standard error. Nothing is masked."""
    query = {"node_id": node_id, "glob": f"worker-{worker_id}-*.err", "timeout": "5"}
    listed = ray.json("GET", f"/api/v0/logs?{urlencode(query)}", timeout=10)
    for name in dig(listed, "data", "result", "worker_err", default=[]):
        query = {"node_id": node_id, "filename": name, "lines": "300", "format": "text"}
        return ray.request("GET", f"/api/v0/logs/file?{urlencode(query)}").decode(errors="replace")
    return ""
