"""Write Kubernetes events and count their repeats, as client-go does. A failure is only logged."""

from __future__ import annotations

import logging
import time

import aiohttp

from kuberay_nb._core.manifest import dig
from kuberay_nb._sandbox.api import ApiError, AsyncClient, Object, timestamp

log = logging.getLogger(__name__)

_MAX_NOTE_BYTES = 1024


class EventRecorder:
    """Writes one object's events.k8s.io events, as KubeRay does."""

    def __init__(self, api: AsyncClient, controller: str) -> None:
        self._api = api
        self._controller = controller
        self._latest: dict[str, Object] = {}

    async def record(self, about: Object, reason: str, note: str, *, warning: bool = False) -> None:
        metadata = about["metadata"]
        path = f"/apis/events.k8s.io/v1/namespaces/{metadata['namespace']}/events"
        regarding = {
            **{key: about[key] for key in ("apiVersion", "kind")},
            **{key: metadata[key] for key in ("name", "namespace", "uid", "resourceVersion")},
        }
        now = timestamp(microseconds=True)
        earlier = self._latest.pop(reason, None)
        try:
            if earlier and earlier["regarding"] == regarding:
                count = dig(earlier, "series", "count", default=1) + 1
                self._latest[reason] = await self._api.patch(
                    f"{path}/{earlier['metadata']['name']}",
                    {"series": {"count": count, "lastObservedTime": now}},
                )
                return
            event = {
                "metadata": {"name": f"{metadata['name'][:200]}.{time.time_ns():x}"},
                "eventTime": now,
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "action": "Reconcile",
                "note": note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
                "regarding": regarding,
                "reportingController": self._controller,
                "reportingInstance": f"{self._controller}-sandbox",
            }
            self._latest[reason] = await self._api.create(path, event)
        except ApiError as error:
            log.warning("event %s was not written: %s", reason, error)


class CoreEventRecorder:
    """Writes one object's core/v1 events, as a kubelet does."""

    def __init__(self, api: AsyncClient, kind: str, subject: Object, *, component: str) -> None:
        self._api = api
        self._source = {"component": component, "host": subject["spec"].get("nodeName")}
        self._subject = {key: subject["metadata"][key] for key in ("name", "namespace", "uid")}
        self._subject.update(apiVersion="v1", kind=kind)
        self._seen: dict[tuple[str, str, str], tuple[str, int]] = {}

    async def record(
        self,
        reason: str,
        message: str,
        *,
        warning: bool = False,
        field: str = "",
        component: str | None = None,
    ) -> None:
        path = f"/api/v1/namespaces/{self._subject['namespace']}/events"
        key, now = (reason, message, field), timestamp()
        name, count = self._seen.pop(key, (f"{self._subject['name'][:230]}.{time.time_ns():x}", 0))
        source = {"component": component} if component else self._source
        event = {
            "metadata": {"name": name},
            "involvedObject": {**self._subject, "fieldPath": field},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": source,
            "reportingComponent": source["component"],
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            if count:
                await self._api.patch(f"{path}/{name}", {"count": count + 1, "lastTimestamp": now})
            else:
                await self._api.create(path, event)
            self._seen[key] = (name, count + 1)
        except (ApiError, aiohttp.ClientError) as error:  # it expired, or its namespace is going
            log.info("event %s was not recorded: %s", reason, error)
