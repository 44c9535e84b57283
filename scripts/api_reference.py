"""docs/api.md, from the signatures and docstrings of the public names."""

import importlib
import inspect
import re
from pathlib import Path

from scripts import command_reference

PACKAGES = {
    "kn": "kuberay_nb",
    "cloud": "kuberay_nb.cloud",
    "course": "kuberay_nb.course",
    "kw": "kuberay_widgets",
}
# Users get these from other calls, so their constructors are not public.
RETURNED = {
    *("Candidate", "Change", "Cluster", "Connection", "DashboardLink", "Drill", "Finding"),
    *("Findings", "Hosts", "Job", "JobStatus", "ModelFit", "Outcome", "Plan", "Preflight", "Query"),
    *("QueuedResource", "QueuedStatus", "RaySession", "Recorder", "Recording", "Repair"),
    *("Reply", "Service", "ServiceStatus", "SpillPlan", "Stacks", "Submission"),
}
# Those of them that users mostly just read. Each gets one line.
RESULTS = {
    *("Candidate", "Change", "DashboardLink", "Finding", "Findings", "JobStatus", "ModelFit"),
    *("Outcome", "Preflight", "Query", "QueuedStatus", "RaySession", "Recorder", "Repair"),
    *("Reply", "ServiceStatus", "SpillPlan", "Stacks"),
}
SURFACE = Path(__file__).parents[1] / "tests" / "public_surface.txt"
INTRO = """# API and commands

```python
import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb import cloud, course
```

Made by `make docs` from the code. Each entry has the first sentence of its docstring, and \
`help(kn.Cluster)` and the like show the rest. A name that is not here is internal.

Contents: [kn](#kuberay_nb), [cloud](#kuberay_nbcloud), [course](#kuberay_nbcourse), \
[kw](#kuberay_widgets), [results](#results), [exceptions](#exceptions), [columns](#columns), \
[command line](#command-line)."""


def exports(alias):
    package = importlib.import_module(PACKAGES[alias])
    return {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}


def arguments(function):
    kept = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "unknown")
    ]
    return str(inspect.Signature(kept))


def returns(function, owner=None):
    annotation = inspect.signature(function).return_annotation
    if annotation in (inspect.Signature.empty, None, "None"):
        return ""
    name = getattr(annotation, "__name__", annotation)
    if owner and len(str(name)) == 1:  # a type variable, which stands for the method's own class
        name = owner.__name__
    return f" → `{name}`"


def is_ours(cls):
    return cls.__module__.startswith("kuberay_")


def members(cls):
    """Each public member, and its docstring: its own, or else that of one of our base classes."""
    ours = list(filter(is_ours, cls.__mro__))
    names = [name for base in ours for name in (*inspect.get_annotations(base), *vars(base))]
    for name in dict.fromkeys(name for name in names if not name.startswith("_")):
        defined = [vars(base)[name] for base in ours if name in vars(base)]
        texts = [
            each.__doc__
            for each in defined
            if isinstance(each, property | classmethod | staticmethod) or inspect.isfunction(each)
        ]
        yield name, next(filter(None, texts), "")


def summary(docstring):
    """The first sentence. Markdown would take a `<word>` outside backticks for a tag."""
    paragraph = " ".join(inspect.cleandoc(docstring or "").split("\n\n")[0].split())
    sentence = re.match(r"(?:`[^`]*`|.)*?(?:\.(?= [A-Z`])|$)", paragraph)[0]
    parts = re.split(r"(`[^`]*`)", sentence)
    return "".join(part if part.startswith("`") else part.replace("<", "&lt;") for part in parts)


def is_method(cls, name):
    found = getattr(cls, name, None)
    return inspect.isfunction(found) or inspect.ismethod(found)


def label(cls, name):
    if not is_method(cls, name):
        return f"`{name}`"
    method = getattr(cls, name)
    return f"`{name}{arguments(method)}`{returns(method, cls)}"


def class_body(cls):
    attributes = [label(cls, name) for name, _ in members(cls) if not is_method(cls, name)]
    if attributes:
        yield f"Attributes: {', '.join(attributes)}."
    yield "\n".join(
        f"- {label(cls, name)}: {summary(docstring)}".rstrip(": ")
        for name, docstring in members(cls)
        if is_method(cls, name)
    )


def entry(alias, name, value):
    yield f"### {alias}.{name}"
    is_class = inspect.isclass(value)
    if name not in RETURNED:
        yield f"`{alias}.{name}{arguments(value)}`{'' if is_class else returns(value)}"
    yield summary(value.__doc__)
    if is_class:
        yield from class_body(value)


def is_exception(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def package_section(alias):
    yield f"## {PACKAGES[alias]}"
    for name, value in exports(alias).items():
        if name not in RESULTS and not is_exception(value):
            yield from entry(alias, name, value)


def result_line(name, cls):
    listed = ", ".join(label(cls, member) for member, _ in members(cls))
    return f"- **{name}**: {summary(cls.__doc__)}" + (listed and f" Has {listed}.")


def exception_line(name, cls):
    bases = ", ".join(f"`{base.__name__}`" for base in cls.__bases__)
    return result_line(name, cls).replace("**: ", f"** ({bases}): ", 1)


def columns_section():
    """The columns of each DataFrame, from the list that a test holds the code to."""
    frames = re.findall(r"^([^:=\n]+): (?!a list)(.+)", SURFACE.read_text(), re.MULTILINE)
    lines = [f"- **{name}**: `{'`, `'.join(columns.split())}`" for name, columns in frames]
    return ["## Columns", "\n".join(lines)]


def page():
    public = {
        f"{alias}.{name}": value for alias in PACKAGES for name, value in exports(alias).items()
    }
    results = [result_line(name, cls) for name, cls in public.items() if cls.__name__ in RESULTS]
    exceptions = [exception_line(name, cls) for name, cls in public.items() if is_exception(cls)]
    parts = [
        INTRO,
        *(part for alias in PACKAGES for part in package_section(alias)),
        *("## Results", "\n".join(results)),
        *("## Exceptions", "\n".join(exceptions)),
        *columns_section(),
        *command_reference.sections(),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
