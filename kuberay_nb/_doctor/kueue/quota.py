"""Kueue's arithmetic of quota: what a ClusterQueue has, may borrow and must lend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.snapshot import name_of

Key = tuple[str, str]
"""A flavor and a resource."""
Usage = dict[Key, Fraction]

_ZERO = Fraction(0)


@dataclass(eq=False)
class QuotaNode:
    """A ClusterQueue or a cohort. Each sum takes `used`, every ClusterQueue's use by its name."""

    name: str
    quotas: Mapping[Key, Field] = field(default_factory=dict)
    parent: QuotaNode | None = None
    children: list[QuotaNode] = field(default_factory=list)

    @property
    def path(self) -> list[QuotaNode]:
        """Itself, and the cohorts above it."""
        return [self, *self.parent.path] if self.parent else [self]

    def quota(self, key: Key) -> Fraction:
        """Its nominal quota, and what its members lend it."""
        lent = (child.quota(key) - child._kept(key) for child in self.children)
        return sum(lent, self._limit(key, "nominalQuota") or _ZERO)

    def usage(self, key: Key, used: Mapping[str, Usage]) -> Fraction:
        if not self.children:
            return used.get(self.name, {}).get(key, _ZERO)
        return sum((max(c.usage(key, used) - c._kept(key), _ZERO) for c in self.children), _ZERO)

    def free(self, key: Key, used: Mapping[str, Usage]) -> Fraction:
        """What it could take now, borrowing included."""
        return max(self._balance(key, used), _ZERO)

    def _balance(self, key: Key, used: Mapping[str, Usage]) -> Fraction:
        quota, usage, kept = self.quota(key), self.usage(key, used), self._kept(key)
        if self.parent is None:
            return quota - usage
        above = self.parent._balance(key, used)
        if (limit := self._limit(key, "borrowingLimit")) is not None:
            above = min(above, quota + limit - max(usage, kept))
        return max(kept - usage, _ZERO) + above

    def most(self, key: Key) -> Fraction:
        """What it could take if nothing else ran."""
        return self.free(key, {})

    def is_borrowing(self, keys: Iterable[Key], used: Mapping[str, Usage]) -> bool:
        return any(self.usage(key, used) > self.quota(key) for key in keys)

    def _kept(self, key: Key) -> Fraction:
        """What it does not lend."""
        limit = self._limit(key, "lendingLimit")
        return _ZERO if limit is None else max(self.quota(key) - limit, _ZERO)

    def _limit(self, key: Key, name: str) -> Fraction | None:
        return self.quotas[key][name].quantity if key in self.quotas else None


class QuotaTree:
    """ClusterQueues under their cohorts, and what each has reserved."""

    def __init__(self, cluster_queues: Iterable[Field], cohorts: Iterable[Field]) -> None:
        self.queues: dict[str, QuotaNode] = {}
        self.used: dict[str, Usage] = {}
        self._cohorts: dict[str, QuotaNode] = defaultdict(lambda: QuotaNode(""))
        for cohort in cohorts:
            node = self._cohorts[name_of(cohort)]
            node.quotas = quotas_of(cohort)
            self._attach(node, cohort["spec", "parentName"].text)
        for queue in cluster_queues:
            name = name_of(queue)
            self.queues[name], self.used[name] = QuotaNode(name, quotas_of(queue)), used_by(queue)
            self._attach(self.queues[name], cohort_of(queue))

    def _attach(self, node: QuotaNode, cohort: str) -> None:
        if cohort and node not in self._cohorts[cohort].path:  # Kueue does not refuse a cycle
            node.parent = self._cohorts[cohort]
            node.parent.children.append(node)


def cohort_of(queue: Field) -> str:
    return queue["spec", "cohortName"].text or queue["spec", "cohort"].text  # v1beta1's name


def quotas_of(holder: Field) -> dict[Key, Field]:
    """The quotas of a ClusterQueue or Cohort, in the order in which flavors are tried."""
    groups = holder["spec", "resourceGroups"].items
    return {key: quota for group in groups for key, quota in _by_key(group["flavors"])}


def used_by(queue: Field) -> Usage:
    """What a ClusterQueue or LocalQueue has reserved."""
    reserved = _by_key(queue["status", "flavorsReservation"])
    return {key: entry["total"].quantity or _ZERO for key, entry in reserved}


def changed(used: Mapping[str, Usage], queue: str, by: Usage, sign: int = 1) -> dict[str, Usage]:
    """Every ClusterQueue's use, after one has taken more or, with `sign` -1, given some back."""
    own = used.get(queue, {})
    return {**used, queue: own | {key: own.get(key, _ZERO) + sign * n for key, n in by.items()}}


def _by_key(flavors: Field) -> Iterator[tuple[Key, Field]]:
    for flavor in flavors.items:
        for resource in flavor["resources"].items:
            yield (flavor["name"].text, resource["name"].text), resource
