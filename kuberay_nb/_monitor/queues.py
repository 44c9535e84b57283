"""Read Kueue's objects, as far as the user's rights allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

from kuberay_nb._core.errors import Error, Forbidden, NotFound, Unreachable
from kuberay_nb._core.manifest import dig_items, dig_text
from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.timing import pass_on_deadline
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.queues import Queues, Workload, fault_of, is_held
from kuberay_nb._doctor.kueue.quota import cohort_of, used_by
from kuberay_nb._doctor.scheduling import is_size
from kuberay_nb._doctor.snapshot import condition, name_of
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client

KUEUE_API = "kueue.x-k8s.io"
# The kinds that tell who waits, which flavors a queue has, and all that admission depends on.
LINES = ("LocalQueue", "Workload")
FLAVORS = ("LocalQueue", "ClusterQueue", "ResourceFlavor", "Topology")
EVERYTHING = (*FLAVORS, "Workload", "Cohort", "WorkloadPriorityClass", "PriorityClass", "Namespace")

_PLURALS = {"Topology": "topologies", "WorkloadPriorityClass": "workloadpriorityclasses"}
_ROLE = "The role kuberay-nb-queues in docs/rbac-optional.yaml grants it."


@dataclass(frozen=True, kw_only=True)
class QueueRow:
    """A row of `queues()`: one resource of one flavor of a LocalQueue."""

    queue: str
    status: str
    flavor: str | None
    resource: str | None
    unit: str | None
    quota: float | None
    used: float | None
    free: float | None
    most: float | None
    waiting: int | None
    in_line: str | None
    cluster_queue: str
    cohort: str | None
    message: str | None
    missing: str | None


def read_queues(client: Client, namespace: str, kinds: Iterable[str] = EVERYTHING) -> Queues | None:
    """Read objects of these kinds, and note which could not be. None if Kueue is not installed."""
    try:
        version = dig_text(client.get(f"/apis/{KUEUE_API}"), "preferredVersion", "groupVersion")
    except NotFound:
        return None
    api = f"/apis/{version}"
    objects: dict[str, list[Field]] = {}
    unread: dict[str, str] = {}

    def read(kind: str) -> None:
        plural = _PLURALS.get(kind, f"{kind.lower()}s")
        places = {
            "Namespace": [paths.core(namespace)],
            "PriorityClass": ["/apis/scheduling.k8s.io/v1/priorityclasses"],
        }.get(kind, [f"{api}/{plural}"])
        for path in [*places, *([paths.namespaced(api, namespace, plural)] * (kind in LINES))]:
            try:
                found = client.get(path)
            except NotFound:
                found = {"items": []}  # an older Kueue has no such kind
            except Error as error:
                unread[kind] = "no right" if isinstance(error, Forbidden) else "no answer"
                continue
            items = dig_items(found, "items") if "items" in found else [found]
            objects[kind] = [Field.of(item) for item in items]
            return

    with ThreadPoolExecutor(4, "kuberay-nb queues", pass_on_deadline()) as pool:
        list(pool.map(read, kinds))
    workloads = [
        Workload.of(workload)
        for workload in objects.pop("Workload", ())
        if condition(workload, "Finished")["status"].text != "True"
    ]
    return Queues(namespace=namespace, objects=objects, workloads=workloads, unread=unread)


def list_queues(client: Client, namespace: str) -> list[QueueRow]:
    if (queues := read_queues(client, namespace, (*LINES, "ClusterQueue", "Cohort"))) is None:
        raise NotFound(
            f"Kueue is not installed in context {client.context!r}, so there are no queues. To try "
            "them locally, run `kuberay-nb sandbox up --kuberay 1.8.0 --kueue`."
        )
    if "LocalQueue" not in queues.objects:
        if queues.unread["LocalQueue"] == "no right":
            raise Forbidden(f"You may not list the LocalQueues of namespace {namespace!r}. {_ROLE}")
        raise Unreachable("The API server did not list the LocalQueues. Try again.")
    return [row for local in queues.own for row in _rows(queues, local)]


def _rows(queues: Queues, local: Field) -> Iterator[QueueRow]:
    target = local["spec", "clusterQueue"].text
    queue, node = queues.named("ClusterQueue", target), queues.tree.queues.get(target)
    is_on_hold = is_held(local) or bool(queue and is_held(queue))
    fault = fault_of(queue or local)
    knows_cohort = node is not None and not (node.parent and "Cohort" in queues.unread)
    unread = ", ".join(f"{kind}s ({why})" for kind, why in sorted(queues.unread.items()))
    # Without the ClusterQueue, only this namespace's share of it is known.
    used = used_by(queue or local)
    for key in (node.quotas if node else used) or [None]:
        quota = free = most = None
        size = GIB if key and is_size(key[1]) else 1
        if node and key:
            quota = node.quota(key)
            if knows_cohort:
                free, most = node.free(key, queues.tree.used), node.most(key)
        yield QueueRow(
            queue=name_of(local),
            status="inactive" if fault else "held" if is_on_hold else "active",
            flavor=key and key[0],
            resource=key and key[1],
            unit="GiB" if size == GIB else None,
            quota=_number(quota, size),
            used=_number(key and used.get(key), size),
            free=_number(free, size),
            most=_number(most, size),
            waiting=(queue or local)["status", "pendingWorkloads"].integer,
            in_line=", ".join(map(queues.title, queues.line(target))) or None,
            cluster_queue=target,
            cohort=cohort_of(queue) or None if queue else None,
            message=fault or None,
            missing=f"Not read outside this namespace: {unread}. {_ROLE}" if unread else None,
        )


def _number(amount: Fraction | None, unit: int) -> float | None:
    return None if amount is None else float(amount / unit)
