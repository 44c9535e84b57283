"""What the notebook shows of hosts' output, and the `%%on` magic."""

import base64
import subprocess
import sys

import IPython
import pandas as pd
import pytest

from kuberay_nb._api.cell_output import CellOutput, describe_errors
from kuberay_nb._core.redaction import Masker
from kuberay_nb._ray.remote.display import shown

HOSTS = range(3)


@pytest.fixture
def now():
    return [0.0]


@pytest.fixture
def out(now):
    return CellOutput(HOSTS, Masker(), clock=lambda: now[0])


@pytest.fixture
def published(monkeypatch):
    bundles = []
    monkeypatch.setattr(IPython, "get_ipython", lambda: True)
    monkeypatch.setattr("IPython.display.publish_display_data", bundles.append)
    return bundles


def test_common_lines_show_once_and_at_once_in_each_hosts_order(out, capsys):
    for host in HOSTS:
        out.text(host, "stdout", f"I am {host}\nsame\nsa")
        out.text(host, "stdout", "me\n")
        out.tick()
    own = "".join(f"[host {host}] I am {host}\n" for host in HOSTS)
    assert capsys.readouterr().out == f"{own}same\nsame\n"


def test_a_silent_host_holds_nothing_back_and_its_late_copy_is_counted(out, now, capsys):
    with out:
        out.text(0, "stdout", "step 1\n")
        out.text(1, "stdout", "step 1\n")
        now[0] = 0.4
        out.tick()
        assert capsys.readouterr().out == "[hosts 0-1] step 1\n"
        out.text(2, "stdout", "step 1\nno end")
    assert capsys.readouterr().out == "[host 2] no end\n[host 2] (1 of the above too, later)\n"


def test_a_line_that_comes_much_later_is_shown_again(out, now, capsys):
    for host in HOSTS:
        out.text(host, "stdout", "nan\n")
        now[0] += 60
        out.tick()
    assert capsys.readouterr().out == "[host 0] nan\n[host 1] nan\n[host 2] nan\n"


def test_hosts_that_disagree_on_the_order_lose_nothing(out, capsys):
    with out:
        for host, text in enumerate(["a\nb\n", "b\na\n", "a\nb\n"]):
            out.text(host, "stderr", text)
    assert capsys.readouterr().err == "a\nb\n"


def test_a_credential_is_masked_however_it_is_cut(out, capsys):
    with out:
        out.text(0, "stdout", "HF_TOKEN=hf_abcdefgh")
        out.tick()
        out.text(0, "stdout", "ijklmnopqrstuvwxyzABCDEFGH\n")
    assert "ijkl" not in capsys.readouterr().out


def test_no_markup_from_a_host_reaches_the_page(out, published):
    markup = "<script>alert(1)</script>"
    frame = pd.DataFrame({markup: [markup] * 50})
    with out:
        out.display(0, {"text/plain": "a", "text/html": markup, "application/javascript": "b"})
        out.display(0, {"text/plain": "b", "image/png": '"><img src=x>AA'})
        for host in HOSTS:
            out.display(host, shown(frame))
    assert published[0] == {"text/plain": "[host 0] a"}
    assert "<img" not in str(published)
    (table,) = [bundle["text/html"] for bundle in published if "text/html" in bundle]
    assert "<script" not in table
    assert table.count("&lt;script&gt;") == 21
    assert "50 rows × 1 columns" in table


def test_a_figure_is_shown_as_a_picture(out, published):
    figure = pytest.importorskip("matplotlib.figure").Figure((1, 1))
    with out:
        for host in HOSTS:
            out.display(host, shown(figure))
    (bundle,) = published
    assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")


def test_equal_tracebacks_are_given_once():
    text = describe_errors({0: "KeyError\n", 1: "OSError\n", 2: "KeyError\n"}, "abc", Masker())
    assert text == "On hosts 0, 2:\nKeyError\n\nOn host 1 (Pod b):\nOSError"


MAGIC = """
import sys
from IPython import InteractiveShell
shell = InteractiveShell.instance()
import kuberay_nb
print([name for name in ("pandas", "kubernetes", "ray") if name in sys.modules])
class Hosts:
    _run_cell = staticmethod(print)
shell.user_ns.update(hosts={"a": Hosts()}, a=1)
for line in ("hosts[{'a'}.pop()]", "", "typo", "a"):
    shell.run_cell(f"%%on {line}\\nf'{{a}}'")
"""


NAMED = """
from IPython import InteractiveShell
shell = InteractiveShell.instance()
from kuberay_nb._core.magic import cell_name
class Hosts:
    def _run_cell(self, source):
        print(cell_name(source).split()[1], source.splitlines().index("here") + 1)
shell.user_ns["hosts"] = Hosts()
for cell in ("a = 1", "b = 2", "%%on hosts\\nhere"):
    shell.run_cell(cell, store_history=True)
"""


def test_a_cell_and_its_lines_are_numbered_as_in_the_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", NAMED], capture_output=True, text=True)
    assert done.stdout.split() == ["3", "2"]


def test_the_magic_comes_with_the_import_and_explains_mistakes(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", MAGIC], capture_output=True, text=True)
    assert done.stdout.split() == ["[]", "f'{a}'"]
    for reason in ("it names none", "'typo' is not defined", "not int"):
        assert reason in done.stderr
