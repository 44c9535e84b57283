"""A design in words and tables, and the Studio's choices, lists and questions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.manifest import MAX_REPLICAS
from kuberay_nb._core.quantities import format_bytes, parse_size
from kuberay_nb._core.redaction import masked, masked_text
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.prices import money
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.cost import Cost
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec, Head, WorkerGroup
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._spec.options.accelerator import device_for
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.spill_volume import SpillVolume
from kuberay_nb._views.change import cost_phrase, cost_table
from kuberay_nb._views.findings import findings_list, widget_advice
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    introduction,
    join,
    muted,
    notice,
    question,
    section,
    table,
    tag,
    title_bar,
)

if TYPE_CHECKING:
    from kuberay_nb._monitor.listing import Listed
    from kuberay_nb._profiles.profile import Profile
    from kuberay_nb._sizing.candidates import Candidate


_KEY = re.compile(r"(\s*(?:- )*)([\w./-]+(?=:( |$)|=))?(.*)")
_KEYWORD = re.compile(r"[a-z_]+(?= (must|names|needs) )")

_MOST_POOLS = 3

_SEVERITY_TONES: dict[Severity, Tone] = {"error": "bad", "warning": "warn"}
_ADVICE = {
    "name-taken": "Change Name, or delete that one under Clusters.",
    "not-checked": "For a full answer, press Connect as a user with the rights to see these.",
    "claim-not-shareable": "Use a ReadWriteMany claim, or A new disk under Design, Spill volume.",
    "jax-on-head": "Choose the TPU group under Runs on, so that the command runs on every host.",
    "unfilled-placeholder": "Type the value under Design, or open the file again and fill it in.",
}
_BUTTONS = {
    "In Python, that is spec.replace(auth=None).": "Untick Token auth under Design, General.",
    "Secret('hf', 'token')": "hf/token",
    "Lower max_replicas": "Lower Autoscale to under Design, Pods",
    "lower max_replicas": "lower Autoscale to under Design, Pods",
    "Leave chart= out": "Leave Helm chart empty",
    "Pass its folder or its name as chart=": "Fill in Helm chart with its folder or its name",
    "pass chart='kuberay/ray-cluster'": "fill in Helm chart with kuberay/ray-cluster",
}
"""What a message tells a program to do, and the same for someone with a mouse."""

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("ready", "running", "succeeded"), "good"),
    **dict.fromkeys(("starting", "updating", "upgrading", "retrying"), "busy"),
    **dict.fromkeys(("deleting", "unhealthy"), "warn"),
    "failed": "bad",
}


def volume_phrase(volume: SpillVolume) -> str:
    if volume.claim or volume.size_bytes is None:
        return f"the claim {volume.claim}"
    medium = "disk" if volume.kind == "ephemeral" else volume.kind
    return f"{format_bytes(volume.size_bytes)} of {medium}"


def cluster_in(spec: Spec) -> ClusterSpec | None:
    """The spec itself, or a job's or a service's own cluster."""
    return spec if isinstance(spec, ClusterSpec) else spec.cluster


def group_name(group: GroupSpec) -> str:
    return group.name if isinstance(group, WorkerGroup) else "head"


def group_line(group: GroupSpec) -> Markup:
    """What a group runs on, for under its name."""
    return tag("div.krn-label", _machines(group), data_group=group_name(group))


def kind_line(spec: Spec) -> Markup:
    return tag("div.krn-label", f"{spec.name}, a {_noun(spec)}")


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


def running_total(spec: Spec, cost: Cost, connection: tuple[str, str] | None) -> Markup:
    """The design's price and size, and where it would go."""
    is_priced = any(line.each_per_hour is not None for line in cost.lines)
    price = f"{'over ' * bool(cost.not_priced)}{money(cost.per_hour)} an hour"
    where = " / ".join(connection) if connection else "not connected"
    return tag(
        "div.krn-studio-total",
        tag("div", tag("b", price if is_priced else "Not priced"), muted(" · ", _extent(spec))),
        tag("div.krn-label", f"{cost.basis} estimate · {where}"),
        title=cost_phrase(cost),
        role="status",
    )


def verdict_badges(fit: tuple[str, Tone], findings: Iterable[Finding]) -> Markup:
    """Whether it fits, and how many errors and warnings it has."""
    counts = Counter(finding.severity for finding in findings)
    badges = [
        badge(counted(counts[severity], severity), tone)
        for severity, tone in _SEVERITY_TONES.items()
        if counts[severity]
    ]
    clean = None if badges or fit[1] == "bad" else badge("No known mistake", "good")
    return tag("div.krn-studio-verdict", badge(*fit), badges, clean)


def warning_lines(findings: Iterable[Finding]) -> list[Markup]:
    """The errors and warnings, each in a sentence."""
    return [
        notice(finding.message, tone=_SEVERITY_TONES[finding.severity], data_warning=finding.code)
        for finding in findings
        if finding.severity in _SEVERITY_TONES
    ]


def with_buttons(message: str) -> str:
    """A message that names the Studio's controls in place of arguments."""
    for code, words in _BUTTONS.items():
        message = message.replace(code, words)
    return widget_advice(message)


def refusal_of(label: str, error: str) -> str:
    """Why a field's entry was refused. Its label takes the place of a keyword at the start."""
    subject = _KEYWORD.match(error)
    return with_buttons(f"{label}{error[subject.end() :]}" if subject else f"{label}: {error}")


