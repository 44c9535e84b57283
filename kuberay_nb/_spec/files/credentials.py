"""Tell which files hold credentials, so that uploads leave them out and say so."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from kuberay_nb._core.wording import first_few

_NAMES = re.compile(
    r"/(\.env([._-][^/]*)?(?<!example)(?<!sample)(?<!template)|[^/]+\.env|\.envrc"
    r"|[._]netrc|\.(pgpass|pypirc|npmrc|boto|s3cfg|dockercfg|git-credentials|vault-token)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|([^/]*\.)?kubeconfig|kaggle\.json|rclone\.conf"
    r"|\.aws/credentials|\.docker/config\.json|\.kube/config|\.streamlit/secrets\.toml"
    r"|\.?huggingface/(token|stored_tokens)|\.ray/auth_token|gcloud/(credentials|access_tokens)\.db"
    r")\Z",
    re.IGNORECASE,
)
_KEY_STORES = (".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk")
# A program that quotes a key is still the program.
_SOURCES = (".py", ".ipynb", ".sh", ".md", ".rst")
_CONTENTS = re.compile(
    rb"PRIVATE KEY( BLOCK)?-----(\s|\\[rn]){1,40}([A-Za-z0-9+/]{40}|(Proc-Type|Version|Comment):)"
    # Google's service accounts, logins and OAuth clients.
    rb'|"(private_key|refresh_token|client_secret)"\s{0,9}:\s{0,9}"[^"]'
)
_KUBECONFIG = (rb'kind"?: *"?Config\b|current-context"?:', rb'users"?:', rb'clusters"?:')
_START_BYTES = 64 * 1024


def holds_credentials(file: Path) -> bool:
    """Whether a file is a `.env`, a key or a login, by its name, its link's target or its start."""
    names = (file.absolute(), file.resolve())
    if any(_NAMES.search(name.as_posix()) for name in names):
        return True
    if names[1].suffix in _SOURCES:
        return False
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES).replace(b"\0", b"")  # PowerShell's `>` writes UTF-16
    if start and any(name.suffix.lower() in _KEY_STORES for name in names):
        return True
    return bool(_CONTENTS.search(start)) or all(re.search(mark, start) for mark in _KUBECONFIG)


def report_left_out(what: str, names: Sequence[str], remedy: str) -> None:
    """Warn that an upload lacks these, once in a process for each such list."""
    if names:
        _warn_once(f"{what}: {first_few([*map(repr, names)], 10)}. {remedy}")


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=3)
