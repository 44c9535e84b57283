"""Disks and buckets that GKE cannot attach as they are written."""

from __future__ import annotations

from collections.abc import Iterator

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._doctor.field import Problem
from kuberay_nb._doctor.resource import RayGroup, claim_template
from kuberay_nb._doctor.rule import group_rule
from kuberay_nb._hardware.disks import LARGEST_DISK_BYTES
from kuberay_nb._hardware.tpus import HYPERDISK
from kuberay_nb._spec.options.spill import default_storage_class

_GKE_PD_CLASSES = ("standard", "standard-rwo", "premium-rwo")


@group_rule("disk-not-attachable", "error", f"Use a storage class of type {HYPERDISK}.")
def disk_not_attachable(group: RayGroup) -> Iterator[Problem]:
    """A volume on v6e or tpu7x hosts uses one of GKE's own storage classes, not Hyperdisk."""
    if default_storage_class(group.spec.value) != HYPERDISK:
        return
    for volume in group.pod["volumes"].items:
        name = claim_template(volume)["storageClassName"]
        if volume["ephemeral"] and (not name or name.text in _GKE_PD_CLASSES):
            which = f"the storage class {name.text}" if name else "GKE's default storage class"
            yield name.problem(
                f"The hosts of {group} attach only Hyperdisk, and cannot attach the Persistent "
                f"Disks that {which} makes.",
                severity=None if name else "warning",
                edits=[name.set_to(HYPERDISK)],
            )


@group_rule("disk-too-large", "error", "Spread the data over more Pods, each with a smaller disk.")
def disk_too_large(group: RayGroup) -> Iterator[Problem]:
    """A volume is larger than any disk that GKE makes."""
    for volume in group.pod["volumes"].items:
        claim = claim_template(volume)
        size = claim["resources", "requests", "storage"]
        if size.quantity and size.quantity > LARGEST_DISK_BYTES:
            # Another class, such as Filestore's, may not be a disk.
            is_disk = claim["storageClassName"].text in (HYPERDISK, *_GKE_PD_CLASSES)
            yield size.problem(
                f"A volume of {group} asks for {size.text}, but a Persistent Disk or Hyperdisk "
                f"holds at most {format_bytes(LARGEST_DISK_BYTES)}.",
                severity=None if is_disk else "warning",
            )


@group_rule(
    "bucket-needs-annotation", "error", 'Annotate the Pod with gke-gcsfuse/volumes: "true".'
)
def bucket_needs_annotation(group: RayGroup) -> Iterator[Problem]:
    """A bucket is mounted without the annotation that adds its sidecar."""
    switch = group.spec["template", "metadata", "annotations", "gke-gcsfuse/volumes"]
    drivers = [volume["csi", "driver"].text for volume in group.pod["volumes"].items]
    if "gcsfuse.csi.storage.gke.io" in drivers and switch.text != "true":
        message = f"A bucket is mounted in {group}, but nothing adds the sidecar that serves it."
        fix = f'Write gke-gcsfuse/volumes: "true" in {switch.parent.dotted}.'
        yield switch.problem(message, fix, edits=[switch.set_to("true")])
