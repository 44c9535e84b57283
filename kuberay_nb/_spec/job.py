"""A RayJob design."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.labels import RAY_CLUSTER
from kuberay_nb._core.manifest import dig, dig_int, dig_mapping, dig_text, put
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._spec import programs, submitter
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.code_files import Files
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.runtime_env import clean_runtime_env
from kuberay_nb._spec.scheduler import Scheduler
from kuberay_nb._spec.slice_plan import slice_plan
from kuberay_nb._spec.workload import COMMON_KEYWORDS, WorkloadSpec

_SELECTOR = ("spec", "clusterSelector")
_SHUTDOWN = ("spec", "shutdownAfterJobFinishes")
_MODE = ("spec", "submissionMode")
_ENTRYPOINT = ("spec", "entrypoint")
_ON_HOSTS = f"{programs.LOADER} "


class JobSpec(WorkloadSpec):
    """An immutable RayJob manifest: one command, on a cluster that is made for it and then removed.

    `cluster` is a `ClusterSpec`, or the name of a running cluster to use and leave. `files` are
    paths, or contents by name, of at most 1 MiB; the command runs in their read-only folder.
    It runs on the head, or with `on`, a TPU group's name, once on every host of a slice.
    `deadline` is seconds or like `"2h"`, and includes waiting for nodes. Each of `retries` gets a
    new cluster. `scheduler` names a queue.

    Example:
        kn.JobSpec("train", "python train.py", cluster=spec, files=["train.py"], on="tpu")
    """

    _KIND = "RayJob"
    _CLUSTER = ("spec", "rayClusterSpec")
    _KEYWORDS = (
        *COMMON_KEYWORDS,
        *("command", "on", "runtime_env", "deadline", "retries", "keep_cluster"),
    )

    def __init__(
        self,
        name: str,
        command: str,
        *,
        cluster: ClusterSpec | str,
        on: str | None = None,
        files: Files | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        deadline: int | str | datetime.timedelta | None = None,
        retries: int = 0,
        keep_cluster: bool = False,
        scheduler: Scheduler | None = None,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        **unknown: object,
    ) -> None:
        self._build(locals(), required=("name", "command", "cluster", "keep_cluster"))

    @property
    def command(self) -> str:
        """The shell command that Ray runs."""
        return submitter.command_of(self._entrypoint().removeprefix(_ON_HOSTS))

    @property
    def on(self) -> str | None:
        """The TPU group on whose hosts the command runs. None for the head."""
        env = submitter.runtime_env_of(self._manifest)
        is_on_hosts = self._entrypoint().startswith(_ON_HOSTS)
        return dig_text(env, "env_vars", programs.GROUP_VARIABLE) if is_on_hosts else None

    @property
    def cluster(self) -> ClusterSpec | None:
        """Its cluster, named like the job and without the files. None on a running one."""
        return self._cluster_view() if self._body() and not self._selector() else None

    @property
    def runtime_env(self) -> dict[str, Any]:
        """Ray's runtime env."""
        env = submitter.runtime_env_of(self._manifest)
        if self.on:
            put(env, ("env_vars",), programs.own_variables(env["env_vars"]) or None)
        return env

    @property
    def deadline(self) -> int | None:
        """Seconds after which KubeRay fails the job."""
        return dig_int(self._manifest, "spec", "activeDeadlineSeconds", default=0) or None

    @property
    def retries(self) -> int:
        """How often a failed job starts again."""
        return dig_int(self._manifest, "spec", "backoffLimit", default=0)

    @property
    def keep_cluster(self) -> bool:
        """Whether the cluster stays when the job ends, unless a `deletionStrategy` removes it."""
        return bool(self._selector()) or dig(self._manifest, *_SHUTDOWN) is not True

    def __repr__(self) -> str:
        shown = {
            name: getattr(self, name) for name in ("on", "deadline", "retries", "keep_cluster")
        }
        # A runtime env may hold credentials anywhere, so only its fields' names show.
        shown["runtime_env"] = list(self.runtime_env)
        shown["cluster"] = self.cluster or self._selector().get(RAY_CLUSTER)
        return self._describe(repr(masked_text(self.command)), shown)

    def _entrypoint(self) -> str:
        return dig_text(self._manifest, *_ENTRYPOINT) or ""

    def _selector(self) -> Mapping[str, Any]:
        return dig_mapping(self._manifest, *_SELECTOR)

    def _write_cluster(self, cluster: object) -> None:
        if isinstance(cluster, str):
            name = arguments.object_name(cluster, "cluster's name")
            put(self._manifest, _SELECTOR, {RAY_CLUSTER: name})
            put(self._manifest, self._CLUSTER, None)
        else:
            super()._write_cluster(cluster)
            put(self._manifest, _SELECTOR, None)

    def _write_own(self, changes: Mapping[str, Any], old: JobSpec) -> None:
        manifest = self._manifest
        on = changes.get("on", old.on)
        if "command" in changes or on != old.on:
            given = changes.get("command", old.command)
            if not (command := arguments.text(given, "command").strip()):
                raise InvalidSpec("command is empty. Give one, such as 'python train.py'.")
            if on is not None:
                put(manifest, _ENTRYPOINT, _ON_HOSTS + submitter.as_entrypoint(command))
            elif command != dig(manifest, *_ENTRYPOINT):
                put(manifest, _ENTRYPOINT, submitter.as_entrypoint(command))
        is_kai, was_kai = (
            scheduler is not None and scheduler.name == "kai-scheduler"
            for scheduler in (self.scheduler, old.scheduler)
        )
        if is_kai and self.scheduler != old.scheduler and not dig(manifest, *_MODE):
            put(manifest, _MODE, "HTTPMode")  # KubeRay refuses it a submitter Pod
        elif was_kai and not is_kai and dig(manifest, *_MODE) == "HTTPMode":
            put(manifest, _MODE, None)
        self._write_submitter(old)
        needs_other_quoting = dig(manifest, *_MODE) != dig(old._manifest, *_MODE) and (
            submitter.quoted_runtime_env(old.runtime_env, manifest)
            != submitter.quoted_runtime_env(old.runtime_env, old._manifest)
        )
        needs_other_plan = on != old.on or (on and ("on" in changes or "cluster" in changes))
        if "runtime_env" in changes or needs_other_quoting or needs_other_plan:
            env = clean_runtime_env(changes.get("runtime_env", old.runtime_env))
            if on is not None:
                env["env_vars"] = self._with_driver(env.get("env_vars", {}), on)
            env = submitter.quoted_runtime_env(env, manifest)
            put(manifest, ("spec", "runtimeEnvYAML"), yaml_text.dump(env) if env else None)
        if "deadline" in changes:
            given = changes["deadline"]
            deadline = None if given is None else arguments.seconds(given, "deadline", least=1)
            put(manifest, ("spec", "activeDeadlineSeconds"), deadline)
        if "retries" in changes:
            retries = arguments.count(changes["retries"], "retries")
            put(manifest, ("spec", "backoffLimit"), retries or None)
        if "keep_cluster" in changes or self._selector() != old._selector():
            keep = arguments.flag(changes.get("keep_cluster", False), "keep_cluster")
            put(manifest, _SHUTDOWN, None if self._selector() else not keep)

    def _with_driver(self, variables: Mapping[str, str], on: object) -> dict[str, str]:
        """Add the program that takes the hosts, and its plan for this job's cluster."""
        if self.cluster is None:
            raise InvalidSpec(
                "A command on a slice's hosts needs a cluster of the RayJob's own. In Python, "
                "use cluster.submit(command, on=..., timeout=...) on a running cluster."
            )
        plan = slice_plan(self.cluster.to_manifest(), None, on=on, slice=None)
        readable = {
            programs.GROUP_VARIABLE: plan["group"],
            programs.HOSTS_VARIABLE: str(plan["hosts"] * plan["count"]),
        }
        return programs.driver_variables(plan, {**variables, **readable}, "driver")

    def _write_submitter(self, old: JobSpec) -> None:
        """Make the submitter follow the head, unless the manifest has a template of its own."""
        now, before = map(submitter.own_template, (self._manifest, old._manifest))
        template = dig(self._manifest, *submitter.TEMPLATE)
        as_a_head = {"headGroupSpec": {"template": template}}
        if old._selector() and self._selector() != old._selector():
            before = submitter.template_for(as_a_head)  # if `launch` wrote it, for that cluster
        has_moved = self._selector() != old._selector() or (
            dig(self._manifest, *self._CLUSTER) != dig(old._manifest, *self._CLUSTER)
        )
        is_stale = has_moved and submitter.is_from_launch(old._manifest)
        if is_stale or (now != before and template in (None, before)):
            put(self._manifest, submitter.TEMPLATE, now)

    def _problems(self) -> list[str]:
        problems = super()._problems()
        if self._selector() and self.retries:
            problems.append("KubeRay cannot retry a job on a running cluster. Leave retries out.")
        return problems
