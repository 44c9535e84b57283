"""The Cloud TPU API's queued resources on the loopback server, after cloud_tpu.proto."""

import re
from datetime import datetime, timezone

from kuberay_nb import Slice
from tests.cloud.google_server import PROJECT, Refusal

ZONE = "us-east5-a"
DELETABLE = ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")
_BASE = "/v2/projects/{project}/locations/{zone}"


class TpuApi:
    """Time passes by calls: an operation ends on its second poll, and `script` moves states."""

    def __init__(self, google):
        self.google = google
        self.requests = {}  # by (zone, name)
        self.script = []  # states that a request takes, one after each read of it
        self.unreachable = []
        self.late_error = None  # how the next create operation ends
        self.refuses_at_once = False  # a delete in the wrong state, or else its operation fails
        self.deleted = []
        self._operations = []
        for method, path, handler in (
            ("POST", "queuedResources", self._create),
            ("GET", "queuedResources", self._list),
            ("GET", "queuedResources/{name}", self._get),
            ("DELETE", "queuedResources/{name}", self._delete),
            ("GET", "nodes/{name}", self._node),
            ("GET", "operations/{number}", self._poll),
        ):
            google.route(method, f"{_BASE}/{path}", handler)

    def add(self, name, accelerator_type, state, *, zone=ZONE, **more):
        """A request that another tool made."""
        spec = {"nodeId": name, "node": {"acceleratorType": accelerator_type}}
        self._store(zone, name, {"tpu": {"nodeSpec": [spec]}, **more})
        self.move(name, state, zone=zone)

    def move(self, name, state, *, zone=ZONE, error=None, by=None):
        failure = {"failedData": {"error": error}} if error else {}
        initiator = {"stateInitiator": by} if by else {}
        self.requests[zone, name]["state"] = {"state": state, **failure, **initiator}

    def _store(self, zone, name, body):
        self.requests[zone, name] = {
            **body,
            "name": f"projects/{PROJECT}/locations/{zone}/queuedResources/{name}",
            "createTime": datetime.now(timezone.utc).isoformat(),
            "state": {"state": "CREATING"},
        }

    def _find(self, zone, name):
        if (zone, name) not in self.requests:
            raise Refusal(404, f"Resource 'queuedResources/{name}' was not found")
        return self.requests[zone, name]

    def _create(self, call, project, zone):
        name = call.query["queuedResourceId"]
        if (zone, name) in self.requests:
            raise Refusal(409, f"Resource 'queuedResources/{name}' already exists")
        for spec in call.body["tpu"]["nodeSpec"]:
            node = spec["node"]
            if not (
                spec["parent"] == f"projects/{project}/locations/{zone}"
                and node.get("runtimeVersion")
                and ("acceleratorType" in node) != ("acceleratorConfig" in node)
                and spec.get("multisliceParams", {"nodeCount": 2})["nodeCount"] > 1
            ):
                raise Refusal(400, "Invalid node spec")
        self._store(zone, name, call.body)

        def end():
            error, self.late_error = self.late_error, None
            self.move(name, "FAILED" if error else "WAITING_FOR_RESOURCES", zone=zone, error=error)
            kind = "type.googleapis.com/google.cloud.tpu.v2.QueuedResource"
            done = {"response": {"@type": kind, **self.requests[zone, name]}}
            return {"error": error} if error else done

        return self._start(zone, end)

    def _get(self, call, project, zone, name):
        found = dict(self._find(zone, name))
        if self.script:
            self.move(name, self.script.pop(0), zone=zone)
        return found

    def _list(self, call, project, zone):
        found = [request for (where, _), request in self.requests.items() if zone in ("-", where)]
        return {**self.google.page(call, "queuedResources", found), "unreachable": self.unreachable}

    def _delete(self, call, project, zone, name):
        state = self._find(zone, name)["state"]["state"]
        if state not in DELETABLE and not (state == "ACTIVE" and call.query.get("force") == "true"):
            message = f"DeleteQueuedResource is not supported when state is {state}"
            if self.refuses_at_once:
                raise Refusal(400, message, status="FAILED_PRECONDITION")
            return self._start(zone, lambda: {"error": {"code": 9, "message": message}})
        self.move(name, "SUSPENDING" if state == "ACTIVE" else "DELETING", zone=zone)

        def end():
            del self.requests[zone, name]
            self.deleted += ["nodes"] * (state == "ACTIVE") + ["request"]
            return {"response": {"@type": "type.googleapis.com/google.protobuf.Empty"}}

        return self._start(zone, end)

    def _node(self, call, project, zone, name):
        owner, index = name, "0"
        if (zone, name) not in self.requests and (part := re.fullmatch(r"(.+)-(\d+)", name)):
            owner, index = part.groups()
        request = self._find(zone, owner)
        if request["state"]["state"] != "ACTIVE":
            raise Refusal(404, f"Resource 'nodes/{name}' was not found")
        node = request["tpu"]["nodeSpec"][0]["node"]
        hosts = range(Slice.parse(node["acceleratorType"]).hosts)
        endpoints = [{"ipAddress": f"10.0.{index}.{9 - host}", "port": 8470} for host in hosts]
        return {**node, "state": "READY", "networkEndpoints": endpoints}

    def _start(self, zone, end):
        name = f"projects/{PROJECT}/locations/{zone}/operations/{len(self._operations)}"
        self._operations.append({"reply": {"name": name}, "polls": 0, "end": end})
        return {"name": name}

    def _poll(self, call, project, zone, number):
        operation = self._operations[int(number)]
        operation["polls"] += 1
        if operation["polls"] == 2:
            operation["reply"].update(done=True, **operation["end"]())
        return operation["reply"]
