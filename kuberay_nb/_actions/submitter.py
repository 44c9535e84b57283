"""Fit a RayJob's submitter at launch: to the cluster that it borrows, and with the recorder."""

from __future__ import annotations

import shlex

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Forbidden, NotFound
from kuberay_nb._core.manifest import dig, dig_items, dig_text, named, plain_copy
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._spec import programs, submitter
from kuberay_nb._spec.submitter import RECORDER, RECORDER_SCRIPT

# Bash expands BASH_ENV, and reads the file so named before KubeRay's own line. That line, the
# job's command and the exit code so stay as they are, whatever becomes of the recorder.
# No variable is named with a `$`, which would pass for a placeholder.
_HOOKS = {
    "BASH_ENV": '`exec 2>/dev/null; set -- "$(mktemp || mktemp -p /dev/shm)"; '
    f"""(printf 'rm -f %q; ' "$1"; printenv {RECORDER_SCRIPT}) >"$1" && echo "$1"`""",
    RECORDER_SCRIPT: "unset BASH_ENV; "
    f"python -c {shlex.quote(programs.unpacker(RECORDER))} 3>&2 >/dev/null 2>&1 & "
    'trap "kill $! 2>/dev/null && wait $! || :" EXIT',
}


def with_submitter(client: Client, body: Object, *, namespace: str) -> Object:
    """A RayJob's body with its submitter's template. The spec knows only a borrowed one's name."""
    if body.get("kind") != "RayJob" or not submitter.has_submitter(body):
        return body
    template = plain_copy(dig(body, *submitter.TEMPLATE)) or submitter.template_for(
        _cluster_of(client, body, namespace), always=True
    )
    if not isinstance(container := dig(template, "spec", "containers", 0), dict):
        return body
    own = named(container, "env", name="BASH_ENV")
    if not container.get("command") and (not own or named(container, "env", name=RECORDER)):
        ours = {**_HOOKS, RECORDER: programs.packed({}, "recorder")}
        kept = [entry for entry in dig_items(container, "env") if entry.get("name") not in ours]
        container["env"] = [*kept, *({"name": key, "value": ours[key]} for key in ours)]
    return {**body, "spec": {**body["spec"], "submitterPodTemplate": template}}


def _cluster_of(client: Client, body: Object, namespace: str) -> object:
    if not (name := dig_text(body, "spec", "clusterSelector", labels.RAY_CLUSTER)):
        return dig(body, "spec", "rayClusterSpec")
    try:
        return client.get(paths.ray(namespace, "rayclusters", name)).get("spec")
    except (NotFound, Forbidden):
        return None
