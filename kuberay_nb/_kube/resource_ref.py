"""Read, patch and delete one RayCluster, RayJob or RayService, and never a later namesake."""

from __future__ import annotations

from collections.abc import Sequence

from kuberay_nb._core.errors import Conflict, InvalidSpec, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.errors import confirmed

_READ_SECONDS = 10


class ResourceRef:
    """A Ray resource, bound to its uid: one made later under the same name is another.

    `latest` is the resource as it was last read or patched.
    """

    def __init__(self, client: Client, resource: Object) -> None:
        self.client, self.latest = client, resource
        self.kind: str = resource["kind"]
        self.name: str = resource["metadata"]["name"]
        self.namespace: str = resource["metadata"]["namespace"]
        self.uid: str = resource["metadata"]["uid"]
        self.noun = self.kind.removeprefix("Ray").lower()
        self.path = paths.ray(self.namespace, f"{self.kind.lower()}s", self.name)

    def find(self, *, timeout: float = _READ_SECONDS) -> Object | None:
        """The resource as the API server has it now, or None if it has gone."""
        try:
            resource = self.client.get(self.path, timeout=timeout)
        except NotFound:
            return None
        if resource["metadata"]["uid"] != self.uid:
            return None
        self.latest = resource
        return resource

    def read(self) -> Object:
        """The same, but raises `NotFound` if it has gone."""
        if resource := self.find():
            return resource
        raise self.deleted()

    def read_for_edit(self) -> Object:
        """The same, but also raises if it is being deleted, and `Conflict` if it was replaced."""
        try:
            resource = self.client.get(self.path)
        except NotFound:
            raise self.deleted() from None
        if resource["metadata"]["uid"] != self.uid:
            raise Conflict(
                f"The name {self.name} now belongs to another {self.noun}, so nothing was changed. "
                f"Attach to that one with k8s.{self.noun}({self.name!r})."
            )
        if dig(resource, "metadata", "deletionTimestamp"):
            raise NotFound(f"{self.name} is being deleted, so nothing was changed.")
        self.latest = resource
        return resource

    def patch(self, operations: Sequence[Object], *, dry_run: bool = False) -> Object:
        """Apply a JSON Patch, and return the resource as it then is, or would be."""
        guarded = [{"op": "test", "path": "/metadata/uid", "value": self.uid}, *operations]
        if dry_run:
            return self.client.patch(self.path, guarded, dryRun="All")
        try:
            self.latest = confirmed(
                lambda: self.client.patch(self.path, guarded),
                lambda: self._if_patched(operations),
                doubt="The edit may have been made all the same, and what it starts would bill. "
                "Repeat it to be sure, which is harmless.",
            )
        except (Conflict, InvalidSpec, NotFound):
            self.read_for_edit()  # has the better message if it has gone or been replaced
            raise
        return self.latest

    def _if_patched(self, operations: Sequence[Object]) -> Object | None:
        """The resource, if it has all that the patch sets: patching it again changes nothing."""
        now = self.read()
        again = self.patch([step for step in operations if step["op"] != "test"], dry_run=True)
        parts = ("spec",), ("metadata", "labels"), ("metadata", "annotations")
        return now if all(dig(now, *part) == dig(again, *part) for part in parts) else None

    def delete(self) -> bool:
        """Ask for its deletion. False if it had gone already."""
        try:
            self.client.delete(self.path, uid=self.uid)
        except (NotFound, Conflict):  # a conflict means that the name is another's by now
            return False
        return True

    def deleted(self) -> NotFound:
        """The error for a call that comes after its deletion."""
        return NotFound(
            f"This {self.kind} {self.name} was deleted. Launch it again, or attach to a new one "
            "of that name."
        )
