"""The stand-ins' asyncio client for the API server, with helpers for objects and tasks."""

from __future__ import annotations

import asyncio
import datetime
import json
import logging
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any

import aiohttp

Object = dict[str, Any]

log = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """`session` carries the server's address, CA and an administrator's credential."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def get(self, path: str, **params: str) -> Object:
        return await self._request("GET", path, params=params)

    async def create(self, path: str, body: Mapping[str, Any]) -> Object:
        return await self._request("POST", path, json=body)

    async def put(self, path: str, body: Mapping[str, Any]) -> Object:
        return await self._request("PUT", path, json=body)

    async def patch(self, path: str, body: Mapping[str, Any], *, kind: str = "merge") -> Object:
        """`kind` is `merge` or `strategic-merge`."""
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
            except (ApiError, aiohttp.ClientError, asyncio.TimeoutError) as error:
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


def now(*, microseconds: bool = False) -> str:
    moment = datetime.datetime.now(datetime.timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if microseconds else "%Y-%m-%dT%H:%M:%SZ")


def labels_of(item: Object) -> dict[str, str]:
    return item.get("metadata", {}).get("labels") or {}


def annotations_of(item: Object) -> dict[str, str]:
    return item.get("metadata", {}).get("annotations") or {}


def find_env(container: Object, name: str) -> Object | None:
    return next((entry for entry in container.get("env", []) if entry["name"] == name), None)


def env_value(container: Object, name: str) -> str:
    return str((find_env(container, name) or {}).get("value", ""))


def add_env(container: Object, name: str, value: str | Object) -> None:
    """Set a variable unless the container has it. A mapping is its `valueFrom`."""
    if find_env(container, name) is None:
        key = "value" if isinstance(value, str) else "valueFrom"
        container.setdefault("env", []).append({"name": name, key: value})


def field_ref(path: str) -> Object:
    return {"fieldRef": {"fieldPath": path}}


def resource_of(container: Object, name: str, *sections: str) -> str | int | None:
    """A resource's quantity, from the first of `limits` and `requests` named that has it."""
    resources = container.get("resources", {})
    return next((resources[s][name] for s in sections if name in resources.get(s, {})), None)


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
