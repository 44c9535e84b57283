"""The fields that a spec works out from the rest of its design."""

from __future__ import annotations

from kuberay_nb._core.manifest import Tree, dig, dig_items, drop_items, plain_copy, put
from kuberay_nb._spec import submitter
from kuberay_nb._spec.options.autoscaler import OPTIONS_ENV, TUNING

_CLUSTERS = (("spec",), ("spec", "rayClusterSpec"), ("spec", "rayClusterConfig"))


def without_derived(manifest: Tree) -> Tree:
    """A copy without them, so that a design keeps its hash when a release works out more."""
    design: Tree = plain_copy(manifest)
    for cluster in _CLUSTERS:
        if dig_items(design, *cluster, *OPTIONS_ENV):
            drop_items(design, (*cluster, *OPTIONS_ENV), TUNING.__contains__)
    if (template := dig(design, *submitter.TEMPLATE)) and template == submitter.own_template(
        design
    ):
        put(design, submitter.TEMPLATE, None)
    return design
