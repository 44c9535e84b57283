"""Read a container's log, and a RayJob's output from its submitter's Pod."""

from __future__ import annotations

import codecs
import re
from collections.abc import Generator, Iterable

import urllib3

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec, NotFound, Unreachable
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._core.records import State
from kuberay_nb._core.redaction import KEY_LINES, Masker
from kuberay_nb._core.wording import last_lines, uncoloured
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object

_PODS_NAMED = 8
_LONGEST_SILENCE_SECONDS = 24 * 3600

# From `_ray/remote/recorder.py`. One may land in the middle of a line of the job's.
READINGS_LINE = re.compile(r"\[kuberay-nb readings (\d{1,4})/(\d{1,4})\] ([A-Za-z0-9+/=]+)\n")

_ROTATED = "[The beginning of this log is lost: the kubelet has rotated it away.]\n"
_VERDICT = re.compile(r"Job '.*' (succeeded|failed|was stopped)")
_RAY_CLI_LINE = re.compile(
    r"\d{4}-\d\d-\d\d [\d:,]+\s+[A-Z]+ (?:cli\.py:\d+ -- |sdk\.py:\d+ -- (?=WebSocket))(.*)\n?"
)


class PodLog:
    """The log of one of a Pod's containers, masked unless `raw`.

    A tail is read from further back and cut once masked, as it may start inside a private key.
    """

    def __init__(
        self,
        client: Client,
        state: State,
        pod: str,
        *,
        container: str | None,
        secrets: Iterable[str],
        raw: bool,
    ) -> None:
        whole = _read_pod(client, state, pod)
        kinds = ("containers", "initContainers")
        names = [spec["name"] for kind in kinds for spec in dig_items(whole, "spec", kind)]
        # KubeRay takes the first container for Ray's.
        name = names[0] if container is None else arguments.choice(container, names, "container")
        self._client, self._pod, self._container = client, pod, name
        self._path = paths.core(state.namespace, "pods", pod, "log")
        self._masker = Masker(whole, secrets=secrets, raw=arguments.flag(raw, "raw"))

    def read(self, *, previous: bool, tail: int | None) -> str:
        tail = None if tail is None else arguments.count(tail, "tail")
        extra = {"previous": "true"} if arguments.flag(previous, "previous") else {}
        try:
            log = self._client.read(self._path, {**self._params(tail), **extra})
        except InvalidSpec as error:
            raise NotFound(f"Pod {self._pod} has no such log yet. {error}") from None
        return last_lines(self._masker.mask(log.decode(errors="replace")), tail)

    def follow(self, *, tail: int | None) -> Generator[str, None, None]:
        """Yield whole lines until the container ends."""
        tail = None if tail is None else arguments.count(tail, "tail")
        params, stream = {**self._params(tail), "follow": "true"}, self._masker.stream()
        try:
            early = 0  # how many lines come before the tail
            if tail is not None:
                log = self._client.read(self._path, self._params(tail))
                early = log.count(b"\n") + (log[-1:] not in b"\n") - tail
            with self._client.stream(self._path, params, timeout=_LONGEST_SILENCE_SECONDS) as reply:
                for chunk in codecs.iterdecode(reply.stream(2**16), "utf-8", "replace"):
                    *skipped, text = stream.feed(chunk).split("\n", max(early, 0))
                    early -= len(skipped)
                    if text and early <= 0:
                        yield text
        except InvalidSpec as error:
            raise NotFound(f"Pod {self._pod} has no such log yet. {error}") from None
        except urllib3.exceptions.HTTPError:
            raise Unreachable(f"The log of {self._pod} was cut off. Follow it again.") from None
        if early <= 0 and (text := stream.feed("", final=True)):
            yield text

    def _params(self, tail: int | None) -> dict[str, str]:
        params = {"container": self._container}
        return params if tail is None else {**params, "tailLines": str(tail + KEY_LINES)}


def submitter_log(client: Client, resource: Object) -> str | None:
    """Read the log of a RayJob's submitter, less its readings, or None if none has one.

    Of several, it takes the fullest, since the later ones may have found Ray gone.
    """
    logs = [without_readings(log) for _, log in submitter_logs(client, resource)]
    return max(logs, key=lambda log: (bool(job_output(log)), len(log)), default=None)


def without_readings(log: str) -> str:
    return READINGS_LINE.sub("", log)


def submitter_logs(client: Client, resource: Object) -> list[tuple[Object, str]]:
    """Each submitter Pod of a RayJob's attempt that has a log, with all of that log."""
    metadata = resource["metadata"]
    path = paths.core(metadata["namespace"], "pods")
    listing = client.get(path, labelSelector=f"job-name={metadata['name']}")
    logs = []
    for pod in listing["items"]:
        if _is_of_this_attempt(pod, resource):
            params = {"container": pod["spec"]["containers"][0]["name"]}
            try:
                log = client.read(f"{path}/{pod['metadata']['name']}/log", params)
            except (InvalidSpec, NotFound):
                continue  # it has not started, or has gone
            logs.append((pod, log.decode(errors="replace")))
    return logs


def job_output(log: str) -> str | None:
    """Cut the job's output out of a submitter's log. None if `ray job logs` never ran."""
    # Its next line starts where the job's output ends, which need not be at a line break.
    own = [(found, uncoloured(found[1])) for found in _RAY_CLI_LINE.finditer(log)]
    starts = [
        found.end() for found, text in own if text.startswith("Job submission server address")
    ]
    if not starts and any(_VERDICT.match(text) for _, text in own):
        return _ROTATED + log[: own[0][0].start()]
    was_submitted = any("submitted successfully" in text for _, text in own)
    if len(starts) <= was_submitted:
        return None
    end = next((found.start() for found, _ in own if found.start() >= starts[-1]), None)
    return log[starts[-1] : end] if was_submitted or end is not None else None


def _read_pod(client: Client, state: State, pod: str) -> Object:
    pods = [known.name for known in state.pods]
    if not isinstance(pod, str):
        raise InvalidSpec(
            f"pod must be one Pod's name, such as pods().pod.iloc[0], not a {type(pod).__name__}."
        )
    if pod not in pods:
        has = f"Pods such as {', '.join(pods[:_PODS_NAMED])}" if pods else "no Pods now"
        raise NotFound(
            f"Cluster {state.name} has no Pod {pod!r}, and a deleted Pod's log goes with it. It "
            f"has {has}."
        )
    return client.get(paths.core(state.namespace, "pods", pod))


def _is_of_this_attempt(pod: Object, resource: Object) -> bool:
    variables = dig_items(pod, "spec", "containers", 0, "env")
    address = {"name": "RAY_DASHBOARD_ADDRESS", "value": dig(resource, "status", "dashboardURL")}
    job_id = {"name": "RAY_JOB_SUBMISSION_ID", "value": dig(resource, "status", "jobId")}
    return address in variables and job_id in variables
