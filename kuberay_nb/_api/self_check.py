"""Find what is missing in this kernel, its credentials and its Jupyter server."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from kuberay_nb._actions.check import Findings
from kuberay_nb._actions.jupyter import JupyterServer, ask, find_server
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Error
from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._doctor.diagnose import by_severity
from kuberay_nb._kube.kubeconfig import Kubeconfig, find_files
from kuberay_nb._sandbox import lifecycle, programs
from kuberay_nb.cloud import _credentials

CODES: dict[str, tuple[Severity, str]] = {
    "package-missing": ("error", "kernel"),
    "package-too-old": ("error", "kernel"),
    "kernel-needs-restart": ("warning", "kernel"),
    "gcp-extra-missing": ("note", "kernel"),
    "versions": ("note", "kernel"),
    "widgets-extension-missing": ("error", "server"),
    "widgets-extension-mismatch": ("error", "server"),
    "anywidget-extension-missing": ("note", "server"),
    "server-proxy-missing": ("warning", "server"),
    "server-not-checked": ("note", "server"),
    "google-credentials-missing": ("note", "credentials"),
    "google-credentials-unusable": ("warning", "credentials"),
    "google-credentials-not-checked": ("note", "credentials"),
    "kubeconfig-missing": ("note", "credentials"),
    "kubeconfig-unusable": ("warning", "credentials"),
    "auth-plugin-missing": ("warning", "credentials"),
    "sandbox-unavailable": ("note", "sandbox"),
    "sandbox-not-fetched": ("note", "sandbox"),
}

_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_LOG_IN = "Run `gcloud auth application-default login`."
_GKE_PLUGIN = "gke-gcloud-auth-plugin"

# Imported under the name that they are installed by, and with a `__version__`.
_WITH_VERSION = ("ipywidgets", "anywidget", "ray", "pandas", "plotly", "kubernetes")

_MANAGER = "@jupyter-widgets/jupyterlab-manager"
# By ipywidgets' major version: that of the Lab extension, and the package that brings it.
_MANAGERS = {"7": ("3", "jupyterlab_widgets>=1,<2"), "8": ("5", "jupyterlab_widgets>=3,<4")}


def self_check(*, online: bool = False) -> Findings:
    """Find what is missing in this kernel and its Jupyter server, each with its fix.

    It changes nothing, and talks only to that server. `online=True` also fetches a token with
    Google's default credentials, which may ask a VM's metadata server.
    """
    online, server = arguments.flag(online, "online"), find_server()
    python = server and _python_of(server)
    versions = _describe_versions() + (f" The Jupyter server runs on {python}." if python else "")
    found = [
        *_check_packages(),
        *_check_server(server),
        *_check_kubeconfig(),
        *_check_google(online=online),
        *_check_sandbox(),
        _finding("versions", versions, "None is needed. Quote this in a bug report."),
    ]
    return Findings(by_severity(found))


def _finding(code: str, message: str, fix: str) -> Finding:
    severity, where = CODES[code]
    return Finding(code=code, severity=severity, object=where, field="", message=message, fix=fix)


def _pip_install(*requirements: str, python: str = sys.executable) -> str:
    """A pip command that names its Python: a terminal's `pip` may be another environment's."""
    return f"`{shlex.join([python, '-m', 'pip', 'install', *requirements])}`"


def _check_kubeconfig() -> Iterator[Finding]:
    files = find_files(None)
    if not files:
        if not os.environ.get("KUBERNETES_SERVICE_HOST"):
            yield _finding(
                "kubeconfig-missing",
                "There is no kubeconfig in $KUBECONFIG or ~/.kube/config.",
                'kn.connect(gke="PROJECT/LOCATION/NAME") and kn.connect(sandbox=True) need none. '
                "To make one, run `gcloud container clusters get-credentials NAME --location "
                "LOCATION`.",
            )
        return
    try:
        context = Kubeconfig(files).context(None)
    except Error as error:
        yield _finding("kubeconfig-unusable", "kn.connect() finds no cluster to use.", str(error))
        return
    command = (context.user.get("exec") or {}).get("command")
    if command and not shutil.which(str(command)):
        gke = (
            f"Run `gcloud components install {_GKE_PLUGIN}`, or `sudo apt-get install "
            f"google-cloud-cli-{_GKE_PLUGIN}` where apt installed gcloud. kn.connect(gke=...) "
            "needs no plugin."
        )
        yield _finding(
            "auth-plugin-missing",
            f"Context {context.name!r} logs in with {command}, which this kernel cannot find.",
            gke if _GKE_PLUGIN in str(command) else "Install it, or put it on this kernel's PATH.",
        )


def _check_google(*, online: bool) -> Iterator[Finding]:
    file, named = _credentials.credentials_file(), bool(os.environ.get(_VARIABLE))
    if file and not _holds_credentials(file):
        # The variable is not quoted, since a common mistake is to put the key itself there.
        yield _finding(
            "google-credentials-unusable",
            f"{f'${_VARIABLE}' if named else file} is not a readable file of Google credentials.",
            "Set it to a key file's path, or unset it." if named else _LOG_IN,
        )
    elif online:
        try:
            _credentials.access_token()
        except Error as error:
            message = "Application Default Credentials gave no token."
            yield _finding("google-credentials-unusable", message, str(error))
    elif not _credentials.credentials_expected():
        message = "There are no Application Default Credentials. Only Google's APIs need them."
        yield _finding("google-credentials-missing", message, _LOG_IN)
    elif not file:
        yield _finding(
            "google-credentials-not-checked",
            "This is a Google Cloud VM, so its metadata server should give credentials. It was "
            "not asked.",
            "To try them, run kn.self_check(online=True) or `kuberay-nb self-check --online`.",
        )


def _holds_credentials(file: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads(file.read_bytes())["type"])
    return False


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _check_packages() -> Iterator[Finding]:
    required = _requirements("")
    for requirement in required:
        if _is_met(requirement):
            continue
        fix = f"Run {_pip_install(_plain(requirement))}, then restart the kernel."
        if version := _installed(requirement.name):
            message = f"{requirement.name} is {version}, and {requirement.specifier} is needed."
            yield _finding("package-too-old", message, fix)
        else:
            yield _finding("package-missing", f"{requirement.name} is not installed.", fix)
    for name in _WITH_VERSION:
        loaded, on_disk = getattr(sys.modules.get(name), "__version__", None), _installed(name)
        if loaded and on_disk and loaded != on_disk:
            message = f"This kernel has loaded {name} {loaded}, but {on_disk} is installed."
            yield _finding("kernel-needs-restart", message, "Restart the kernel.")
    if lacking := [r for r in _requirements("gcp") if r not in required and not _is_met(r)]:
        yield _finding(
            "gcp-extra-missing",
            f"Missing or too old: {', '.join(needed.name for needed in lacking)}. Without the gcp "
            "extra, you reach GKE by kubeconfig and run a plan's gcloud lines yourself.",
            f"Run {_pip_install(*map(_plain, lacking))}, then restart the kernel.",
        )


def _check_sandbox() -> Iterator[Finding]:
    try:
        programs.require_platform()
        lifecycle.require_ray()
    except Error as error:
        yield _finding("sandbox-unavailable", "The sandbox cannot start here.", str(error))
        return
    if not programs.find():
        yield _finding(
            "sandbox-not-fetched",
            "The sandbox's first start will download etcd and Kubernetes from conda-forge.",
            "Run `kuberay-nb sandbox fetch` while this machine can reach conda-forge.",
        )


def _describe_versions() -> str:
    names = ("kuberay-nb", "ray", "ipywidgets")
    packages = ", ".join(f"{name} {_installed(name) or '(none)'}" for name in names)
    return f"Python {platform.python_version()} at {sys.executable}, with {packages}."


def _requirements(extra: str) -> list[Requirement]:
    declared = metadata.requires("kuberay-nb") if _installed("kuberay-nb") else None
    every = map(Requirement, declared or ())
    return [
        requirement
        for requirement in every
        if not requirement.marker or requirement.marker.evaluate({"extra": extra})
    ]


def _is_met(requirement: Requirement) -> bool:
    version = _installed(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _plain(requirement: Requirement) -> str:
    return str(requirement).partition(";")[0].strip()


def _check_server(server: JupyterServer | None) -> Iterator[Finding]:
    if server is None:
        yield _finding(
            "server-not-checked",
            "No Jupyter server on this machine started this process, so none was checked.",
            "Run kn.self_check() in a notebook of JupyterLab.",
        )
        return
    # JupyterLab serves its extensions' files to anyone, so none of this takes a credential.
    status, manager = _ask(server, f"lab/extensions/{_MANAGER}/package.json")
    if status not in (200, 404):
        yield _finding(
            "server-not-checked",
            "The Jupyter server does not show its extensions without a login, or over plain HTTP.",
            f"In its environment, look for {_MANAGER} in `jupyter labextension list`, and for "
            "jupyter_server_proxy in `jupyter server extension list`.",
        )
        return
    yield from _check_widgets(server, manager if status == 200 else None)
    if _ask(server, "lab/extensions/anywidget/package.json")[0] == 404:
        yield _finding(
            "anywidget-extension-missing",
            "JupyterLab has no anywidget extension. Every widget works without it, with buttons "
            "and a list in place of dragging a slice or clicking a chart.",
            f"Optional. {_install(server, 'anywidget')}, then reload the page.",
        )
    if _ask(server, "server-proxy/servers-info")[0] == 404:
        yield _finding(
            "server-proxy-missing",
            "The server has no jupyter-server-proxy, so the link to Ray's dashboard opens only in "
            "a browser on this machine.",
            f"{_install(server, 'jupyter-server-proxy')}, then restart Jupyter.",
        )


def _python_of(server: JupyterServer) -> str | None:
    """The Python that the server was started with, which may be in a virtual environment."""
    with contextlib.suppress(psutil.Error, IndexError):
        program = server.process.cmdline()[0]
        if "python" in program.rpartition("/")[2].lower():
            if "/" in program:
                return str(Path(server.process.cwd(), program))
            return shutil.which(program, path=server.process.environ().get("PATH"))
    return None


def _check_widgets(server: JupyterServer, manager: bytes | None) -> Iterator[Finding]:
    ours = _installed("ipywidgets") or ""
    wanted, package = _MANAGERS.get(ours.partition(".")[0], (None, "jupyterlab_widgets"))
    if manager is None:
        yield _finding(
            "widgets-extension-missing",
            "The server has no JupyterLab extension for ipywidgets, so no widget will be live.",
            f"{_install(server, package)}, then reload the page.",
        )
        return
    theirs = ""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        theirs = str(json.loads(manager)["version"])
    major = theirs.partition(".")[0]
    if wanted and theirs and major != wanted:
        # Changing the kernel is the smaller step, and the only one where the server is managed.
        match = {"3": "ipywidgets>=7.7,<8", "5": "ipywidgets>=8,<9"}.get(major)
        yield _finding(
            "widgets-extension-mismatch",
            f"The kernel's ipywidgets {ours} needs version {wanted} of JupyterLab's widget "
            f"extension, and the server has {theirs}.",
            f"For the kernel, run {_pip_install(match)}, then restart it."
            if match
            else f"{_install(server, package)}, then reload the page.",
        )


def _install(server: JupyterServer, package: str) -> str:
    if python := _python_of(server):
        return f"For the server, run {_pip_install(package, python=python)}"
    return f"In the server's environment, run {_pip_install(package, python='python')}"


def _ask(server: JupyterServer, path: str) -> tuple[int | None, bytes]:
    return ask(server.url, f"{server.base_url.rstrip('/')}/{path}")
