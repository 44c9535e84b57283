"""Releases of KubeRay and Kueue: build each from its Go module, once, into the cache."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kuberay_nb._core.errors import Error, InvalidSpec, NotFound, Unreachable
from kuberay_nb._sandbox import programs

KUBERAY_VERSION = "1.8.0"
KUEUE_VERSION = "0.17.8"

# Earlier modules have `replace` directives, which `go install` refuses.
_OLDEST_KUBERAY = (1, 4)
_GO_VERSION = "1.26"
# Unoptimised code builds faster, and a sandbox gives it little to do.
_BUILD_FLAGS = ("-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w")
_PACKAGES_PER_REPORT = 100
_STILL_WORKS = "Without --kuberay and --kueue, the sandbox needs no Go."


@dataclass(frozen=True)
class Release:
    """One version of a controller. `package` and `config` are paths within its Go module."""

    name: str
    version: str
    module: str
    package: str
    config: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def folder(self) -> Path:
        """Holds the program, and the release's manifests in `crd`, `rbac` and `webhook`."""
        return programs.cache_folder(f"{self.name.lower()}-{self.version}")

    @property
    def program(self) -> Path:
        return self.folder / Path(self.module, self.package).name

    def fetch(self) -> Path:
        """Build the program, unless it is in the cache, and return its path."""
        if not self.program.exists():
            with programs.filling(self.folder, str(self)):
                if not self.program.exists():
                    _build(self)
        return self.program


KUEUE = Release("Kueue", KUEUE_VERSION, "sigs.k8s.io/kueue", "cmd/kueue", "config/components")


def kuberay_release(version: str) -> Release:
    """KubeRay's operator at a version such as `1.8.0` or `v1.8.0`."""
    if not re.fullmatch(r"v?\d+\.\d+\.\d+(-rc\.\d+)?", str(version)):
        raise InvalidSpec(
            f"{version!r} is not a version of KubeRay. Give all three numbers, such as "
            f"{KUBERAY_VERSION}: they begin the tag of your operator's image."
        )
    if minor(version) < _OLDEST_KUBERAY:
        raise InvalidSpec(
            f"The sandbox runs KubeRay 1.4.0 and later, not {version}, which `go install` cannot "
            "build. Use --crds to check designs against an older version's CRDs."
        )
    module = "github.com/ray-project/kuberay/ray-operator"
    return Release("KubeRay", version.removeprefix("v"), module, "", "config")


def chosen(kuberay: str | None, kueue: bool) -> list[Release]:
    """The releases that these options ask for. Kueue needs a real operator, so it brings one."""
    if kuberay is None and not kueue:
        return []
    operator = kuberay_release(KUBERAY_VERSION if kuberay is None else kuberay)
    return [operator, KUEUE] if kueue else [operator]


def _build(release: Release) -> None:
    """Fill the release's folder, whole or not at all."""
    with programs.staged(release.folder) as folder:
        folder.mkdir()
        go = _Go(_find_go(), release, folder)
        config = go.download() / release.config
        programs.say(f"Building {release}, once, into {release.folder} (some minutes)...")
        go.install()
        # File by file, since copytree would copy the module cache's read-only modes.
        for part in ("crd", "rbac", "webhook"):
            for file in (config / part).rglob("*.yaml"):
                copy = folder / file.relative_to(config)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)


class _Go:
    """Runs Go for one release, with the user's proxy and caches. The program goes in `target`."""

    def __init__(self, program: Path, release: Release, target: Path) -> None:
        self._program, self._release, self._target = program, release, target
        # Go would fall back on git, and its failure would hide what the proxy said.
        self._proxy = re.sub(r"[,|]direct$", "", _go_setting(program, "GOPROXY"))
        self._env = {
            **{k: v for k, v in os.environ.items() if k not in ("GOOS", "GOARCH", "GOROOT")},
            "CGO_ENABLED": "0",
            "GOBIN": str(target),
            "GOPROXY": self._proxy,
        }

    def download(self) -> Path:
        """Download the module, and return its folder."""
        module = f"{self._release.module}@v{self._release.version}"
        command = [str(self._program), "mod", "download", "-json", module]
        done = subprocess.run(
            command, cwd=self._target, env=self._env, capture_output=True, text=True
        )
        answer = json.loads(done.stdout or "{}")
        if done.returncode == 0:
            return Path(answer["Dir"])
        said = answer.get("Error") or done.stderr
        if re.search(r"reading \S+: (403|404|410) |unknown revision", said):
            raise NotFound(
                f"The Go module proxy does not serve {self._release}. Check the version against "
                f"{self._release.name}'s releases. Go said: {said}"
            )
        raise self._failure(said)

    def install(self) -> None:
        package = Path(self._release.module, self._release.package)
        command = [str(self._program), "install", "-v", *_BUILD_FLAGS]
        compiled, said = 0, []
        with subprocess.Popen(
            [*command, f"{package}@v{self._release.version}"],
            cwd=self._target,
            env=self._env,
            stderr=subprocess.PIPE,
            text=True,
        ) as build:
            try:
                for line in build.stderr or ():
                    if len(line.split()) == 1:  # -v names each package that it compiles
                        compiled += 1
                        if compiled % _PACKAGES_PER_REPORT == 0:
                            programs.say(f"  {compiled} packages compiled")
                    elif not line.startswith("go: downloading"):
                        said.append(line)
            except BaseException:
                build.terminate()  # a notebook's interrupt may reach only this process
                raise
        if build.returncode:
            raise self._failure("".join(said[-8:]))

    def _failure(self, said: str) -> Error:
        said = f"Go said: {said.strip()}\n{_STILL_WORKS}"
        if needed := re.search(r"requires go >= (\d[\d.]*)", said):
            return Error(
                f"{self._release} needs Go {needed[1]} or later, and {self._program} is older. "
                f"Put a newer one first on PATH. {said}"
            )
        if re.search(r'GOPROXY|Get "|reading https?:|dial tcp', said):
            return Unreachable(
                f"{self._release} could not be downloaded, because no Go module proxy served it. "
                f"Check the network, or set GOPROXY to a proxy that you can reach. {said}"
            )
        return Error(f"{self._release} could not be built. {said}")


def _find_go() -> Path:
    """The Go on PATH if it is new enough, or else conda-forge's."""
    found = shutil.which("go")
    version = _go_setting(Path(found), "GOVERSION") if found else ""
    if found and minor(version) >= minor(_GO_VERSION):
        return Path(found).absolute()
    lack = f"{found} is {version or 'too old'}" if found else "there is none on PATH"
    prefix = programs.cache_folder(f"go-{_GO_VERSION}")
    with programs.filling(prefix, "Go"):
        if not prefix.exists():
            programs.say(f"Fetching Go from conda-forge, once, into {prefix}, as {lack}...")
            try:
                programs.install([f"go-nocgo >={_GO_VERSION}"], prefix)
            except Exception as error:  # rattler's errors share no base class
                raise Unreachable(
                    f"The build needs Go {_GO_VERSION} or later: {lack}, and conda-forge's could "
                    f"not be fetched: {error}\nCheck the network, or install Go. {_STILL_WORKS}"
                ) from error
    return prefix / "bin" / "go"


def _go_setting(go: Path, name: str) -> str:
    # Run outside any module, whose go.mod could select another toolchain.
    done = subprocess.run([go, "env", name], cwd="/", capture_output=True, text=True)
    return done.stdout.strip()


def minor(version: str) -> tuple[int, ...]:
    """A version's first two numbers."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
