"""KubeRay's operator, as its Deployment and configuration describe it."""

from __future__ import annotations

import re
from functools import cached_property

from kuberay_nb._core import labels
from kuberay_nb._core.redaction import MASK
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.snapshot import Snapshot, name_of, namespace_of
from kuberay_nb._spec.images import version_tuple

APP_LABEL = labels.APP_NAME
APP_NAMES = ("kuberay-operator", "kuberay")
_IMAGE = re.compile(r"kuberay[/-]operator")
CONFIG_KEYS = {
    "watch-namespace": "watchNamespace",
    "batch-scheduler": "batchScheduler",
    "enable-batch-scheduler": "enableBatchScheduler",
}


class Operator:
    """A Deployment of KubeRay's operator, with its flags or its configuration file."""

    def __init__(self, deployment: Field, snapshot: Snapshot) -> None:
        self.deployment, self.snapshot = deployment, snapshot
        pod, status = deployment["spec", "template", "spec"], deployment["status"]
        self.account = pod["serviceAccountName"].text or "default"
        self.container = pod["containers", 0]
        self.args, self.image = self.container["args"], self.container["image"].text
        self.version = version_tuple(self.image.partition("@")[0].rpartition(":")[2])
        ready = status["availableReplicas"].integer or status["readyReplicas"].integer
        self.is_available = bool(ready)

    @property
    def has_config_file(self) -> bool:
        return self._flag("config") is not None

    @cached_property
    def pods(self) -> list[Field]:
        pods = self.snapshot.of("Pod", namespace=namespace_of(self.deployment))
        return [pod for pod in pods if self.owns(pod)]

    def is_before(self, version: tuple[int, int]) -> bool:
        return (self.version or version) < version

    def owns(self, pod: Field) -> bool:
        """Whether a Pod is the operator's. Ray's own Pods carry the same application label."""
        is_named = name_of(pod).startswith(f"{name_of(self.deployment)}-")
        return is_named and not pod["metadata", "labels", labels.RAY_CLUSTER]

    @property
    def log(self) -> str:
        return "\n".join(pod["metadata", "annotations", labels.LOG_TAIL].text for pod in self.pods)

    @property
    def uses_old_scheduler_flag(self) -> bool:
        return (self.setting("enable-batch-scheduler") or "false").lower() not in ("false", "0")

    @property
    def scheduler(self) -> str | None:
        """The batch scheduler that it hands every cluster to."""
        return self.setting("batch-scheduler") or (
            "volcano" if self.uses_old_scheduler_flag else None
        )

    @property
    def namespaces(self) -> list[str]:
        """The namespaces that it watches; empty if it watches them all."""
        return (self.setting("watch-namespace") or "").replace(",", " ").split()

    def watches(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces or MASK in self.namespaces

    def setting(self, flag: str) -> str | None:
        """Return a flag's value, from the configuration file if the operator has one."""
        if not self.has_config_file:
            return self._flag(flag)
        name, namespace = f"{name_of(self.deployment)}-config", namespace_of(self.deployment)
        config = self.snapshot.find("ConfigMap", name, namespace=namespace)
        text = "\n".join(file.text for file in config["data"].entries.values()) if config else ""
        found = re.search(rf"^{CONFIG_KEYS[flag]}:[ \t]*([^#\n]*)", text, re.MULTILINE)
        return found[1].strip("\"' ") if found else None

    def _flag(self, flag: str) -> str | None:
        """Read a flag written as `--flag=value`, as two items, or bare for true."""
        words = [word.text for word in (*self.container["command"].items, *self.args.items)]
        for word, following in zip(words, [*words[1:], "-"], strict=False):
            name, equals, value = word.lstrip("-").partition("=")
            if word.startswith("-") and name == flag:
                value = value if equals else "true" if following.startswith("-") else following
                return re.sub(r"\$\((\w+)\)", lambda match: self._variable(match[1]), value)
        return None

    def _variable(self, name: str) -> str:
        variable = self.container["env"].named(name)
        is_own = variable["valueFrom", "fieldRef", "fieldPath"].text == "metadata.namespace"
        return namespace_of(self.deployment) if is_own else variable["value"].text


def operators_in(snapshot: Snapshot) -> list[Operator]:
    """List the operator's Deployments. There are none with GKE's add-on, which Google hosts."""
    found = (Operator(deployment, snapshot) for deployment in snapshot.of("Deployment"))
    return list(filter(_is_operator, found))


def operator_pods(snapshot: Snapshot) -> list[Field]:
    """Find the operator's Pods by their image, for a file that has no Deployment."""
    pods = snapshot.of("Pod")
    return [pod for pod in pods if _IMAGE.search(pod["spec", "containers", 0, "image"].text)]


def _is_operator(candidate: Operator) -> bool:
    """Tell the operator from KubeRay's API server and dashboard, which may share its label."""
    deployment, image = candidate.deployment, candidate.image
    if _IMAGE.search(image):
        return True
    is_sibling = re.search("apiserver|dashboard|webhook|history", f"{name_of(deployment)} {image}")
    return deployment["metadata", "labels", APP_LABEL].text in APP_NAMES and not is_sibling
