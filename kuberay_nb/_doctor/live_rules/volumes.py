"""Claims that are missing or unbound, and disks that do not attach or mount."""

from __future__ import annotations

import re
from functools import partial

from kuberay_nb._core.manifest import MAX_REPLICAS
from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.live_rules.nodes import ABOUT_CLAIMS
from kuberay_nb._doctor.resource import own_claims
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import fix_for, rule
from kuberay_nb._doctor.snapshot import LiveEvent, latest, sentence
from kuberay_nb._hardware.tpus import HYPERDISK

_CLAIM = "PersistentVolumeClaim"
_WRONG_DISK_TYPE = re.compile("disk type cannot be used|features are not compatible")
# Other failures to attach or mount often pass, as while a new node's driver starts.
_LASTING = re.compile(r'" not found|non-existent|PermissionDenied|Unauthenticated|NotFound')
_UNMADE = re.compile("waiting for ephemeral volume controller|create PVC")
_GRACE_SECONDS = 120
_QUOTA_FIX = "Ask for a smaller volume, delete unused claims, or have that quota raised."
ONE_EACH = (
    "Use a ReadWriteMany claim, or give each Pod its own volume. "
    "In Python, that is kn.SpillVolume(size)."
)
_MOUNT_FIXES = {
    r'configmap "[\w.-]+-files-[0-9a-f]{10}" not found': (
        "Its launch was cut off before its files were created. Launch the same spec again, which "
        "adds them, or delete it: its Pods hold their nodes meanwhile."
    ),
    "failed to find the sidecar container": 'Annotate the Pod with gke-gcsfuse/volumes: "true".',
    "bucket doesn't exist": "Correct the bucket's name, which has no gs:// before it.",
    "ResourceExhausted.{0,20}sidecar": "Raise the Pod's annotation gke-gcsfuse/memory-limit.",
    "(PermissionDenied|Unauthenticated).{0,200}(?i:bucket|storage service)": (
        "Give the Pod's service account a role on the bucket, such as roles/storage.objectUser, "
        "through Workload Identity. If it acts as a Google service account, it needs "
        "roles/iam.workloadIdentityUser on that one."
    ),
    "list of registered CSI drivers|csi.sock: connect": (
        "The volume's CSI driver is not running on that node: enable it, or see why its Pod there "
        "is down. On a new node it takes a few minutes."
    ),
}


@rule("claim-missing", "error", "Create the claim in this namespace, or correct its name.")
def claim_missing(live: ResourceSnapshot) -> Problems:
    """A group mounts a claim that does not exist."""
    detail = " ".join(pod.record.message or "" for pod in live.pods)
    for name in _named_claims(live):
        absent = live.snapshot.knows(_CLAIM) and not live.find(_CLAIM, name.text)
        if absent or f'persistentvolumeclaim "{name.text}" not found' in detail:
            yield name.problem(
                f"There is no claim {name.text!r}, so Pods that mount it stay Pending."
            )


@rule("claim-not-shareable", "error", ONE_EACH)
def claim_not_shareable(live: ResourceSnapshot) -> Problems:
    """Several Pods mount one ReadWriteOnce claim, which serves a single node."""
    users = live.resource.pods_per_claim
    events = filter(None, map(_volume_event, live.pods))
    stuck = any("Multi-Attach" in event.message for event in events)
    for name in _named_claims(live):
        claim = live.find(_CLAIM, name.text)
        mode = exclusive_mode(claim) if claim else "ReadWriteOnce" if stuck else None
        if mode and users[name.text] > 1:
            nodes = {pod.record.node for pod in live.pods if name.text in _claims_of(pod)}
            is_per_pod = mode == "ReadWriteOncePod"
            yield name.problem(
                f"The claim {name.text!r} is {mode}, but {pod_count(users[name.text])} mount it. "
                f"Only {'one' if is_per_pod else 'those on one node'} can start.",
                severity=None if stuck or is_per_pod or len(nodes) > 1 else "warning",
            )


@rule("claim-unbound", "error", "Name a storage class that exists and can make this volume.")
def claim_unbound(live: ResourceSnapshot) -> Problems:
    """A claim stays unbound, as no volume is made for it."""
    for pod, who, (claim, why) in live.per_group(partial(_unbound, live)):
        yield (claim["spec", "storageClassName"] if claim else pod.field).problem(
            f"{who} cannot start, as a claim has no volume: {why}",
            _QUOTA_FIX if re.search("(?i)quota", why) else None,
        )


