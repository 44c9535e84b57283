"""Where a group's Pods run and as whom: selectors, tolerations, capacity, labels and account."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import (
    POD,
    Tree,
    add_item,
    dig,
    dig_items,
    dig_text,
    dig_texts,
    drop_items,
    plain_copy,
    put,
    put_entries,
)

SELECTOR = (*POD, "nodeSelector")
ANNOTATIONS = ("template", "metadata", "annotations")
FUSE_ANNOTATION = "gke-gcsfuse/volumes"

_LABELS = ("template", "metadata", "labels")
_TOLERATIONS = (*POD, "tolerations")
_TOLERATION_FIELDS = ("key", "operator", "value", "effect", "tolerationSeconds")
_TAINTS_OF_OTHER_OPTIONS = (labels.TPU_RESOURCE, labels.GPU_RESOURCE, labels.SPOT)
_RESERVATION_LABELS = (
    *(labels.RESERVATION_PROJECT, labels.RESERVATION_NAME),
    *(labels.RESERVATION_BLOCK, labels.RESERVATION_SUB_BLOCK),
)
_NAME = r"([a-z][-a-z0-9]{0,62})(?<!-)"
_RESERVATION = re.compile(
    rf"(?:projects/([-a-z0-9]{{1,63}})/reservations/)?{_NAME}"
    rf"(?:/reservationBlocks/{_NAME}(?:/reservationSubBlocks/{_NAME})?)?"
)
_SELECTORS_OF_OTHER_OPTIONS = (
    labels.TPU_ACCELERATOR,
    labels.TPU_TOPOLOGY,
    labels.GPU_ACCELERATOR,
    labels.SPOT,
    *_RESERVATION_LABELS,
    labels.RESERVATION_AFFINITY,
)


def read_labels(group: Tree) -> dict[str, str]:
    return dig_texts(group, *_LABELS)


def write_labels(group: Tree, value: object) -> None:
    put_entries(group, _LABELS, read_labels(group), arguments.labels(value, "labels"))


def read_annotations(group: Tree) -> dict[str, str]:
    return dig_texts(group, *ANNOTATIONS, without=[FUSE_ANNOTATION])


def write_annotations(group: Tree, value: object) -> None:
    new = arguments.text_mapping(value, "annotations")
    put_entries(group, ANNOTATIONS, read_annotations(group), new)


def read_node_selector(group: Tree) -> dict[str, str]:
    return dig_texts(group, *SELECTOR, without=_SELECTORS_OF_OTHER_OPTIONS)


def write_node_selector(group: Tree, value: object) -> None:
    new = arguments.labels(value, "node_selector")
    put_entries(group, SELECTOR, read_node_selector(group), new)


def read_service_account(group: Tree) -> str | None:
    return dig_text(group, *POD, "serviceAccountName")


def write_service_account(group: Tree, value: object) -> None:
    name = None if value is None else arguments.object_name(value, "service account")
    put(group, (*POD, "serviceAccountName"), name)


def read_tolerations(group: Tree) -> tuple[Tree, ...]:
    ours = [_toleration(taint) for taint in _TAINTS_OF_OTHER_OPTIONS]
    return tuple(plain_copy(item) for item in dig_items(group, *_TOLERATIONS) if item not in ours)


def write_tolerations(group: Tree, value: object) -> None:
    given = () if value is None else value
    if not isinstance(given, list | tuple) or not all(isinstance(t, Mapping) for t in given):
        raise InvalidSpec(
            "tolerations must be a list of dicts, such as [{'key': 'team', 'operator': 'Exists'}]."
        )
    for field in (field for toleration in given for field in toleration):
        if field not in _TOLERATION_FIELDS:
            hint = arguments.suggestion(field, _TOLERATION_FIELDS)
            raise InvalidSpec(f"A toleration has no field {field!r}. {hint}")
    old, new = read_tolerations(group), plain_copy(given)
    drop_items(group, _TOLERATIONS, lambda item: item in old and item not in new)
    present = dig(group, *_TOLERATIONS, default=[])
    if added := [item for item in new if item not in present]:
        put(group, _TOLERATIONS, present + added)


def tolerate(group: Tree, taint: str, wanted: bool) -> None:
    """Add or remove the `NoSchedule` toleration of a taint."""
    if wanted:
        add_item(group, _TOLERATIONS, _toleration(taint), key="key")
    else:
        drop_items(group, _TOLERATIONS, lambda item: item == _toleration(taint))


def _toleration(taint: str) -> Tree:
    return {"key": taint, "operator": "Exists", "effect": "NoSchedule"}


def read_spot(group: Tree) -> bool:
    return dig_text(group, *SELECTOR, labels.SPOT) == "true"


def write_spot(group: Tree, value: object) -> None:
    spot = arguments.flag(value, "spot")
    if spot != read_spot(group):
        put(group, (*SELECTOR, labels.SPOT), "true" if spot else None)
        # GKE taints the Spot pools that it provisions by itself.
        tolerate(group, labels.SPOT, spot)


def reservation_in(selector: Mapping[str, str]) -> str | None:
    """The reservation that these node labels name, as Google's API writes it."""
    project, name, block, sub_block = map(selector.get, _RESERVATION_LABELS)
    parts = (
        project and f"projects/{project}/reservations/",
        name,
        block and f"/reservationBlocks/{block}",
        block and sub_block and f"/reservationSubBlocks/{sub_block}",
    )
    return "".join(filter(None, parts)) if name else None


def read_reservation(group: Tree) -> str | None:
    return reservation_in(dig_texts(group, *SELECTOR))


def write_reservation(group: Tree, value: object) -> None:
    if isinstance(value, str | None) and value == read_reservation(group):
        return
    match = None
    if value is not None and not (
        match := _RESERVATION.fullmatch(arguments.word(value, "reservation"))
    ):
        raise InvalidSpec(
            f"{value!r} is not a reservation. Give its name, or for a shared one "
            "projects/PROJECT/reservations/NAME. Either may end in /reservationBlocks/BLOCK."
        )
    for number, label in enumerate(_RESERVATION_LABELS, start=1):
        put(group, (*SELECTOR, label), match[number] if match else None)
    put(group, (*SELECTOR, labels.RESERVATION_AFFINITY), "specific" if match else None)
