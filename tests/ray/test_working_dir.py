import io
import os
import subprocess
import sys
import warnings
import zipfile

import pytest

import kuberay_nb as kn
from kuberay_nb._ray import working_dir
from kuberay_nb._ray.working_dir import pack


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A home folder of its own, so that the settings of whoever runs the tests play no part."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "repo")
    write(tmp_path / "repo", {"a.py": ""})
    return tmp_path / "repo"


def git(folder, *arguments):
    settings = ["user.name=a", "user.email=a@example.com", "protocol.file.allow=always"]
    flags = [part for setting in settings for part in ("-c", setting)]
    subprocess.run(["git", *flags, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder):
    git(folder, "add", ".")
    git(folder, "commit", "-m", "all")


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


@pytest.mark.parametrize("configured", [False, True])
def test_all_that_git_ignores_is_left_out(repo, home, configured):
    write(repo, dict.fromkeys(["sa.json", "lib/x.pem", "lib/b.py", "lib/keep.pem"], ""))
    write(repo, {".git/info/exclude": "sa.json\n", "lib/.gitignore": "!keep.pem"})
    write(home, {"my list" if configured else ".config/git/ignore": "*.pem\n"})
    if configured:
        git(repo, "config", "--global", "core.excludesFile", "~/my list")
    assert packed(repo) == {"a.py", "lib/b.py", "lib/keep.pem"}
    assert packed(repo / "lib") == {"b.py", "keep.pem"}


def test_git_itself_is_asked(repo, monkeypatch):
    git(repo, "config", "core.ignoreCase", "true")
    odd = [":(top)x", "-n", "new\nline", 'é "q"', "*", "a[1]"]
    write(repo, dict.fromkeys([*odd, *(f"{name}.LOG" for name in odd), "x,y"], ""))
    write(repo, {".gitignore": "*.log\nx[[:punct:]]y"})
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert packed(repo) == {"a.py", *odd}


def test_character_classes_work_outside_a_repository(tmp_path):
    write(tmp_path, {".rayignore": "run[[:digit:]]", "run1": "", "runs": ""})
    assert packed(tmp_path) == {"runs"}


def test_submodules_nested_repositories_and_worktrees_have_their_own_excludes(repo, tmp_path):
    write(repo, {"gone.py": ""})
    commit(repo)
    git(repo, "worktree", "add", tmp_path / "tree")
    git(repo, "submodule", "add", repo, "sub")
    git(repo, "init", "nested")
    (repo / "gone.py").unlink()
    for folder, at in {".": "", "sub": "modules/sub/", "nested": "../nested/.git/"}.items():
        write(repo, {f".git/{at}info/exclude": "/mine", f"{folder}/mine": ""})
    write(tmp_path, {"tree/mine": "", "repo/nested/n.py": ""})
    assert packed(repo) == {".gitmodules", "a.py", "sub/a.py", "sub/gone.py", "nested/n.py"}
    assert packed(repo / "sub") == packed(tmp_path / "tree") == {"a.py", "gone.py"}


@pytest.mark.parametrize("rule", ["/scratch/", "scratch/*", "*"])
def test_gits_excludes_hold_inside_a_folder_that_it_ignores(repo, rule):
    write(repo, dict.fromkeys(["scratch/job/b.py", "scratch/job/sa.json"], ""))
    write(repo, {".git/info/exclude": f"{rule}\nsa.json\n"})
    assert packed(repo / "scratch" / "job") == {"b.py"}


def test_rayignore_brings_back_what_git_ignores(repo):
    write(repo, dict.fromkeys(["gen/b.py", "gen/sa.json", "v.py"], ""))
    write(repo, {".git/info/exclude": "gen\nsa.json\nv.py", ".rayignore": "!gen/\n!v.py"})
    assert packed(repo) == {"a.py", "gen/b.py", "v.py"}


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("PATH", "/nowhere", "Install it"),
        ("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1", "safe.directory"),
    ],
)
def test_nothing_is_sent_if_git_cannot_answer(repo, monkeypatch, variable, value, reason):
    monkeypatch.setenv(variable, value)
    with pytest.raises(kn.InvalidSpec, match=f"Nothing was uploaded.*{reason}"):
        pack(repo)


def test_a_folder_outside_a_repository_needs_no_git(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    write(tmp_path, {"a.py": ""})
    assert packed(tmp_path) == {"a.py"}


def test_credentials_are_left_out_and_named_once_until_asked_for_by_name(repo):
    write(repo, {".env": "A=1", "conf/x.json": '{"private_key": "k"}', "conf/b.json": "{}"})
    write(repo, {".rayignore": "!*.json", ".gitignore": "!.env"})
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert packed(repo) == packed(repo) == {"a.py", "conf/b.json"}
        write(repo, {".rayignore": "!.env"})
        assert packed(repo, excludes=["!conf/x.json"]) > {".env", "conf/x.json"}
    [notice] = said
    assert "'.env', 'conf/x.json'" in str(notice.message) and "'!.env'" in str(notice.message)


def test_links_are_followed_only_to_what_the_project_would_send(repo, tmp_path):
    write(tmp_path, {"outside/o.py": "", "outside/.netrc": "x"})
    write(repo, dict.fromkeys(["lib/b.py", "lib/x.json", "private/p", "job/j.py", ".env"], ""))
    write(repo, {".git/info/exclude": "/private\n/lib/x.json"})
    links = {"lib": "../lib", "out": "../../outside", "p": "../private/p", "vars": "../.env"}
    for name, target in links.items():
        (repo / "job" / name).symlink_to(target)
    with pytest.warns(UserWarning, match="'out', 'p', 'vars'"):
        assert packed(repo / "job") == {"j.py", "lib/b.py"}
    with pytest.warns(UserWarning, match="'out/.netrc'"):
        assert packed(repo / "job", excludes=["!out"]) == {"j.py", "lib/b.py", "out/o.py"}
