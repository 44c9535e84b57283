"""Ray's Jobs API: submit a job, list jobs, and read a job's log."""

from __future__ import annotations

import codecs
import contextlib
import getpass
import io
import json
import os
import re
import shlex
import socket
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote
from weakref import WeakKeyDictionary

from kuberay_nb._core import arguments
from kuberay_nb._core.arguments import local_path
from kuberay_nb._core.errors import Error, InvalidSpec, NotFound, shown
from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._core.quantities import MIB
from kuberay_nb._core.redaction import KEY_LINES, Masker
from kuberay_nb._core.wording import abridged
from kuberay_nb._kube.client import Object
from kuberay_nb._kube.errors import confirmed
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.remote.recorder import HOST_LINE
from kuberay_nb._ray.state import log_file
from kuberay_nb._ray.working_dir import pack
from kuberay_nb._spec import programs
from kuberay_nb._spec.files.text import read_text
from kuberay_nb._spec.job_status import LOG_IN_MESSAGE
from kuberay_nb._spec.runtime_env import checked_runtime_env
from kuberay_nb._spec.slice_plan import slice_plan

# Keys of a job's metadata, which later releases must go on reading.
COMMAND, GROUP, HOSTS = "kuberay-nb/command", "kuberay-nb/group", "kuberay-nb/hosts"
OWNER, NOTEBOOK, TIMEOUT = "kuberay-nb/owner", "kuberay-nb/notebook", "kuberay-nb/timeout"

# Starts the id of a job that only asks for stacks. No list shows it, and it is not deleted: Ray's
# monitor would then write it anew, as FAILED.
ASKING = "kuberay-nb-stacks"

# The driver's last line for a job that failed on a slice.
_VERDICT = re.compile(r"^\[slice\] Failed: (host (\d+) )?(.*)", re.MULTILINE)

# A URL, a variable or an absolute path is for the cluster to read.
_INCLUDE = re.compile(r"(?:-r\s*|--requirement[=\s]+)([^\s/$:][^\s$:]*)(?:\s+#.*)?")

PIECE_BYTES = 4 * MIB
TAIL_BYTES = (2**17, MIB, 16 * MIB)
START_BYTES, END_BYTES = MIB, 4 * MIB
_LINE_BYTES = 100  # for Ray's state API, which counts in lines
# The most that following costs where only the whole log can be had.
WHOLE_BYTES_PER_SECOND = 100_000

# How the driver of a job on a slice starts its own lines.
NOTE = "[slice] "
_LOADER_LINE = re.compile(r"Running entrypoint for job \S+: .*exec python -c .*KUBERAY_NB_DRIVER")
# In a variable, so that Ray's pages still show the command. If no Python works, it runs bare.
_PRELUDE = 'eval "$KUBERAY_NB_START"; '
_PRELUDE_PAYLOAD = "KUBERAY_NB_PRELUDE"
_PYTHON = '"$(command -v python || command -v python3)"'
_START = (
    f"{_PYTHON} -c '(since_3_8 := 1)' 2>/dev/null && "
    f"exec {_PYTHON} -c {shlex.quote(programs.unpacker(_PRELUDE_PAYLOAD))}"
)

# The Pods of each job that is known to have its hosts.
_placed: WeakKeyDictionary[RayApi, dict[str, tuple[str, ...]]] = WeakKeyDictionary()

_LOG_SECONDS = 120
_UPLOAD_SECONDS = 300
# The first job on a cluster waits for the head's agent.
_SUBMIT_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Submitted:
    """A Ray job at one moment, with its secrets hidden."""

    id: str
    status: str
    command: str
    group: str | None
    hosts: int | None
    """With `group`, only for a job on a slice."""
    started: float | None
    ended: float | None
    message: str
    masker: Masker = field(repr=False, compare=False)
    owner: str | None = None
    notebook: str | None = None
    """Only for the job by which a notebook holds hosts."""
    pods: tuple[str, ...] = ()
    """The Pods that it holds now, in host order."""
    ray_id: str | None = None
    """The id that its tasks and actors carry."""

    @property
    def is_over(self) -> bool:
        return self.status in ("SUCCEEDED", "FAILED", "STOPPED")


