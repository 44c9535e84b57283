"""No token and no planted secret is in anything that a user saves or sends on."""

import base64
import contextlib
import sqlite3
import zlib
from pathlib import Path

import nbclient
import nbformat
import pytest
import yaml

from tests.api.running.conftest import PLANTED

pytestmark = pytest.mark.slow

IN_RUNTIME_ENV = "planted-in-a-job-93be"
CELLS = """
import logging, os, sys
sys.path.insert(0, os.environ["CHECKOUT"])
logging.basicConfig(filename="python.log", level=logging.DEBUG)
import kuberay_nb as kn, kuberay_widgets as kw
from tests.widgets.looking import open_tab
from tests.widgets.studio_driver import press, sees
k8s = kn.connect(sandbox=True)
cluster = k8s.cluster("running")
recorder = cluster.record("run.db")
k8s, cluster, recorder, cluster.spec, cluster.spec.group("tpu")
---
runtime_env = {"env_vars": {"MY_TOKEN": os.environ["MARKER"]}}
job = cluster.submit("env; exit 1", runtime_env=runtime_env, on="tpu")
job.wait(logs=True)
---
design = kn.JobSpec("a", "true", cluster=cluster.spec, runtime_env=runtime_env)
display(design, kn.check(design), k8s.preflight(design), job, cluster.diagnose())
display(cluster.diff(cluster.spec.replace_group("tpu", env={})), k8s.clusters())
print(cluster.submissions().to_csv(), cluster.pods().to_csv(), cluster.events().to_csv())
print(job.logs(), *map(cluster.logs, cluster.pods().pod))
with cluster.ray_dashboard() as link:
    display(link)
---
dashboard, studio = kw.Dashboard(cluster), kw.Studio(k8s)
display(dashboard, studio)
press(dashboard, "Edit spec…")
open_tab(dashboard, "Pod: head")
press(dashboard, "Next Pod")
open_tab(dashboard, "Logs")
sees(dashboard, "HF_TOKEN=")
sees(dashboard, "MY_TOKEN=")
studio.value = cluster.spec
press(studio, "Review", "YAML", "Python")
sees(studio, "HF_TOKEN")
---
cluster.report("report.html"), cluster.snapshot("snapshot.yaml"), recorder.stop()
"""


def unpacked(recording):
    with contextlib.closing(sqlite3.connect(recording)) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        rows = [row for (name,) in tables for row in database.execute(f"select * from {name}")]
    cells = (cell for row in rows for cell in row)
    return "".join(str(zlib.decompress(x) if isinstance(x, bytes) else x) for x in cells)


def test_nothing_that_is_saved_holds_a_secret(cluster, sandbox, kubectl, tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER", IN_RUNTIME_ENV)
    monkeypatch.setenv("CHECKOUT", str(Path(__file__).parents[3]))
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS.split("---"))])
    notebook.cells[1].metadata.tags = ["raises-exception"]
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3", store_widget_state=True)
    assert notebook.cells[1].outputs[-1].ename == "JobFailed"

    saved = {
        "notebook": nbformat.writes(notebook),
        "recording": unpacked(tmp_path / "run.db"),
        **{name: (tmp_path / name).read_text() for name in ("report.html", "snapshot.yaml")},
        "Python's log": (tmp_path / "python.log").read_text(),
    }
    pod = cluster.pods().pod[0]
    assert [name for name, text in saved.items() if pod not in text] == []
    assert pod in str(notebook.metadata.widgets)
    saved |= {log.name: log.read_text() for log in (sandbox.parent / "logs").iterdir()}

    ray_token = kubectl("get", "secret", "running", "-o", "jsonpath={.data.auth_token}")
    secrets = {
        "Kubernetes' token": yaml.safe_load(sandbox.read_text())["users"][0]["user"]["token"],
        "Ray's token": base64.b64decode(ray_token).decode()[:20],
        "Ray's token, as stored": ray_token[:20],
        "the Pod's variable": PLANTED,
        "the runtime env's": IN_RUNTIME_ENV,
    }
    found = [(what, where) for what in secrets for where in saved if secrets[what] in saved[where]]
    assert found == []
