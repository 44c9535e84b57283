"""Pick the error out of a log, and give the fix for errors that Ray is known to print."""

from __future__ import annotations

import re
from itertools import islice

from kuberay_nb._doctor.rule import fix_for

_FAULT = "(?i)error|exception|not found|check failed|fatal"
_MOST_LINES = 6
# Causes come before the failures that they lead to.
_FIXES = {
    r"/bin/bash.{0,40}no such file": "Add bash to the image: the operator starts Ray with it.",
    "Version mismatch": "Use the same Ray and Python versions in every image.",
    r"WRONGPASS|NOAUTH|ERR AUTH|ERR .{0,40}'auth'": (
        "Redis refuses the login: correct redisPassword, and set redisUsername only for Redis 6 "
        "or later."
    ),
    r"RedisError: (Server closed the connection|connection reset)": (
        "Redis hung up. If it wants TLS, start the address with rediss://; check the login too."
    ),
    r"(Failed to connect|not establish connection) to Redis": (
        "Check the Redis address, and that Redis is up. For TLS, start the address with rediss://."
    ),
    r"40[13] Client Error.{0,200}/(rayclusters|pods)": (
        "The API server refuses the autoscaler. The head's service account must exist, and may "
        "need a Role to get and patch rayclusters and to list pods."
    ),
    "port number .{0,10} that is used by other components": (
        "In rayStartParams, give that component a port outside the workers' range, which is "
        "10002 to 19999 by default."
    ),
    "Address already in use": "Free that port or choose another; hostNetwork shares the node's.",
    "Too many open files": (
        "Raise the limit on open files: set RAY_START_ULIMIT_OPEN_FILES, or with an older "
        "operator, run ulimit -n in an overwritten command."
    ),
    "OutOfDiskError|No space left on device": (
        "Spill to a larger volume, such as kn.SpillVolume(size), or keep fewer objects at once."
    ),
    "node running low on memory": "Give the group more memory, or run fewer tasks on each Pod.",
    "ObjectStoreFullError": "Enlarge the object store, or keep fewer objects at once.",
    "Transport endpoint is not connected": (
        "A FUSE mount died, most often for lack of memory. For a bucket, raise the Pod's "
        "annotation gke-gcsfuse/memory-limit; only a new Pod gets the mount back."
    ),
    "Read-only file system": "Mount a writable volume at that path.",
    r"Permission denied: '/home/ray": (
        "Only user 1000 may write to /home/ray in Ray's images: run as that user, or set HOME to "
        "a volume."
    ),
    r"Permission denied: '/": "If that path is a volume, set securityContext.fsGroup on the Pod.",
    r"TPU is already in use|/dev/(vfio|accel).{0,20}resource busy": (
        "One process at a time can hold a host's TPUs: end the other, and keep JAX out of the "
        "driver."
    ),
    r"/dev/vfio.{0,20}No such file": (
        "Run the task on a Pod that has google.com/tpu. If it does, set "
        "securityContext.privileged: true on Ray's container."
    ),
    "No module named": "Add that module to the image, or to the runtime env's pip or working_dir.",
    r"can't open file": "Put the script in the image, a volume or the runtime env's working_dir.",
    "RuntimeEnvSetupError|Failed to set up runtime env": (
        "Correct the runtime env's packages and URIs, and let the Pods reach them."
    ),
    "supervisor actor failed to start within": (
        "No Pod took the entrypoint in time. Lower entrypointNumCpus, entrypointNumGpus or "
        "entrypointResources, or for slow nodes raise RAY_JOB_START_TIMEOUT_SECONDS on the head."
    ),
    "Ray job not found in RayCluster|Ray head pod not found": (
        "The head was probably lost, and the job with it. Keep the head on an on-demand node with "
        "memory to spare, and set backoffLimit to try again."
    ),
    "Worker unexpectedly exits with a connection error": (
        "A process of Ray's was killed, most often for lack of memory: give its Pod more. A job's "
        "supervisor and driver run on the head by default."
    ),
    "RAY_USE_TLS is set": "Set the three RAY_TLS_ variables, in every container that runs Ray.",
    r"(Unable|Failed) to connect to (the )?GCS": (
        "Check the head's log, and that its Service resolves and is open to this Pod."
    ),
    r"raylet \[exit code": (
        "See raylet.out and dashboard_agent.log in /tmp/ray/session_latest/logs; a volume at "
        "/tmp/ray keeps them across restarts."
    ),
}


def known_fix(text: str) -> str | None:
    return fix_for(text, _FIXES)


def error_lines(log: str) -> str:
    """Quote a log's line with a known error, and its last line that looks like an error."""
    lines = [line for line in log.splitlines() if line.strip()]
    known = (n for words in _FIXES for n in _matching(words, lines)[-1:])
    chosen = {*islice(known, 1), *_matching(_FAULT, lines)[-1:]}
    # What follows a colon is on the next lines.
    spans = (range(n, n + (_MOST_LINES if lines[n].rstrip().endswith(":") else 1)) for n in chosen)
    wanted = {n for span in spans for n in span} or {len(lines) - 1}
    return " ".join(line for n, line in enumerate(lines) if n in wanted)


def _matching(pattern: str, lines: list[str]) -> list[int]:
    return [n for n, line in enumerate(lines) if re.search(pattern, line)]
