"""Read a container's log, and a RayJob's output from its submitter's Pod."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator

import urllib3

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec, NotFound, Unreachable
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._core.records import State
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import uncoloured
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object

_PODS_NAMED = 8
_LONGEST_SILENCE_SECONDS = 24 * 3600
_LONGEST_KEY_BYTES = 2**14

_RAY_CLI_LINE = re.compile(
    r"\d{4}-\d\d-\d\d [\d:,]+\s+[A-Z]+ (?:cli\.py:\d+ -- |sdk\.py:\d+ -- (?=WebSocket))(.*)\n?"
)


def read_log(
    client: Client,
    state: State,
    pod: str,
    *,
    container: str | None,
    previous: bool,
    tail: int | None,
) -> str:
    """Read a container's log, with credentials masked."""
    params = _params(client, state, pod, container, tail)
    if arguments.flag(previous, "previous"):
        params["previous"] = "true"
    try:
        log = client.read(paths.core(state.namespace, "pods", pod, "log"), params)
    except InvalidSpec as error:
        raise NotFound(f"Pod {pod} has no such log yet. {error}") from None
    return masked_text(log.decode(errors="replace"))


def follow_log(
    client: Client, state: State, pod: str, *, container: str | None, tail: int | None
) -> Generator[str, None, None]:
    """Yield a container's log in whole, masked lines, until the container ends."""
    params = {**_params(client, state, pod, container, tail), "follow": "true"}
    path = paths.core(state.namespace, "pods", pod, "log")
    try:
        with client.stream(path, params, timeout=_LONGEST_SILENCE_SECONDS) as response:
            for lines in whole_lines(response.stream(2**16)):
                yield masked_text(lines.decode(errors="replace"))
    except InvalidSpec as error:
        raise NotFound(f"Pod {pod} has no such log yet. {error}") from None
    except urllib3.exceptions.HTTPError:
        raise Unreachable(f"The log of {pod} was cut off. Follow it again.") from None


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup chunks into whole lines and whole private keys, so that masking finds them."""
    held = b""
    for chunk in chunks:
        held += chunk
        opened = held.rfind(b"-----BEGIN")
        if opened > held.rfind(b"-----END") and len(held) - opened < _LONGEST_KEY_BYTES:
            continue
        lines, newline, held = held.rpartition(b"\n")
        if newline:
            yield lines + newline
    if held:
        yield held


def submitter_log(client: Client, resource: Object) -> str | None:
    """Read the log of a RayJob's submitter, or None if none has one.

    Of several, it takes the fullest, since the later ones may have found Ray gone.
    """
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
            logs.append(log.decode(errors="replace"))
    return max(logs, key=lambda log: (bool(job_output(log)), len(log)), default=None)


def job_output(log: str) -> str | None:
    """Cut the job's output out of a submitter's log. None if `ray job logs` never ran."""
    # Its next line starts where the job's output ends, which need not be at a line break.
    own = [(found, uncoloured(found[1])) for found in _RAY_CLI_LINE.finditer(log)]
    starts = [
        found.end() for found, text in own if text.startswith("Job submission server address")
    ]
    was_submitted = any("submitted successfully" in text for _, text in own)
    if len(starts) <= was_submitted:
        return None
    end = next((found.start() for found, _ in own if found.start() >= starts[-1]), None)
    return log[starts[-1] : end] if was_submitted or end is not None else None


def _params(
    client: Client, state: State, pod: str, container: str | None, tail: int | None
) -> dict[str, str]:
    params = {"container": _container(client, state, pod, container)}
    return params if tail is None else {**params, "tailLines": str(arguments.count(tail, "tail"))}


def _container(client: Client, state: State, pod: str, wanted: str | None) -> str:
    pods = [known.name for known in state.pods]
    if not isinstance(pod, str):
        raise InvalidSpec(
            f"pod must be one Pod's name, such as pods().pod.iloc[0], not a {type(pod).__name__}."
        )
    if pod not in pods:
        raise NotFound(
            f"Cluster {state.name} has no Pod {pod!r}, and a deleted Pod's log goes with it. "
            f"pods() lists those that it has, such as: {', '.join(pods[:_PODS_NAMED]) or 'none'}."
        )
    whole = client.get(paths.core(state.namespace, "pods", pod))
    kinds = ("containers", "initContainers")
    names: list[str] = [spec["name"] for kind in kinds for spec in dig_items(whole, "spec", kind)]
    # KubeRay takes the first container for Ray's.
    return names[0] if wanted is None else arguments.choice(wanted, names, "container")


def _is_of_this_attempt(pod: Object, resource: Object) -> bool:
    variables = dig_items(pod, "spec", "containers", 0, "env")
    address = {"name": "RAY_DASHBOARD_ADDRESS", "value": dig(resource, "status", "dashboardURL")}
    job_id = {"name": "RAY_JOB_SUBMISSION_ID", "value": dig(resource, "status", "jobId")}
    return address in variables and job_id in variables
