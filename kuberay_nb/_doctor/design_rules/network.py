"""Ports and addresses: whether workers and the operator can reach the head."""

from __future__ import annotations

import re
from itertools import islice

from kuberay_nb._core import labels
from kuberay_nb._core.redaction import MASK
from kuberay_nb._doctor.field import Problem, Problems, shell_word, whole_number
from kuberay_nb._doctor.resource import PROBES, TLS_ENV, RayGroup, Resource
from kuberay_nb._doctor.rule import group_rule, rule
from kuberay_nb._doctor.scheduling import REQUIRED_AFFINITY

USUAL_PORTS = {
    "port": 6379,
    "dashboard-port": 8265,
    "ray-client-server-port": 10001,
    "metrics-export-port": 8080,
    "dashboard-agent-listen-port": 52365,
}
_WORKER_RANGE = {"min-worker-port": 10002, "max-worker-port": 19999}
_OF_THE_HEAD = ("port", "dashboard-port", "ray-client-server-port")
_SERVICE_TYPES = ("ClusterIP", "NodePort", "LoadBalancer")
SERVE_PORT = 8000
_SERVICE_PORTS = {
    "gcs-server": 6379,
    "dashboard": 8265,
    "client": 10001,
    "metrics": 8080,
    "serve": SERVE_PORT,
}
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@rule("invalid-service-type", "error", f"Write {' or '.join(_SERVICE_TYPES)}.")
def invalid_service_type(resource: Resource) -> Problems:
    """A Service's type passes the CRD, but makes no Service that leads to Ray."""
    head = resource.head.spec
    services = (head["headService"], resource.spec["serveService"])
    for kind in (head["serviceType"], *(service["spec", "type"] for service in services)):
        if kind.text and kind.text not in _SERVICE_TYPES:
            meant = [name for name in _SERVICE_TYPES if name.lower() == kind.text.lower()]
            message = f"There is no type of Service {kind.text!r} that leads to Pods."
            yield kind.problem(message, edits=[kind.set_to(name) for name in meant])
    for service in services:
        address, kind = service["spec", "clusterIP"], service["spec", "type"] or head["serviceType"]
        if address.text == "None" and kind.text in _SERVICE_TYPES[1:]:
            yield address.problem(f"A {kind.text} Service cannot be headless.", "Remove clusterIP.")


@rule("head-not-selected", "error", "Remove the label, or use a key of your own.")
def head_not_selected(resource: Resource) -> Problems:
    """The head overrides a label by which its Service finds it."""
    head = resource.head.spec
    for holder in (head["labels"], head["template", "metadata", "labels"]):
        maker, name = holder[labels.APP_CREATED_BY], holder[labels.APP_NAME]
        if maker.text not in ("", "kuberay-operator"):
            message = "The head's Service selects kuberay-operator here, so it leads to no Pod."
            yield maker.problem(message, set_to=None)
        if name.text not in ("", "kuberay") and resource.kind != "RayCluster":
            yield name.warning(
                f"The {resource.kind}'s own head Service selects kuberay here, so it leads to no "
                "Pod. Before KubeRay 1.2, the cluster never becomes ready.",
                set_to=None,
            )


@rule("head-port-missing", "error", "List the port by name, or list no ports to get the defaults.")
def head_port_missing(resource: Resource) -> Problems:
    """The head lists its ports, which turns off the defaults, and leaves out one that is needed."""
    ports = resource.head.ports
    if not (ports.items and (missing := _missing_ports(resource))):
        return
    edits, end = [], len(ports.items)
    for name, number in missing.items():
        if not (port := ports.named(number, key="containerPort")):
            port, end = ports[end], end + 1
        edits += [port["containerPort"].set_to(number), port["name"].set_to(name)]
    yield ports.problem(
        f"The head lists its ports, which turns off the defaults, so its Service has no port named "
        f"{' or '.join(missing)} and the {resource.kind} never starts.",
        f"List {' and '.join(f'port {n} with the name {name}' for name, n in missing.items())}.",
        edits=edits,
    )


