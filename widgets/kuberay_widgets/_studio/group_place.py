"""Finding and editing one group of a design that keeps changing."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

from kuberay_nb import ClusterSpec, InvalidSpec, WorkerGroup
from kuberay_nb._spec.groups import GroupSpec
from kuberay_widgets._studio.session import Session

Key = tuple[str, int] | None
"""A worker group's name and which of that name it is, since a file may repeat one; or the head."""

_LONGEST_STEM = 48


def groups_by_key(spec: ClusterSpec) -> dict[Key, GroupSpec]:
    groups: dict[Key, GroupSpec] = {None: spec.head}
    seen: Counter[str] = Counter()
    for group in spec.workers:
        groups[group.name, seen[group.name]] = group
        seen[group.name] += 1
    return groups


def free_name(spec: ClusterSpec, stem: str) -> str:
    taken = {group.name for group in spec.workers}
    numbered = (f"{stem[:_LONGEST_STEM]}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


class GroupPlace:
    """One group of the session's design. It follows the group when its own form renames it."""

    def __init__(self, session: Session, key: Key) -> None:
        self._session, self.key = session, key

    @property
    def group(self) -> GroupSpec:
        group = groups_by_key(self._session.spec).get(self.key)
        if group is None:
            raise InvalidSpec("That group is no longer in the design. Choose another.")
        return group

    def replace(self, **changes: Any) -> None:
        def changed(spec: ClusterSpec) -> ClusterSpec:
            group = self.group.replace(**changes)
            if not isinstance(group, WorkerGroup):
                return spec.replace(head=group)
            spec = self._spliced(spec, group)
            if "name" in changes:
                self.key = group.name, 0
            return spec

        self._session.edit(changed)

    def change(self, change: Callable[[WorkerGroup], WorkerGroup]) -> None:
        group = self.group
        assert isinstance(group, WorkerGroup)
        self._session.edit(lambda spec: self._spliced(spec, change(group)))

    def copy(self) -> Key:
        group = self.group
        assert isinstance(group, WorkerGroup)
        name = free_name(self._session.spec, group.name or "workers")
        self._session.edit(lambda spec: self._spliced(spec, group, group.replace(name=name)))
        return name, 0

    def remove(self) -> None:
        self._session.edit(self._spliced)

    def _spliced(self, spec: ClusterSpec, *groups: WorkerGroup) -> ClusterSpec:
        keys = [key for key in groups_by_key(spec) if key is not None]
        workers = [
            group
            for key, old in zip(keys, spec.workers, strict=True)
            for group in (groups if key == self.key else [old])
        ]
        return spec.replace(workers=workers)