def fix_of(finding: Finding) -> str:
    """A finding's advice, which names the Studio's buttons where the doctor's names code."""
    return _ADVICE.get(finding.code) or with_buttons(finding.fix)


def concern_notice(finding: Finding) -> Markup:
    return findings_list([replace(finding, fix=fix_of(finding))])


def changes_notice(title: str, changes: Iterable[str], before: Cost, after: Cost) -> Markup:
    was, now = money(before.per_hour), money(after.per_hour)
    price = [] if was == now else [f"The price goes from {was} to {now} an hour."]
    return notice(tag("div", tag("b", title)), " ".join([*changes, *price]), data_nearest=True)


def groups_table(spec: Spec) -> Markup:
    rows = [(group_name(group), _machines(group), _size(group)) for group in _groups(spec)]
    if _has_submitter(spec):
        rows.append(("submitter", "1 Pod", "sends the command to Ray; not in the price"))
    cells = ([tag("td", it) for it in (tag("b", name), *rest)] for name, *rest in rows)
    return table(["Group", "Runs on", "Each Pod"], (tag("tr", row) for row in cells))


def design_overview(spec: Spec, cost: Cost) -> Markup:
    """The design as a page, for where there is no kernel."""
    return tag(
        "div.krn-card",
        title_bar(f"Ray Studio: {spec.name}", muted(_extent(spec))),
        section("Groups", groups_table(spec)),
        section("Price", cost_table(cost)),
    )


def draft_line(spec: Spec, *, when: str, notebook: str | None) -> Markup:
    facts = f"a {_noun(spec)} of {_extent(spec)}", f"edited {when}", notebook
    about = muted(" · ", " · ".join(filter(None, facts)))
    return tag("div", "A draft of ", tag("b", spec.name), about, data_draft=spec.name)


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


def launch_question(spec: Spec, context: str, namespace: str, cost: Cost | None) -> Markup:
    """`cost` is that of its cluster, if it has one of its own."""
    title, facts = f"Launch {spec.name}?", {"Context": context, "Namespace": namespace}
    if not isinstance(spec, ClusterSpec):
        facts["Launch as"] = f"a {_noun(spec)}"
    if isinstance(spec, JobSpec):
        facts["Command"] = masked_text(spec.command)
    if cost is None:
        note = "It runs on a cluster that exists already, and starts none of its own."
        return question(title, note, facts)
    ends = isinstance(spec, JobSpec) and not spec.keep_cluster
    until = "its command ends" if ends else "you delete it"
    note = f"It runs until {until}, even with the notebook closed. In a cloud, it bills."
    return question(title, note, facts | _size_and_price(spec, cost))


def delete_question(spec: ClusterSpec, context: str, namespace: str, cost: Cost) -> Markup:
    note = "Its jobs stop, and what is in its object store and its own spill volumes is lost."
    where = {"Context": context, "Namespace": namespace}
    return question(f"Delete {spec.name}?", note, where | _size_and_price(spec, cost))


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


def _size_and_price(spec: Spec, cost: Cost) -> dict[str, str]:
    return {"Size": _extent(spec), "Price": cost_phrase(cost)}


def _noun(spec: Spec) -> str:
    return type(spec).__name__.removesuffix("Spec").lower()


def _code(lines: Content, label: str) -> Markup:
    return tag("div.krn-studio-code.krn-mono", lines, tabindex=0, role="region", aria_label=label)


def _line(lead: Content, text: Content, detail: Content, **attributes: str) -> Markup:
    body = tag("div", tag("div", text), tag("div.krn-label", detail))
    return tag("div.krn-studio-line", tag("div", lead), body, **attributes)


def _entry(name: str, value: str) -> Markup:
    return tag("div.krn-studio-line.krn-mono", tag("div", name), tag("div", muted(value)))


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
    if group.max_replicas == MAX_REPLICAS:
        words += f", from {group.min_replicas:,} with no limit"
    elif group.min_replicas < group.max_replicas:
        words += f", from {group.min_replicas:,} to {group.max_replicas:,}"
    return words + spot


def _size(group: GroupSpec) -> str:
    facts = (
        group.cpu and f"{group.cpu:g} CPU{'s' * (group.cpu != 1)}",
        group.memory and f"{format_bytes(parse_size(group.memory))} of memory",
        f"spills to {volume_phrase(group.spill)}" if group.spill else "no spill volume",
    )
    return " · ".join(fact for fact in facts if fact)


def _groups(spec: Spec) -> tuple[GroupSpec, ...]:
    return (cluster.head, *cluster.workers) if (cluster := cluster_in(spec)) else ()


def _has_submitter(spec: Spec) -> bool:
    return Resource(spec.to_manifest()).has_submitter


def _extent(spec: Spec) -> str:
    counts = Counter({"Pod": 1 + _has_submitter(spec), "TPU chip": 0, "GPU": 0})
    for group in cluster.workers if (cluster := cluster_in(spec)) else ():
        counts["Pod"] += group.pods
        if isinstance(kind := group.accelerator, Slice):
            counts["TPU chip"] += group.pods * kind.chips_per_host
        elif kind is not None:
            noun = "GPU" if isinstance(kind, GPU) else f"{kind.name} device"
            counts[noun] += group.pods * kind.count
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
