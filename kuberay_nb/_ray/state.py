"""Ray's state API: its nodes, tasks, actors, workers and placement groups. Asked on demand only."""

from __future__ import annotations

from urllib.parse import urlencode

from kuberay_nb._core.manifest import dig_items
from kuberay_nb._kube.client import Object
from kuberay_nb._ray.client import RayApi

MOST_ROWS = 10_000  # Ray's own bound
_SECONDS = 20


def rows(ray: RayApi, kind: str, *, limit: int = MOST_ROWS, **equal: str) -> list[Object]:
    """The rows of one kind, in detail, whose columns equal these values. Nothing is masked."""
    query = [("detail", "1"), ("limit", str(limit)), ("timeout", str(_SECONDS))]
    for column, value in equal.items():
        query += [("filter_keys", column), ("filter_predicates", "="), ("filter_values", value)]
    answer = ray.json("GET", f"/api/v0/{kind}?{urlencode(query)}", timeout=_SECONDS + 5)
    return list(dig_items(answer, "data", "result", "result"))


def submission_ids(ray: RayApi) -> dict[str, str]:
    """Each submission's id, by the job id that Ray's rows carry for its driver."""
    jobs = ray.items("/api/jobs/")
    return {j["job_id"]: j["submission_id"] for j in jobs if j["job_id"] and j["submission_id"]}
