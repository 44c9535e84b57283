"""What the sandbox's operator and kubelet share: an asyncio client, conditions and tasks."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping
from datetime import datetime, timezone
from typing import Any

import aiohttp

from kuberay_nb._core.manifest import condition_of
from kuberay_nb._kube import paths

Object = dict[str, Any]

log = logging.getLogger(__name__)

_WATCH: Object = {
    "raise_for_status": True,
    "timeout": aiohttp.ClientTimeout(total=None),
    "read_bufsize": 2**22,  # one event is one line, and an object may reach 1.5 MB
}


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

    async def account_token(self, namespace: str, account: str, **spec: Any) -> str:
        """A service account's token. It lasts a year, since nothing here renews one."""
        path = paths.core(namespace, "serviceaccounts", account, "token")
        granted = await self.create(path, {"spec": {"expirationSeconds": 365 * 24 * 3600, **spec}})
        return str(granted["status"]["token"])

    async def follow(
        self,
        path: str,
        on_change: Callable[[Object, bool], None],
        into: dict[str, Object] | None = None,
        **params: str,
    ) -> None:
        """Call `on_change(object, deleted)` for what exists and each change, until cancelled.

        `into` is kept up to date with the objects, by uid.
        """
        known = {} if into is None else into

        def change(item: Object, deleted: bool) -> None:
            known[item["metadata"]["uid"]] = item
            if deleted:
                del known[item["metadata"]["uid"]]
            on_change(item, deleted)

        while True:
            try:
                listing = await self.get(path, **params)
                for uid in known.keys() - {item["metadata"]["uid"] for item in listing["items"]}:
                    change(known[uid], True)
                for item in listing["items"]:
                    change(item, False)
                since = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
                async with self._session.get(path, params=params | since, **_WATCH) as response:
                    async for line in response.content:
                        event = json.loads(line)
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"]["code"], event["object"]["message"])
                        change(event["object"], event["type"] == "DELETED")
            except REQUEST_ERRORS as error:
                log.warning("watch of %s broke: %s", path, error)
                await asyncio.sleep(0.5)

    async def _request(self, method: str, path: str, **options: Any) -> Object:
        async with self._session.request(method, path, **options) as response:
            text, is_json = await response.text(), response.content_type == "application/json"
        answer: Object = json.loads(text) if is_json else {"message": text}
        if not response.ok:
            raise ApiError(response.status, answer["message"])
        return answer


@contextlib.contextmanager
def ignoring(status: int) -> Iterator[None]:
    """Leave a block quietly if the API server refuses a request with this HTTP status."""
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise


async def until_answered(request: Callable[[], Awaitable[object]]) -> None:
    """Repeat a request to a server that is starting, until it succeeds."""
    while True:
        with contextlib.suppress(*REQUEST_ERRORS):
            await request()
            return
        await asyncio.sleep(0.1)


async def keep_up(due: asyncio.Event, work: Callable[[], Awaitable[None]]) -> None:
    """Do `work` whenever `due` is set, and again soon if a request fails, until cancelled."""
    while await due.wait():
        due.clear()
        try:
            await work()
        except REQUEST_ERRORS as error:
            log.warning("%s will be tried again: %s", work.__name__, error)
            asyncio.get_running_loop().call_later(2, due.set)


def timestamp(seconds: float | None = None, *, microseconds: bool = False) -> str:
    """Format a Unix time, or the present, as Kubernetes does."""
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if microseconds else "%Y-%m-%dT%H:%M:%SZ")


def is_terminating(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def has_condition(item: Object, kind: str) -> bool:
    """Whether an object's condition of this type is True."""
    return condition_of(item, kind).get("status") == "True"


def new_condition(status: Object, kind: str, value: object, reason: str, message: str) -> Object:
    """Build a condition, keeping the transition time from `status` if its value is unchanged."""
    old = condition_of({"status": status}, kind)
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
