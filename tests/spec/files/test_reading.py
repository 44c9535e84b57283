import gzip
import json
import re
import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import kuberay_nb as kn
from kuberay_nb._spec.files import parser, text
from kuberay_nb._spec.files.documents import parse_documents, read_documents
from kuberay_nb._spec.files.load import load_text
from tests.spec.files.examples import CLUSTER, CONFIG_MAP
from tests.support.seeding import seeded
from tests.support.shared import SAMPLES, needs_public_files

MANIFEST = yaml.safe_load(CLUSTER)
REPLICAS = ("spec", "workerGroupSpecs", 0, "replicas")
SECRET = "hf_s3cr3tS3cr3tS3cr3tS3cr3t"


@pytest.fixture(autouse=True, params=["libyaml", "pure"])
def either_parser(request, monkeypatch):
    if request.param == "pure":
        monkeypatch.setattr(parser, "_Loader", yaml.BaseLoader)


def read(source):
    return parse_documents(source, name="f.yaml")[0].content


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings_and_line_ends(encoding, mark, newline):
    clean = CLUSTER + "# 日本語 😀\n"
    assert text.decode((mark + clean).replace("\n", newline).encode(encoding), name="f") == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("letter", "éèñøüßÅœ€×’")
def test_a_single_accented_letter(letter, encoding):
    for source in (
        CLUSTER.replace("team", f"t{letter}am"),
        f"# {letter}\n{CLUSTER}",
        f"version: 1\nprofiles:\n  a: {{description: Ren{letter}, group: {{}}}}\n",
    ):
        for padded in (source, source + "\n"):  # an even length could also be UTF-16
            assert text.decode(padded.encode(encoding), name="f") == padded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("source", ["", "\n", "a", "{}", "a: 1", "a: é", "# é\n", "a: 日本\n"])
def test_tiny_files(source, encoding):
    assert text.decode(source.encode(encoding), name="f") == source


@pytest.mark.parametrize("value", ["甄嬛傀儡" * 10, "привет", "한국어 설명", "│├──" * 9, "✅ 🚀"])
def test_utf_8_in_any_script_is_not_taken_for_windows_1252(value):
    profiles = f"version: 1\nprofiles:\n  a:\n    description: {value}\n    group: {{}}\n"
    for source in (profiles, f"# {value}\n{CLUSTER}", CLUSTER.replace("enough", value)):
        assert text.decode(source.encode(), name="f") == source


@pytest.mark.parametrize(
    "word",
    ["привет".encode("cp1251"), "日本語".encode("cp932"), "数据".encode("gbk"), b"\xe9 \xc3\xa9"],
)
def test_another_legacy_encoding_is_refused_and_not_garbled(word):
    for end in (b"", b"\n"):
        with pytest.raises(kn.InvalidSpec, match="Save it as UTF-8"):
            text.decode(CLUSTER.encode().replace(b"enough", word, 1) + end, name="f")


def test_a_charset_that_the_manifest_mentions_is_not_its_own():
    source = f"# charset: cp1252\n{CONFIG_MAP}"
    assert text.decode(source.encode(), name="f") == source


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"a: 1"), "gzip"),
        (b"a: \x81\x8d", "Save it as UTF-8"),
        (CLUSTER.encode("utf-16")[:-1], "Save it as UTF-8"),
    ],
    ids=["gzip", "unknown", "cut short"],
)
def test_what_is_not_text_is_refused(data, cause):
    with pytest.raises(kn.InvalidSpec, match=cause):
        text.decode(data, name="f")


