"""A sandbox built from an inventory, and exported again."""

from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from kuberay_nb._sandbox import lifecycle

FILE = Path(__file__).parents[1] / "profiles" / "format-1.yaml"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    lifecycle.down()


@pytest.mark.slow
def test_the_sandbox_builds_an_inventory_and_exports_the_same(home, tmp_path, capsys):
    exported, other = tmp_path / "exported.yaml", tmp_path / "other.yaml"
    assert main(["sandbox", "up", "--inventory", str(FILE)]) == 0
    assert main(["inventory", "--sandbox", str(exported)]) == 0
    assert kn.Inventory.load(exported) == kn.Inventory.load(FILE)
    assert main(["sandbox", "up", "--inventory", str(exported)]) == 0

    kn.Inventory({"one": {"tpu": "v6e 2x2"}}).save(other)
    assert main(["sandbox", "up", "--inventory", str(other)]) == 2
    assert "already runs with other nodes: train (4 nodes)" in capsys.readouterr().err
    assert main(["inventory", "--sandbox", str(other)]) == 2
    assert ". --replace takes its place" in capsys.readouterr().err
    assert main(["inventory", "--sandbox", "--replace", str(other)]) == 0
    assert kn.Inventory.load(other) == kn.Inventory.load(FILE)


def test_a_broken_inventory_starts_nothing(home, tmp_path):
    file = tmp_path / "pools.yaml"
    file.write_text("version: 1\ninventory:\n  a: {tpu: v6e 4x4, slics: 2}\n")
    with pytest.raises(kn.InvalidSpec, match=r"line 3.*'slices'"):
        lifecycle.up(inventory=file)
    assert not home.exists()
