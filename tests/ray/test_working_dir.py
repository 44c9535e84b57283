import io
import os
import sys
import zipfile

import pytest

import kuberay_nb as kn
from kuberay_nb._ray import working_dir
from kuberay_nb._ray.working_dir import pack


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def packed(folder, **options):
    names = zipfile.ZipFile(io.BytesIO(pack(folder, **options).content)).namelist()
    return {name for name in names if "ignore" not in name}


def test_ignore_files_apply_at_every_level(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.key\n", "job/.gitignore": "*.log\ndata/\n"})
    names = [
        "a.py",
        "a.log",
        "a.key",
        "a.tmp",
        "data/x",
        "lib/b.log",
        "env/pyvenv.cfg",
        "naïve x.py",
    ]
    write(tmp_path / "job", {**dict.fromkeys(names, ""), "lib/.gitignore": "!b.log"})
    assert packed(tmp_path / "job", excludes=["*.tmp"]) == {"a.py", "lib/b.log", "naïve x.py"}


@pytest.mark.parametrize("rule", ["/scratch/", "scratch/*", "scratch/**", "*"])
def test_a_folder_that_its_repository_ignores_is_sent_less_what_else_it_ignores(tmp_path, rule):
    files = dict.fromkeys([".git/HEAD", "scratch/job/a.py", "scratch/job/.env"], "")
    write(tmp_path, {**files, ".gitignore": f".env\n{rule}\n"})
    assert packed(tmp_path / "scratch" / "job") == {"a.py"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_saved_on_windows(tmp_path, encoding):
    write(tmp_path, {".gitignore": ".env\r\nb\r\n".encode(encoding), ".env": "", "a": "", "b": ""})
    assert packed(tmp_path) == {"a"}


@pytest.mark.parametrize("rule", ["*\n", "*€uro*\n"])
def test_a_tiny_ignore_file_is_never_taken_for_another_encoding(tmp_path, rule):
    write(tmp_path, {"a": "", "b/.gitignore": rule.encode(), "b/€uro": ""})
    assert "b/€uro" not in packed(tmp_path)


def test_links_that_loop_or_dangle_are_passed_over(tmp_path):
    write(tmp_path, {"lib/a.py": ""})
    (tmp_path / "lib" / "up").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    assert packed(tmp_path) == {"lib/a.py"}


def test_the_name_follows_the_content_alone(tmp_path):
    write(tmp_path, {"a.py": "1"})
    first = pack(tmp_path).name
    os.utime(tmp_path / "a.py", (0, 0))
    assert pack(tmp_path).name == first
    write(tmp_path, {"a.py": "2"})
    assert pack(tmp_path).name != first


def test_too_much_names_the_largest_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(working_dir, "MAX_BYTES", 1024)
    write(tmp_path, {"data/x": bytes(2048), "a.py": "1"})
    with pytest.raises(kn.InvalidSpec, match=r"data \(2 KiB\)"):
        pack(tmp_path)


def test_a_line_that_is_no_pattern_is_passed_over_as_git_does(tmp_path):
    write(tmp_path, {".gitignore": "!\nbuild\\\n[z-a]\n*.log\n", "a.py": "", "a.log": ""})
    assert packed(tmp_path) == {"a.py"}


@pytest.mark.parametrize(
    ("outer", "inner", "sent"),
    [
        (".*\n!.git*", "", "a.py a.key lib/b.py lib/b.key lib/sub/c.py lib/sub/c.key"),
        ("*\n!*/\n!*.py", "", "a.py lib/b.py lib/sub/c.py"),
        ("*.key", "!sub/", "a.py lib/b.py lib/sub/c.py"),
        ("*.key\n/*\n!/lib", "", "lib/b.py lib/sub/c.py"),
        ("lib/**/", "", "a.py a.key lib/b.py lib/b.key"),
        ("lib/**\n!lib/b.py", "", "a.py a.key lib/b.py"),
    ],
)
def test_a_pattern_decides_for_what_it_matches_and_not_for_what_is_below(
    tmp_path, outer, inner, sent
):
    names = [f"{stem}.{end}" for stem in ("a", "lib/b", "lib/sub/c") for end in ("py", "key")]
    write(tmp_path, dict.fromkeys([*names, ".git/config", ".git/hooks/h.py"], ""))
    write(tmp_path, {".gitignore": outer, "lib/.gitignore": inner})
    assert packed(tmp_path) == set(sent.split())


def test_gitignore_cannot_bring_back_what_was_left_out_for_ray(tmp_path):
    write(tmp_path, dict.fromkeys(["a.json", "key.json", "lib/big.json"], ""))
    write(tmp_path, {".gitignore": "!*.json", "lib/.gitignore": "!*.json", ".rayignore": "big.*"})
    assert packed(tmp_path, excludes=["key.json"]) == {"a.json"}


def test_an_empty_folder_is_sent(tmp_path):
    (tmp_path / "runs" / "out").mkdir(parents=True)
    assert packed(tmp_path) == {"runs/out/"}


def test_a_folder_of_which_nothing_is_left_is_refused(tmp_path):
    write(tmp_path, {".gitignore": "*", "a.py": ""})
    with pytest.raises(kn.InvalidSpec, match="leave all of it out"):
        pack(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_a_name_that_is_not_utf8_is_named(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.txt"): ""})
    with pytest.raises(kn.InvalidSpec, match=r"caf.*not UTF-8"):
        pack(tmp_path)
