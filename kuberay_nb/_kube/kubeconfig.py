"""Read a kubeconfig's context, proxy and certificate authority by kubectl's rules."""

from __future__ import annotations

import contextlib
import importlib.util
import ipaddress
import os
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3
import yaml

from kuberay_nb._core.errors import Error, InvalidSpec, NotFound

PathLike = str | os.PathLike[str]
Entry = dict[str, Any]

_SECTIONS = ("context", "cluster", "user")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h", "socks4", "socks4a")


@dataclass(frozen=True)
class Context:
    """A kubeconfig's context, with its cluster and user looked up."""

    name: str
    namespace: str
    cluster: Entry = field(repr=False)
    user: Entry = field(repr=False)


class Kubeconfig:
    """Several files as one: the first to set a name or a value wins."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._source = ", ".join(map(str, files))
        self._current: str | None = None
        self._entries: dict[str, dict[str, Entry]] = {section: {} for section in _SECTIONS}
        for file in files:
            document = _read(file)
            self._current = self._current or document.get("current-context")
            for section in _SECTIONS:
                for name, entry in _named_entries(document, section, file):
                    self._entries[section].setdefault(name, entry)

    @property
    def context_names(self) -> list[str]:
        return list(self._entries["context"])

    def context(self, name: str | None) -> Context:
        name = name or self._current
        if name is None or str(name) not in self._entries["context"]:
            problem = f"no context {name!r}" if name else "no current context"
            raise NotFound(
                f"There is {problem} in {self._source}. Pass context= with one of: "
                f"{', '.join(self.context_names) or '(it has none)'}."
            )
        context = self._entries["context"][str(name)]
        cluster = self._entries["cluster"].get(str(context.get("cluster")), {})
        if not cluster.get("server"):
            raise InvalidSpec(
                f"Context {name!r} names the cluster {context.get('cluster')!r}, which has no "
                f"server in {self._source}. Fetch the cluster's credentials again."
            )
        user = self._entries["user"].get(str(context.get("user")), {})
        return Context(str(name), str(context.get("namespace") or "default"), cluster, user)


def find_files(kubeconfig: PathLike | Sequence[PathLike] | None) -> list[Path]:
    """List the kubeconfig files to read. Those that the caller names must exist."""
    named = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if isinstance(named, str):
        named = [part for part in named.split(os.pathsep) if part]
    elif isinstance(named, os.PathLike):
        named = [named]
    if not isinstance(named, Sequence) or not all(isinstance(p, str | os.PathLike) for p in named):
        # A parsed kubeconfig holds credentials, so the value is not shown.
        raise InvalidSpec(
            f"kubeconfig must be a file's path or a list of them, not a {type(named).__name__}."
        )
    paths = [Path(path).expanduser().absolute() for path in named]
    present = [path for path in paths if path.is_file()]
    if kubeconfig and not present:
        raise NotFound(f"There is no kubeconfig at {', '.join(map(str, paths))}. Check the path.")
    return present


def set_proxy(configuration: Any, context: Context) -> None:
    """Give a `Configuration` the context's proxy-url, or else the environment's proxy."""
    given = context.cluster.get("proxy-url") or _environment_proxy(configuration.host)
    # NO_PROXY is applied already, and does not override a kubeconfig's proxy.
    configuration.proxy = configuration.no_proxy = None
    if not given:
        return
    url = _proxy_url(str(given), context)
    configuration.proxy = url.geturl()
    if url.scheme.startswith("socks"):
        if not all(map(importlib.util.find_spec, ("socks", "python_socks"))):
            raise Error(
                f"Context {context.name!r} uses a SOCKS proxy. "
                "Run: pip install PySocks python-socks"
            )
    elif url.username:
        # urllib3 ignores a user and password in the URL.
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        value = urllib3.make_headers(proxy_basic_auth=login)["proxy-authorization"]
        configuration.proxy_headers = {"Proxy-Authorization": value}


def _read(file: Path) -> Entry:
    try:
        document = yaml.safe_load(file.read_bytes())
    except OSError as error:
        raise InvalidSpec(f"The kubeconfig {file} cannot be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise InvalidSpec(
            f"The kubeconfig {file} is not valid YAML{where}. Fix it, or fetch it again."
        ) from None
    if not isinstance(document, dict | None):
        raise InvalidSpec(f"{file} is not a kubeconfig: it has no clusters, users or contexts.")
    return document or {}


def _named_entries(document: Entry, section: str, file: Path) -> list[tuple[str, Entry]]:
    try:
        return [
            (str(item["name"]), _with_absolute_paths(item.get(section) or {}, file.parent))
            for item in document.get(f"{section}s") or []
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InvalidSpec(
            f"In the kubeconfig {file}, `{section}s` must be a list whose items each have a "
            f"`name` and a `{section}`. Fix it, or fetch it again."
        ) from None


def _with_absolute_paths(entry: Entry, folder: Path) -> Entry:
    entry = dict(entry)
    for key in _PATH_KEYS:
        if entry.get(key):
            entry[key] = str(folder / entry[key])
    command = (entry.get("exec") or {}).get("command", "")
    if os.sep in command:
        entry["exec"] = {**entry["exec"], "command": str(folder / command)}
    return entry


def _proxy_url(text: str, context: Context) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in _PROXY_SCHEMES and url.hostname and url.port != 0:
            return url
    # It may hold a password, so it is not shown.
    raise InvalidSpec(
        f"The proxy of context {context.name!r}, from its proxy-url or $HTTPS_PROXY, is not a "
        "proxy's address. Write it like http://HOST:PORT."
    )


def _environment_proxy(server: str) -> str | None:
    """The environment's proxy for a server. Loopback never goes through one."""
    url, proxies = urlsplit(server), urllib.request.getproxies()
    host = url.hostname or ""
    exempt = ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]
    if host == "localhost" or any(_is_in(host, network.strip()) for network in exempt):
        return None
    if urllib.request.proxy_bypass(host) or urllib.request.proxy_bypass(url.netloc):
        return None
    return proxies.get(url.scheme)


def _is_in(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
