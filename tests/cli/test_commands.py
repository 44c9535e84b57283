import os

import pytest

from kuberay_nb._cli.main import main


def test_lab_opens_the_quickstart_and_never_overwrites_an_edit(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execv", lambda program, command: started.extend(command))
    monkeypatch.setattr("subprocess.call", lambda command: 0)
    (tmp_path / "01-quickstart.ipynb").write_text("mine")
    main(["lab", "--dir", str(tmp_path), "--", "--no-browser"])
    assert (tmp_path / "01-quickstart.ipynb").read_text() == "mine"
    assert (tmp_path / "jobs" / "hold_and_spill.py").is_file()
    assert {"--LabApp.default_url=/lab/tree/01-quickstart.ipynb", "--no-browser"} <= set(started)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([], ["--gke PROJECT/LOCATION/NAME or", "--kubeconfig;", "with --sandbox."]),
        (["--sandbox", "--context", "c"], ["--sandbox or --context and --kubeconfig,"]),
        (["--endpoint", "dns"], ["--endpoint goes with --gke."]),
    ],
)
def test_advice_on_connecting_names_flags(flags, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert main(["doctor", "demo", *flags]) == 2
    message = capsys.readouterr().err
    assert [words for words in advice if words not in message] == []


def test_the_demo_refuses_a_file_that_is_no_report_before_it_connects(tmp_path, capsys):
    (notes := tmp_path / "notes.txt").write_text("my thesis notes")
    absent = str(tmp_path / "no kubeconfig")
    assert main(["demo", "--cpu", "--kubeconfig", absent, "--report", str(notes)]) == 2
    assert "is not a report, so it was kept" in capsys.readouterr().err
    assert (notes.read_text(), list(tmp_path.iterdir())) == ("my thesis notes", [notes])
