"""Checking a design with no cluster, and applying the fixes that are mechanical."""

from __future__ import annotations

import dataclasses
import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.manifest import plain_copy
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._doctor.diagnose import by_severity, check_manifest, diagnose, every_finding
from kuberay_nb._doctor.logs.file import SAMPLE_BYTES, LogFile
from kuberay_nb._doctor.logs.read import LOG_CODES, numbered_findings
from kuberay_nb._doctor.redaction import masked_design
from kuberay_nb._doctor.repair import repaired
from kuberay_nb._doctor.resource import CLUSTER_PATHS, ray_kind
from kuberay_nb._doctor.snapshot import Snapshot
from kuberay_nb._spec.files import sources
from kuberay_nb._spec.files.load import no_design
from kuberay_nb._spec.files.text import MAX_BYTES, FilePath
from kuberay_nb._spec.files.yaml_text import dump
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._views.findings import findings_html

T = TypeVar("T")


class Findings(list[Finding]):
    """A list of findings, errors first and the root cause at the top."""

    _IF_NONE = "No findings."

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or self._IF_NONE

    def _repr_html_(self) -> str:
        return findings_html(self, self._IF_NONE)


class LogFindings(Findings):
    """The findings in a log, which must not pass for those of a sound manifest."""

    _IF_NONE = "No findings. It holds no manifest, so it was read as a log."


@dataclasses.dataclass(frozen=True, repr=False)
class Repair:
    """What `repair` made: the fixed `spec`, and the `diff` of its YAML with secrets hidden."""

    spec: Spec
    diff: str

    def __repr__(self) -> str:
        return self.diff or "Nothing to repair."


def check(
    spec: Spec | Mapping[str, Any] | sources.Readable,
    *,
    ignore: Iterable[str] = (),
    values: Mapping[str, Any] | None = None,
    chart: FilePath | None = None,
) -> Findings:
    """Find the mistakes in a spec, a manifest, or a file of them or a snapshot, with no cluster.

    Given a log, it names the root cause of what went wrong, with its line and host.
    `ignore` silences codes. It opens all that `load` does, with the same `values` and `chart`.

    Example:
        kn.check("raycluster.yaml", ignore=["no-memory-limit"])
        kn.check("job.log")
    """
    silenced = known_codes(ignore)
    if isinstance(spec, str | os.PathLike | list | tuple) or hasattr(spec, "read"):
        return _check_file(cast(sources.Readable, spec), silenced, values, chart)
    if values is not None or chart is not None:
        raise InvalidSpec("values= and chart= go with a file. Pass them to kn.load instead.")
    manifest = spec.to_manifest() if isinstance(spec, Spec) else plain_copy(spec)
    if not (isinstance(spec, Spec) or ray_kind(manifest)):
        raise InvalidSpec(
            f"check takes a spec, a file's path, or a manifest of {', '.join(CLUSTER_PATHS)}."
        )
    config_maps = spec._configmaps() if isinstance(spec, Spec) else ()
    return Findings(check_manifest(manifest, ignore=silenced, config_maps=config_maps))


def repair(spec: Spec, *, findings: Iterable[Finding] | None = None) -> Repair:
    """Apply the fix of each `fixable` finding of a spec, or only of those in `findings`.

    Example:
        spec = kn.repair(kn.load("raycluster.yaml")).spec
    """
    require_spec(spec, "repair")
    chosen = _listed(findings, Finding, "findings")
    before = spec.to_manifest()
    manifest = repaired(before, every_finding, None if findings is None else chosen)
    old, new = (
        dump(masked_design(design)).splitlines(keepends=True) for design in (before, manifest)
    )
    diff = "".join(difflib.unified_diff(old, new, "before", "after"))
    return Repair(spec._with_manifest(manifest), diff)


def refuse_errors(spec: Spec, *, verb: str = "launched") -> None:
    """Raise `InvalidSpec` if the spec has an error finding."""
    if errors := [finding for finding in check(spec) if finding.severity == "error"]:
        raise InvalidSpec(
            f"{spec.name} was not {verb}. Fix the spec. In Python, check=False uses it as it is.",
            findings=errors,
        )


def require_spec(spec: object, call: str) -> None:
    """Raise unless `spec` is a spec. `call` names the function that was given it."""
    if not isinstance(spec, Spec):
        raise InvalidSpec(
            f"{call} takes a ClusterSpec, JobSpec or ServiceSpec, not {type(spec).__name__}. "
            "For a file, pass kn.load(path); for a manifest, its class's from_manifest."
        )


def known_codes(codes: Iterable[str]) -> set[str]:
    """Check the finding codes of an `ignore` argument, and return them."""
    given = _listed(codes, str, "ignore")
    return {arguments.choice(code, [*RULES, *LOG_CODES], "finding code") for code in given}


def _listed(value: object, kind: type[T], what: str) -> list[T]:
    """One item, several, or None for none."""
    if value is None:
        return []
    is_several = isinstance(value, Iterable) and not isinstance(value, kind)
    items: list[Any] = list(cast(Iterable[Any], value)) if is_several else [value]
    for item in items:
        if not isinstance(item, kind):
            raise InvalidSpec(
                f"{what} takes a list of {kind.__name__}, not of {type(item).__name__}."
            )
    return items


def _check_file(
    given: sources.Readable,
    ignore: set[str],
    values: Mapping[str, Any] | None,
    chart: FilePath | None,
) -> Findings:
    """Check a log, or manifests, whichever it holds."""
    if source := sources.rendered(given, chart):
        return _check_manifests(source, ignore, values)
    with sources.open_stream(given) as (stream, name):
        start = stream.read(SAMPLE_BYTES)
        log = LogFile(start, stream, name)
        if values is not None or sources.is_for_rendering(start, name) or not log.may_be_log():
            source = sources.source_of(start + stream.read(MAX_BYTES), name, given)
            return _check_manifests(source, ignore, values)
        found = numbered_findings(log.lines(), "log")
    # Else whatever a failed command printed would pass as a healthy log.
    if not (found or log.is_marked):
        raise InvalidSpec(
            f"{name} holds no manifest, and nothing marks it as a log, such as a time at a line's "
            "start. Check the command that wrote it. If it is a log, save it as NAME.log."
        )
    return LogFindings(dataclasses.replace(f, file=name) for f in found if f.code not in ignore)


def _check_manifests(
    source: sources.Source, ignore: set[str], values: Mapping[str, Any] | None
) -> Findings:
    documents = source.documents(values)
    snapshot = Snapshot(document.content for document in documents)
    if not (
        any(ray_kind(document.content) for document in documents) or snapshot.clusters_with_pods
    ):
        raise no_design(documents, source.text_name)
    by_content = {id(document.content): document for document in documents}

    def located(finding: Finding) -> Finding:
        # A cluster that is known only from its Pods has no place in the file.
        if (document := by_content.get(id(finding._source))) is None:
            return finding
        line = None if source.is_rendered else document.line_of(finding._path)
        return dataclasses.replace(finding, file=source.name, line=line)

    findings = diagnose(snapshot, ignore=ignore)
    for manifest in (document.content for document in documents):
        if ray_kind(manifest) not in (None, manifest.get("kind")):
            findings += check_manifest(manifest, ignore=ignore)
    return Findings(map(located, by_severity(findings)))