@rule("service-port-repeated", "error", "Remove it, or give it a name and a number of its own.")
def service_port_repeated(resource: Resource) -> Problems:
    """The head's Service would list a port twice, so it is refused and no Pod is made."""
    listed = resource.head.ports.items
    added = {} if listed else dict(_SERVICE_PORTS)
    if not resource.head.ports.named("metrics"):
        added["metrics"] = _SERVICE_PORTS["metrics"]
    for port in (*listed, *resource.head.spec["headService", "spec", "ports"].items):
        number = (port["containerPort"] or port["port"]).integer
        name = port["name"].text or f"{number}-port"
        is_tcp = port["protocol"].text in ("", "TCP")
        same = [n for n in added if (n == name and port["port"]) or (is_tcp and added[n] == number)]
        if same and number and (port["port"] or same != [name]):
            yield port.problem(
                f"The operator gives the head's Service port {added[same[0]]} as {same[0]} too. "
                "A Service with a name or a number twice is refused, and then no Pod is made."
            )
        elif number and is_tcp:
            added[name] = number


@rule("port-mismatch", "warning", "Make the port and its start parameter agree.")
def port_mismatch(resource: Resource) -> Problems:
    """The head's Service, or a worker's `metrics` port, leads to where Ray does not listen."""
    head = resource.head
    for name, param in (("dashboard", "dashboard-port"), ("metrics", "metrics-export-port")):
        port = head.ports.named(name)["containerPort"]
        served, listens = port.integer or USUAL_PORTS[param], _listens_on(head, param)
        # A sidecar may stand between the Service and Ray.
        if listens and served != listens and len(head.pod["containers"].items) == 1:
            is_needed = name == "dashboard" and resource.kind != "RayCluster"
            effect = f", so the {resource.kind} never starts" if is_needed else ""
            yield (port or head.params[param]).problem(
                f"The Service leads {name} to port {served}, but Ray listens on {listens}{effect}.",
                severity="error" if is_needed else None,
            )
    for group in resource.workers:
        param = "metrics-export-port"
        port = group.ports.named("metrics")["containerPort"]
        named, listens = port.integer or USUAL_PORTS[param], _listens_on(group, param)
        is_plain = len(group.pod["containers"].items) == 1 and not group.starts_ray_itself
        if listens and named != listens and is_plain:
            yield (port or group.params[param]).problem(
                f"The port named metrics of {group} is {named}, but Ray listens on {listens}, so "
                "a PodMonitor scrapes nothing.",
                f"List port {listens} with the name metrics, or set {param} to {named}.",
            )


@group_rule("probe-misses-ray", "warning", "Remove the probe; the operator adds a fitting one.")
def probe_misses_ray(group: RayGroup) -> Problems:
    """A probe asks a port that Ray does not have in this Pod, or goes through a proxy."""
    is_alone = len(group.pod["containers"].items) == 1 and not group.starts_ray_itself
    probes = [group.container[key] for key in PROBES]
    for probe in filter(None, probes) if is_alone else ():
        asked = re.findall(r"(?:localhost|127\.0\.0\.1):(\d{1,5})\b", str(probe["exec"].value))
        asked += [str(probe[action, "port"].value) for action in ("httpGet", "tcpSocket")]
        for param in ("port", "dashboard-port", "dashboard-agent-listen-port"):
            usual, listens = USUAL_PORTS[param], _listens_on(group, param)
            is_absent = param in _OF_THE_HEAD and not group.is_head
            if str(usual) in asked and (is_absent or listens not in (usual, None)):
                why = "only the head listens there" if is_absent else f"{param} is {listens}"
                yield probe.problem(f"{probe.key} of {group} asks port {usual}, but {why}.")
    proxy, exempt = group.env("http_proxy"), group.env("no_proxy")
    is_exempt = exempt["valueFrom"] or re.search(f"localhost|{MASK}", exempt["value"].text)
    if (proxy["value"].text or proxy["valueFrom"]) and not (is_exempt or all(probes[:2])):
        yield proxy.problem(
            f"The operator's probes may ask localhost with wget, which http_proxy sends to the "
            f"proxy, so the Pods of {group} never become ready.",
            "Add localhost, 127.0.0.1, .svc and .cluster.local to no_proxy, in lower case.",
        )


