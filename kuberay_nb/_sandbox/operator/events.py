"""Writes events.k8s.io events about one object, folding repeats into a series as client-go does."""

from __future__ import annotations

import logging
import time

from kuberay_nb._sandbox.api import Api, ApiError, Object, now

log = logging.getLogger(__name__)

_MAX_NOTE_BYTES = 1024


class Recorder:
    def __init__(self, api: Api, controller: str) -> None:
        self._api = api
        self._controller = controller
        self._latest: dict[str, Object] = {}

    async def record(self, about: Object, reason: str, note: str, *, warning: bool = False) -> None:
        """A failure is only logged: no work should stop for the sake of an event."""
        metadata = about["metadata"]
        path = f"/apis/events.k8s.io/v1/namespaces/{metadata['namespace']}/events"
        regarding = {
            **{key: about[key] for key in ("apiVersion", "kind")},
            **{key: metadata[key] for key in ("name", "namespace", "uid", "resourceVersion")},
        }
        time_now = now(microseconds=True)
        earlier = self._latest.pop(reason, None)
        try:
            if earlier and earlier["regarding"] == regarding:
                count = earlier.get("series", {}).get("count", 1) + 1
                self._latest[reason] = await self._api.patch(
                    f"{path}/{earlier['metadata']['name']}",
                    {"series": {"count": count, "lastObservedTime": time_now}},
                )
                return
            event = {
                "metadata": {"name": f"{metadata['name'][:200]}.{time.time_ns():x}"},
                "eventTime": time_now,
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