@rule("disk-attach-refused", "error", f"Launch it again with a class of type {HYPERDISK}.")
def disk_attach_refused(live: ResourceSnapshot) -> Problems:
    """The machine type cannot attach this type of disk."""
    for pod, who, event in live.per_group(_volume_event):
        if _WRONG_DISK_TYPE.search(event.message):
            message = f"{who} cannot attach a disk of this type: {event.message}"
            yield pod.template["volumes"].problem(message)


@rule("volume-not-ready", "error", "Create what the volume refers to, or fix its driver or rights.")
def volume_not_ready(live: ResourceSnapshot) -> Problems:
    """A volume does not attach or mount."""
    shared = any(count > 1 for count in live.resource.pods_per_claim.values())
    for pod, who, event in live.per_group(_volume_event):
        detail = event.message
        if _WRONG_DISK_TYPE.search(detail) or (shared and "Multi-Attach" in detail):
            continue
        may_pass = live.is_young(pod, _GRACE_SECONDS) and not _LASTING.search(detail)
        fix = fix_for(detail, _MOUNT_FIXES)
        yield pod.spec["volumes"].problem(
            f"{who} cannot get a volume: {detail}", fix, severity="note" if may_pass else None
        )


def exclusive_mode(claim: Field) -> str | None:
    """A claim's access mode, unless one of its modes lets several nodes mount it."""
    modes = claim["spec", "accessModes"].texts
    return None if any(mode.endswith("Many") for mode in modes) else next(iter(modes), None)


def pod_count(pods: int) -> str:
    """In words, since a group may have no maximum."""
    return "any number of Pods" if pods >= MAX_REPLICAS else f"{pods} Pods"


def _named_claims(live: ResourceSnapshot) -> list[Field]:
    groups = [group for group in live.resource.groups if live.wants_pods and group.replicas]
    specs = [*(pod.template for pod in live.pods if live.is_inferred), *(g.pod for g in groups)]
    names = (v["persistentVolumeClaim", "claimName"] for s in specs for v in s["volumes"].items)
    return list({name.text: name for name in names if name.text}.values())


def _claims_of(pod: LivePod) -> list[str]:
    named = (v["persistentVolumeClaim", "claimName"].text for v in pod.spec["volumes"].items)
    return [*own_claims(pod.field), *filter(None, named)]


def _volume_event(pod: LivePod) -> LiveEvent | None:
    """Return the event of a failed attach or mount, while the Pod still waits for it."""
    if not pod.is_being_set_up:
        return None
    attach = pod.latest("FailedAttachVolume", "SuccessfulAttachVolume")
    failed = attach is not None and attach.reason == "FailedAttachVolume"
    return attach if failed else pod.latest("FailedMount")


def _unbound(live: ResourceSnapshot, pod: LivePod) -> tuple[Field | None, str] | None:
    if not pod.is_unscheduled:
        return None
    for name in _claims_of(pod):
        claim = live.find(_CLAIM, name)
        event = latest(live.events_of(_CLAIM, name), "ProvisioningFailed", "FailedBinding")
        if event and not (claim and claim["status", "phase"].text == "Bound"):
            return claim, event.message
    claims = [live.find(_CLAIM, name) for name in _claims_of(pod)]
    # A Pod is first refused because its claim is yet to be made, and keeps that message a while.
    are_made = bool(claims) and all(claims)
    event = pod.latest("FailedBinding")
    if event and not (are_made and _UNMADE.search(event.message)):
        return None, event.message
    detail = pod.record.message or ""
    has_passed = "has been modified" in detail or (are_made and _UNMADE.search(detail))
    is_unbound = ABOUT_CLAIMS.search(detail) and '" not found' not in detail and not has_passed
    if is_unbound and not live.is_young(pod, _GRACE_SECONDS):
        if claim := next((c for c in claims if c and c["status", "phase"].text != "Bound"), None):
            return claim, _why_no_volume(live, claim["spec", "storageClassName"].text)
        return None, f"the scheduler says: {sentence(detail.partition(' preemption:')[0])}"
    return None


def _why_no_volume(live: ResourceSnapshot, name: str) -> str:
    if not name:
        return "it names no storage class, and no default class has made one."
    if live.snapshot.knows("StorageClass") and not live.snapshot.find("StorageClass", name):
        return f"there is no storage class {name!r}."
    return f"the storage class {name!r} has made none, or does not exist."
