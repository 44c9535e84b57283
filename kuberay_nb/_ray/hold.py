"""The Ray job that holds hosts for a notebook: finding or starting it, reaching it and ending it.

Its port takes a token that is made from a key in the user's state folder. The job has only the
token's fingerprint, by which a restarted kernel also finds it.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import re
import secrets
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import (
    CellFailed,
    Conflict,
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unreachable,
    shown,
)
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import Pod
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import Deadline
from kuberay_nb._kube.pod_http import Address
from kuberay_nb._kube.port_forward import Tunnel
from kuberay_nb._ray import jobs
from kuberay_nb._ray.client import RayApi, head_pod
from kuberay_nb._ray.remote.wire import fingerprint
from kuberay_nb._spec.programs import packed, unpacker
from kuberay_nb._spec.slice_plan import slice_plan

# A key of the job's metadata.
FINGERPRINT = "kuberay-nb/fingerprint"
_UNKNOWN_HOLDER_SECONDS = 20
_ASK_SECONDS = 5
_CLOSE_SECONDS = 60
_POLL_SECONDS = 0.25
_PORT = re.compile(r"^\[slice\] Cells come by port (\d+)\.$", re.MULTILINE)
_NOTE = re.compile(r"^\[slice\] (.*)$", re.MULTILINE)


class Released(CellFailed):
    """The hosts are no longer held, and their variables are gone."""


def cells_plan(token: bytes, folder: str) -> dict[str, Any]:
    """What the relay and the keepers need to know."""
    return {
        "fingerprint": fingerprint(token),
        "folder": folder,
        # How long new hosts wait for a cell. Each cell then says how long to wait for the next.
        "idle_seconds": 300,
        # After one host fails, how long the others have to end, and then to heed an interrupt.
        "patience_seconds": 2,
        "stop_seconds": 10,
        # How often the latter is given again to a host that is computing, not waiting.
        "stop_chances": 30,
        "warm": packed({}, "warm"),
        "unpacker": unpacker("KUBERAY_NB_WARM"),
    }


class Hold:
    """This notebook's hold on some hosts. Nothing is taken before `take`."""

    def __init__(
        self,
        current_ray: Callable[[], RayApi],
        on: str,
        slice: int | str | None,
        runtime_env: Mapping[str, Any] | None,
        idle_timeout: object,
    ) -> None:
        self.idle_seconds: float = arguments.seconds(idle_timeout, "idle_timeout", least=1)
        self._current_ray, self._ray = current_ray, current_ray()
        self._on, self._slice = on, slice
        self._env = jobs.checked_env(runtime_env, None)
        if "working_dir" in self._env:
            raise InvalidSpec("Take working_dir out of runtime_env, and pass it as working_dir=.")
        self.excludes: list[str] = self._env.pop("excludes", [])
        self.pods, plan = _choose(self._ray, on, slice)
        cluster = dig(self._ray.cluster.resource, "metadata", "uid")
        where = [cluster, plan["group"], plan.get("slice") or plan.get("only"), len(self.pods)]
        # A kernel's arguments name its connection file, which is the same after a restart.
        who = _notebook_path() or [str(Path.cwd()), *sys.argv]
        identity = json.dumps([who, where, self._env], sort_keys=True)
        self._token = hmac.new(_key(), identity.encode(), "sha256").hexdigest().encode()
        self.folder = f"kuberay-nb-cells-{fingerprint(self._token)[:12]}"
        """In each host's temporary folder. The cells' working directory is inside."""
        self._job = ""
        self._address: Address | None = None
        self.masker = Masker(self._env, secrets=self._ray.secrets())

    def take(self) -> None:
        """Attach to this notebook's job, or start it and wait until it has the hosts."""
        if self._address:
            return
        ray = self._current_ray()
        head = ray.current_head().address
        self.masker = Masker(self._env, secrets=ray.secrets())
        self._tunnel(head).close()  # so that no chips are taken by one who lacks this right
        found = self._find()
        self._job, progress = found or self._start(), Progress(quiet=False)
        try:
            port = self._wait_for_port(self._job, progress)
        except BaseException:
            if not found:  # or it would take the chips later, for nobody
                with contextlib.suppress(Error):
                    jobs.stop_job(ray, self._job)
            raise
        self._address = Address(head.pod, port, run=head.run)
        progress.show("Attached to the hosts, with their variables." if found else "Hosts ready.")

    def connect(self) -> Tunnel:
        """Connect to the relay and give the token. Raises `Released`, once, if the hold ended."""
        if (address := self._address) is None:
            raise Released("The hosts were closed while the cell ran.")
        if why := self._why_ended(address):
            self._address = None
            raise Released(f"{why} The hosts' variables are gone. The next cell starts afresh.")
        tunnel = self._tunnel(address)
        try:
            tunnel.sendall(self._token)
        except BaseException:
            tunnel.close()
            raise
        return tunnel

    def release(self) -> None:
        """Stop this notebook's job, also one that an earlier kernel started, and wait for that."""
        self._address = None
        with contextlib.suppress(NotFound):
            ray = self._current_ray()
            has_head = head_pod(ray.cluster.state) and ray.cluster.state.phase != "suspended"
            if not (has_head and (job := self._find())):
                return
            jobs.stop_job(ray, job)
            deadline = Deadline(_CLOSE_SECONDS)
            while not jobs.read_submission(ray, job).is_over:
                if deadline.passed:
                    raise Unreachable(f"Ray has not yet stopped job {job}. Call close() again.")
                deadline.sleep(_POLL_SECONDS)

    def pods_now(self) -> list[Pod]:
        """The hosts' Pods, with any replacements for those that have gone."""
        with contextlib.suppress(InvalidSpec, NotFound):
            pods, _ = _choose(self._current_ray(), self._on, self._slice)
            if len(pods) == len(self.pods):
                return pods
        return self.pods

    def _tunnel(self, address: Address) -> Tunnel:
        client, namespace = self._ray.client, self._ray.namespace
        try:
            return Tunnel(client, namespace, address.pod, address.port, timeout=10)
        except NotFound as error:  # the watch will soon say what became of the head
            raise Unreachable(str(error)) from None
        except Forbidden as error:
            raise Forbidden(
                f"Cells need get and create on pods/portforward in namespace {namespace!r}. {error}"
            ) from None
        finally:
            client.in_flight.leave()

    def _find(self) -> str | None:
        """The running job that this notebook started for these hosts and this runtime env."""
        for job in self._ray.items("/api/jobs/"):
            is_ours = dig(job, "metadata", FINGERPRINT) == fingerprint(self._token)
            if is_ours and job["status"] in ("PENDING", "RUNNING"):
                return str(job["submission_id"])
        return None

    def _start(self) -> str:
        pods, plan = _choose(self._ray, self._on, self._slice)
        if len(pods) != len(self.pods):
            raise Conflict(
                f"These were {len(self.pods)} hosts, and are now {len(pods)}. "
                "Call cluster.hosts() again."
            )
        self.pods = pods
        plan.update(cells_plan(self._token, self.folder))
        body = jobs.on_hosts("notebook cells", self._env, plan, "hold")
        name = Path(_notebook_path()).name or "a notebook"
        body["metadata"].update({jobs.NOTEBOOK: name, FINGERPRINT: fingerprint(self._token)})
        return jobs.start_job(self._ray, body)

    def _wait_for_port(self, job_id: str, progress: Progress) -> int:
        patience = None
        while True:
            job = jobs.read_submission(self._ray, job_id)
            log = self._log(job_id)
            if job.is_over:
                raise CellFailed(f"The hosts could not be taken. {job.message}\n{log[-2000:]}")
            if port := _PORT.search(log):
                return int(port[1])
            note = (_NOTE.findall(log) or ["Starting a process on each host."])[-1]
            if "other work holds its chips" in note:
                # Ray may only be slow to free what a job has just left.
                patience = patience or Deadline(_UNKNOWN_HOLDER_SECONDS)
                self._refuse_if_held(job_id, or_else=patience.passed)
            progress.show(note)
            Deadline(None).sleep(_POLL_SECONDS)

    def _refuse_if_held(self, own: str, *, or_else: bool) -> None:
        for job in jobs.list_submissions(self._ray):
            if job.id != own and any(pod.name in job.pods for pod in self.pods):
                what = f"The cells of {job.notebook}" if job.notebook else f"{job.command!r}"
                raise Conflict(
                    f"These hosts are busy. {what}, from {job.owner or 'an unknown user'}, took "
                    f"them. Wait, choose others, or call cluster.submission({job.id!r}).stop()."
                )
        if or_else:
            raise Conflict(
                "These hosts are busy: Ray tasks or actors hold their chips. submissions() and "
                "ray_dashboard() show whose. Wait for them, or choose other hosts."
            )

    def _why_ended(self, address: Address) -> str | None:
        state = self._current_ray().cluster.state
        if state.phase in ("deleted", "suspended"):
            return f"The cluster was {state.phase}."
        if self._ray.has_lost(address):
            return f"The head, Pod {address.pod}, was lost or restarted: diagnose() may say why."
        try:
            with Deadline(_ASK_SECONDS).enforced():
                job = jobs.read_submission(self._ray, self._job)
        except NotFound:
            return "Ray on the head was restarted."
        except Unreachable:  # the relay does not need Ray's dashboard
            return None
        if not job.is_over:
            return None
        if job.status == "SUCCEEDED":
            return str((_NOTE.findall(self._log(job.id)) or ["The hosts were released."])[-1])
        return f"Job {job.id}, which held the hosts, is {job.status}: see its logs()."

    def _log(self, job_id: str) -> str:
        return "\n".join(jobs.LogReader(self._ray, job_id, self.masker, None).lines())


