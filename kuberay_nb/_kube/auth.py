"""Find the cluster to connect to, and get fresh credentials for it, exec plugins included."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_kube_config_from_dict
from urllib3.exceptions import InsecureRequestWarning

from kuberay_nb._core.errors import Error, NotFound, Unauthorized
from kuberay_nb._core.manifest import dig_mapping, named
from kuberay_nb._kube.errors import header_value
from kuberay_nb._kube.kubeconfig import Context, Entry, Kubeconfig, PathLike, find_files, set_proxy

TIMEOUT_SECONDS = 20
_AUTHORITY = "certificate-authority-data"

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# As in kubectl, a user who has one of these does not run their plugin.
_OWN_CREDENTIALS = ("token", "tokenFile", "username", "client-key", "client-key-data")


@dataclass(frozen=True)
class Login:
    """One set of credentials, and when it expires."""

    configuration: Any = field(repr=False)
    """The official client's `Configuration`."""
    expires: float | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers that name whom the user acts as. A name may repeat."""


@dataclass(frozen=True)
class ConnectionTarget:
    """The cluster that a connection points at, and how to log in to it."""

    context: str
    namespace: str
    log_in: Callable[[], Login]
    """Called at the start, near expiry and after a 401."""
    files: tuple[Path, ...] = ()
    """The kubeconfig files that the context came from, if any."""
    endpoint: str | None = None
    """Which of a GKE cluster's endpoints is in use, where there is no kubeconfig."""
    advice: Mapping[type[Error], str] = field(default_factory=dict)
    """What to add to an error of each type, if connecting fails."""


def find_target(
    *, kubeconfig: PathLike | Sequence[PathLike] | None = None, context: str | None = None
) -> ConnectionTarget:
    """Choose a kubeconfig's context or, with no kubeconfig, this Pod's service account."""
    files = find_files(kubeconfig)
    if files:
        chosen = Kubeconfig(files).context(context)

        def log_in() -> Login:
            # Read again, for a user who has logged in since; the server must not change under us.
            return log_in_to(replace(chosen, user=Kubeconfig(files).context(chosen.name).user))

        return ConnectionTarget(chosen.name, chosen.namespace, log_in, tuple(files))
    if context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
        account = _service_account()
        return ConnectionTarget(account.name, account.namespace, lambda: log_in_to(account))
    raise NotFound(
        "There is no kubeconfig in $KUBECONFIG or ~/.kube/config. For GKE, pass "
        "gke='PROJECT/LOCATION/NAME' or run `gcloud container clusters get-credentials NAME "
        "--location LOCATION`; or pass kubeconfig=; or try things at no cost with "
        "kn.connect(sandbox=True)."
    )


def log_in_to(context: Context) -> Login:
    """Load a context's credentials, running its exec plugin if it needs one."""
    user, expires = {key: value for key, value in context.user.items() if key != "exec"}, None
    if context.user.get("exec") and not any(map(user.get, _OWN_CREDENTIALS)):
        user, expires = _run_plugin(context)
    document = {
        "contexts": [{"name": "chosen", "context": {"cluster": "cluster", "user": "user"}}],
        "clusters": [{"name": "cluster", "cluster": context.cluster}],
        "users": [{"name": "user", "user": user}],
    }
    configuration = Configuration()
    try:
        load_kube_config_from_dict(document, "chosen", configuration, persist_config=False)
    except (ConfigException, OSError, ValueError) as error:
        raise Unauthorized(
            f"The credentials of context {context.name!r} cannot be loaded: {error}. "
            "Fetch the cluster's credentials again."
        ) from None
    set_proxy(configuration, context)
    if not configuration.verify_ssl:
        # urllib3 would print its warning into the notebook at every poll.
        host = re.escape(urlsplit(configuration.host).hostname or "")
        warnings.filterwarnings("once", f".* host '{host}'", InsecureRequestWarning)
    return Login(configuration, expires, _impersonation(context))


def _service_account() -> Context:
    if not (SERVICE_ACCOUNT / "token").is_file():
        raise Unauthorized(
            "This Pod has no service account token. Set automountServiceAccountToken: true on it, "
            "or pass kubeconfig=."
        )
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Context(
        name="in-cluster",
        namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
        cluster={
            "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
        },
        user={"tokenFile": str(SERVICE_ACCOUNT / "token")},
    )


def _impersonation(context: Context) -> tuple[tuple[str, str], ...]:
    """Build the Impersonate headers, which the official client leaves out."""
    user = context.user
    wanted = {"User": user.get("as"), "Uid": user.get("as-uid"), "Group": user.get("as-groups")}
    for key, values in dig_mapping(user, "as-user-extra").items():
        wanted[f"Extra-{quote(str(key), safe='')}"] = values
    return tuple(
        (f"Impersonate-{name}", header_value(str(value), f"context {context.name!r}"))
        for name, given in wanted.items()
        if given
        for value in (given if isinstance(given, list) else [given])
    )


class _CredentialStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _CredentialStatus


def _run_plugin(context: Context) -> tuple[Entry, float | None]:
    """Run an exec plugin. Returns a plain kubeconfig user, and when that expires."""
    plugin = context.user["exec"]
    who = f"The credential plugin {plugin.get('command')!r} of context {context.name!r}"
    try:
        status = msgspec.json.decode(_plugin_output(context, who), type=_ExecCredential).status
    except msgspec.DecodeError:
        status = _CredentialStatus()
    user = {"token": status.token} if status.token else {}
    if status.client_certificate_data and status.client_key_data:
        user |= {
            "client-certificate-data": _base64(status.client_certificate_data),
            "client-key-data": _base64(status.client_key_data),
        }
    if not user:
        raise Unauthorized(f"{who} printed no credential. Run it in a terminal to see why.")
    expiry = status.expiration_timestamp
    return user, expiry.timestamp() if expiry else None


def _plugin_output(context: Context, who: str) -> bytes:
    plugin = context.user["exec"]
    spec: Entry = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(context.cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {
        **os.environ,
        **{item["name"]: str(item["value"]) for item in plugin.get("env") or []},
        "KUBERNETES_EXEC_INFO": json.dumps(request, default=str),
    }
    program = shutil.which(str(plugin.get("command")))
    if program is None:
        hint = plugin.get("installHint") or "Install it, or put it on this kernel's PATH."
        raise Unauthorized(f"{who} is not installed. {hint}")
    try:
        result = subprocess.run(
            [program, *map(str, plugin.get("args") or [])],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unauthorized(
            f"{who} did not answer in {TIMEOUT_SECONDS} s. It may be waiting for you to log in: "
            "run it once in a terminal."
        ) from None
    except OSError as error:
        raise Unauthorized(f"{who} cannot be run: {error.strerror}. Install it again.") from None
    if result.returncode:
        stderr = result.stderr.decode(errors="replace").strip()[-1000:]
        raise Unauthorized(
            f"{who} failed. Log in again (on GKE: `gcloud auth login`). It printed: {stderr}"
        )
    return result.stdout


def _cluster_info(cluster: Entry) -> Entry:
    """Describe the cluster to a plugin, with the CA inlined and the plugin's extension."""
    info = dict(cluster)
    if (path := info.pop("certificate-authority", None)) and not info.get(_AUTHORITY):
        with contextlib.suppress(OSError):  # loading the credentials reports it
            info[_AUTHORITY] = base64.b64encode(Path(path).read_bytes()).decode()
    if extension := named(cluster, "extensions", name="client.authentication.k8s.io/exec"):
        info["config"] = extension.get("extension")
    info.pop("extensions", None)
    return info


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
