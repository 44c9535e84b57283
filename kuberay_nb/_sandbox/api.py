"""What the sandbox's operator and kubelet share: an asyncio client, conditions and tasks."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from datetime import datetime, timezone
from typing import Any

import aiohttp

from kuberay_nb._core.manifest import dig_items

Object = dict[str, Any]

log = logging.getLogger(__name__)


class ApiError(Exception):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


REQUEST_ERRORS = (ApiError, aiohttp.ClientError, asyncio.TimeoutError)


class AsyncClient:
    """Calls the API server. `session` carries its address, CA and an administrator's token."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def get(self, path: str, **params: str) -> Object:
        return await self._request("GET", path, params=params)

    async def create(self, path: str, body: Mapping[str, Any]) -> Object:
        return await self._request("POST", path, json=body)

    async def put(self, path: str, body: Mapping[str, Any]) -> Object:
        return await self._request("PUT", path, json=body)

    async def patch(self, path: str, body: Mapping[str, Any], *, kind: str = "merge") -> Object:
        """Patch an object. `kind` is `merge` or `strategic-merge`."""
        headers = {"Content-Type": f"application/{kind}-patch+json"}
        return await self._request("PATCH", path, data=json.dumps(body), headers=headers)

    async def delete(self, path: str, **options: Any) -> Object:
        return await self._request("DELETE", path, json=options)

    async def follow(
        self, path: str, on_change: Callable[[Object, bool], None], **params: str
    ) -> None:
        """Call `on_change(object, deleted)` for what exists and each change, until cancelled."""
        known: dict[str, Object] = {}
        while True:
            try:
                listing = await self.get(path, **params)
                listed = {item["metadata"]["uid"]: item for item in listing["items"]}
                for uid in known.keys() - listed.keys():
                    on_change(known[uid], True)
                known = listed
                for item in listed.values():
                    on_change(item, False)
                version = listing["metadata"]["resourceVersion"]
                await self._watch(path, {**params, "resourceVersion": version}, known, on_change)
            except REQUEST_ERRORS as error:
                log.warning("watch of %s broke: %s", path, error)
                await asyncio.sleep(0.5)

    async def _watch(
        self,
        path: str,
        params: dict[str, str],
        known: dict[str, Object],
        on_change: Callable[[Object, bool], None],
    ) -> None:
        async with self._session.get(
            path,
            params={**params, "watch": "true"},
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**22,  # one event is one line, and an object may reach 1.5 MB
        ) as response:
            response.raise_for_status()
            async for line in response.content:
                event = json.loads(line)
                item, deleted = event["object"], event["type"] == "DELETED"
                if event["type"] == "ERROR":
                    raise ApiError(item["code"], item["message"])
                if deleted:
                    known.pop(item["metadata"]["uid"], None)
                else:
                    known[item["metadata"]["uid"]] = item
                on_change(item, deleted)

    async def _request(self, method: str, path: str, **options: Any) -> Object:
        async with self._session.request(method, path, **options) as response:
            text = await response.text()
            if response.status >= 400:
                is_status = response.content_type == "application/json"
                raise ApiError(response.status, json.loads(text)["message"] if is_status else text)
            result: Object = json.loads(text)
            return result


def timestamp(seconds: float | None = None, *, microseconds: bool = False) -> str:
    """Format a Unix time, or the present, as Kubernetes does."""
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if microseconds else "%Y-%m-%dT%H:%M:%SZ")


def find_condition(status: Object | None, kind: str) -> Mapping[str, Any]:
    """Return a status's condition of this type, or an empty one."""
    return next((found for found in dig_items(status, "conditions") if found["type"] == kind), {})


def has_condition(item: Object, kind: str) -> bool:
    """Whether an object's condition of this type is True."""
    return find_condition(item.get("status"), kind).get("status") == "True"


def new_condition(status: Object, kind: str, value: object, reason: str, message: str) -> Object:
    """Build a condition, keeping the transition time from `status` if its value is unchanged."""
    old = find_condition(status, kind)
    since = old["lastTransitionTime"] if old.get("status") == str(value) else timestamp()
    return {
        "type": kind,
        "status": str(value),
        "reason": reason,
        "message": message,
        "lastTransitionTime": since,
    }


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel tasks, and wait for their clean-up."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


async def first_of(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run until one returns or raises, and cancel the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
    for task in done:
        task.result()
