"""The contexts and namespaces that a user can choose from."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kuberay_nb._core.errors import Forbidden, InvalidSpec, NotFound, Unauthorized
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import CONNECT_SECONDS, Client
from kuberay_nb._kube.kubeconfig import Kubeconfig
from kuberay_nb._sandbox.home import Home


@dataclass(frozen=True)
class ContextChoice:
    """Somewhere to connect. It holds no credential."""

    name: str
    files: tuple[Path, ...]
    """Empty for a Pod's own service account."""
    namespace: str = field(default="default", compare=False)


def list_contexts(files: Sequence[Path]) -> list[ContextChoice]:
    """The contexts in these files, the current one first. It runs no plugin and makes no call."""
    if not files:
        with contextlib.suppress(NotFound, Unauthorized):
            account = find_target()
            return [ContextChoice(account.context, account.files, account.namespace)]
        return []
    config, choices = Kubeconfig(files), []
    for name in [None, *config.context_names]:
        # One context without a server must not hide the others.
        with contextlib.suppress(NotFound, InvalidSpec):
            context = config.context(name)
            choices.append(ContextChoice(context.name, tuple(files), context.namespace))
    return list(dict.fromkeys(choices))


def sandbox_context() -> ContextChoice:
    """The sandbox, whether or not it runs yet."""
    return ContextChoice("sandbox", (Home.find().kubeconfig,))


def list_namespaces(client: Client) -> list[str] | None:
    """The namespaces that take new objects, or None without the right to list them."""
    try:
        items = client.get("/api/v1/namespaces", timeout=CONNECT_SECONDS)["items"]
    except Forbidden:
        return None
    active = (
        namespace for namespace in items if dig(namespace, "status", "phase") != "Terminating"
    )
    return sorted(namespace["metadata"]["name"] for namespace in active)