@pytest.mark.parametrize(
    "source",
    [
        f"---\n# nothing\n---\n{CLUSTER}...\n---\n",
        f"{CONFIG_MAP}\ufeff---\n{CLUSTER}",
        textwrap.indent(f"{CONFIG_MAP}---\n{CLUSTER}", "    "),
        f"```yaml\n{CLUSTER}```\n",
        f"Try this\n```yaml\n{CONFIG_MAP}```\n```sh\nls\n```\n```\n{CLUSTER}```\nGood luck!",
        f"cat <<'EOF' | kubectl apply -f -\n{CLUSTER}EOF\n",
        f"```bash\nkubectl apply -f - <<EOF\n{CLUSTER}EOF\n```",
        f"$ kubectl get raycluster demo -o yaml\n{CLUSTER}",
        f"%%writefile cluster.yaml\n{CLUSTER}",
        CLUSTER.replace(" ", "\xa0"),
        CLUSTER.replace("replicas: 2", "replicas:\xa02"),
        CLUSTER.replace("\n", "  \n"),
        CLUSTER.replace("\n\n", "\n\t\n"),
        CLUSTER.replace("kind: RayCluster\n", "kind: RayCluster\n" * 2),
        CLUSTER.rstrip(),
        json.dumps(MANIFEST, indent="\t"),
        "// exported\n" + json.dumps([MANIFEST]),
        json.dumps({"kind": "Pod"}) + "\n" + json.dumps(MANIFEST),
        yaml.safe_dump({"kind": "List", "items": [{"kind": "List", "items": [MANIFEST]}]}),
    ],
    ids=range(19),
)
def test_a_file_as_people_keep_it_reads_like_the_clean_one(source):
    assert load_text(source).to_manifest() == MANIFEST


# As kubectl 1.34 reads them.
SCALARS = {
    **{"y": True, "On": True, "NO": False, "oN": "oN", "~": None, "": None, "'no'": "no"},
    **{"4x4": "4x4", "0x4": 4, "0644": 420, "0o17": 15, "089": 89, "1_000": 1000, "0b11": 3},
    **{"1e3": 1000, "2.0": 2, "2.10": 2.1, ".5": 0.5, "+1": 1, "2.9.0": "2.9.0", "=": "="},
    **{"1:30": "1:30", "2024-01-01": "2024-01-01", "!!str 1": "1", "1e999": "1e999", "٣": "٣"},
}


def test_scalars_and_keys_read_as_in_kubectl():
    for written, expected in SCALARS.items():
        value = read(f"a: {written}")["a"]
        assert (value, type(value)) == (expected, type(expected)), written
    assert read("on: a\n010: b\n1.5: c") == {"true": "a", "8": "b", "1.5": "c"}


def test_anchors_and_merges_read_as_in_kubectl():
    content = read("a: &a {p: 1, q: [1]}\nb: {<<: [*a, {p: 2, r: 2}], q: 3}\nc: {p: 4, <<: *a}")
    assert content["b"] == {"p": 1, "q": 3, "r": 2}
    assert content["c"] == content["a"]
    assert content["c"]["q"] is not content["a"]["q"]


def test_prose_keeps_its_own_spaces_quotes_and_joiners():
    prose = ["10\xa0km", "你好\u3000世界", "می\u200cروم", "say \u201chi\u201d", "👩\u200d💻"]
    assert read("".join(f"k{at}: {line}\n" for at, line in enumerate(prose))) == {
        f"k{at}": line for at, line in enumerate(prose)
    }
    assert read("script: |\n  ```\n  cat <<EOF\n  EOF\n") == {"script": "```\ncat <<EOF\nEOF\n"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"\tvalue: {SECRET}", "tab"),
        (f"  value: \u201c{SECRET}\u201d", "env.value: there is a curly quote"),
        (f"  value: {SECRET}\u200b", "env.value: there is an invisible character"),
        (f"  \u200bvalue: {SECRET}", "zero width space"),
        (f"  value\uff1a{SECRET}", "fullwidth colon"),
        (f"  name: {SECRET}", "env.name: this key has another value on line 2"),
        (f'  value: "{SECRET}', "never closes"),
        (f'  value: "\\q{SECRET}"', "backslash"),
        (f"  value: *{SECRET}", "alias"),
        (f"  value: !{SECRET}", "tag"),
        (f"  value: @{SECRET}", "reserves"),
        (f"  value: {SECRET}: x", "in quotes"),
        (f"  value: [{SECRET}", "closing bracket"),
        (f"  value:{SECRET}", "needs a space"),
        (f"  {SECRET}: .inf", "no such number"),
        (f" value: {SECRET}", "indentation"),
        (SECRET, "not 'key: value'"),
        ("  value: {{ .Values.token }}", "Helm"),
        ("  {{- if .Values.token }}", "Helm"),
        ("<<<<<<< HEAD", "merge conflict"),
        ("EOF", "left over"),
        ("  value: \x1b[0m", "colour code"),
    ],
)
def test_a_fault_is_named_with_its_line_and_never_quoted(line, cause):
    with pytest.raises(kn.InvalidSpec) as caught:
        read(f"env:\n  name: a\n{line}\nlast: 1\n")
    assert re.match(r"f\.yaml, line 3\b", str(caught.value))
    assert cause in str(caught.value)
    assert SECRET not in str(caught.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("[" * 200_000, "64 levels"),
        ('{"a":' * 70 + "1" + "}" * 70, "64 levels"),
        ("- " * 200_000, "64 levels"),
        (CHAIN, "64 levels"),
        (BOMB, "100,000 values"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a,' * 300}]", "10,000,000 characters"),
        ("a: &a [*a]", "no finished anchor"),
        ('{"a": 1,\n"a": 2}', "line 2, a: this key has another value"),
        ('{"a": 1 // one\n}', "line 1, a: JSON has no comments"),
        ('{\n// one\n"a": 1}', "line 2: JSON has no comments"),
        ("# nothing\n", "empty"),
        ("just words", "not an object"),
        ("kind: List\nitems: [1]", r"items\[0\]: this is not an object"),
    ],
    ids=range(13),
)
def test_limits_and_things_that_are_no_manifest(source, cause):
    with pytest.raises(kn.InvalidSpec, match=cause):
        read(source)


