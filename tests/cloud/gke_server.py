"""GKE and Compute Engine on loopback, written from their REST references.

An operation ends once it, or its cluster, has been asked about `polls` times.
"""

import itertools
import re
from dataclasses import dataclass

from tests.cloud import google_sells
from tests.cloud.google_server import PROJECT, Refusal

LOCATION, ZONE = "us-east5", "us-east5-a"
CREATED = "2026-03-01T04:00:00.000-08:00"
QUOTA = (8, "GCE_QUOTA_EXCEEDED", "Insufficient quota to satisfy the request.")
STOCKOUT = (
    14,
    "GCE_STOCKOUT",
    "Not all instances running in IGM after 35m0s. Expected 4, running 0.",
)

_PLACE = "/v1/projects/{project}/locations/{location}"
_CLUSTER = _PLACE + "/clusters/{name}"
_REGION = "/compute/v1/projects/{project}/regions/{region}"
_COMPUTE = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"


@dataclass
class Operation:
    reply: dict
    cluster: str | None
    finish: object
    polls: float


def _check_labels(labels):
    if len(labels) > 64:
        raise Refusal(400, "A resource can have at most 64 labels.")
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}"):
            raise Refusal(400, f"Invalid field 'resource_labels': {key}={value}.")


class GkeServer:
    def __init__(self, google, *, fields=None):
        self.google, self.fields = google, fields or {}
        self.clusters, self.policies, self.groups, self.operations = {}, {}, {}, {}
        self.made = []  # the name of all that was created, once for each time
        self.polls = 2
        self.late_failures = {}  # by name: google.rpc's code, the condition's code, the message
        self.on_resize = lambda pool, nodes: None
        self._numbers = itertools.count(1)
        for method, path, handler in [
            ("GET", _PLACE + "/clusters", self._list_clusters),
            ("POST", _PLACE + "/clusters", self._create_cluster),
            ("GET", _CLUSTER, self._get_cluster),
            ("PUT", _CLUSTER, self._update_cluster),
            ("POST", _CLUSTER + ":setResourceLabels", self._set_labels),
            ("DELETE", _CLUSTER, self._delete_cluster),
            ("POST", _CLUSTER + "/nodePools", self._create_pool),
            ("DELETE", _CLUSTER + "/nodePools/{pool}", self._delete_pool),
            ("GET", _PLACE + "/operations/{name}", self._get_operation),
            ("GET", _REGION + "/operations/{name}", self._get_operation),
            ("GET", _REGION + "/resourcePolicies", self._list_policies),
            ("POST", _REGION + "/resourcePolicies", self._create_policy),
            ("GET", _REGION + "/resourcePolicies/{name}", self._get_policy),
            ("DELETE", _REGION + "/resourcePolicies/{name}", self._delete_policy),
            (
                "GET",
                "/compute/v1/projects/{project}/zones/{zone}/instanceGroupManagers",
                self._groups,
            ),
        ]:
            google.route(method, path, handler)

    def add_cluster(self, name, **fields):
        """One that is there before the test, with the Ray operator and Workload Identity."""
        self.clusters[name] = {
            "name": name,
            "location": LOCATION,
            "locations": [ZONE],
            "status": "RUNNING",
            "labelFingerprint": f"{next(self._numbers):08x}",
            "createTime": "2026-03-01T12:00:00+00:00",
            "addonsConfig": {"rayOperatorConfig": {"enabled": True}},
            "workloadIdentityConfig": {"workloadPool": f"{PROJECT}.svc.id.goog"},
            **self.fields,
            **fields,
            "nodePools": [],
        }
        return self.clusters[name]

    def add_pool(self, cluster, name, machine_type="e2-standard-4", *, nodes=1):
        """Someone else's."""
        body = {"name": name, "initialNodeCount": nodes, "config": {"machineType": machine_type}}
        pool = self._attach(self.clusters[cluster], body)
        self._start(pool)
        return pool

    def pools(self, cluster):
        return {pool["name"]: pool for pool in self.clusters[cluster]["nodePools"]}

    def resize(self, pool, nodes, *, missing=0):
        actions = {"none": nodes - missing, "creating": missing}
        self.group_of(pool).update(targetSize=nodes, currentActions=actions)
        self.on_resize(pool, nodes - missing)

    def group_of(self, pool):
        return self.groups[pool["instanceGroupUrls"][0]]

    def occupy(self, cluster, polls):
        """Starts an upgrade, as GKE does by itself."""
        self._operation(cluster, lambda: None, polls)

    def _list_clusters(self, call, location, **_):
        found = self.clusters.values()
        return {
            "clusters": [cluster for cluster in found if location in ("-", cluster["location"])]
        }

    def _get_cluster(self, call, name, **_):
        self._advance(name)
        return self._cluster(name)

    def _create_cluster(self, call, location, **_):
        body = call.body["cluster"]
        if (name := body["name"]) in self.clusters:
            raise Refusal(409, f"Already exists: projects/{PROJECT}/locations/{location}/{name}.")
        _check_labels(body.get("resourceLabels", {}))
        google_sells.check_network(body)
        for pool in body["nodePools"]:
            google_sells.check_pool(pool)
        ranges = body.get("ipAllocationPolicy", {})
        ranges["clusterIpv4CidrBlock"] = f"10.8.0.0{ranges.get('clusterIpv4CidrBlock', '/14')}"
        cluster = self.add_cluster(**body, location=location, status="PROVISIONING")
        pools = [self._attach(cluster, pool) for pool in body["nodePools"]]
        self.made.append(name)

        def finish():
            cluster["status"] = "RUNNING"
            for pool in pools:
                self._start(pool)

        return self._operation(name, finish)

    def _update_cluster(self, call, name, **_):
        cluster, update = self._idle(name), call.body["update"]
        if len(update) != 1:
            raise Refusal(400, "Exactly one field of the update must be set.")

        def finish():
            cluster["addonsConfig"].update(update.get("desiredAddonsConfig", {}))
            if identity := update.get("desiredWorkloadIdentityConfig"):
                cluster["workloadIdentityConfig"] = identity

        return self._operation(name, finish)

    def _set_labels(self, call, name, **_):
        """Replaces them all. No route updates a pool's, since GKE then recreates its nodes."""
        cluster, labels = self._idle(name), call.body.get("resourceLabels", {})
        _check_labels(labels)
        if call.body.get("labelFingerprint") != cluster["labelFingerprint"]:
            message = "Labels could not be set due to fingerprint mismatch."
            raise Refusal(400, message, status="FAILED_PRECONDITION")
        fingerprint = f"{next(self._numbers):08x}"
        return self._operation(
            name, lambda: cluster.update(resourceLabels=labels, labelFingerprint=fingerprint)
        )

    def _delete_cluster(self, call, name, **_):
        cluster = self._idle(name)
        cluster["status"] = "STOPPING"

        def finish():
            for pool in list(cluster["nodePools"]):
                self._detach(cluster, pool)
            del self.clusters[name]

        return self._operation(name, finish)

    def _create_pool(self, call, name, **_):
        body = call.body["nodePool"]
        self._cluster(name)
        if body["name"] in self.pools(name):
            raise Refusal(409, f"Already exists: {call.path[4:]}/{body['name']}.")
        cluster, placement = self._idle(name), body.get("placementPolicy", {})
        if cluster.get("autopilot", {}).get("enabled"):
            raise Refusal(400, "Autopilot node pools cannot be accessed or modified.")
        if placement.get("tpuTopology") in ("1x1", "2x2", "2x2x1"):
            raise Refusal(400, "TPU topology can't be specified with single-host TPU slice pool.")
        if (policy := placement.get("policyName")) and policy not in self.policies:
            raise Refusal(400, f"The resource policy {policy} was not found.")
        google_sells.check_pool(body)
        pool = self._attach(cluster, body)
        self.made.append(pool["name"])
        return self._operation(name, lambda: self._start(pool))

    def _delete_pool(self, call, name, pool, **_):
        cluster = self._idle(name)
        if (found := self.pools(name).get(pool)) is None:
            raise Refusal(404, f"Not found: node pool {pool}.")
        found["status"] = "STOPPING"
        return self._operation(name, lambda: self._detach(cluster, found))

    def _attach(self, cluster, body):
        _check_labels(body["config"].get("resourceLabels", {}))
        zone = body.setdefault("locations", cluster["locations"])[0]
        group = f"gke-{cluster['name']}-{body['name']}-{next(self._numbers):08x}-grp"
        url = f"{_COMPUTE}/zones/{zone}/instanceGroupManagers/{group}"
        self.groups[url] = {"name": group, "creationTimestamp": CREATED, "targetSize": 0}
        config = body["config"]
        if cluster.get("workloadIdentityConfig"):
            config.setdefault("workloadMetadataConfig", {"mode": "GKE_METADATA"})
        inherited = cluster.get("resourceLabels", {})
        config["resourceLabels"] = {**inherited, **config.get("resourceLabels", {})}
        pool = {**body, "status": "PROVISIONING", "instanceGroupUrls": [url]}
        cluster["nodePools"].append(pool)
        return pool

    def _start(self, pool):
        nodes = pool.get("initialNodeCount", 0)
        if failure := self.late_failures.get(pool["name"]) or self._lack_of_room(pool):
            code, condition, message = failure
            conditions = [{"code": condition, "message": message}]
            pool.update(status="ERROR", conditions=conditions)
            self.resize(pool, nodes, missing=nodes)
            return {"error": {"code": code, "message": message}, "nodepoolConditions": conditions}
        pool["status"] = "RUNNING"
        return self.resize(pool, nodes)

    def _lack_of_room(self, pool):
        cluster = next(c for c in self.clusters.values() if any(p is pool for p in c["nodePools"]))
        sizes = [
            (
                each,
                pool.get("initialNodeCount", 0)
                if each is pool
                else self.group_of(each)["targetSize"],
            )
            for each in cluster["nodePools"]
        ]
        return google_sells.lack_of_room(cluster, sizes)

    def _detach(self, cluster, pool):
        self.resize(pool, 0)
        del self.groups[pool["instanceGroupUrls"][0]]
        cluster["nodePools"].remove(pool)

    def _cluster(self, name):
        if name not in self.clusters:
            raise Refusal(
                404, f"Not found: projects/{PROJECT}/locations/{LOCATION}/clusters/{name}."
            )
        return self.clusters[name]

    def _idle(self, name):
        if running := self._advance(name):
            message = f"Cluster is running incompatible operation {running[0]}."
            reason = "CLUSTER_ALREADY_HAS_OPERATION"
            raise Refusal(400, message, status="FAILED_PRECONDITION", reason=reason)
        return self._cluster(name)

    def _operation(self, cluster, finish, polls=None):
        reply = {"name": f"operation-{next(self._numbers)}", "status": "RUNNING"}
        self.operations[reply["name"]] = Operation(reply, cluster, finish, polls or self.polls)
        return reply

    def _advance(self, cluster):
        """The names of the cluster's operations that still run."""
        own = [name for name, operation in self.operations.items() if operation.cluster == cluster]
        return [name for name in own if self._get_operation(None, name)["status"] != "DONE"]

    def _get_operation(self, call, name, **_):
        operation = self.operations[name]
        operation.polls -= 1
        if operation.polls == 0:
            operation.reply.update(operation.finish() or {}, status="DONE")
        return operation.reply

    def _groups(self, call, zone, **_):
        found = [group for url, group in self.groups.items() if f"/zones/{zone}/" in url]
        return self.google.page(call, "items", found)

    def _list_policies(self, call, **_):
        return self.google.page(call, "items", list(self.policies.values()))

    def _get_policy(self, call, name, **_):
        self._advance(None)
        if name not in self.policies:
            raise Refusal(404, f"The resource '{call.path[12:]}' was not found")
        return self.policies[name]

    def _create_policy(self, call, **_):
        if (name := call.body["name"]) in self.policies:
            raise Refusal(409, f"The resource '{call.path[12:]}/{name}' already exists")
        policy = self.policies[name] = {**call.body, "status": "CREATING"}
        self.made.append(name)
        return self._operation(None, lambda: policy.update(status="READY"))

    def _delete_policy(self, call, name, **_):
        self._get_policy(call, name)
        pools = [pool for cluster in self.clusters.values() for pool in cluster["nodePools"]]
        for pool in pools:
            if pool.get("placementPolicy", {}).get("policyName") == name:
                user = self.group_of(pool)["name"]
                raise Refusal(400, f"The resource '{name}' is already being used by '{user}'")
        return self._operation(None, lambda: self.policies.pop(name) and None)
