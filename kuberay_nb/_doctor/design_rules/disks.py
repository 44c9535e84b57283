"""Disks and buckets that GKE cannot attach as they are written."""

from __future__ import annotations

from kuberay_nb._core.quantities import GIB, format_bytes
from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.resource import RayGroup, claim_template
from kuberay_nb._doctor.rule import group_rule
from kuberay_nb._hardware.disks import DISK_TYPES, LARGEST_DISK_BYTES
from kuberay_nb._hardware.landing import CLASS_TYPES, Needs, pinned
from kuberay_nb._hardware.tpus import HYPERDISK
from kuberay_nb._spec.options.mounts import FUSE_DRIVER
from kuberay_nb._spec.options.placement import FUSE_ANNOTATION


@group_rule("disk-not-attachable", "error", "Use a storage class whose disks the machine attaches.")
def disk_not_attachable(group: RayGroup) -> Problems:
    """One of GKE's own storage classes makes disks that the selected machine does not attach."""
    if (machine := pinned(Needs.of(group.spec.value))) is None:
        return
    right = HYPERDISK if machine.needs_hyperdisk else "standard-rwo"
    for volume in group.volumes.items:
        name = claim_template(volume)["storageClassName"]
        disk_type = CLASS_TYPES.get(name.text if name else None)
        if volume["ephemeral"] and disk_type and disk_type not in machine.disk_types:
            which = f"the storage class {name.text}" if name else "GKE's default storage class"
            is_in_doubt = machine.attaches(disk_type)
            yield name.problem(
                f"The machines of {group} {'may not' if is_in_doubt else 'cannot'} attach the "
                f"{disk_type} disks that {which} makes. For {machine.name}, Google lists only "
                f"{', '.join(machine.disk_types)}.",
                f"Use the storage class {right}.",
                # A cluster's default class may have been changed.
                severity="warning" if is_in_doubt or not name else None,
                set_to=right,
            )


@group_rule("disk-too-small", "error", "Ask for a larger disk.")
def disk_too_small(group: RayGroup) -> Problems:
    """A volume is smaller than the smallest Hyperdisk."""
    least = DISK_TYPES[HYPERDISK]["least_gib"]
    for claim in map(claim_template, group.volumes.items):
        size = claim["resources", "requests", "storage"]
        # A size is rounded up to a whole GiB.
        is_small = 0 < (size.quantity or 0) <= (least - 1) * GIB
        if is_small and claim["storageClassName"].text == HYPERDISK:
            yield size.problem(
                f"A volume of {group} asks for {size.as_bytes}, but a Hyperdisk has at least "
                f"{least} GiB.",
                f"Ask for {least}Gi or more.",
                set_to=f"{least}Gi",
            )


@group_rule("disk-too-large", "error", "Spread the data over more Pods, each with a smaller disk.")
def disk_too_large(group: RayGroup) -> Problems:
    """A volume is larger than any disk that GKE makes."""
    for volume in group.volumes.items:
        claim = claim_template(volume)
        size = claim["resources", "requests", "storage"]
        if size.quantity and size.quantity > LARGEST_DISK_BYTES:
            # Another class, such as Filestore's, may not be a disk.
            is_disk = claim["storageClassName"].text in CLASS_TYPES
            yield size.problem(
                f"A volume of {group} asks for {size.as_bytes}, but a Persistent Disk or Hyperdisk "
                f"holds at most {format_bytes(LARGEST_DISK_BYTES)}.",
                severity=None if is_disk else "warning",
            )


@group_rule(
    "bucket-needs-annotation", "error", 'Annotate the Pod with gke-gcsfuse/volumes: "true".'
)
def bucket_needs_annotation(group: RayGroup) -> Problems:
    """A bucket is mounted without the annotation that adds its sidecar."""
    switch = group.annotations[FUSE_ANNOTATION]
    drivers = [volume["csi", "driver"].text for volume in group.volumes.items]
    if FUSE_DRIVER in drivers and switch.text != "true":
        message = f"A bucket is mounted in {group}, but nothing adds the sidecar that serves it."
        fix = f'Write gke-gcsfuse/volumes: "true" in {switch.parent.dotted}.'
        yield switch.problem(message, fix, set_to="true")
