"""A design in words and tables, and the Studio's choices, lists and questions."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from kuberay_nb._core.quantities import format_bytes, parse_size
from kuberay_nb._core.redaction import masked
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.prices import money
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.cost import Cost
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec, Head, WorkerGroup
from kuberay_nb._spec.options.accelerator import device_for
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.spill_volume import SpillVolume
from kuberay_nb._views.change import cost_phrase, cost_table
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    context_and_namespace,
    introduction,
    join,
    muted,
    question,
    section,
    stat,
    table,
    tag,
    title_bar,
)

if TYPE_CHECKING:
    from kuberay_nb._monitor.listing import Listed
    from kuberay_nb._profiles.profile import Profile
    from kuberay_nb._sizing.candidates import Candidate


_KEY = re.compile(r"(\s*(?:- )*)([\w./-]+(?=:( |$)|=))?(.*)")

_MOST_POOLS = 3

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("ready", "running", "succeeded"), "good"),
    **dict.fromkeys(("starting", "updating", "upgrading", "retrying"), "busy"),
    **dict.fromkeys(("deleting", "unhealthy"), "warn"),
    "failed": "bad",
}


def studio_title(connection: tuple[str, str] | None) -> Markup:
    """The title, with the context and namespace if there is a connection."""
    where = muted(context_and_namespace(*connection)) if connection else muted("not connected")
    return title_bar("Ray Studio", where)


def volume_phrase(volume: SpillVolume) -> str:
    if volume.claim or volume.size_bytes is None:
        return f"the claim {volume.claim}"
    medium = "disk" if volume.kind == "ephemeral" else volume.kind
    return f"{format_bytes(volume.size_bytes)} of {medium}"


def group_line(group: GroupSpec) -> Markup:
    """A group's name, hardware and Pod size, as a line of a list."""
    return _line(tag("b", _name(group)), _machines(group), _size(group), data_group=_name(group))


def group_heading(group: GroupSpec) -> Markup:
    if not isinstance(group, WorkerGroup):
        return introduction("The head", "It runs Ray's control plane, and your jobs' drivers.")
    unit = f"a whole slice: {counted(group.hosts, 'Pod')}" if _slice(group) else "one Pod"
    return introduction(f"Group {group.name}", f"A replica is {unit}.")


def variable_line(name: str, value: str | Secret) -> Markup:
    """An environment variable, with its value masked if it looks secret."""
    if isinstance(value, Secret):
        return _entry(name, f"from Secret {value.name}, key {value.key}")
    return _entry(name, masked({"name": name, "value": value})["value"])


def mount_line(path: str, source: Bucket | Claim) -> Markup:
    if isinstance(source, Claim):
        what = f"claim {source.name}"
    else:
        what = "/".join(filter(None, [f"gs://{source.name}", source.folder]))
    return _entry(path, f"{what}, read-only" if source.read_only else what)


def running_total(spec: ClusterSpec, cost: Cost) -> Markup:
    """The design's size and price in one line."""
    return tag("div", tag("b", _extent(spec)), muted(" · ", cost_phrase(cost)), role="status")


def totals(spec: ClusterSpec) -> Markup:
    """The design's Pods, chips, GPUs and spill volumes."""
    groups = [(1, spec.head), *((group.pods, group) for group in spec.workers)]
    spill = sum(pods * (group.spill.size_bytes or 0) for pods, group in groups if group.spill)
    claims = any(group.spill and group.spill.claim for _pods, group in groups)
    on_claims = "plus claims" if claims else None
    chips, gpus = _accelerators(spec)
    return tag(
        "div.krn-stats",
        stat("Cluster", spec.name, spec.ray_version and f"Ray {spec.ray_version}"),
        stat("Pods", f"{_pods(spec):,}", "with the head"),
        stat("TPU chips", f"{chips:,}") if chips else None,
        stat("GPUs", f"{gpus:,}") if gpus else None,
        stat("Spill volumes", format_bytes(spill) if spill or claims else "none", on_claims),
    )


