"""Install and run KubeRay's own operator and Kueue, each as its service account."""

from __future__ import annotations

import asyncio
import base64
import json
from pathlib import Path

from kuberay_nb._sandbox.api import AsyncClient, Object, until_answered
from kuberay_nb._sandbox.control_plane import KUBERAY_NAMESPACE, KUEUE_NAMESPACE, ControlPlane
from kuberay_nb._sandbox.crds import install_crds, read_documents
from kuberay_nb._sandbox.network import LOOPBACK, answers, reserved_port
from kuberay_nb._sandbox.releases import KUEUE, Release

_POLL_SECONDS = 0.2
_NAMESPACED = ("ServiceAccount", "Role", "RoleBinding")

# Kueue looks for its webhooks' Service, Secret and configurations under these names.
_KUEUE_PREFIX = "kueue-"
_KUEUE_SERVICE = "kueue-webhook-service"
_KUEUE_SECRET = "kueue-webhook-server-cert"
_KUEUE_GROUPS = {"kueue.x-k8s.io", "ray.io"}


async def start_kuberay(
    api: AsyncClient, plane: ControlPlane, release: Release, *, proxy: str
) -> None:
    """Start the operator, whose CRDs must be served. It reaches Ray through `proxy`."""
    token = await _install_account(api, release, KUBERAY_NAMESPACE)
    probe = f"{LOOPBACK}:{reserved_port()}"
    plane.start_add_on(
        release.program,
        "--enable-leader-election=false",
        "--metrics-addr=0",
        f"--health-probe-bind-address={probe}",
        token=token,
        HTTP_PROXY=f"http://{proxy}",
    )
    while not await answers(f"http://{probe}/readyz"):
        await asyncio.sleep(_POLL_SECONDS)


class Kueue:
    """Kueue with its integrations for Ray. `folder` is for its settings and certificate."""

    def __init__(self, api: AsyncClient, folder: Path) -> None:
        self._api, self._folder = api, folder
        self._port = reserved_port()

    async def install_crds(self) -> None:
        folder = KUEUE.folder / "crd"
        crds = {crd["metadata"]["name"]: crd for crd in _kustomized(folder)}
        for entry in read_documents(folder / "kustomization.yaml")[0]["patches"]:
            (patch,) = read_documents(folder / entry["path"])
            self._point_here(patch["spec"]["conversion"]["webhook"])
            crds[patch["metadata"]["name"]]["spec"].update(patch["spec"])
        await install_crds(self._api, list(crds.values()))

    async def start(self, plane: ControlPlane) -> None:
        """Start it, and return once the API server can call its webhooks."""
        token = await _install_account(self._api, KUEUE, KUEUE_NAMESPACE, _KUEUE_PREFIX)
        await self._install_webhooks()
        self._folder.mkdir()
        config = self._folder / "config.json"
        config.write_text(json.dumps(self._configuration()))
        plane.start_add_on(KUEUE.program, f"--config={config}", token=token)
        await self._mount_certificate()
        flavors = "/apis/kueue.x-k8s.io/v1beta2/resourceflavors?dryRun=All"
        flavor: Object = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor"}
        flavor["metadata"] = {"name": "probe"}
        await until_answered(lambda: self._api.create(flavors, flavor))

    def _configuration(self) -> Object:
        return {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "namespace": KUEUE_NAMESPACE,
            "leaderElection": {"leaderElect": False},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": LOOPBACK, "port": self._port, "certDir": str(self._folder)},
            "clientConnection": {"qps": 1000, "burst": 2000},
            "featureGates": {
                "VisibilityOnDemand": False,  # its server would listen on every interface
                "ElasticJobsViaWorkloadSlices": True,  # changes only the workloads that ask for it
            },
            "integrations": {
                "frameworks": ["ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"]
            },
        }

    async def _install_webhooks(self) -> None:
        core = f"/api/v1/namespaces/{KUEUE_NAMESPACE}"
        # An ExternalName, because nothing routes a Service's own address here.
        spec = {"type": "ExternalName", "externalName": LOOPBACK}
        service = {"metadata": {"name": _KUEUE_SERVICE}, "spec": spec}
        await self._api.create(f"{core}/services", service)
        await self._api.create(f"{core}/secrets", {"metadata": {"name": _KUEUE_SECRET}})
        for configuration in read_documents(KUEUE.folder / "webhook" / "manifests.yaml"):
            configuration["metadata"]["name"] = _KUEUE_PREFIX + configuration["metadata"]["name"]
            configuration["webhooks"] = [
                self._point_here(webhook)
                for webhook in configuration["webhooks"]
                if _KUEUE_GROUPS.issuperset(webhook["rules"][0]["apiGroups"])
            ]
            await _create(self._api, configuration)

    def _point_here(self, webhook: Object) -> Object:
        service = webhook["clientConfig"]["service"]
        service.update(name=_KUEUE_SERVICE, namespace=KUEUE_NAMESPACE, port=self._port)
        return webhook

    async def _mount_certificate(self) -> None:
        """Copy the certificate that Kueue puts in its Secret to its folder, as a kubelet would."""
        path = f"/api/v1/namespaces/{KUEUE_NAMESPACE}/secrets/{_KUEUE_SECRET}"
        while not (files := (await self._api.get(path)).get("data")):
            await asyncio.sleep(_POLL_SECONDS)
        # Kueue goes on as soon as the certificate's file exists, so that comes last, and whole.
        for name in ("tls.key", "tls.crt"):
            draft = self._folder / "draft"
            draft.write_bytes(base64.b64decode(files[name]))
            draft.replace(self._folder / name)


async def _install_account(
    api: AsyncClient, release: Release, namespace: str, prefix: str = ""
) -> str:
    """Create a release's service account and roles as Kustomize would. Returns a token for it."""
    await api.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
    manifests = _kustomized(release.folder / "rbac")
    for manifest in manifests:
        metadata, subjects = manifest["metadata"], manifest.get("subjects", [])
        for named in filter(None, (metadata, manifest.get("roleRef"), *subjects)):
            named["name"] = prefix + named["name"]
        for subject in subjects:
            subject["namespace"] = namespace
        if manifest["kind"] in _NAMESPACED:
            metadata["namespace"] = namespace
    await asyncio.gather(*(_create(api, manifest) for manifest in manifests))
    (account,) = (item["metadata"] for item in manifests if item["kind"] == "ServiceAccount")
    return await api.account_token(namespace, account["name"])


def _kustomized(folder: Path) -> list[Object]:
    """The manifests that a folder's kustomization lists as resources."""
    files = read_documents(folder / "kustomization.yaml")[0]["resources"]
    return [manifest for file in files for manifest in read_documents(folder / file)]


async def _create(api: AsyncClient, manifest: Object) -> None:
    version, kind = manifest["apiVersion"], manifest["kind"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    scope = f"/namespaces/{manifest['metadata']['namespace']}" if kind in _NAMESPACED else ""
    await api.create(f"{root}{scope}/{kind.lower()}s", manifest)
