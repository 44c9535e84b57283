"""Ray's state API: its tables, and its nodes' log files. Asked on demand only, and never masked."""

from __future__ import annotations

from urllib.parse import urlencode

from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._kube.client import Object
from kuberay_nb._ray.client import RayApi

MOST_ROWS = 10_000  # Ray's own bound
_SECONDS = 20


def rows(
    ray: RayApi, kind: str, equal: dict[str, str], *, limit: int = MOST_ROWS, detail: bool = True
) -> tuple[list[Object], bool]:
    """The rows of one kind that have these values ("!x" is not x), and whether that is all."""
    query = [("detail", int(detail)), ("limit", limit), ("timeout", str(_SECONDS))]
    for column, value in equal.items():
        query += [("filter_keys", column), ("filter_values", value.removeprefix("!"))]
        query += [("filter_predicates", "!=" if value.startswith("!") else "=")]
    answer = ray.json("GET", f"/api/v0/{kind}?{urlencode(query)}", timeout=_SECONDS + 5)
    table = dig_mapping(answer, "data", "result")
    found = list(dig(table, "result", default=[]))
    is_cut = table.get("total", 0) > table.get("num_after_truncation", 0)
    return found, len(found) < limit and not is_cut


def log_names(ray: RayApi, node_id: str, glob: str, *, timeout: int = _SECONDS) -> list[str]:
    query = urlencode({"node_id": node_id, "glob": glob, "timeout": timeout})
    answer = ray.json("GET", f"/api/v0/logs?{query}", timeout=timeout + 5)
    return [name for names in dig_mapping(answer, "data", "result").values() for name in names]


def log_file(ray: RayApi, node_id: str, name: str, lines: int | None) -> bytes:
    """The last lines of a node's log file, or all."""
    query = {"node_id": node_id, "filename": name, "lines": lines or -1, "format": "text"}
    return ray.request("GET", f"/api/v0/logs/file?{urlencode(query)}")