def design_overview(spec: ClusterSpec, cost: Cost) -> Markup:
    """The design as a page, for where there is no kernel."""
    rows = (
        tag("tr", tag("td", tag("b", _name(g))), tag("td", _machines(g)), tag("td", _size(g)))
        for g in (spec.head, *spec.workers)
    )
    return tag(
        "div.krn-card",
        title_bar("Ray Studio"),
        totals(spec),
        section("Groups", table(["Group", "Runs on", "Each Pod"], rows)),
        section("Price", cost_table(cost)),
    )


def code_block(text: str, label: str) -> Markup:
    """YAML or Python, with its keys highlighted."""

    def line(source: str) -> Content:
        match = _KEY.match(source)
        assert match is not None
        return match[1], match[2] and tag("span.krn-studio-key", match[2]), match[4], "\n"

    return _code(map(line, text.splitlines()), label)


def fix_question(code: str, diff: str) -> Markup:
    """Asks whether to apply a finding's fix, and shows its diff."""
    tags = {"+": "span.krn-studio-added", "-": "span.krn-studio-removed", "@": "span.krn-muted"}
    lines = (
        tag(tags.get(line[:1], "span"), line, "\n")
        for line in diff.splitlines()
        if not line.startswith(("--- ", "+++ "))
    )
    about = introduction(f"Fix {code}?", "This is the whole change to the YAML.")
    return join(about, _code(lines, "The change"))


def launch_question(spec: ClusterSpec, context: str, namespace: str, cost: Cost) -> Markup:
    note = "It runs until you delete it, even with the notebook closed. In a cloud, it bills."
    return _cluster_question(f"Launch {spec.name}?", spec, context, namespace, cost, note)


def delete_question(spec: ClusterSpec, context: str, namespace: str, cost: Cost) -> Markup:
    note = "Its jobs stop, and what is in its object store and its own spill volumes is lost."
    return _cluster_question(f"Delete {spec.name}?", spec, context, namespace, cost, note)


def overwrite_question(name: str, path: str) -> Markup:
    return introduction(f"{path} exists", f"Saving updates {name} in it. Its other objects stay.")


def edited_question(name: str, path: str) -> Markup:
    """Says that the file changed on disk after it was opened."""
    keep = "Nothing was saved. To keep that change, open the file again or save to another."
    return introduction(f"{name} in {path} has changed since you opened it", keep)


def other_cluster_question(name: str, path: str) -> Markup:
    return introduction(f"{path} holds another cluster", f"Choose where {name} goes.")


def profile_line(profile: Profile) -> Markup:
    kind = "a group" if profile.request is None else "a request, for the cheapest match"
    detail = f"{kind} · {profile.source}"
    return _line(tag("b", profile.name), profile.description, detail, data_profile=profile.name)


def candidate_line(candidate: Candidate) -> Markup:
    """Hardware that meets a request: its price, pools and room."""
    price, free, pools = candidate.price_per_hour, candidate.free, candidate.pools
    if free is None:
        room = badge("room unknown", "idle")
    elif free >= candidate.replicas:
        room = badge(f"room for {free:,}", "good")
    else:
        room = badge(f"room for {free:,} now" if free else "no room now", "warn")
    more = f" and {len(pools) - _MOST_POOLS:,} more" if pools[_MOST_POOLS:] else ""
    traits = sorted(trait for trait in candidate.traits if not trait.startswith("machine-family="))
    about = f"in {', '.join(pools[:_MOST_POOLS])}{more} · {', '.join(traits)}"
    cost = muted("not priced") if price is None else (tag("b", money(price)), muted(" an hour"))
    hardware = _hardware(candidate)
    return _line(cost, (tag("b", hardware), " ", room), about, data_candidate=hardware)


def listed_line(listed: Listed, *, now: float) -> Markup:
    """A RayCluster, RayJob or RayService, as a line of the Studio's list."""
    status = listed.status or "unknown"
    facts = (
        _listed_pods(listed),
        counted(listed.chips, "TPU chip") if listed.chips else None,
        "not priced" if listed.price_per_hour is None else f"{money(listed.price_per_hour)}/h",
        listed.ray_version and f"Ray {listed.ray_version}",
        listed.owner and f"by {listed.owner}",
        listed.created and f"{duration(now - listed.created)} old",
    )
    heading = tag("b", listed.name), badge(status.title(), _TONES.get(status, "idle"))
    return tag(
        "div",
        tag("div.krn-heading", heading, muted(listed.kind)),
        tag("div.krn-label", " · ".join(fact for fact in facts if fact)),
        data_cluster=listed.name,
    )


