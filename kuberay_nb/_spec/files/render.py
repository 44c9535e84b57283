"""Run `helm template` and `kubectl kustomize`. `name` stands for what is rendered in errors."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.redaction import Masker
from kuberay_nb._spec.files.documents import parse_roots
from kuberay_nb._spec.files.text import decode

_TIMEOUT_SECONDS = 120
_RELEASE = "raycluster"  # as in KubeRay's own instructions
_NO_NAMESPACE = "namespace-of-the-connection"
_VERSIONED = re.compile(r"([\w.-]+/[\w.-]+):(.+)")
_INSTALL = {
    "helm": "https://helm.sh/docs/intro/install/",
    "kubectl": "https://kubernetes.io/docs/tasks/tools/",
}


def kustomize(folder: Path, name: str) -> str:
    # An absolute path is taken for neither a flag nor a URL.
    command = ["kubectl", "kustomize", "--enable-alpha-plugins=false", str(folder.absolute())]
    # Google's kubectl would first sign in, to ask the server's version.
    return _run(command, name, Masker(), KUBECONFIG=os.devnull)


def helm_template(chart: str, layers: Sequence[tuple[str, str]], name: str) -> str:
    """Render a chart with `layers` of values, each a name and a text, of which the last wins.

    The namespace is left to the connection, unless the chart builds on it.
    """
    # Our parser explains a mistake better than Helm's, and takes off what pasting has added.
    parsed = [roots for file, text in layers if (roots := parse_roots(text, name=file))]
    every = [root for roots in parsed for root in roots]
    if wrong := next((root for root in every if not isinstance(root.value, dict)), None):
        raise wrong.source.error(wrong.span().start, "Helm values are lines of 'key: value'.")
    masker = Masker([root.value for root in every])
    command = ["helm", "template", "--skip-tests"]
    if versioned := _VERSIONED.fullmatch(chart):
        chart = versioned[1]
        command.append(f"--version={versioned[2]}")
    # As copies, since Helm splits a path at commas and reads fewer encodings.
    with tempfile.TemporaryDirectory() as folder:
        for number, roots in enumerate(parsed):
            (copy := Path(folder, f"{number}.yaml")).write_text(roots[0].source.text, "utf-8")
            command.append(f"--values={copy}")
        what = ["--", _RELEASE, chart]
        text = _run([*command, f"--namespace={_NO_NAMESPACE}", *what], name, masker)
        text = re.sub(rf"""(?m)^  namespace: ["']?{_NO_NAMESPACE}["']?\n""", "", text)
        return _run([*command, *what], name, masker) if _NO_NAMESPACE in text else text


def _run(command: list[str], name: str, masker: Masker, **env: str) -> str:
    program, called = command[0], " ".join(command[:2])
    if not (found := shutil.which(program)):
        raise InvalidSpec(
            f"{name} needs `{called}`, and {program} is not on PATH. Install it from "
            f"{_INSTALL[program]}, or render it elsewhere and pass the result."
        )
    try:
        done = subprocess.run(
            [found, *command[1:]],
            stdin=subprocess.DEVNULL,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0", **env},
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InvalidSpec(
            f"`{called}` did not render {name} within {_TIMEOUT_SECONDS} s. Check what it fetches "
            "from the network, or run it yourself and pass the result."
        ) from None
    except OSError as error:
        raise InvalidSpec(f"Cannot run {found}: {error.strerror}. Install it again.") from None
    if done.returncode:
        said = masker.mask(done.stderr.decode(errors="replace")).strip()
        if re.search(r"repo \S+ not found", said):
            said += "\nCheck the chart's path, or add its repository with `helm repo add`."
        raise InvalidSpec(
            f"`{called}` cannot render {name}. Fix what it says, or run it with your own flags "
            f"and pass the result.\n{said[-2000:] or f'It exited with {done.returncode}.'}"
        )
    if not done.stdout.strip():
        raise InvalidSpec(f"`{called}` renders nothing from {name}. Check what it turns on.")
    return decode(done.stdout, name=name)
