"""Each page's Python blocks run in order, as in a notebook, unless marked `<!-- not run: WHY -->`.

A page may assume the imports, a `spec`, a connection `k8s`, a launched `cluster` and the files of
`workspace`. Connections go to the sandbox's API server, and Google's clients to loopback. No node
takes the Pods of what is launched, so no Ray starts.
"""

import inspect
import re
import shutil

import ipywidgets
import pytest

import kuberay_nb as kn
from kuberay_nb import course
from tests.cloud.conftest import gke, google
from tests.cloud.tpu_api import TpuApi
from tests.docs.names import MODULES
from tests.docs.pages import PAGES, ROOT, blocks
from tests.support import parked

__all__ = ["gke", "google"]


def runnable(page):
    return [block for block in blocks(page, "python") if not block.not_run]


def mentions(page, pattern):
    return any(re.search(pattern, re.sub(r"#.*", "", block.source)) for block in runnable(page))


WITH_EXAMPLES = [page for page in PAGES if runnable(page)]
CONNECTED = [page for page in WITH_EXAMPLES if mentions(page, r"\bk8s\b|\bcluster[.)]")]
UNCONNECTED = [page for page in WITH_EXAMPLES if page not in CONNECTED]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A working folder with the files that the examples open."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    shutil.copytree(ROOT / "notebooks" / "apps", "apps")
    shutil.copy(course.incident(), "run.sqlite")
    for name in ("train.py", "app.py"):
        (tmp_path / name).write_text("print('hello')\n")
    (tmp_path / "cluster.yaml").write_text(
        parked.design(service_account="ksa").to_yaml().replace("ksa", "$KSA_NAME")
    )
    example = blocks(ROOT / "docs" / "specs.md", "yaml")[0].source
    for name in ("kuberay-nb.yaml", "inventory.yaml"):
        (tmp_path / name).write_text(example)


@pytest.fixture
def run(workspace, request, monkeypatch):
    scope = {"__name__": "example", **MODULES, "spec": parked.design()}

    def run_page(page, **given):
        if mentions(page, r"\bcloud\."):
            TpuApi(request.getfixturevalue("gke").google).script = ["PROVISIONING", "ACTIVE"]
        scope.update(given)
        for block in runnable(page):
            # The blank lines make a traceback name the page's own line.
            exec(compile("\n" * block.line + block.source, str(page), "exec"), scope)

    yield run_page
    for value in scope.values():
        if isinstance(value, ipywidgets.Widget):
            value.close()


def on_no_node(spec):
    if not isinstance(spec, kn.ClusterSpec):
        return spec.replace(cluster=on_no_node(spec.cluster))
    for name in ("head", *(group.name for group in spec.workers)):
        spec = spec.replace_group(name, node_selector=parked.NOWHERE)
    return spec


@pytest.mark.parametrize("page", UNCONNECTED, ids=lambda page: page.name)
def test_examples_with_no_cluster(page, run):
    run(page)


@pytest.mark.parametrize("page", CONNECTED, ids=lambda page: page.name)
def test_examples_with_a_cluster(page, k8s, run, monkeypatch):
    launch, signature = kn.Connection.launch, inspect.signature(kn.connect)

    def connect(**arguments):
        signature.bind(**arguments)
        return k8s

    monkeypatch.setattr(kn, "connect", connect)
    monkeypatch.setattr(
        kn.Connection, "launch", lambda self, spec, **more: launch(self, on_no_node(spec), **more)
    )
    needs_one = mentions(page, r"\bcluster[.)]") and not mentions(page, r"\bcluster = ")
    run(page, k8s=k8s, cluster=parked.launched(k8s) if needs_one else None)
