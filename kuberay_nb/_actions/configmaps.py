"""The ConfigMap of a job's or service's files, which lives and dies with the resource."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from kuberay_nb._core.errors import Conflict, NotFound
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._core.timing import Deadline
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object

_COLLECTION_SECONDS = 30
_CONTENTS = ("data", "binaryData")


def check_configmaps(client: Client, configmaps: Sequence[Object], *, namespace: str) -> None:
    """Raises what creating them would, such as a missing right, before anything costs money."""
    for companion in configmaps:
        with contextlib.suppress(Conflict):  # `ensure_companions` finds out whose it is
            client.create(paths.core(namespace, "configmaps"), _with(companion), dryRun="All")


def ensure_configmaps(client: Client, resource: Object, configmaps: Sequence[Object]) -> None:
    """Creates those that are missing, and never overwrites one."""
    for companion in configmaps:
        deadline = Deadline(_COLLECTION_SECONDS)
        while not _ensure(client, resource, companion):
            if deadline.passed:
                raise Conflict(
                    f"The ConfigMap {companion['metadata']['name']!r} of an earlier launch is "
                    "still being deleted. Launch again when it has gone."
                )
            time.sleep(deadline.tick)


def _with(companion: Object, **metadata: object) -> Object:
    """Less the namespace, and whatever else a server added to one that was loaded."""
    own = companion["metadata"]
    kept = {key: own[key] for key in ("name", "labels", "annotations") if key in own}
    return {**companion, "metadata": {**kept, **metadata}}


def _ensure(client: Client, resource: Object, companion: Object) -> bool:
    """False while an earlier namesake's ConfigMap waits for the garbage collector."""
    metadata, name = resource["metadata"], companion["metadata"]["name"]
    path = paths.core(metadata["namespace"], "configmaps")
    owner = {"apiVersion": "ray.io/v1", "kind": resource["kind"], "name": metadata["name"]}
    references = [{**owner, "uid": metadata["uid"]}]
    with contextlib.suppress(Conflict):
        client.create(path, _with(companion, ownerReferences=references))
        return True
    try:
        existing = client.get(f"{path}/{name}")
    except NotFound:
        return False
    owners = dig_items(existing, "metadata", "ownerReferences")
    namesakes = [each["uid"] for each in owners if owner.items() <= each.items()]
    if namesakes and metadata["uid"] not in namesakes:
        return False
    if any((dig(existing, key) or {}) != (companion.get(key) or {}) for key in _CONTENTS):
        raise Conflict(
            f"A ConfigMap named {name!r} exists with other files, and was left as it is. Delete "
            "it, or launch under another name: spec.replace(name=...)."
        )
    return True
