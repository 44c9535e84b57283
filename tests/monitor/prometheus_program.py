"""A real Prometheus for the tests. Running this module fetches it from conda-forge, once."""

import shutil

from filelock import FileLock

from kuberay_nb._sandbox import programs

FOLDER = programs.cache_folder("prometheus")


def find():
    return shutil.which("prometheus", path=FOLDER / "bin") or shutil.which("prometheus")


if __name__ == "__main__":
    FOLDER.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{FOLDER}.lock"):
        if not find():
            programs.install(["prometheus"], FOLDER)
