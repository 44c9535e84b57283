"""Find etcd and the Kubernetes programs, fetching them from conda-forge the first time."""

from __future__ import annotations

import asyncio
import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from kuberay_nb._core.errors import Error, Unreachable

KUBERNETES_VERSION = "1.34"
_PACKAGES = (
    "etcd",
    f"kubernetes-server {KUBERNETES_VERSION}.*",
    f"kubernetes-client {KUBERNETES_VERSION}.*",
)
_SERVERS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
_STILL_WORKS = "Designing, checking and connecting to a real cluster work without it."


def locate() -> dict[str, Path]:
    """Like `find`, but fetches what is not here."""
    require_platform()
    return find() or _fetch()


def find() -> dict[str, Path]:
    """Return each program's path by name, or nothing. `kubectl` must be beside the servers."""
    return _search(os.environ.get("PATH", "")) or _search(str(_cached_prefix() / "bin"))


def require_platform() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise Error(
            f"The sandbox does not run on {platform.system()}, which has no Kubernetes API server. "
            f"Use Linux, or WSL on Windows. {_STILL_WORKS}"
        )


def cache_folder(name: str) -> Path:
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or default).expanduser().absolute()
    return cache / "kuberay-nb" / f"{name}-{platform.machine()}"


@contextlib.contextmanager
def filling(folder: Path, what: str) -> Iterator[None]:
    """Hold the lock of a folder of the cache, so that one process at a time puts `what` there."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            yield
    except OSError as error:
        raise Error(
            f"{what} cannot be stored in {folder.parent}: {error}. Make room there, or set "
            "XDG_CACHE_HOME to another folder."
        ) from error


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield the name of a folder to make, which becomes `target` only if the block succeeds."""
    staging = target.with_name(f"{target.name}.partial")
    for leftover in (staging, target):
        shutil.rmtree(leftover, ignore_errors=True)
    staging.mkdir()
    try:
        yield staging / "prefix"
        (staging / "prefix").rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def install(packages: Sequence[str], target: Path) -> None:
    """Put conda-forge's `packages` in `target`, whole or not at all. The caller must lock it."""
    # A thread of its own, since a notebook's already runs an event loop.
    with staged(target) as prefix, ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _install(packages, prefix)).result()


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _search(path: str) -> dict[str, Path]:
    found = {
        name: Path(at).absolute() for name in _SERVERS if (at := shutil.which(name, path=path))
    }
    if len(found) < len(_SERVERS):
        return {}
    # Any other kubectl may be a wrapper or of a distant version.
    kubectl = found["kube-apiserver"].with_name("kubectl")
    return {**found, "kubectl": kubectl} if kubectl.exists() else found


def _cached_prefix() -> Path:
    return cache_folder(f"kubernetes-{KUBERNETES_VERSION}")


def _fetch() -> dict[str, Path]:
    from rattler.exceptions import SolverError

    target, what = _cached_prefix(), f"etcd and Kubernetes {KUBERNETES_VERSION}"
    own = f"{', '.join(_SERVERS)} on PATH. {_STILL_WORKS}"
    with filling(target, what):
        try:
            if not _search(str(target / "bin")):
                say(f"Fetching {what} from conda-forge, once, into {target} (about 150 MB)...")
                install(_PACKAGES, target)
        except OSError:
            raise
        except SolverError as error:
            here = f"{platform.system()} on {platform.machine()}"
            raise Error(f"conda-forge has no {what} for {here}. Put {own}") from error
        except Exception as error:  # rattler's errors share no base class
            raise Unreachable(
                f"The sandbox's programs could not be fetched from conda-forge: {error}\n"
                f"Check the network and try again, or put {own}"
            ) from error
    return _search(str(target / "bin"))


async def _install(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=prefix.with_name("index"))
    here = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=here)
    await rattler.install(records, prefix, cache_dir=prefix.with_name("pkgs"), show_progress=True)
