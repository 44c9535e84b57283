"""Answers that a student might give, by lesson and by the id of the exercise's cell.

Each is run after that cell. A wrong one comes with words that its hint must have.
"""

from typing import NamedTuple


class Answers(NamedTuple):
    wrong: dict[str, str]
    right: tuple[str, ...] = ()
    """Besides the solution."""


def clicks(data="2Ti", **changes):
    job = {"pattern": "shuffle", "pods": 8, "object_store": "60Gi", "skew": 0.3, **changes}
    return f"clicks = kn.plan_spill({data!r}, **{job})"


def etl(options):
    return f"design = kn.ClusterSpec('etl', workers=[kn.WorkerGroup('etl', {options})])"


def queued(tpu="v5p 2x2x2", replicas=1, scheduler="kueue", queue="research"):
    return (
        f"queued = queued.replace(scheduler=kn.Scheduler({scheduler!r}, queue={queue!r}), workers="
        f"[kn.WorkerGroup('tpu', accelerator=kn.Slice.parse({tpu!r}), replicas={replicas})])"
    )


def forgettable(options, tpu="v6e 4x4"):
    return f"mine = kn.WorkerGroup('train', accelerator=kn.Slice.parse({tpu!r}), {options})"


ANSWERS = {
    (1, "gib"): Answers(
        {
            "spilled_gib = spill.spilled_total_bytes.sum() / 1e9": "2**30",
            "spilled_gib = spill.spilled_total_bytes.sum()": "2**30",
            "spilled_gib = spill.spilled_total_bytes.max() / 2**30": "Add up",
            "spilled_gib = spill.spilled_total_bytes / 2**30": "Add up",
        },
        ("spilled_gib = round(spill.spilled_total_bytes.sum() / 2**30, 2)",),
    ),
    (2, "precisions"): Answers(
        {
            "kv_precision = 'int8'": "holds 0 of the 32",
            "precision, kv_precision = 'int8', 'fp32'": "holds 19 of the 32",
            "precision = 'int7'": "int8",
        },
        ("precision = 'fp8'", "precision = kv_precision = 'int8'"),
    ),
    (2, "deadline"): Answers(
        {
            "rented = kn.Slice('v6e', '16x16')": "takes 13.",
            "rented, slices = kn.Slice('v6e', '16x16'), 8": "costs 15,",
            "rented = kn.Slice('v5p', '8x8x8')": "costs 18,",
            "rented, slices = kn.Slice('v5e', '1x1'), 1": "does not fit",
            "rented, slices = kn.Slice('v6e', '16x16'), 0": "slices",
        },
        ("rented, slices = kn.Slice('v6e', '8x16'), 4",),
    ),
    (2, "numbers"): Answers(
        {
            "replicas, num_of_hosts, chips_per_pod = 8, 1, 4": "replicas counts slices",
            "replicas, num_of_hosts, chips_per_pod = 1, 8, 4": "for one slice",
            "replicas, num_of_hosts, chips_per_pod = 2, 1, 16": "16 to a Pod",
        }
    ),
    (3, "least"): Answers(
        {f"least_mib = {mib}": "stay in the store" for mib in (100, 368, 390, 480, 580)},
        ("least_mib = 384",),
    ),
    (3, "clicks"): Answers(
        {
            clicks(skew=0): "commonest key",
            clicks(pattern="hold"): "Which pattern",
            clicks(pattern="shuffle-keep"): "Which pattern",
            clicks("600Gi"): "2 TiB",
            clicks(object_store="1Gi"): "60 GiB",
        }
    ),
    (4, "etl"): Answers(
        {
            etl("cpu=24, node_selector={POOL: 'cpu'}"): "span two machines",
            etl("replicas=2, cpu=12, node_selector={POOL: 'cpus'}"): "is cpu, not cpus",
            etl("replicas=3, cpu=8"): "room for 2 of the 3 Pods",
            etl("replicas=2, cpu=16"): "does not fit",
            etl("cpu=12, node_selector={POOL: 'cpu'}"): "only 12 CPUs",
        },
        (etl("replicas=6, cpu=4, memory='8Gi'"),),
    ),
    (5, "queued"): Answers(
        {
            queued(replicas=2): "whole slices",
            queued(replicas=0): "whole slices",
            queued("v5p 2x2x1"): "v5p 2x2x2",
            queued(scheduler="volcano"): "Name Kueue",
            queued(queue="default"): "its queue",
        }
    ),
    (6, "off_spot"): Answers(
        {
            "request = kn.Request(chips=16, require=['spot'])": "['spare']",
            "request = kn.Request(chips=16, require=['v6e'])": "'spare'",
            "request = kn.Request(require=['v6e'], forbid=['spot'])": "16 chips",
        },
        ("request = kn.Request(chips=16, require=['on-demand'])",),
    ),
    (6, "loaders"): Answers(
        {
            "mine = report.nearest": "only 18 CPUs",
            "mine = spec.replace_group('load', cpu=14, replicas=2)": "Small Pods",
            "mine = spec.replace_group('load', cpu=3, replicas=9)": "Small Pods",
            "mine = spec.replace(workers=[loaders])": "Change only",
        },
        ("mine = spec.replace_group('load', cpu=1, memory='2Gi', replicas=27)",),
    ),
    (7, "batches"): Answers(
        {
            "seconds_for_48, smallest_at_a_time = 24, 8": "How many batches",
            "seconds_for_48, smallest_at_a_time = 3, 8": "How many batches",
            "seconds_for_48, smallest_at_a_time = 4, 48": "The time is right",
        }
    ),
    (8, "forget"): Answers(
        {
            forgettable("idle_timeout=10, max_replicas=3"): "A bare number means seconds",
            forgettable("min_replicas=0, max_replicas=3"): "Set idle_timeout",
            forgettable("idle_timeout='10m', max_replicas=2"): "Set max_replicas",
            forgettable("idle_timeout='10m', max_replicas=4"): "Set max_replicas",
            forgettable("idle_timeout='10m', min_replicas=1, max_replicas=3"): "min_replicas",
            forgettable("idle_timeout='10m', max_replicas=12", "v6e 2x2"): "v6e 4x4",
        },
        (forgettable("idle_timeout=600, max_replicas=3"),),
    ),
    (9, "which_node"): Answers(
        {
            "node = evicted['pod']": "column node",
            "node = 'v6e-4x4-a'": "column node",
            "node = ''": "column node",
            "node = recording.at(timedelta(seconds=20)).pods().node[0]": "column node",
        }
    ),
    (9, "skew"): Answers(
        {
            "skew = 1 / 4": "more than its peers",
            "skew = 0.5": "Take off",
            "skew = 33": "0 to 1",
            "skew = float('nan')": "0 to 1",
        },
        ("skew = 1 / 3", "skew = 0.3"),
    ),
    (10, "culprit"): Answers({"culprit = 3 - unlucky": "victim", "culprit = [0, 1]": "victim"}),
}
