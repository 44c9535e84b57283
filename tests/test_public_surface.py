"""Everything in public_surface.txt is a promise: add to it with care, and never take away."""

import argparse
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._api.self_check import CODES
from kuberay_nb._cli.main import build_parser
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.records import State
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._doctor.logs.read import LOG_CODES
from kuberay_nb._sizing.candidates import Candidates
from kuberay_nb._sizing.spill_owners import Spilling
from kuberay_nb._views import frames
from kuberay_nb._views.frames import capacity_frame, history_frame, submissions_frame
from kuberay_nb._views.spill_owners import owners_frame
from kuberay_nb.cloud import _apply as outcome
from kuberay_nb.cloud import _login as gke_clusters
from kuberay_nb.cloud import _plan as plan_rows
from kuberay_nb.cloud import _pools as live
from kuberay_nb.cloud import _queued_resources as queued_listing
from scripts.api_reference import PACKAGES, RETURNED, arguments, exports, members

PROMISED = Path(__file__).with_name("public_surface.txt")
EXPORTS = {f"{alias}.{name}": value for alias in PACKAGES for name, value in exports(alias).items()}


def member_names(cls):
    return sorted(name for name, _ in members(cls))


def python_names():
    for name, value in EXPORTS.items():
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        yield name if is_error or value.__name__ in RETURNED else name + arguments(value)
        for member in member_names(value) if inspect.isclass(value) else ():
            found = getattr(value, member, None)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            yield f"{name}.{member}{arguments(found) if is_method else ''}"


def commands(parser):
    nested = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    own = [each for each in parser._actions if each not in nested and each.dest != "help"]
    yield " ".join([parser.prog, *("|".join(each.option_strings) or each.dest for each in own)])
    for action in nested:
        for child in action.choices.values():
            yield from commands(child)


def columns():
    state = State(name="", namespace="", context="", time=0)
    for name in ("pods", "events", "spill", "tpu", "usage"):
        yield f"{name}(): {' '.join(getattr(frames, f'{name}_frame')(state))}"
    for by in ("job", "operator"):
        yield f'spill("{by}"): {" ".join(owners_frame(Spilling([], []), by))}'
    yield f"queues(): {' '.join(frames.queues_frame([]))}"
    yield f"clusters(): {' '.join(frames.clusters_frame([]))}"
    yield f"jobs(), services(): {' '.join(frames.workloads_frame([]))}"
    yield f"history(): {' '.join(history_frame(state))}"
    yield f"submissions(): {' '.join(submissions_frame([]))}"
    for name in ("applications", "replicas", "requests"):
        yield f"Service {name}: {' '.join(getattr(frames, f'{name}_frame')([]))}"
    yield f"capacity(): {' '.join(capacity_frame(Capacity()))}"
    report = kn.preflight(
        kn.ClusterSpec("a"), kn.Inventory({"cpu": {"machine_type": "n2-standard-8"}})
    )
    yield f"Preflight.placement: {' '.join(report.placement)}"
    for name, names in {
        "cloud.clusters()": gke_clusters._COLUMNS,
        "cloud.pools(), with age": live._COLUMNS,
        "cloud.queued_resources()": queued_listing._COLUMNS,
        "Plan.steps": plan_rows.COLUMNS,
        "Outcome.to_frame()": outcome.OutcomeRow._fields,
    }.items():
        yield f"{name}: {' '.join(names)}"
    yield f"candidates(): a list with {' '.join(member_names(Candidates))}"


def surface():
    codes = [f"finding {code}" for code in sorted([*RULES, *CODES, *LOG_CODES])]
    return [*python_names(), *commands(build_parser()), *columns(), *codes]


def test_the_surface_is_the_promised_one():
    assert surface() == PROMISED.read_text().splitlines()


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_has_a_docstring(name):
    assert EXPORTS[name].__doc__


def test_importing_and_designing_load_nothing_heavy():
    code = (
        "import sys, kuberay_nb as kn; kn.ClusterSpec('a', workers=[kn.WorkerGroup('b')]);"
        "print(*{'kubernetes', 'pandas', 'ray', 'ipywidgets', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
