import msgspec
import pytest

from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.wire import WireEvent, WirePod, trim_event, trim_pod

TPU = {"containers": [{"resources": {"limits": {"google.com/tpu": "4"}}}]}


def trimmed(**pod):
    return trim_pod(msgspec.convert(pod, WirePod))


@pytest.mark.parametrize(
    ("labels", "hostname", "position"),
    [
        ({"ray.io/worker-group-replica-index": "1", "ray.io/replica-host-index": "3"}, "", (1, 3)),
        ({"ray.io/worker-group-replica-index": "2"}, "", (2, 0)),
        ({"replicaIndex": "my-tpu-1"}, "my-tpu-1-2", (1, 2)),
        ({}, "", (None, None)),
    ],
)
def test_slice_and_host_under_both_label_schemes(labels, hostname, position):
    pod = trimmed(metadata={"labels": labels}, spec={**TPU, "hostname": hostname})
    assert (pod.slice, pod.host, pod.chips) == (*position, 4)


def test_the_volume_is_the_one_under_the_spill_directory():
    claim = {"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "200Gi"}}}}}
    volumes = [
        {"name": "tmp", "emptyDir": {"sizeLimit": "1Gi"}},
        {"name": "logs", "ephemeral": claim},
        {"name": "shared", "persistentVolumeClaim": {"claimName": "scratch"}},
    ]
    mounts = {"tmp": "/tmp", "logs": "/tmp/ray/", "shared": "/mnt/spill"}
    container = {"volumeMounts": [{"name": n, "mountPath": p} for n, p in mounts.items()]}

    def volume(*args):
        pod = trimmed(spec={"containers": [{**container, "args": args}], "volumes": volumes})
        return pod.volume_capacity_bytes, pod.volume_claim

    assert volume() == (200 * GIB, None)
    assert volume("ray start --object-spilling-directory=/tmp/rays") == (GIB, None)
    assert volume("ray start --object-spilling-directory=/mnt/spill/a --block") == (None, "scratch")
    assert volume("ray start --object-spilling-directory=/data") == (None, None)


def test_a_pod_is_privileged_by_rays_container_not_a_sidecar():
    privileged = {"securityContext": {"privileged": True, "runAsUser": 0}}
    assert trimmed(spec={"containers": [privileged, {}]}).privileged
    assert not trimmed(spec={"containers": [{"securityContext": {}}, privileged]}).privileged


def test_events_of_both_apis():
    old = {"lastTimestamp": "1970-01-01T00:01:00Z", "eventTime": None, "count": 3}
    series = {"count": 7, "lastObservedTime": "1970-01-01T00:02:00.500000Z"}
    new = {"lastTimestamp": None, "eventTime": "1970-01-01T00:00:01.000000Z", "series": series}
    events = [trim_event(msgspec.convert(event, WireEvent)) for event in (old, new)]
    assert [(event.time, event.count) for event in events] == [(60, 3), (120.5, 7)]