def _cluster_question(
    title: str, spec: ClusterSpec, context: str, namespace: str, cost: Cost, note: str
) -> Markup:
    facts = {
        "Context": context,
        "Namespace": namespace,
        "Size": _extent(spec),
        "Price": cost_phrase(cost),
    }
    return question(title, note, facts)


def _code(lines: Content, label: str) -> Markup:
    return tag("div.krn-studio-code.krn-mono", lines, tabindex=0, role="region", aria_label=label)


def _line(lead: Content, text: Content, detail: Content, **attributes: str) -> Markup:
    body = tag("div", tag("div", text), tag("div.krn-label", detail))
    return tag("div.krn-studio-line", tag("div", lead), body, **attributes)


def _entry(name: str, value: str) -> Markup:
    return tag("div.krn-studio-line.krn-mono", tag("div", name), tag("div", muted(value)))


def _name(group: GroupSpec) -> str:
    return group.name if isinstance(group, WorkerGroup) else "head"


def _slice(group: WorkerGroup) -> Slice | None:
    return group.accelerator if isinstance(group.accelerator, Slice) else None


def _machines(group: GroupSpec) -> str:
    spot = ", on Spot VMs" if group.spot else ""
    if not isinstance(group, WorkerGroup):
        runs_tasks = isinstance(group, Head) and group.run_tasks
        return f"1 Pod{', which also runs tasks' if runs_tasks else ''}{spot}"
    words = counted(group.pods, "Pod")
    if tpu := _slice(group):
        words = f"{counted(group.replicas, f'{tpu} slice')} on {words}"
    elif isinstance(gpu := group.accelerator, GPU):
        words += f" with {gpu.count} × {gpu.type or 'GPU'}"
    elif isinstance(device := group.accelerator, Device):
        words += f" with {device.count} × {device.name}"
    if group.min_replicas < group.max_replicas:
        words += f", from {group.min_replicas:,} to {group.max_replicas:,}"
    return words + spot


def _size(group: GroupSpec) -> str:
    facts = (
        group.cpu and f"{group.cpu:g} CPU{'s' * (group.cpu != 1)}",
        group.memory and f"{format_bytes(parse_size(group.memory))} of memory",
        f"spills to {volume_phrase(group.spill)}" if group.spill else "no spill volume",
    )
    line = " · ".join(fact for fact in facts if fact)
    return f"Each Pod: {line}" if isinstance(group, WorkerGroup) else line


def _pods(spec: ClusterSpec) -> int:
    return 1 + sum(group.pods for group in spec.workers)


def _accelerators(spec: ClusterSpec) -> tuple[int, int]:
    kinds = [(group.pods, group.accelerator) for group in spec.workers]
    return (
        sum(pods * kind.chips_per_host for pods, kind in kinds if isinstance(kind, Slice)),
        sum(pods * kind.count for pods, kind in kinds if isinstance(kind, GPU)),
    )


def _extent(spec: ClusterSpec) -> str:
    chips, gpus = _accelerators(spec)
    counts = Counter({"Pod": _pods(spec), "TPU chip": chips, "GPU": gpus})
    for group in spec.workers:
        if isinstance(device := group.accelerator, Device):
            counts[f"{device.name} device"] += group.pods * device.count
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def _hardware(candidate: Candidate) -> str:
    accelerator, pods = candidate.accelerator, counted(candidate.replicas, "Pod")
    if accelerator is None:
        return f"{pods} with no accelerator"
    if isinstance(accelerator, Slice):
        return counted(candidate.replicas, f"{accelerator} slice")
    device = device_for(accelerator)
    return f"{pods} with {device.count} × {device.name}"


def _listed_pods(listed: Listed) -> str | None:
    if listed.wanted_pods is None:
        return None
    wanted = counted(listed.wanted_pods, "Pod")
    return wanted if listed.ready_pods is None else f"{listed.ready_pods:,} of {wanted} ready"
