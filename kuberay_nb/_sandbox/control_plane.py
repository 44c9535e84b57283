"""Run the real etcd, API server, scheduler and controller manager."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from kuberay_nb._core.errors import Error
from kuberay_nb._core.manifest import dig
from kuberay_nb._sandbox import programs
from kuberay_nb._sandbox.credentials import CONTROLLERS, SCHEDULER, STAND_INS, Credentials
from kuberay_nb._sandbox.home import Home, last_lines
from kuberay_nb._sandbox.network import LOOPBACK

KUBERAY_NAMESPACE, KUEUE_NAMESPACE = "ray-system", "kueue-system"

_ADD_ONS = [f"system:serviceaccounts:{name}" for name in (KUBERAY_NAMESPACE, KUEUE_NAMESPACE)]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", CONTROLLERS, SCHEDULER, STAND_INS]},
        {"level": "None", "userGroups": _ADD_ONS},
        {"level": "Metadata", "userGroups": ["system:authenticated"]},
    ],
}

# Unix sockets named relative to the private working folder, whose own path may be too long for one.
_ETCD_CLIENTS, _ETCD_PEERS = "unix://client:0", "unix://peer:0"

# Left out: node-lifecycle, which wants heartbeats, and endpoints, which refuses loopback addresses.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "deployment",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "resourcequota",
    "root-ca-certificate-publisher",
    "serviceaccount",
    "serviceaccount-token",
)


class ControlPlane:
    """Starts and stops the programs.

    They share a process group with a guard, which kills the group when this process ends.
    """

    def __init__(self, home: Home, credentials: Credentials, *, port: int, lock_fd: int) -> None:
        self.server = f"https://{LOOPBACK}:{port}"
        self.usage = IdleTracker()
        self._home = home
        self._credentials = credentials
        self._port = port
        self._lock_fd = lock_fd
        self._paths = programs.locate()
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._write_admission_config()
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            preexec_fn=os.setpgrp,
        )
        self.group = self._guard.pid

    def start_etcd(self) -> None:
        self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
            f"--initial-advertise-peer-urls={_ETCD_PEERS}",
            f"--initial-cluster=default={_ETCD_PEERS}",
            "--enable-grpc-gateway=false",
            "--unsafe-no-fsync",
        )

    def start_api_server(self) -> None:
        folder = self._home.control_plane
        (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        process = self._run(
            "kube-apiserver",
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--anonymous-auth=false",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-certificate-authority=ca.crt",
            "--kubelet-client-certificate=client.crt",
            "--kubelet-client-key=client.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-admission-plugins=ExtendedResourceToleration",
            "--admission-control-config-file=admission.json",
            "--allow-privileged",
            "--audit-policy-file=audit.json",
            "--audit-log-path=-",
            "--profiling=false",
        )
        threading.Thread(target=self.usage.read, args=[process.stdout], daemon=True).start()

    def start_scheduler(self) -> None:
        self._run_client("kube-scheduler", SCHEDULER)

    def start_controllers(self) -> None:
        self._run_client(
            "kube-controller-manager",
            CONTROLLERS,
            f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=flex",
            "--pvclaimbinder-sync-period=2s",
        )

    def start_add_on(self, program: Path, *flags: str, token: str, **env: str) -> None:
        """Run another controller, as the service account whose token this is."""
        name = program.name
        self._paths[name], self._credentials.tokens[name] = program, token
        self._run(name, *flags, KUBECONFIG=str(self._write_kubeconfig(name, name)), **env)

    def check(self) -> None:
        """Raise if a program has ended."""
        for name, process in self._running.items():
            if process.poll() is not None:
                log = last_lines(self._home.logs / f"{name}.log")
                raise Error(f"{name} ended with status {process.returncode}:\n{log}")

    def stop(self) -> None:
        """Kill the programs. They need no grace period, as their data is thrown away."""
        os.killpg(self.group, signal.SIGKILL)
        for process in (*self._running.values(), self._guard):
            process.wait()

    def _write_admission_config(self) -> None:
        kubeconfig = self._home.control_plane / "webhooks.kubeconfig"
        self._credentials.write_webhook_kubeconfig(kubeconfig)
        version = {"apiVersion": "apiserver.config.k8s.io/v1"}
        webhook = {
            **version,
            "kind": "WebhookAdmissionConfiguration",
            "kubeConfigFile": str(kubeconfig),
        }
        plugins = [
            {"name": f"{kind}AdmissionWebhook", "configuration": webhook}
            for kind in ("Mutating", "Validating")
        ]
        config = {**version, "kind": "AdmissionConfiguration", "plugins": plugins}
        (self._home.control_plane / "admission.json").write_text(json.dumps(config))

    def _write_kubeconfig(self, name: str, user: str) -> Path:
        kubeconfig = self._home.control_plane / f"{name}.kubeconfig"
        self._credentials.write_kubeconfig(kubeconfig, server=self.server, user=user)
        return kubeconfig

    def _run_client(self, name: str, user: str, *flags: str) -> None:
        self._run(
            name,
            f"--kubeconfig={self._write_kubeconfig(name, user).name}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            *flags,
        )

    def _run(self, name: str, *flags: str, **env: str) -> subprocess.Popen[bytes]:
        with (self._home.logs / f"{name}.log").open("wb") as log:
            self._running[name] = subprocess.Popen(
                [self._paths[name], *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if name == "kube-apiserver" else log,
                stderr=log,
                cwd=self._home.control_plane,
                # The user's ETCD_* or proxy variables would change the programs.
                env={"ETCD_UNSUPPORTED_ARCH": "arm64", "GOGC": os.getenv("GOGC", "100"), **env},
                pass_fds=[self._lock_fd],
                preexec_fn=lambda: os.setpgid(0, self.group),
            )
        return self._running[name]


class IdleTracker:
    """Tells from the audit log how long no client has had a request open, such as a watch."""

    def __init__(self) -> None:
        self._open: set[str] = set()
        self._last = time.monotonic()

    def touch(self) -> None:
        self._last = time.monotonic()

    def read(self, audit_stream: Iterable[bytes]) -> None:
        for line in audit_stream:
            try:
                event = json.loads(line)
            except ValueError:
                continue  # the API server blocks if its stream goes unread
            if dig(event, "user", "extra", "authentication.kubernetes.io/pod-name"):
                continue  # a Pod, such as one with Ray's autoscaler, asks for as long as it lives
            self.touch()
            if event["stage"] == "RequestReceived":
                self._open.add(event["auditID"])
            else:
                self._open.discard(event["auditID"])

    @property
    def idle_seconds(self) -> float:
        return 0 if self._open else time.monotonic() - self._last
