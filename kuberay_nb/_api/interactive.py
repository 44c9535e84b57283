"""This kernel's ways into one cluster's Ray: a Ray Client session, and a link to its dashboard."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from kuberay_nb._actions.jupyter import proxy_to
from kuberay_nb._core.errors import Conflict, InvalidSpec
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._ray.dashboard_relay import DashboardRelay, Site, ray_dashboard
from kuberay_nb._ray.listener import HOST
from kuberay_nb._ray.ray_client import RayClient, check_versions, open_client_relay
from kuberay_nb._spec.runtime_env import checked_runtime_env
from kuberay_nb._views.markup import Markup, caption, muted, standalone, tag

if TYPE_CHECKING:
    from typing_extensions import Self

_INSTALL = "pip install jupyter-server-proxy"
_LINK_STYLE = "color: var(--jp-content-link-color, LinkText); text-decoration: underline"


class Closing(Discoverable):
    """A handle that a `with` block closes at its end."""

    close: Callable[..., None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RaySession(Closing):
    """This kernel's connection to a cluster's Ray, from `Cluster.ray`. Works in `with`.

    It also ends at `ray.shutdown()`, and with the head Pod, the cluster or the connection.
    """

    def __init__(self, monitor: ClusterMonitor, options: dict[str, Any]) -> None:
        self._monitor, self._options = monitor, options
        self._ray = RayClient()
        check_versions(monitor.ray, self._ray.version)
        head = monitor.ray.current_head()
        self._head = head.address
        self._lock = threading.Lock()
        self._is_connected = self._closed = False
        self._listener = open_client_relay(monitor.ray, head.address.pod, self._close_if_lost)
        self._listener.start()
        try:
            token = head.headers.get("X-Ray-Authorization")
            self._ray.connect(f"{HOST}:{self._listener.port}", token, **options)
        except BaseException:
            self.close()
            raise
        self._is_connected = True

    @property
    def closed(self) -> bool:
        """Whether it has ended."""
        return self._closed or self._ray.has_ended

    def close(self) -> None:
        """Disconnect. Ray frees the session's objects, and its actors unless they are detached."""
        try:
            with self._lock:
                if not self._closed:
                    try:
                        self._ray.disconnect()
                    finally:
                        self._closed = True
        finally:
            self._listener.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else "connected"
        return f"<RaySession on {self._monitor.store.name}: {state}>"

    def _close_if_lost(self) -> None:
        monitor = self._monitor
        is_lost = monitor.has_ended() or monitor.ray.has_lost(self._head) or self._ray.has_ended
        if is_lost and self._is_connected:
            self.close()


class DashboardLink(Closing):
    """A link to a Pod's pages, from `Cluster.ray_dashboard` or `Hosts.forward`. Works in `with`.

    It holds no credential, and opens only for the account that runs this kernel. It follows a
    replaced head or TPU host, and ends with the cluster or the connection.
    """

    def __init__(self, monitor: ClusterMonitor, site: Site, *, proxy: bool) -> None:
        self._site = site
        self._relay = DashboardRelay(monitor.ray, site, monitor.has_ended, proxy=proxy)
        self._proxied = proxy_to(self._relay.listener.port) if proxy else None

    @property
    def url(self) -> str:
        """The address on the kernel's machine."""
        return f"http://{HOST}:{self._relay.listener.port}/"

    @property
    def proxy_url(self) -> str | None:
        """The path on the Jupyter server, if `proxy=True` was passed and the server has a proxy."""
        return self._proxied

    @property
    def closed(self) -> bool:
        """Whether it has ended."""
        return self._relay.listener.closed

    def close(self) -> None:
        """Stop listening. Open tabs stop updating."""
        self._relay.close()

    def __repr__(self) -> str:
        return f"<DashboardLink to {self._site.title}: {'closed' if self.closed else self.url}>"

    def _repr_html_(self) -> str:
        return str(standalone(self._figure()))

    def _figure(self) -> Markup:
        if self.closed:
            return muted(f"The link to {self._site.title} is closed.")
        title = tag("b", f"Open {self._site.title}")
        href, rel = self._proxied or self.url, "noopener noreferrer"
        link = tag("a", title, href=href, target="_blank", rel=rel, style=_LINK_STYLE)
        return tag("div", tag("div", link), self._hint(), style="margin-top: 8px")

    def _hint(self) -> Markup:
        local = "It opens in a browser on the kernel's machine. "
        install = [tag("code", _INSTALL), " where Jupyter itself runs, and restart Jupyter."]
        if self._proxied:
            risk = "It opens through Jupyter, where the cluster's pages can act as you. "
            return caption(risk, "If Jupyter says 404, run ", install)
        if self._relay.allows_proxy:
            return caption(local, "From elsewhere, run ", install)
        return caption(
            local,
            "On Vertex AI Workbench, JupyterHub or in a container, run ",
            tag("code", self._site.call),
            " in a cell instead, if you trust the cluster's image and users: its pages can then "
            "act as you in Jupyter.",
        )


class Interactive:
    """Opens one cluster's Ray Client session and links, and closes them with it."""

    # Ray is global to a process, and so is this.
    _session: ClassVar[RaySession | None] = None
    _connecting = threading.Lock()
    # By monitor first. They are kept here, so that a cluster's hosts share them.
    _links: ClassVar[dict[tuple[object, ...], DashboardLink]] = {}
    _linking = threading.Lock()

    def __init__(self, monitor: ClusterMonitor) -> None:
        self._monitor = monitor

    def session(self, runtime_env: Mapping[str, Any] | None, namespace: str | None) -> RaySession:
        """The open session if it is alike, or else a new one."""
        if namespace is not None and not (isinstance(namespace, str) and namespace):
            raise InvalidSpec(f"namespace must be a name, such as 'training', not {namespace!r}.")
        env = copy.deepcopy(checked_runtime_env(runtime_env))
        options = {"runtime_env": env or None, "namespace": namespace}
        self._monitor.current()
        with self._connecting:
            if last := Interactive._session:
                last._close_if_lost()
            if last is None or last.closed:
                last = Interactive._session = RaySession(self._monitor, options)
            elif last._monitor is not self._monitor or last._options != options:
                how = " with other arguments" if last._monitor is self._monitor else ""
                raise Conflict(
                    f"This kernel is connected to cluster {last._monitor.store.name}{how}, and Ray "
                    "takes one session at a time. End it first with close() or ray.shutdown(), "
                    "which frees its objects and actors."
                )
            return last

    def link(self, site: Site, *, proxy: bool, owner: object = None) -> DashboardLink:
        """The open link to a site, or a new one: running a cell again opens no more ports."""
        with self._linking:
            links = Interactive._links = {k: v for k, v in self._links.items() if not v.closed}
            if (key := (self._monitor, site.title, proxy, owner)) not in links:
                links[key] = DashboardLink(self._monitor, site, proxy=proxy)
            return links[key]

    def shared_link(self, *, proxy: bool, owner: object = None) -> DashboardLink:
        """The link to Ray's dashboard."""
        ray = self._monitor.current_ray()
        ray.version()  # so that a refusal raises here, not in a tab
        return self.link(ray_dashboard(ray), proxy=proxy, owner=owner)

    def new_link(self) -> DashboardLink:
        """A link to Ray's dashboard that nobody else has, and so may be closed."""
        return self.shared_link(proxy=False, owner=object())

    def close(self) -> None:
        for (monitor, *_), link in list(self._links.items()):
            if monitor is self._monitor:
                link.close()
        if (session := Interactive._session) and session._monitor is self._monitor:
            session.close()