def submit_job(
    ray: RayApi,
    command: str,
    *,
    working_dir: str | os.PathLike[str] | None,
    runtime_env: Mapping[str, Any] | None,
    on: str | None,
    slice: int | str | None,
    timeout: object = None,
) -> str:
    """Check the arguments, upload the working directory, start the job and return its id."""
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise InvalidSpec("The command must be one line of shell, such as 'python train.py'.")
    seconds = None if timeout is None else arguments.seconds(timeout, "timeout", least=1)
    env = checked_env(runtime_env, working_dir)
    body: dict[str, Any] = {"entrypoint": command, "runtime_env": env, "metadata": {}}
    if on is not None:
        plan = slice_plan(ray.cluster.resource, ray.cluster.state.pods, on=on, slice=slice)
        body = on_hosts(command, env, plan, "driver")
    elif slice is not None:
        raise InvalidSpec("slice needs the name of its TPU group too, as in on='tpu'.")
    job_id = new_id()
    _add_prelude(ray, body, job_id, seconds)
    return start_job(ray, {**body, "submission_id": job_id})


def on_hosts(command: str, env: Object, plan: Mapping[str, Any], module: str) -> Object:
    """The body of a job that calls `main(command, plan)` of a module of `remote/`."""
    variables = programs.driver_variables(plan, env.get("env_vars", {}), module)
    hosts = plan["hosts"] * plan["count"]
    return {
        "entrypoint": f"{programs.LOADER} {shlex.quote(command)}",
        "runtime_env": {**env, "env_vars": variables},
        "metadata": {COMMAND: command, GROUP: plan["group"], HOSTS: str(hosts)},
    }


def new_id(kind: str = "raysubmit") -> str:
    """We name a job, so that it can be found if the answer is lost."""
    return f"{kind}_{uuid.uuid4().hex[:16]}"


def _add_prelude(ray: RayApi, body: dict[str, Any], job_id: str, timeout: int | None) -> None:
    """Have the job's shell hand its command to `remote/prelude.py`."""
    plan = {
        "job": job_id,
        "command": body["entrypoint"],
        "timeout": timeout,
        "watcher": programs.source("watcher"),
        "address": f"127.0.0.1:{ray.port('dashboard-port', 8265)}",
        "file": _record_name(job_id),
        "hosts": int(body["metadata"].get(HOSTS, 0)),
    }
    ours = {"KUBERAY_NB_START": _START, _PRELUDE_PAYLOAD: programs.packed(plan, "prelude")}
    body["runtime_env"]["env_vars"] = {**body["runtime_env"].get("env_vars", {}), **ours}
    body["entrypoint"] = _PRELUDE + body["entrypoint"]
    if timeout:
        body["metadata"][TIMEOUT] = str(timeout)


def _owner() -> str:
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


def start_job(ray: RayApi, body: Mapping[str, Any]) -> str:
    """Upload a job's working directory, start the job in this user's name and return its id."""
    metadata = {OWNER: _owner(), **body.get("metadata", {})}
    body = {"submission_id": new_id(), **body, "metadata": metadata}
    env, job_id = body["runtime_env"], body["submission_id"]
    if "working_dir" in env and "://" not in env["working_dir"]:
        env["working_dir"] = _upload(ray, Path(env["working_dir"]), env.pop("excludes", []))
    ray.current_head()  # what fails here has started no job
    answer = confirmed(
        lambda: ray.json("POST", "/api/jobs/", body=body, timeout=_SUBMIT_SECONDS),
        lambda: {"submission_id": read_submission(ray, job_id).id},
        doubt=f"It may have started all the same, as {job_id}: see submissions() before you retry.",
    )
    return str(answer["submission_id"])


