"""Keeping a host's copy of the working directory, and the modules imported from it, up to date."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import io
import json
import linecache
import os
import sys
import zipfile
from pathlib import Path
from typing import Any


class Mirror:
    """The copy at `root`. It removes only what it wrote, and so nothing that a cell made."""

    def __init__(self, root: str) -> None:
        self.root = Path(root)
        self.written: dict[str, int | None] = {}  # by name, the checksum of what was last sent
        self.stale: dict[str, dict[str, Any]] = {}  # modules to reload, with their old variables

    def apply(self, patch: bytes | None, namespace: dict[str, Any]) -> list[str]:
        """Write a patch, and reload the changed modules and their importers, which it returns.

        A module that raises is tried again on the next call, so that no cell runs on old code.
        """
        changed = self._write(zipfile.ZipFile(io.BytesIO(patch))) if patch else set()
        if changed:
            importlib.invalidate_caches()
        sources = {str(path) for path in changed if path.suffix == ".py"}
        if not sources and not self.stale:
            return []
        files = self._modules()
        order = _with_importers({n for n in files if files[n] in sources} | set(self.stale), files)
        self.stale = {name: self.stale.get(name) or dict(vars(sys.modules[name])) for name in order}
        if order and hasattr(sys.modules.get("jax"), "clear_caches"):
            sys.modules["jax"].clear_caches()  # what it compiled holds the old code
        for name in order:
            try:
                _reload(name, Path(files[name]), self.stale[name], namespace)
            except Exception as error:
                raise ImportError(
                    f"{name} could not be reloaded, so the cell did not run. The variables are "
                    "kept. Mend the file, and move what can run only once out of its top level."
                ) from error
            del self.stale[name]
        return order

    def _write(self, patch: zipfile.ZipFile) -> set[Path]:
        entries = {entry.filename[len("files/") :]: entry for entry in patch.infolist()[1:]}
        removed = json.loads(patch.read("removed"))
        removed = self.written.keys() - entries if removed is None else set(removed)
        self.written = {name: crc for name, crc in self.written.items() if name not in removed}
        changed = {self.root / name for name in removed}
        for path in changed:
            _forget_compiled(path)
            with contextlib.suppress(OSError):  # a folder that is not empty ends it
                path.rmdir() if path.is_dir() else path.unlink()
                for folder in list(path.relative_to(self.root).parents)[:-1]:
                    (self.root / folder).rmdir()
        for name, entry in entries.items():
            path, content = self.root / name, patch.read(entry)
            (path if entry.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
            # A patch also has what only other hosts lack, and a cell may have changed that here.
            is_news = self.written.setdefault(name, None) != entry.CRC
            if entry.is_dir():
                continue
            if not path.is_file() or (is_news and path.read_bytes() != content):
                path.write_bytes(content)
                _forget_compiled(path)
                changed.add(path)
            path.chmod(entry.external_attr >> 16 & 0o777 | 0o600)
            self.written[name] = entry.CRC
        return changed

    def _modules(self) -> dict[str, str]:
        """The file of each module that was imported from the copy."""
        files = {}
        for name, module in list(sys.modules.items()):
            with contextlib.suppress(AttributeError, TypeError):
                # Plain attribute access would wake a module that loads lazily.
                file = os.path.abspath(object.__getattribute__(module, "__file__"))  # noqa: PTH100
                if file.startswith(f"{self.root}{os.sep}") and file.endswith(".py"):
                    files[name] = file
        return files


def _forget_compiled(path: Path) -> None:
    """Python would trust its cache after an edit of the same length in the same second."""
    linecache.cache.pop(str(path), None)
    if path.suffix == ".py":
        compiled = Path(importlib.util.cache_from_source(str(path)))
        with contextlib.suppress(OSError):
            compiled.unlink()
            compiled.parent.rmdir()


def _with_importers(changed: set[str], files: dict[str, str]) -> list[str]:
    """These modules and all that import them, each after what it imports."""
    imports = {name: _imports(name, file) & set(files) for name, file in files.items()}
    affected, more = set(), changed & set(files)
    while more:
        affected |= more
        more = {name for name in files if imports[name] & more} - affected
    order: list[str] = []

    def visit(name: str) -> None:
        if name in affected:
            affected.remove(name)
            for other in sorted(imports[name]):
                visit(other)
            order.append(name)

    for name in sorted(affected):
        visit(name)
    return order


def _imports(name: str, file: str) -> set[str]:
    found = set()
    with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError):  # its reload will say
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, sys.modules[name].__package__)
                inner = [f"{base}.{alias.name}" for alias in node.names]
                found |= {each if each in sys.modules else base for each in inner}
    return found


def _reload(name: str, file: Path, old: dict[str, Any], namespace: dict[str, Any]) -> None:
    """Run a module again, and update the names that cells took from it with `from ... import`."""
    module = sys.modules[name]
    if not file.exists():
        del sys.modules[name]
        parent, _, child = name.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        return
    # A reload keeps what the file no longer defines.
    for key in list(vars(module)):
        if not key.startswith("__") and f"{name}.{key}" not in sys.modules:
            del vars(module)[key]
    importlib.reload(module)
    for source, imported, alias in namespace.get("__imported__", ()):
        if source != name:
            continue
        public = [(key, key) for key in old if not key.startswith("_")]
        for key, local in public if imported == "*" else [(imported, alias)]:
            if key in old and key in vars(module) and namespace.get(local, old) is old[key]:
                namespace[local] = vars(module)[key]
