"""A cluster's pools and slices: what is used, free and by whom, with a design laid over them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from string import ascii_uppercase
from typing import NamedTuple

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import NO_POOL, Capacity, Node
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._sizing.usage import (
    Hardware,
    NodeState,
    ResourceUsage,
    by_hardware,
    crowding,
    state_of,
    usage_of,
)
from kuberay_nb._views.markup import Content, Markup, caption, join, muted, notice, tag

_Layout = Mapping[str, Mapping[str, int]]

_STATE_WORDS: dict[NodeState, str] = {
    "open": "free",
    "cordoned": "cordoned",
    "down": "down",
    "planned": "only in the inventory",
    "unread": "use unknown",
}
_GLYPHS = {"down": "✕", "unread": "?"}
_LETTERS = ascii_uppercase.replace("H", "")
_MOST_TILES = 16
_MOST_KEYS = 12

_MOST_KINDS = 12
_MOST_POOLS = 9
_MOST_OWNERS = 3
_UNITS = {labels.TPU_RESOURCE: "chip", labels.GPU_RESOURCE: "GPU", "cpu": "CPU"}


def capacity_figure(capacity: Capacity, *, layout: _Layout | None = None) -> Markup:
    """A row for each kind of hardware, those that the design uses first."""
    painter = _PoolPainter(capacity, layout or {})
    kinds = sorted(
        by_hardware(capacity.nodes).items(),
        key=lambda kind: (not painter.has_design(kind[1]), not kind[0].accelerator, str(kind[0])),
    )
    rows = [_kind(hardware, nodes, capacity, painter) for hardware, nodes in kinds[:_MOST_KINDS]]
    hidden = [node for _hardware, nodes in kinds[_MOST_KINDS:] for node in nodes]
    notes = (
        hidden and f"{counted(len(hidden), 'node')} of other kinds left out.",
        rows and "Use is what Pods request, whether or not they are busy.",
        layout and "The design is shown in one arrangement that the scheduler could choose.",
        capacity.autoscaler and f"{capacity.autoscaler} may add nodes.",
    )
    return tag(
        "div.krn-capacity",
        _gaps(capacity),
        [tag("div.krn-hardware-list", rows), painter.legend()] if rows else None,
        caption(" ".join(note for note in notes if isinstance(note, str))),
    )


class _Tile(NamedTuple):
    """What the square of one node shows."""

    state: NodeState
    quarters: int = 0
    """How much of it is used. Only an empty node has 0, and only a full one 4."""
    groups: tuple[str, ...] = ()

    @property
    def use(self) -> str:
        if self.state != "open" or not self.quarters:
            return _STATE_WORDS[self.state]
        return "full" if self.quarters == 4 else "partly used"


class _PoolPainter:
    """Draws pools, and then a legend of just what it drew."""

    def __init__(self, capacity: Capacity, layout: _Layout) -> None:
        self._capacity, self._layout = capacity, layout
        self._drawn: set[_Tile] = set()
        workers = sorted({group for pods in layout.values() for group in pods} - {HEAD_GROUP})
        self._letters = {HEAD_GROUP: "H", **dict(zip(workers, _LETTERS, strict=False))}

    def has_design(self, nodes: Iterable[Node]) -> bool:
        return any(self._layout.get(node.name) for node in nodes)

    def pool(self, name: str, nodes: Sequence[Node], resource: str, note: str | None) -> Markup:
        tiles = [(self._tile_of(node, resource), node) for node in nodes]
        if len(nodes) <= _MOST_TILES:
            squares: Content = [
                self._described_square(tile, self._about(node)) for tile, node in tiles
            ]
        else:
            squares = self._counted_squares(tiles)
        return tag(
            "div.krn-pool",
            tag("div.krn-label", tag("b", name), note and f" · {note}"),
            tag("div.krn-nodes", squares),
            data_pool=name,
            data_laid=self.has_design(nodes),
        )

    def legend(self) -> Markup:
        keys = [_Tile("open", quarters) for quarters in (0, 2, 4)]
        keys += [_Tile(state) for state in _STATE_WORDS if state != "open"]
        uses = {tile.use for tile in self._drawn if tile.state != "open" or not tile.groups}
        entries = [(tile, tile.use) for tile in keys if tile.use in uses]
        for group in list(self._letters)[:_MOST_KEYS]:
            if pods := sum(laid.get(group, 0) for laid in self._layout.values()):
                words = f"{_group_name(group)}, {counted(pods, 'Pod')}"
                entries.append((_Tile("open", 0, (group,)), words))
        return tag(
            "div.krn-legend",
            (tag("span", self._square(tile, aria_hidden="true"), words) for tile, words in entries),
        )

    def _tile_of(self, node: Node, resource: str) -> _Tile:
        crowd = crowding(node, resource, self._capacity)
        usage = crowd or usage_of([node], resource, self._capacity)
        if not usage.used:
            quarters = 0
        elif usage.used >= usage.total:
            quarters = 4
        else:
            quarters = min(max(round(4 * usage.used / usage.total), 1), 3)
        groups = tuple(sorted(self._layout.get(node.name, ())))
        return _Tile(state_of(node, self._capacity), quarters, groups)

    def _counted_squares(self, tiles: Iterable[tuple[_Tile, Node]]) -> Content:
        counts = Counter(tile for tile, _node in tiles)
        order = sorted(counts, key=lambda tile: (not tile.groups, tile))
        rest = sum(counts[tile] for tile in order[_MOST_TILES:])
        return [
            tag(
                "span.krn-alike",
                self._described_square(tile, counted(counts[tile], "node")),
                muted(f"×{counts[tile]:,}"),
            )
            for tile in order[:_MOST_TILES]
        ], muted(f"and {rest:,} more") if rest else None

    def _about(self, node: Node) -> str:
        owners = list(dict.fromkeys(pod.owner for pod in self._capacity.pods_on(node)))
        if not owners:
            return node.name
        return f"{node.name} (runs {', '.join(owners[:3])}{', …' if owners[3:] else ''})"

    def _described_square(self, tile: _Tile, about: str) -> Markup:
        self._drawn.add(tile)
        words = f"{about}: {tile.use}"
        if tile.groups:
            words += f"; would take {', '.join(map(_group_name, tile.groups))}"
        return self._square(tile, role="img", title=words, data_node=tile.use)

    def _square(self, tile: _Tile, **attributes: str) -> Markup:
        letters = [self._letters.get(group, "+") for group in tile.groups]
        marks = "".join(letters) if len(letters) < 4 else f"{letters[0]}+"
        return tag(
            "span.krn-node",
            marks or _GLYPHS.get(tile.state),
            data_state=tile.state,
            data_groups=marks or None,
            style=f"--krn-use:{tile.quarters * 25}%" if tile.quarters else None,
            **attributes,
        )


def _group_name(group: str) -> str:
    return "the head" if group == HEAD_GROUP else f"group {group}"


def _gaps(capacity: Capacity) -> Content:
    if capacity.unread_nodes:
        lead = "Only the inventory is shown." if capacity.nodes else "No node can be shown."
        return notice(tag("b", lead), " ", capacity.unread_nodes, tone="warn", data_missing="nodes")
    if not capacity.nodes:
        return notice("There are no nodes.", tone="idle")
    if capacity.unread_pods:
        lead = "What is free is not known."
        return notice(tag("b", lead), " ", capacity.unread_pods, tone="warn", data_missing="pods")
    return None


def _kind(
    hardware: Hardware, nodes: Sequence[Node], capacity: Capacity, painter: _PoolPainter
) -> Markup:
    pools = defaultdict(list)
    for node in nodes:
        pools[node.pool or NO_POOL].append(node)
    names = sorted(pools, key=lambda name: (not painter.has_design(pools[name]), name))
    boxes = [
        painter.pool(name, pools[name], hardware.resource, _pool_note(pools[name]))
        for name in names[:_MOST_POOLS]
    ]
    if rest := names[_MOST_POOLS:]:
        laid = sum(painter.has_design(pools[name]) for name in rest)
        more = f"and {counted(len(rest), 'more pool')}"
        boxes.append(muted(more, f", {laid:,} with the design" if laid else None))
    live = [node for node in nodes if not node.is_planned]
    usage = usage_of(live, hardware.resource, capacity)
    name = hardware.accelerator or "No accelerator"
    about = join(
        tag("b", name),
        _gauge(usage, hardware.resource) if live else None,
        None if hardware.accelerator else _memory(usage_of(live, "memory", capacity)),
        _live_nodes(live, capacity) if live else None,
        _planned([node for node in nodes if node.is_planned], hardware.resource, capacity),
    )
    return tag(
        "div.krn-hardware",
        tag("div", about),
        tag(
            "div",
            tag("div.krn-pools", boxes),
            _owners(usage, hardware.resource),
            _crowded(live, hardware.resource, capacity),
        ),
        data_hardware=name,
    )


def _live_nodes(nodes: Sequence[Node], capacity: Capacity) -> Markup:
    states = Counter(state_of(node, capacity) for node in nodes)
    apart = [
        f"{count:,} {state}" for state, count in states.items() if state in ("cordoned", "down")
    ]
    return tag("div.krn-label", " · ".join([counted(len(nodes), "node"), *apart]))


def _planned(nodes: Sequence[Node], resource: str, capacity: Capacity) -> Markup | None:
    if not nodes:
        return None
    amount = _amount(usage_of(nodes, resource, capacity).total, resource)
    return tag("div.krn-label", f"{amount}, {_STATE_WORDS['planned']}")


def _pool_note(nodes: Sequence[Node]) -> str | None:
    return "Spot" if nodes[0].labels.get(labels.SPOT) == "true" else None


def _gauge(usage: ResourceUsage, resource: str) -> Markup:
    whole = _amount(usage.total, resource)
    if not usage.is_known:
        return tag("div.krn-gauge", whole, muted(", use unknown"))
    withheld = max(usage.total - usage.used - usage.free, Fraction(0))
    parts = (
        tag(f"span.krn-{css}", style=f"width:{float(amount / usage.total):.1%}")
        for css, amount in (("taken", usage.used), ("withheld", withheld))
        if amount and usage.total
    )
    reading = tag("div", tag("b", _number(usage.free)), f" of {whole} free")
    return tag("div.krn-gauge", reading, tag("div.krn-bar", parts))


def _memory(usage: ResourceUsage) -> Markup | None:
    if not usage.free:
        return None
    return tag("div.krn-label", f"{format_bytes(float(usage.free))} of memory free")


def _owners(usage: ResourceUsage, resource: str) -> Markup | None:
    if not usage.owners:
        return None
    named: list[Content] = []
    for owner, amount in usage.owners.most_common(_MOST_OWNERS):
        namespace, kind, name = owner.split("/", 2)
        share = _amount(Fraction(amount), resource)
        named.append(
            join(" · " if named else "", f"{kind} ", tag("b", name), f" in {namespace}, {share}")
        )
    others = len(usage.owners) - len(named)
    return caption("Used by ", named, f" · {others:,} more" if others else None)


def _crowded(nodes: Sequence[Node], resource: str, capacity: Capacity) -> Markup | None:
    crowds = [crowd for node in nodes if (crowd := crowding(node, resource, capacity))]
    if not crowds:
        return None
    [(owner, _share)] = crowds[0].owners.most_common(1)
    namespace, kind, name = owner.split("/", 2)
    devices = f"{_UNITS.get(resource, 'device')}s"
    return caption(
        f"The {devices} of {counted(len(crowds), 'node')} are free but may be out of reach: ",
        (f"{kind} ", tag("b", name), f" in {namespace}"),
        " and others take" if any(set(crowd.owners) - {owner} for crowd in crowds) else " takes",
        " CPUs or memory there.",
    )


def _amount(amount: Fraction, resource: str) -> str:
    return f"{_number(amount)} {_UNITS.get(resource, 'device')}{'' if amount == 1 else 's'}"


def _number(amount: Fraction) -> str:
    return f"{float(amount):,.2f}".rstrip("0").rstrip(".")