def _job_path(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"


def list_drivers(ray: RayApi) -> list[Object]:
    """The users' jobs as Ray lists them, submitted or not, with nothing hidden."""
    return _of_users(ray.items("/api/jobs/"))


def _of_users(listed: list[Object]) -> list[Object]:
    return [job for job in listed if not str(job.get("submission_id")).startswith(ASKING)]


def list_submissions(ray: RayApi) -> list[Submitted]:
    """The submitted jobs, newest first. Other drivers, such as Ray Client's, are left out."""
    return submissions_among(ray, ray.items("/api/jobs/"))


def submissions_among(ray: RayApi, listed: list[Object]) -> list[Submitted]:
    """Like `list_submissions`, for a caller that has Ray's list already."""
    jobs = [job for job in _of_users(listed) if job.get("submission_id")]
    found = (_submitted(ray, job["submission_id"], job) for job in jobs)
    return sorted(found, key=lambda job: -(job.started or 0))


def runtime_envs(ray: RayApi) -> list[object]:
    """Those of every job, whose secrets a host may show."""
    return [job.get("runtime_env") for job in ray.items("/api/jobs/")]


def read_submission(ray: RayApi, job_id: str) -> Submitted:
    """One job as it is now. Raises `NotFound` if Ray does not know it."""
    if not isinstance(job_id, str) or not job_id.strip(". "):
        raise InvalidSpec(f"A job's id is text, as submissions() lists it, not {shown(job_id)}.")
    state = ray.cluster.state
    try:
        job = ray.json("GET", _job_path(job_id))
    except NotFound:
        if state.phase == "deleted":
            raise
        raise NotFound(
            f"Cluster {state.name} has no job {job_id!r}. Ray forgets its jobs when the head "
            "restarts. In Python, submissions() lists those that it has."
        ) from None
    return _submitted(ray, job.get("submission_id") or job_id, job)


def read_job_log(ray: RayApi, job_id: str) -> str:
    """A job's whole log, with nothing hidden."""
    return str(ray.json("GET", f"{_job_path(job_id)}/logs", timeout=_LOG_SECONDS)["logs"])


def read_log_end(ray: RayApi, job_id: str, size: int) -> tuple[str, bool]:
    """The whole lines in about the last `size` bytes, with nothing hidden, and if that is all."""
    lines = size // _LINE_BYTES + 2
    try:
        data = ray.log_bytes(_log_name(job_id), f"-{size}")
        is_all = len(data) < size
    except Error:
        try:
            data = _file_beside(ray, job_id, _log_name(job_id), lines)
        except Error:
            return read_job_log(ray, job_id), True
        is_all = data.count(b"\n") < lines - 1
    return _text(data) if is_all else _text(data).partition("\n")[2], is_all


def _log_start(ray: RayApi, job_id: str) -> str:
    return _text(ray.log_bytes(_log_name(job_id), f"0-{START_BYTES - 1}"))


def _text(data: bytes) -> str:
    return io.StringIO(data.decode(errors="replace"), newline=None).read()


def _log_name(job_id: str) -> str:
    return f"job-driver-{job_id}.log"


def read_record_text(ray: RayApi, job_id: str) -> str:
    """What a job's recorder last wrote on the head. Raises if it wrote nothing."""
    with contextlib.suppress(Error):  # first, since Ray 2.52's log API fails with a token
        if data := ray.log_bytes(_record_name(job_id), "0-"):
            return _text(data)
    return _text(_file_beside(ray, job_id, _record_name(job_id), None))


def _file_beside(ray: RayApi, job_id: str, name: str, lines: int | None) -> bytes:
    """A log file of the job's node. Asked by its id, Ray finds no job that skipped `ray.init`."""
    if not (node := ray.json("GET", _job_path(job_id)).get("driver_node_id")):
        raise NotFound(f"Job {job_id} has not begun.")
    return log_file(ray, node, name, lines)


def _record_name(job_id: str) -> str:
    return f"kuberay-nb-readings-{job_id}.txt"


def stop_job(ray: RayApi, job_id: str) -> None:
    ray.json("POST", f"{_job_path(job_id)}/stop")


def _submitted(ray: RayApi, job_id: str, job: Object) -> Submitted:
    masker = Masker(job.get("runtime_env"), secrets=ray.secrets())
    metadata = job.get("metadata") or {}
    variables = dig_mapping(job, "runtime_env", "env_vars")  # where a RayJob names its hosts
    hosts = str(metadata.get(HOSTS) or variables.get(programs.HOSTS_VARIABLE))
    is_on_hosts = hosts.isdecimal() and job["status"] == "RUNNING"
    pods = _pods_of(ray, job_id, int(hosts)) if is_on_hosts else ()
    started, ended = _seconds(job.get("start_time")), _seconds(job.get("end_time"))
    command = metadata.get(COMMAND) or (job.get("entrypoint") or "").removeprefix(_PRELUDE)
    # Ray's message repeats the end of the log.
    message, _, log = masker.mask(job.get("message") or "").partition(LOG_IN_MESSAGE)
    if hosts.isdecimal() and (verdict := _VERDICT.search(log)):
        message = f"{(verdict[1] or '').capitalize()}{verdict[3]}"
    timeout, age = str(metadata.get(TIMEOUT)), (ended or time.time()) - (started or 0)
    if job["status"] == "STOPPED" and timeout.isdecimal() and age >= int(timeout):
        message = f"Its timeout of {timeout} s had passed."
    return Submitted(
        id=job_id,
        status="PENDING" if is_on_hosts and not pods else job["status"],
        command=masker.mask(command.removeprefix(f"{programs.LOADER} ")),
        group=metadata.get(GROUP) or variables.get(programs.GROUP_VARIABLE),
        hosts=int(hosts) if hosts.isdecimal() else None,
        started=started,
        ended=ended,
        message=abridged(message.strip()),
        masker=masker,
        owner=masker.mask(metadata.get(OWNER) or "") or None,
        notebook=masker.mask(metadata.get(NOTEBOOK) or "") or None,
        pods=pods,
        ray_id=job.get("job_id"),
    )


def _pods_of(ray: RayApi, job_id: str, hosts: int) -> tuple[str, ...]:
    """The Pods that a job's driver names in its log once it has them all, and else none."""
    placed = _placed.setdefault(ray, {})
    if job_id not in placed:
        try:
            log = _log_start(ray, job_id)
        except Error:
            log = read_job_log(ray, job_id)
        if len(pods := HOST_LINE.findall(log)) >= hosts:
            placed[job_id] = tuple(pods[:hosts])
    return placed.get(job_id, ())


def _seconds(milliseconds: int | None) -> float | None:
    return milliseconds / 1000 if milliseconds else None


class LogReader:
    """Gives each line once, masked. A read that fails consumes nothing, so it can be tried again.

    It asks the head's agent for the bytes after the last. Where that is out of reach, as through
    the Service proxy, it asks the job API for all of the log, and less often as that grows.
    """

    def __init__(self, ray: RayApi, job_id: str, masker: Masker, host: int | None) -> None:
        self._ray, self._id, self._host = ray, job_id, host
        self._masker, self._stream = masker, masker.stream()
        self._by_range: bool | None = None
        self._position, self._unfinished, self._not_before = 0, "", 0.0
        # Ray's job API also takes a progress bar's carriage return for a new line.
        text = codecs.getincrementaldecoder("utf-8")("replace")
        self._decoder = io.IncrementalNewlineDecoder(text, translate=True)
        self.is_behind = False

    def read(self, *, final: bool) -> list[str]:
        """The new lines. `final` says that no more will come, so the last needs no line break."""
        text, newline, self._unfinished = (self._unfinished + self._next(final)).rpartition("\n")
        text += newline
        if is_last := final and not self.is_behind:
            text += self._unfinished + self._decoder.decode(b"", True)
            self._unfinished = ""
        return _lines(self._stream.feed(of_host(text, self._host), final=is_last))

    def read_all(self, tail: int | None) -> list[str]:
        """All the lines so far, or the last `tail` of them, however far back they are."""
        if tail is not None:
            found, is_sure = self.near_end(tail)
            if is_sure:
                return found
        return list(deque(self.lines(), tail))

    def lines(self) -> Iterator[str]:
        """All the lines so far, a piece at a time."""
        yield from self.read(final=True)
        while self.is_behind:
            yield from self.read(final=True)

    def near_end(self, count: int) -> tuple[list[str], bool]:
        """The last lines within the last 16 MiB, and whether that was far enough to look.

        It reads beyond them, since they may start inside a private key.
        """
        for size in TAIL_BYTES:
            text, is_all = read_log_end(self._ray, self._id, size)
            text = of_host(text, self._host)
            if is_sure := is_all or text.count("\n") >= count + KEY_LINES:
                break
        return _lines(self._masker.mask(text))[-count:] if count else [], is_sure

    def ends(self) -> tuple[list[str], list[str]]:
        """The log's first lines and, if those are not all of it, its last: a few MiB at most."""
        start, (end, is_all) = "", read_log_end(self._ray, self._id, END_BYTES)
        if is_all:
            start, end = end, ""
        else:
            with contextlib.suppress(Error):  # only the head's agent gives it
                start = _log_start(self._ray, self._id).rpartition("\n")[0]
        first, last = (self._masker.mask(of_host(text, self._host)) for text in (start, end))
        return _lines(first), _lines(last)

    def age(self) -> float:
        """The seconds since the log was last written."""
        return self._ray.log_age(_log_name(self._id))

    def _next(self, final: bool) -> str:
        if self._by_range is None:
            return self._first()
        if self._by_range:
            return self._piece()
        is_due = final or time.monotonic() >= self._not_before
        return self._unread(read_job_log(self._ray, self._id)) if is_due else ""

    def _first(self) -> str:
        try:
            return self._piece()
        except Error:
            whole = read_job_log(self._ray, self._id)
        if not whole:
            return ""
        try:
            return self._piece()  # the file may have appeared just now
        except Error:
            self._by_range = False
            return self._unread(whole)

    def _piece(self) -> str:
        span = f"{self._position}-{self._position + PIECE_BYTES - 1}"
        data = self._ray.log_bytes(_log_name(self._id), span)
        self._by_range, self.is_behind = True, len(data) == PIECE_BYTES
        self._position += len(data)
        return self._decoder.decode(data)

    def _unread(self, whole: str) -> str:
        self._not_before = time.monotonic() + len(whole) / WHOLE_BYTES_PER_SECOND
        rest = whole[self._position :]
        self._position += len(rest)
        return rest


def of_host(text: str, host: int | None) -> str:
    """One host's lines as it printed them, or all but Ray's echo of the driver's loader."""
    lines = io.StringIO(text)
    if host is None:
        kept = "".join(line for line in lines if not _LOADER_LINE.match(line))
        return kept.replace(f": {_PRELUDE}", ": ", 1)
    prefix = f"[host {host}] "
    return "".join(line[len(prefix) :] for line in lines if line.startswith(prefix))


def last_words(end_of: Callable[[int | None], str]) -> tuple[str, int | None, str]:
    """Of a job that failed on a slice: the driver's verdict, the host that failed, and its lines.

    `end_of` gives the end of a host's log, or of the job's. That stands in if no host is named.
    """
    log = end_of(None)
    if not (verdict := _VERDICT.search(log)):
        return "", None, log
    if not verdict[1]:
        return verdict[3], None, log
    return f"Host {verdict[2]} {verdict[3]}", int(verdict[2]), end_of(int(verdict[2]))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def checked_env(
    runtime_env: Mapping[str, Any] | None, working_dir: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """The runtime env to send, from the arguments of these names."""
    runtime_env = checked_runtime_env(runtime_env)
    if working_dir is not None and "working_dir" in runtime_env:
        raise InvalidSpec("working_dir is given twice. Take it out of runtime_env.")
    try:
        given = {"working_dir": working_dir} if working_dir is not None else {}
        env: dict[str, Any] = json.loads(json.dumps({**runtime_env, **given}, default=os.fspath))
    except TypeError:
        raise InvalidSpec("runtime_env must be a dict of text, numbers, lists and dicts.") from None
    env = {key: value for key, value in env.items() if value is not None}
    if not isinstance(folder := env.get("working_dir", "."), str) or not folder:
        raise InvalidSpec(f"working_dir must be a folder's path, such as '.', not {folder!r}.")
    texts_in(env, "excludes")
    for name, value in arguments.mapping(env.get("env_vars"), "runtime_env['env_vars']").items():
        if not isinstance(value, str):
            raise InvalidSpec(f"runtime_env['env_vars'][{name!r}] must be text: put it in quotes.")
    if local := [module for module in texts_in(env, "py_modules") if "://" not in module]:
        raise InvalidSpec(
            f"py_modules names {local[0]!r}, which the cluster cannot see. Put the module inside "
            "working_dir, or give a remote URI."
        )
    return _with_files_read(env)


def texts_in(env: Mapping[str, Any], key: str) -> list[str]:
    items = dig(env, key, default=[])
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise InvalidSpec(f"runtime_env[{key!r}] must be a list of text, even for one item.")
    return items


def _with_files_read(env: dict[str, Any]) -> dict[str, Any]:
    """Put in the content of requirements files, which Ray would look for on the head."""
    for key in ("pip", "uv"):
        if isinstance(env.get(key), str):
            env[key] = _requirements(Path(env[key]), key)
        elif isinstance(file := dig(env, key, "packages"), str):
            env[key]["packages"] = _requirements(Path(file), key)
    if str(env.get("conda")).endswith((".yml", ".yaml")):
        raise InvalidSpec("runtime_env['conda'] names a file. Give its content, as a dict.")
    return env


def _requirements(file: Path, key: str, outer: tuple[Path, ...] = ()) -> list[str]:
    """A file's lines, with those of the local files that it includes."""
    path, found = local_path(file).absolute(), []
    try:
        lines = [line.strip() for line in read_text(path).splitlines()]
    except InvalidSpec:
        raise InvalidSpec(
            f"runtime_env[{key!r}] must be a list of packages or a requirements file in UTF-8; "
            f"{str(file)!r} is neither."
        ) from None
    for line in lines:
        if not (included := _INCLUDE.fullmatch(line)):
            found.append(line)
        elif (inner := (path.parent / included[1]).resolve()) not in outer:
            found += _requirements(inner, key, (*outer, inner))
    return [line for line in found if line and not line.startswith("#")]


def _upload(ray: RayApi, folder: Path, excludes: list[str]) -> str:
    package = pack(folder, excludes=excludes)
    path = f"/api/packages/gcs/{package.name}"
    try:
        ray.request("GET", path)
    except NotFound:
        ray.request("PUT", path, body=package.content, timeout=_UPLOAD_SECONDS)
    return f"gcs://{package.name}"
