"""Record in Google Cloud which plan made each resource, and which plans use it.

A resource gets its maker's ID when it is created. Changing a pool's labels recreates its nodes, so
all that changes later is kept in the GKE cluster's labels, which a fingerprint guards.
"""

from __future__ import annotations

import getpass
import hashlib
import os
import re
import socket
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kuberay_nb._core.errors import Conflict
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.client import Object
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud import _credentials
from kuberay_nb.cloud._steps import (
    CLUSTER_MAKER_LABEL,
    MAKER_LABEL,
    POOL_LABEL,
    SYSTEM_POOL,
    GkeCluster,
    Key,
    NodePool,
    SpillClass,
    WorkloadPolicy,
    is_ours,
    system_pool,
)

_RECORD = re.compile(r"kuberay-nb-(uses|left)-\d+-(.+)")
_MOST_LABELS = 64
_TAGS_IN_LABEL = 8  # a value has at most 63 characters


@dataclass(frozen=True)
class PlanIdentity:
    """What, together with its user, tells one plan from another."""

    name: str
    """The design's."""
    shapes: str
    """The pools that the design needs in an empty cluster, whatever exists now."""
    needs: frozenset[Key]
    """What the plan makes, and what it counts on."""

    def id_for(self, user: str) -> str:
        """The plan's ID, such as `ana-1b2c3d4e-llm-5f6a7b8c`. It fits a label's key."""
        return f"{user}-{_short(self.name, f'{self.name} {self.shapes}')}"


def user_ids(*, ask_google: bool) -> list[str]:
    """The IDs that this user's plans may carry. The first is the one to record.

    The others are what `Plan.commands` records, which cannot ask Google who is logged in.
    """
    hub_user = os.environ.get("JUPYTERHUB_USER")
    try:
        login = hub_user or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        login = "user"
    here = hub_user or f"{login}@{socket.gethostname()}"
    # People share a service account: as a key file, or as the default of their VMs.
    sharer = login if _credentials.credentials_file() else here
    emails = [_credentials.logged_in_email() if ask_google else None, *_credentials.local_emails()]
    names = [
        f"{sharer}@{email}" if email.endswith(".gserviceaccount.com") else email.lower()
        for email in filter(None, emails)
    ]
    return [_short(name.partition("@")[0], name) for name in (*names, here)]


@dataclass(frozen=True)
class Made:
    """A cluster, pool, workload policy or storage class that kuberay-nb created."""

    kind: str
    name: str
    maker: str
    """A plan's ID. The first release recorded none."""
    is_local: bool = True
    """False for a policy that was made for another cluster of the region."""

    @property
    def key(self) -> Key:
        return self.kind, self.name


def made_in(
    target: GkeName, cluster: Any, policies: Iterable[Any] = (), classes: Iterable[Object] = ()
) -> dict[Key, Made]:
    """Those of them that kuberay-nb created. The first pool counts as part of its cluster."""
    made = []
    if cluster is not None and is_ours(labels := cluster.resource_labels):
        made.append(Made(GkeCluster.kind, cluster.name, labels.get(CLUSTER_MAKER_LABEL, "")))
    for pool in () if cluster is None else cluster.node_pools:
        if pool.name != SYSTEM_POOL and pool_is_ours(pool, cluster):
            made.append(Made(NodePool.kind, pool.name, _maker(pool.config.resource_labels)))
    for policy in policies:
        if is_ours(labels := dict(re.findall(r"([^,=]+)=([^,]+)", policy.description))):
            is_local = labels.get("cluster") == str(target)
            made.append(Made(WorkloadPolicy.kind, policy.name, _maker(labels), is_local))
    for found in classes:
        if is_ours(labels := dig(found, "metadata", "labels", default={})):
            made.append(Made(SpillClass.kind, found["metadata"]["name"], _maker(labels)))
    return {thing.key: thing for thing in made}


def _maker(labels: Mapping[str, str]) -> str:
    return labels.get(MAKER_LABEL, "")


def pool_is_ours(pool: Any, cluster: Any) -> bool:
    """Whether kuberay-nb made a `container_v1.NodePool`. Any pool inherits its cluster's labels."""
    config = pool.config
    if is_ours(config.resource_labels) and config.resource_labels.get(POOL_LABEL) == pool.name:
        return True
    if pool.name != SYSTEM_POOL or not is_ours(cluster.resource_labels):
        return False
    # gcloud can give the first pool only node labels, and the first release's lines gave it none.
    if CLUSTER_MAKER_LABEL in cluster.resource_labels:
        return bool(config.labels.get(POOL_LABEL) == pool.name)
    first = system_pool(zone="")
    settings = config.machine_type, config.disk_type, config.disk_size_gb, pool.initial_node_count
    return settings == (first.machine_type, first.disk_type, first.disk_gib, first.min_nodes)


class Usage:
    """Which plans use what, as a GKE cluster's labels say.

    A maker uses what it made until a `left` label lists it. Any other plan has `uses` labels.
    """

    def __init__(self, cluster: Any) -> None:
        self._labels = {} if cluster is None else dict(cluster.resource_labels)
        self._tags: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for key, value in self._labels.items():
            if match := _RECORD.fullmatch(key):
                self._tags[match[1], match[2]].update(filter(None, value.split("-")))

    def users(self, thing: Made) -> set[str]:
        tag = _tag(thing.key)
        users = {
            plan for (verb, plan), tags in self._tags.items() if verb == "uses" and tag in tags
        }
        if thing.maker and thing.is_local and tag not in self._tags.get(("left", thing.maker), ()):
            users.add(thing.maker)
        return users

    def mentions(self, is_wanted: Callable[[str], bool]) -> bool:
        return any(is_wanted(plan) for _, plan in self._tags)

    def join(self, plan: str, thing: Made) -> None:
        self._tags["left", plan].discard(_tag(thing.key))
        if plan not in self.users(thing):
            self._tags["uses", plan].add(_tag(thing.key))

    def leave(self, plan: str, thing: Made) -> None:
        self._tags["uses", plan].discard(_tag(thing.key))
        if plan in self.users(thing):
            self._tags["left", plan].add(_tag(thing.key))

    def forget_all_but(self, existing: Iterable[Key], *, kinds: Collection[str]) -> None:
        """Drop the records of things of these kinds that no longer exist."""
        kept, initials = set(map(_tag, existing)), {kind[0].lower() for kind in kinds}
        for tags in self._tags.values():
            tags -= {tag for tag in tags - kept if tag[:1] in initials}

    def changed_labels(self) -> dict[str, str] | None:
        """All the labels that the cluster should now have. None if it has them."""
        labels = {key: value for key, value in self._labels.items() if not _RECORD.fullmatch(key)}
        for (verb, plan), tags in self._tags.items():
            for number, first in enumerate(range(0, len(tags), _TAGS_IN_LABEL)):
                some = sorted(tags)[first : first + _TAGS_IN_LABEL]
                labels[f"kuberay-nb-{verb}-{number}-{plan}"] = "-".join(some)
        if len(labels) > _MOST_LABELS:
            raise Conflict(
                f"The GKE cluster has no room to record who shares its pools: Google allows "
                f"{_MOST_LABELS} labels. Tear down a plan that is no longer needed, or remove a "
                "label."
            )
        return None if labels == self._labels else labels


def _tag(key: Key) -> str:
    """Seven characters that stand for a thing: its kind's initial, and a hash of its name."""
    return key[0][0].lower() + _digest(key[1])[:6]


def _short(readable: str, unique: str) -> str:
    return f"{re.sub('[^a-z0-9]', '', readable.lower())[:12] or 'x'}-{_digest(unique)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
