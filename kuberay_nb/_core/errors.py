"""Every error that the package raises on purpose. A message names the cause and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kuberay_nb._core.findings import Finding


class Error(Exception):
    """The base of all kuberay-nb errors. `findings` holds the diagnosis, where there is one."""

    _server_message: str | None = None  # see _kube.errors.server_message

    def __init__(self, message: str, *, findings: Iterable[Finding] = ()) -> None:
        self.findings = tuple(findings)
        super().__init__("\n".join([message, *map(str, self.findings)]))


class InvalidSpec(Error, ValueError):
    """A design, file or argument cannot work as given."""


class Unreachable(Error):
    """The API server, or Ray behind it, did not answer."""


class Unauthorized(Error):
    """Credentials are missing, expired or refused."""


class Forbidden(Error):
    """The credentials are good but lack a right."""


class NotFound(Error):
    """A context, cluster, Pod or KubeRay itself is not there."""


class Conflict(Error):
    """Something else of that name exists, or the object changed meanwhile."""


class WaitTimeout(Error, TimeoutError):
    """A wait ran out of time. Nothing was deleted; `findings` says what was in the way."""


class JobFailed(Error):
    """A job ended without success. The message ends with its last log lines."""


class JobLost(JobFailed, NotFound):
    """A job went, with its head or its cluster, before it was seen to end."""


class CellFailed(Error):
    """A cell or function failed on some host. The message has the hosts' own tracebacks."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this, since the kernel's own frames explain nothing."""
        return [f"CellFailed: {self}"]


def shown(value: object) -> str:
    """Format a wrong argument for a message. Manifests are elided: they may hold credentials."""
    if isinstance(value, Mapping):
        return "{...}"
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        return "[...]"
    if isinstance(value, str) and "\n" in value.strip():
        return "'...' (several lines)"
    return repr(value)