def _choose(ray: RayApi, on: object, slice: object) -> tuple[list[Pod], dict[str, Any]]:
    """The Pods that a name stands for, in host order, and the plan that takes them."""
    state, resource = ray.cluster.state, ray.cluster.resource
    groups = {group.name: group for group in state.groups}
    tpus = [name for name in groups if groups[name].chips_per_host and name != labels.HEAD_GROUP]
    names = [*groups, *(pod.name for pod in state.pods)]
    if on == "head" and on not in groups:
        on = labels.HEAD_GROUP
    elif on == "tpu" and on not in groups and len(tpus) == 1:
        on = tpus[0]
    if not isinstance(on, str) or on not in names:
        choices = ["head" if name == labels.HEAD_GROUP else name for name in groups]
        raise InvalidSpec(
            f"Cluster {state.name} has no group or Pod {shown(on)}. "
            f"{arguments.suggestion(on, choices)}"
        )
    pods = [p for p in state.pods if on in (p.group, p.name) and p.status != "Terminating"]
    if on in tpus:
        plan = slice_plan(resource, state.pods, on=on, slice=slice)
        numbers = sorted({pod.slice or 0 for pod in pods})
        if slice is None and plan["count"] == 1 and numbers:
            slice = numbers[0]
            plan = {**slice_plan(resource, state.pods, on=on, slice=slice), "unset": plan["unset"]}
        wanted = numbers[: plan["count"]] if slice in (None, "all") else [slice]
        pods = [pod for pod in pods if (pod.slice or 0) in wanted]
        if len(pods) == plan["hosts"] * plan["count"]:
            return sorted(pods, key=lambda pod: (pod.slice or 0, pod.host or 0)), plan
    elif slice is not None:
        raise InvalidSpec(f"slice is for a TPU group, and {on!r} is not one. Leave it out.")
    elif pods:
        with_tpus = [name for name in groups if groups[name].chips_per_host]
        plan = {"only": [pod.name for pod in pods], "group": pods[0].group, "groups": with_tpus}
        return pods, {**plan, "hosts": len(pods), "count": 1, "unset": []}
    raise NotFound(
        f"Group {on!r} lacks some or all of its Pods. wait() waits for them; scale() adds some."
    )


def _notebook_path() -> str:
    """The notebook's file, where Jupyter or VS Code names it."""
    of_vs_code = getattr(sys.modules.get("__main__"), "__vsc_ipynb_file__", "")
    return str(of_vs_code or os.environ.get("JPY_SESSION_NAME", ""))


def _key() -> bytes:
    """The user's key, made on first use."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "kuberay-nb")
    path = Path(os.environ.get("KUBERAY_NB_HOME") or state).expanduser() / "hosts.key"
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(secrets.token_bytes(32))
                with contextlib.suppress(FileExistsError):  # another kernel came first
                    os.link(draft.name, path)
        return path.read_bytes()
    except OSError as error:
        raise Error(
            f"The key to your hosts cannot be kept in {path}: {error.strerror}. "
            "Set KUBERAY_NB_HOME to a folder that you can write to."
        ) from None
