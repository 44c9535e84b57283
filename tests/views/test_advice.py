"""Advice that a widget can show names no call or keyword of ours, and is never left empty."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._doctor import preflight_rules
from kuberay_nb._doctor.live_rules import evictions
from kuberay_nb._doctor.logs.catalog import kinds
from kuberay_nb._views.findings import widget_advice
from kuberay_nb._views.studio import with_buttons

ROOT = Path(kn.__file__).parent
# Where findings are worded, and the errors that a click or an entry can cause.
SOURCES = [
    *("_doctor/**/*", "_actions/*", "_kube/*", "_monitor/*", "_spec/job_status", "_views/header"),
    *("_api/base", "_api/cluster", "_api/job", "_api/service"),
    *("_ray/client", "_ray/jobs", "_ray/serve", "_ray/stacks"),
    *(f"cloud/_{name}" for name in ("apply", "credentials", "errors", "existing", "gke", "login")),
    *(f"cloud/_{name}" for name in ("names", "network", "node_requirements", "plan", "teardown")),
    *("cloud/_billable", "cloud/_new_pools", "cloud/_pools", "cloud/_queued_resources"),
    *("_hardware/*", "_profiles/*", "_sizing/**/*", "_studio/*"),
    *(f"_views/{name}" for name in ("capacity", "cloud_plan", "model_fit", "preflight", "slices")),
    *("_views/spill_design", "_views/trade_offs"),
]
# Only a program can pass an argument of the wrong type.
WRONG_TYPE = re.compile(r"\b(must be|takes|is|Pass a|needs a|Name)\b.*(, not (a )?\{\}|For a)")
# The starts of the other texts that no widget shows.
FOR_PROGRAMS = (
    # Code, and a pattern.
    *("import ", "workers=[", "spec = ", "{}\nspec = ", "(?i)"),
    # A method or a keyword that is misused, or that no widget uses.
    *("A {} is immutable", "Add one with replace", "Give a WorkerGroup", "Give either an import"),
    *(
        "Pass packages as",
        "Pass variables as",
        "Use kuberay",
        "Write it like chips=",
        "pods() has",
    ),
    *("Say how many", "This change", "files takes", "replace= and", "slice needs", "values= and"),
    *("It may have started", "Leave values=", "Pick one with", "Ray is not installed here"),
    *("The cluster has no job", "{} has no {} {} to replace", "{} was not given on="),
    *("A Shared VPC takes", "pod_range names", "k8s must come from", "A plan needs"),
    *("Give a request", "cloud.queued_resource("),
    # The Studio cancels and deletes a queued request, but neither makes one nor waits for it.
    *("A different request", "Nothing was deleted, so", "Spot VMs cannot", "With network="),
    *("The Cloud TPU API does not", "{} Only an active request"),
    # Printed under a cell.
    *("Stopped waiting", "Placeholders that stand", "files= leaves out", "To send one"),
    # The Studio asks a question of its own, or offers only what there is.
    *(
        "Nothing was saved",
        "There is no kubeconfig",
        "There is {} in {}",
        "This Pod has no",
    ),
    "There is nothing to open",
)

CLASSES = [one for name in kn.__all__ if inspect.isclass(one := getattr(kn, name))]
METHODS = [
    (name, method)
    for one in CLASSES
    for name, method in inspect.getmembers(one, inspect.isfunction)
    if not name.startswith("_")
]
FUNCTIONS = [kn.connect, kn.load, cloud.plan, cloud.teardown]
CALLABLES = [*(method for _, method in METHODS), *(one.__init__ for one in CLASSES), *FUNCTIONS]
KEYWORDS = {name for one in CALLABLES for name in inspect.signature(one).parameters}
CALL = re.compile(
    rf"\b(kn|k8s|cloud)\.(?!io|google)\w|(?<![\w.])((cluster|spec|job)\.)?({'|'.join(dict(METHODS))})\("
    r"|\bspec\.suspend"
)
KEYWORD = re.compile(rf"(?<![\w./?-])({'|'.join(KEYWORDS)})=(?!value)")


def sentences_in(node):
    """Each string, with `{}` for its fields. Docstrings are left out."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in node.values)
    elif isinstance(node, ast.Constant):
        yield from [node.value] if isinstance(node.value, str) else []
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from sentences_in(child)


def texts_of(*patterns):
    files = [file for pattern in patterns for file in ROOT.glob(f"{pattern}.py")]
    texts = {text for file in files for text in sentences_in(ast.parse(file.read_text("utf-8")))}
    return {text for text in texts if text.count(" ") > 1}


def test_no_finding_or_error_in_a_widget_names_a_call():
    # Only the Studio shows a spec's own errors.
    shown = {*map(widget_advice, texts_of(*SOURCES)), *map(with_buttons, texts_of("_spec/**/*"))}
    in_code = {text for text in shown if CALL.search(text) or KEYWORD.search(text)}
    in_code = {text for text in in_code if not WRONG_TYPE.search(text)}
    # A log's advice on the user's own program has Ray's keywords, some of which are ours too.
    in_code |= {kind.fix for kind in kinds().values() if CALL.search(widget_advice(kind.fix))}
    assert sorted(text for text in in_code if not text.startswith(FOR_PROGRAMS)) == []
    assert [start for start in FOR_PROGRAMS if not any(t.startswith(start) for t in in_code)] == []


def test_no_fix_is_empty_in_a_widget():
    fixes = texts_of("_doctor/**/*") | {kind.fix for kind in kinds().values() if kind.fix}
    endings = {preflight_rules._PLAN, evictions._PLAN}  # of other fixes
    assert {fix for fix in fixes if fix.strip() and not widget_advice(fix)} == endings


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No. In Python, use spec.replace(name=...). Or wait.", "No. Or wait."),
        ("No. In Python, check=False uses it.\n  Fix: A. In Python, b().", "No.\n  Fix: A."),
        ("Fix the code: subprocess.run(words, check=True). It failed.", None),
    ],
)
def test_only_the_sentence_for_programs_is_left_out(message, shown):
    assert widget_advice(message) == (shown or message)