@group_rule("port-clash", "error", "Give each of Ray's ports its own number.")
def port_clash(group: RayGroup) -> Problems:
    """Two of Ray's components, or Ray and a sidecar, are given the same port."""
    params = [key for key in USUAL_PORTS if group.is_head or key not in _OF_THE_HEAD]
    params += ["node-manager-port", "object-manager-port", "dashboard-agent-grpc-port"]
    params += ["runtime-env-agent-port"]
    of_workers = _worker_ports(group)
    users: dict[int, str] = {}
    for param in sorted(params, key=lambda key: bool(group.params[key])):
        number = _listens_on(group, param)
        if number and users.setdefault(number, param) != param:
            message = f"{param} and {users[number]} are both {number}, so ray start fails."
            yield group.params[param].problem(message)
        elif number and of_workers and number in of_workers:
            yield (group.params[param] or group.params["min-worker-port"]).problem(
                f"{param} is {number}, inside the range that Ray keeps for its workers, "
                f"{of_workers[0]} to {of_workers[-1]}, so ray start fails.",
                "Choose a port outside that range, or move min-worker-port and max-worker-port.",
            )
    for sidecar in group.sidecars if not group.starts_ray_itself else ():
        for port in (port["containerPort"] for port in sidecar["ports"].items):
            if taken := users.get(port.integer or 0):
                yield port.warning(
                    f"The container {sidecar['name'].text} shares the Pod's ports with Ray, whose "
                    f"{taken} is {port.value} too, so one of them cannot listen.",
                    f"Move the sidecar to another port, or set {taken} in rayStartParams.",
                )


@rule(
    "host-ports-shared",
    "warning",
    "Remove hostNetwork, or have a node for each Pod and a required podAntiAffinity.",
)
def host_ports_shared(resource: Resource) -> Problems:
    """With `hostNetwork`, Pods that could share a node want the same ports on it."""
    by_port: dict[int | None, list[RayGroup]] = {}
    for group in resource.groups_with_pods:
        is_apart = group.chips or group.pod["affinity", "podAntiAffinity", REQUIRED_AFFINITY]
        if group.pod["hostNetwork"].is_true and not is_apart:
            by_port.setdefault(_listens_on(group, "dashboard-agent-listen-port"), []).append(group)
    for port, groups in by_port.items():
        if port and sum(group.most_pods for group in groups) > 1:
            switch = groups[-1].pod["hostNetwork"]
            yield switch.problem(
                f"With hostNetwork, each Pod takes the same ports on its node, such as {port} for "
                "Ray's agent. A second Pod there stays Pending, or if their listed ports differ, "
                "starts with no agent, and so with no logs or metrics."
            )


@group_rule("too-few-ports", "warning", "Widen the range to several ports for each CPU.")
def too_few_ports(group: RayGroup) -> Problems:
    """The range of worker ports has fewer ports than the Pod has CPUs."""
    ports = _worker_ports(group)
    cpus = whole_number(group.params["num-cpus"].text) or group.limit("cpu").quantity
    if ports is not None and cpus and ports.stop - ports.start < cpus:
        yield (group.params["max-worker-port"] or group.params["min-worker-port"]).problem(
            f"Ports {ports.start} to {ports.stop - 1} are too few for the CPUs of {group}, so "
            "Ray cannot start its workers."
        )


@rule("tls-incomplete", "warning", "Set RAY_USE_TLS and the three RAY_TLS_ paths in every group.")
def tls_incomplete(resource: Resource) -> Problems:
    """TLS is on in only some groups, lacks a path, or has a certificate without the Pod's IP."""
    if any(group.uses_tls for group in resource.groups) and not resource.cluster["tlsOptions"]:
        yield from islice(filter(None, map(_tls_fault, resource.groups)), 1)


@rule("dashboard-closed", "error", "Remove the parameter; the operator's default is right.")
def dashboard_closed(resource: Resource) -> Problems:
    """The dashboard, which also takes jobs, is off or listens only inside the head's Pod."""
    head = resource.head
    host, switch = head.params["dashboard-host"], head.params["include-dashboard"]
    has_sidecar = len(head.pod["containers"].items) > 1
    if switch.text.lower() == "false":
        param, what = switch, "is off"
    elif shell_word(host.text) in LOOPBACK and not has_sidecar:
        param, what = host, f"listens only on {host.text}"
    else:
        return
    yield param.problem(
        f"The dashboard {what}, so no job or Serve config reaches it through the head's Service.",
        severity="warning" if resource.kind == "RayCluster" else None,
        set_to=None,
    )


