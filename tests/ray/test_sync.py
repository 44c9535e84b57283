"""A host's copy follows the working directory, and its modules follow their files."""

import io
import random
import shutil
import subprocess
import sys
import zipfile

import pytest

from kuberay_nb import InvalidSpec
from kuberay_nb._ray import working_dir
from kuberay_nb._ray.remote.display import run_cell
from kuberay_nb._ray.remote.sync import Mirror
from kuberay_nb._ray.sync import Folder


class Pair:
    def __init__(self, root):
        self.here, self.there = root / "here", root / "there"
        self.here.mkdir()
        self.there.mkdir()
        self.folder, self.mirror = Folder(self.here), Mirror(str(self.there))
        self.have, self.namespace = {}, {}

    def write(self, files):
        for name, text in files.items():
            (self.here / name).parent.mkdir(parents=True, exist_ok=True)
            (self.here / name).write_text(text)

    def sync(self):
        """Returns the names that were sent."""
        have, self.have = self.have, self.folder.scan()
        patch = self.folder.changes([have])
        self.mirror.apply(patch, self.namespace)
        names = zipfile.ZipFile(io.BytesIO(patch)).namelist()[1:]
        return sorted(name.removeprefix("files/") for name in names)

    def run(self, source):
        self.sync()
        return run_cell(source, "<cell>", self.namespace)


@pytest.fixture
def pair(tmp_path, monkeypatch):
    pair = Pair(tmp_path)
    monkeypatch.syspath_prepend(pair.there)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield pair
    for name in pair.mirror._modules():
        del sys.modules[name]


def test_only_changes_are_sent_and_what_a_cell_wrote_stays(pair):
    pair.write({"a.py": "1", "d/b.py": "2", "d/c.py": "3"})
    assert pair.sync() == ["a.py", "d/b.py", "d/c.py"]
    assert pair.sync() == []
    (pair.there / "d/weights").write_text("mine")
    pair.write({"a.py": "4", "d/b.py": "2"})
    assert pair.sync() == ["a.py"]
    shutil.rmtree(pair.here / "d")
    pair.sync()
    assert [path.name for path in (pair.there / "d").iterdir()] == ["weights"]


def test_one_edit_judges_one_file(pair, monkeypatch):
    pair.write({f"d{i % 3}/f{i}.txt": "" for i in range(30)})
    pair.sync()
    pair.folder._unsettled.clear()
    judged = []
    monkeypatch.setattr(working_dir, "holds_credentials", lambda path: judged.append(path.name))
    pair.write({"d1/f1.txt": "new", "d2/added.txt": ""})
    assert pair.sync() == ["d1/f1.txt", "d2/added.txt"]
    assert judged == ["f1.txt", "added.txt"]


@pytest.mark.filterwarnings("ignore:The upload of")
@pytest.mark.parametrize("seed", range(4))
def test_after_any_edits_the_copy_is_what_a_job_would_get(pair, seed):
    draw = random.Random(seed)
    if seed % 2:
        subprocess.run(["git", "init", "-q", pair.here], check=True)
    pair.write({"keep": ""})
    names = ["a", "b", "a", "b", "c.log", ".env", ".gitignore", "pyvenv.cfg"]
    for _ in range(50):
        for _ in range(draw.randint(1, 3)):
            path = pair.here.joinpath(*draw.choices("ab", k=draw.randint(0, 2)), draw.choice(names))
            for old in (*path.parents, path):
                if old.is_file() and (old != path or draw.random() < 0.5):
                    old.unlink()
            if path.is_dir():
                shutil.rmtree(path)
            elif draw.random() < 0.2 and path.name in "ab" and not path.exists():
                path.mkdir(parents=True)
            elif draw.random() < 0.8:
                pair.write({path: draw.choice(["*.log", "b", "x", '"private_key": "k"'])})
        pair.sync()
        job = zipfile.ZipFile(io.BytesIO(working_dir.pack(pair.here).content))
        assert sorted(pair.have) == sorted(job.namelist())
        copied = [path for path in pair.there.rglob("*") if path.is_file()]
        assert {str(path.relative_to(pair.there)): path.read_bytes() for path in copied} == {
            name: job.read(name) for name in job.namelist() if name[-1] != "/"
        }


def test_a_folder_that_grew_too_large_is_refused_until_it_is_mended(pair, monkeypatch):
    monkeypatch.setattr(working_dir, "MAX_BYTES", 100)
    pair.write({"a": "1"})
    pair.sync()
    pair.write({"a": "2", "data": "x" * 200})
    with pytest.raises(InvalidSpec, match="largest parts are data"):
        pair.sync()
    pair.write({".rayignore": "data"})
    assert pair.sync() == [".rayignore", "a"]


def test_an_edit_reaches_importers_and_the_names_that_cells_took(pair):
    pair.write(
        {
            "net/__init__.py": "from .layers import width",
            "net/layers.py": "from settings import N\ndef width(): return N",
            "settings.py": "N = M = GONE = 1",
            "bystander.py": "state = []",
        }
    )
    pair.run("from net import width as w\nfrom settings import N, M\nimport bystander, settings")
    pair.run("bystander.state.append(1); M = 'mine'")
    pair.write({"settings.py": "N = M = HERE = 2"})
    assert pair.run("w(), N, M, bystander.state") == (2, 2, "mine", [1])
    assert not pair.run("hasattr(settings, 'GONE')")


def test_no_cell_runs_until_a_broken_module_is_mended(pair):
    pair.write({"model.py": "def f(): return 1"})
    pair.run("from model import f")
    pair.write({"model.py": "def f(: return 2"})
    for _ in range(2):
        with pytest.raises(ImportError, match="model could not be reloaded"):
            pair.run("f()")
    pair.write({"model.py": "def f(): return 3"})
    assert pair.run("f()") == 3
    (pair.here / "model.py").unlink()
    with pytest.raises(ModuleNotFoundError):
        pair.run("import model")


def test_a_new_kernel_reloads_only_what_differs(pair):
    pair.write({"same.py": "state = []", "old.txt": ""})
    pair.run("import same; same.state.append(1)")
    (pair.here / "old.txt").unlink()
    pair.folder, pair.have = Folder(pair.here), {}
    assert pair.run("same.state") == [1]
    assert not (pair.there / "old.txt").exists()