def test_a_path_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    (tmp_path / "cluster.yaml").write_text(CLUSTER)
    monkeypatch.setattr(text, "MAX_BYTES", 100)
    causes = {
        tmp_path / "cluster.yml": "Did you mean 'cluster.yaml'",
        tmp_path / "cluster.yaml": "larger than 100 B",
        tmp_path: "is a folder",
        CLUSTER: "not its contents",
        None: "not a NoneType",
    }
    for path, cause in causes.items():
        with pytest.raises(kn.InvalidSpec, match=cause):
            kn.load(path)


def test_a_tab_after_a_colon_is_read_or_named():
    if parser._Loader is yaml.BaseLoader:
        with pytest.raises(kn.InvalidSpec, match="line 1, a: there is a tab"):
            read("a:\tb")
    else:
        assert read("a:\tb") == {"a": "b"}


def test_lines_of_fields():
    document = parse_documents(f"```\n{CONFIG_MAP}---\n{CLUSTER}```", name="f")[1]
    assert document.line_of(REPLICAS) == 24
    assert document.line_of((*REPLICAS[:-1], "absent", 3)) == 23
    listing = {"note": "😀", "kind": "PodList", "apiVersion": "v1", "items": [{}, {"spec": {}}]}
    pod = parse_documents(json.dumps(listing, indent="\t"), name="f")[1]
    assert pod.content == {"apiVersion": "v1", "kind": "Pod", "spec": {}}
    assert pod.line_of(("spec",)) == 8


def test_choosing_among_clusters():
    other = CLUSTER.replace("name: demo", "name: demo\n  namespace: team")
    both = f"{CLUSTER.replace('demo', 'first')}---\n{other}"
    assert load_text(both, name="team/demo") == load_text(both, name="demo") == load_text(other)
    with pytest.raises(kn.InvalidSpec, match=r"'first' \(line 2\), 'team/demo' \(line 30\)"):
        load_text(both)
    with pytest.raises(kn.InvalidSpec, match="Did you mean 'first'"):
        load_text(both, name="frist")
    for kind in ("raycluster", "RayCluster.", "RayClutser", "\uff32ayCluster"):
        with pytest.raises(kn.InvalidSpec, match="line 3, kind: this is misspelt"):
            load_text(CLUSTER.replace("RayCluster", kind))
    with pytest.raises(kn.InvalidSpec, match="or RayService, only ConfigMap"):
        load_text(CONFIG_MAP)
    for section in ("profiles", "inventory"):
        with pytest.raises(kn.InvalidSpec, match=f"{section}, not a manifest"):
            load_text(f"version: 1\n{section}: {{}}")


@needs_public_files
def test_every_public_sample_reads_as_its_source():
    clusters = 0
    for file in SAMPLES.glob("*cluster*.yaml"):
        objects = list(filter(None, yaml.load_all(file.read_text(), yaml.CSafeLoader)))
        assert [document.content for document in read_documents(file)] == objects
        for source in (item for item in objects if item["kind"] == "RayCluster"):
            assert kn.load(file, name=source["metadata"]["name"]).to_manifest() == source
            clusters += 1
    assert clusters > 25


@seeded(200)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf_8_is_never_taken_for_another_encoding(source):
    assert text.decode(source.encode(), name="f") == source