@group_rule("no-cluster-dns", "warning", "Set dnsPolicy: ClusterFirstWithHostNet.")
def no_cluster_dns(group: RayGroup) -> Problems:
    """Workers use their node's DNS, which does not know the head's Service."""
    policy, on_host = group.pod["dnsPolicy"], group.pod["hostNetwork"].is_true
    of_node = policy.text == "Default" or (on_host and policy.text in ("", "ClusterFirst"))
    if of_node and not group.is_head:
        cause = "hostNetwork" if on_host else "dnsPolicy Default"
        yield policy.problem(
            f"With {cause}, {group} uses the node's DNS, which does not resolve the head's "
            "Service, so its Pods wait in wait-gcs-ready.",
            set_to="ClusterFirstWithHostNet",
        )


def _tls_fault(group: RayGroup) -> Problem | None:
    missing = ", ".join(name for name in TLS_ENV if not group.env(name))
    env, switch = group.container["env"], group.env(TLS_ENV[0])["value"]
    if switch and not group.uses_tls:
        message = f"TLS is off in {group} and on elsewhere, so the cluster cannot form."
        return switch.problem(message, f"Give {TLS_ENV[0]} the same value in every group.")
    if missing and not group.container["envFrom"]:
        return env.problem(
            f"TLS is on, but {group} lacks {missing}, so the cluster cannot form unless the image "
            "sets that."
        )
    if missing and not group.is_head:
        return env.problem(
            f"TLS is on, but the env of {group} lacks {missing}. The operator's wait-gcs-ready "
            "gets env and not envFrom, so it cannot reach the head.",
            "List them under env.",
        )
    certificate = group.env(TLS_ENV[1])["value"]
    volume = group.volume_at(certificate.text)
    if (volume["secret"] or volume["configMap"]) and not group.params["node-ip-address"]:
        return certificate.problem(
            f"Ray connects by Pod IP, which a certificate made before the Pods of {group} is "
            "unlikely to list, so its peers refuse it.",
            "Sign one for the Pod's IP in an init container, or use tlsOptions.",
        )
    return None


def _worker_ports(group: RayGroup) -> range | None:
    """Return the range of Ray's worker ports, or None if they are listed, random or unknown."""
    least, most = (_listens_on(group, f"{end}-worker-port") for end in ("min", "max"))
    is_other = group.params["worker-port-list"] or group.starts_ray_itself
    return range(least, most + 1) if least and most and not is_other else None


def taken_ports(group: RayGroup) -> dict[int | None, str]:
    """Ray's fixed ports in a Pod, with the start parameter of each."""
    return {_listens_on(group, p): p for p in USUAL_PORTS if group.is_head or p not in _OF_THE_HEAD}


def _listens_on(group: RayGroup, param: str) -> int | None:
    given = group.params[param]
    return whole_number(given.text) if given else (USUAL_PORTS | _WORKER_RANGE).get(param)


def _missing_ports(resource: Resource) -> dict[str, int]:
    head, missing = resource.head, {}
    service, listed = head.spec["headService", "spec"], head.ports.items
    ports = [*listed, *service["ports"].items]
    has_dashboard = any(port["name"].text == "dashboard" for port in ports)
    if resource.kind != "RayCluster" and not has_dashboard:
        missing["dashboard"] = _listens_on(head, "dashboard-port")
    serves = any(port["name"].text.partition("-")[0] == "serve" for port in listed)
    if resource.kind == "RayService" and not (serves or resource.spec["serveService"]):
        missing["serve"] = SERVE_PORT
    # A headless Service passes every port; one with an address passes only those that it lists.
    gcs, kind = _listens_on(head, "port"), head.spec["serviceType"].text or service["type"].text
    numbers = [(port["containerPort"] or port["port"]).value for port in ports]
    if kind in ("NodePort", "LoadBalancer") and resource.workers and gcs not in numbers:
        missing["gcs-server"] = gcs
    return {name: number for name, number in missing.items() if number}
