"""Kustomize folders and Helm charts, through the real programs; streams; and templates."""

import hashlib
import io
import json
import os
import shutil
import ssl
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from kuberay_nb._sandbox import programs as sandbox_programs
from kuberay_nb._sandbox.credentials import Credentials
from kuberay_nb._spec.files import render
from tests import programs
from tests.spec.files.examples import CLUSTER
from tests.support.fake_api import listening

TEMPLATE = CLUSTER.replace(
    "demo  # keep it short", "{{ .Release.Name }}\n  namespace: {{ .Release.Namespace }}"
).replace("replicas: 2", "replicas: {{ .Values.worker.replicas }}")
VALUES = "worker:\n  replicas: 5\n"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
FILES = {
    "base/cluster.yaml": CLUSTER,
    "base/kustomization.yaml": "resources: [cluster.yaml]\n",
    "-prod/kustomization.yaml": "kind: Kustomization\nnamePrefix: prod-\nresources: [../base]\n",
    "-chart/Chart.yaml": "apiVersion: v2\nname: ray\nversion: 1.0.0\n",
    "-chart/values.yaml": "worker: {replicas: 1}\nsize: small\n",
    "-chart/templates/cluster.yaml": TEMPLATE,
    "-chart/envs/big.yaml": VALUES,
    "-chart/envs/sized.yaml": "size: large\n",
    "-chart/example.yaml": CLUSTER,
    "-a,b.yaml": VALUES,
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def helm(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(programs.require("helm")).parent), prepend=os.pathsep)


@pytest.fixture
def kubectl(monkeypatch):
    monkeypatch.setenv("PATH", str(sandbox_programs.locate()["kubectl"].parent), prepend=os.pathsep)


def refusal(*arguments, **options):
    """The error, which `load` and `check` must share."""
    messages = set()
    for call in (kn.load, kn.check):
        with pytest.raises(kn.InvalidSpec) as raised:
            call(*arguments, **options)
        messages.add(str(raised.value))
    (message,) = messages
    return message


@pytest.mark.parametrize("path", ["-prod", Path("-prod/kustomization.yaml")])
def test_a_kustomization_is_rendered(path, kubectl):
    assert kn.load(path).name == "prod-demo"


@pytest.mark.parametrize(
    ("path", "chart", "replicas"),
    [
        ("-chart", None, 1),
        ("-chart/Chart.yaml", None, 1),
        ("-chart/envs/big.yaml", None, 5),
        ("-chart/envs/sized.yaml", None, 1),
        ("-a,b.yaml", "-chart", 5),
        (io.BytesIO(VALUES.encode("utf-16")), "-chart", 5),
    ],
)
def test_helm_values_are_rendered_with_their_chart(path, chart, replicas, helm):
    spec = kn.load(path, chart=chart)
    assert (spec.name, spec.namespace, spec.group("cpu").replicas) == ("raycluster", None, replicas)


def test_a_packed_chart_is_rendered(helm):
    chart = Path(shutil.make_archive("ray", "gztar", ".", "-chart")).rename("ray.tgz")
    assert kn.load("-a,b.yaml", chart=chart).group("cpu").replicas == 5
    assert kn.load(chart).group("cpu").replicas == 1
    assert [f.code for f in kn.check(chart)] == [f.code for f in kn.check("-chart")] != []


def test_values_are_layered_in_order(helm):
    def replicas(*layers, **options):
        return kn.load(list(layers), **options).group("cpu").replicas

    Path("two.yaml").write_text("worker: {replicas: 2}", "utf-16")
    Path("none.yaml").touch()
    assert replicas(chart="-chart") == 1
    assert replicas("two.yaml", "-a,b.yaml", "none.yaml", chart="-chart") == 5
    assert replicas("-a,b.yaml", io.StringIO("worker: {replicas: 2}"), chart="-chart") == 2
    assert replicas("two.yaml", "-chart/envs/sized.yaml") == 2


def test_the_command_takes_f_as_helm_and_kubectl_do(helm, capsys):
    def printed(*arguments):
        assert main(["check", *arguments]) != 2
        return capsys.readouterr().out

    Path("many.yaml").write_text("worker: {replicas: 50}")
    assert printed("./-chart", "-f", "many.yaml") == printed("--chart=-chart", "many.yaml")
    assert printed("-f", "base/cluster.yaml") == printed("base/cluster.yaml")


def test_what_cannot_be_layered_is_named():
    assert "nothing to open" in refusal([])
    assert "base/cluster.yaml is not a file of Helm" in refusal(["-a,b.yaml", "base/cluster.yaml"])
    for pipe in (io.StringIO(), os.devnull):
        assert " is empty" in refusal(["-a,b.yaml", pipe], chart="-chart")


def test_the_command_checks_each_file_on_top_of_the_layers(helm, capsys):
    def too_many(*arguments):
        main(["check", "--chart=-chart", *arguments])
        lines = capsys.readouterr().out.splitlines()
        return [line.partition(":")[0] for line in lines if " 50" in line]

    Path("many.yaml").write_text("worker: {replicas: 50}")
    Path("few.yaml").write_text("worker: {replicas: 2}")
    Path("same.yaml").write_text("size: large")
    assert too_many("-f", "few.yaml", "-f", "many.yaml") == ["few.yaml + many.yaml"]
    assert too_many("-f", "many.yaml", "few.yaml", "same.yaml") == ["many.yaml + same.yaml"]


@pytest.fixture
def repository(helm, monkeypatch, tmp_path):
    """The address of a chart repository with two versions, which Helm knows as `team`."""
    for kind in ("CONFIG", "CACHE"):
        monkeypatch.setenv(f"HELM_{kind}_HOME", str(tmp_path / kind))
    run = partial(subprocess.run, check=True, capture_output=True)
    Path("-chart/templates/cluster.yaml").write_text(
        TEMPLATE.replace(".Release.Name }}", ".Release.Name }}-{{ .Chart.Version | trunc 1 }}")
    )
    for version in ("1.0.0", "2.0.0"):
        run(["helm", "package", "./-chart", "--version", version, "--destination", "served"])
    run(["helm", "repo", "index", "served"])
    with serving(tmp_path / "served") as address:
        run(["helm", "repo", "add", "team", f"http://{address}"])
        yield address


def serving(folder, tls=None):
    class Handler(SimpleHTTPRequestHandler):
        def guess_type(self, path):
            return OCI_MANIFEST if "/manifests/" in path else "application/octet-stream"

        def end_headers(self):
            if (file := Path(self.translate_path(self.path))).is_file():
                self.send_header("Docker-Content-Digest", digest(file.read_bytes()))
            super().end_headers()

    return listening(partial(Handler, directory=folder), tls)


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only there does Helm read SSL_CERT_FILE.")
def test_helm_pulls_a_chart_from_an_oci_registry(repository, monkeypatch, tmp_path):
    def stored(folder, data, media_type, name=None):
        file = Path("served/v2/ray", folder, name or digest(data))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    config = b'{"apiVersion": "v2", "name": "ray", "version": "1.0.0"}'
    chart, helm = Path("served/ray-1.0.0.tgz").read_bytes(), "application/vnd.cncf.helm"
    manifest = {
        "schemaVersion": 2,
        "config": stored("blobs", config, f"{helm}.config.v1+json"),
        "layers": [stored("blobs", chart, f"{helm}.chart.content.v1.tar+gzip")],
    }
    for name in ("1.0.0", None):
        stored("manifests", json.dumps(manifest).encode(), OCI_MANIFEST, name)
    Credentials(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.crt", "server.key")
    with serving(tmp_path / "served", tls) as address:
        spec = kn.load("-a,b.yaml", chart=f"oci://{address}/ray:1.0.0")
    assert (spec.name, spec.group("cpu").replicas) == ("raycluster-1", 5)


@pytest.mark.slow
def test_helm_fetches_a_chart_by_its_name_version_or_url(repository):
    charts = ("team/ray", "team/ray:1.0.0", f"http://{repository}/ray-1.0.0.tgz")
    names = [kn.load("-a,b.yaml", chart=chart).name for chart in charts]
    assert names == ["raycluster-2", "raycluster-1", "raycluster-1"]
    assert "helm repo add" in refusal("-a,b.yaml", chart="other/ray")
    message = refusal([], chart=f"http://me:correct-horse@{repository}/absent.tgz")
    assert ("404" in message, "correct-horse" in message) == (True, False)


def test_a_chart_that_builds_on_its_namespace_gets_helms_own(helm, monkeypatch):
    monkeypatch.setenv("HELM_NAMESPACE", "team")
    text = TEMPLATE.replace("[a, b]", "[redis.{{ .Release.Namespace }}]")
    Path("-chart/templates/cluster.yaml").write_text(text)
    spec = kn.load("-chart")
    assert (spec.namespace, "redis.team" in spec.to_yaml()) == ("team", True)


def test_a_manifest_that_lies_in_a_chart_is_itself():
    assert kn.load("-chart/example.yaml").name == "demo"
    assert "Leave chart= out" in refusal("-chart/example.yaml", chart="-chart")


def test_findings_on_rendered_text_cite_no_line(helm, monkeypatch, capsys):
    Path("many.yaml").write_text("worker: {replicas: 50}")
    assert {(f.file, f.line) for f in kn.check("many.yaml", chart="-chart")} == {
        ("many.yaml", None)
    }
    monkeypatch.setattr(sys, "stdin", io.StringIO("worker: {replicas: 50}"))
    main(["check", "-", "--chart=-chart"])
    assert capsys.readouterr().out.startswith("stdin: ")


def test_values_with_no_chart_are_named_and_not_taken_for_a_log(monkeypatch, capsys):
    assert "helm repo add kuberay" in refusal("-a,b.yaml")
    assert "'absent' is not a Helm chart" in refusal("-a,b.yaml", chart="absent")
    monkeypatch.setattr(sys, "stdin", io.StringIO(VALUES))
    assert main(["check", "-"]) == 2
    assert "pass --chart kuberay/ray-cluster" in capsys.readouterr().err
    log = io.StringIO(f"Started with this config\n{VALUES}ValueError: no such column\n")
    assert [finding.line for finding in kn.check(log)] == [4]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("- a", "mine.yaml, line 1"),
        ("worker:\n\treplicas: 2", "line 2"),
        ("%{ if gpu }\na: b", "Terraform"),
    ],
)
def test_broken_values_do_not_render_the_defaults(text, words):
    Path("mine.yaml").write_text(text)
    assert words in refusal("mine.yaml", chart="-chart")


def test_a_failure_is_told_in_the_programs_words_less_secrets(helm, kubectl):
    Path("-chart/templates/cluster.yaml").write_text('{{ fail (print "bad " .Values.password) }}')
    Path("-a,b.yaml").write_text("password: correct-horse")
    message = refusal("-a,b.yaml", chart="-chart")
    assert ("bad " in message, "correct-horse" in message) == (True, False)
    Path("base/cluster.yaml").unlink()
    with pytest.raises(kn.InvalidSpec, match=r"(?s)cannot render -prod.*cluster\.yaml"):
        kn.load("-prod")


def test_kustomize_runs_no_plugin(kubectl):
    Path("base/plugin").write_text("#!/bin/sh\ntouch ran\n")
    Path("base/plugin").chmod(0o755)
    function = "{config.kubernetes.io/function: 'exec: {path: ./plugin}'}"
    generator = f"apiVersion: a/v1\nkind: A\nmetadata: {{name: a, annotations: {function}}}\n"
    Path("base/generator.yaml").write_text(generator)
    Path("base/kustomization.yaml").write_text("generators: [generator.yaml]")
    with pytest.raises(kn.InvalidSpec, match="plugins disabled"):
        kn.load("base")
    assert not list(Path().rglob("ran"))


def test_an_absent_or_slow_program_is_named(helm, monkeypatch):
    monkeypatch.setattr(render, "_TIMEOUT_SECONDS", 0)
    assert "`helm template` did not render -chart within" in refusal("-chart")
    monkeypatch.setenv("PATH", "")
    assert "helm is not on PATH" in refusal("-chart")
    assert "kubectl is not on PATH" in refusal("-prod")


def test_rendered_text_is_saved_over_none_of_its_sources(kubectl):
    spec = kn.load("base").replace_group("cpu", replicas=3)
    for name in FILES:
        for options in ({}, {"add": True}):
            with pytest.raises(kn.Error, match="Nothing was saved"):
                spec.save(name, **options)
    assert {name: Path(name).read_text() for name in FILES} == FILES
    spec.save("new.yaml")
    spec.replace_group("cpu", replicas=4).save("new.yaml")
    assert kn.load("new.yaml").group("cpu").replicas == 4


def test_an_endless_unbuffered_stream_is_refused_and_left_open():
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            self.given += len(buffer)
            assert self.given < 130 * 2**20
            buffer[:] = b"#" * len(buffer)
            return len(buffer)

    with pytest.raises(kn.InvalidSpec, match="128 MiB"):
        kn.load(stream := Endless())
    assert not stream.closed


def test_streams_are_read_and_left_open(monkeypatch):
    expected = kn.load("base/cluster.yaml")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLUSTER.encode("utf-16"))))
    assert kn.load(io.StringIO(CLUSTER)) == kn.load("-") == expected
    with Path("base/cluster.yaml").open() as stream:
        assert kn.check(stream) == kn.check("base/cluster.yaml") != []
        assert not stream.closed
    assert "base/cluster.yaml cannot be read" in refusal(stream)


def test_an_unbuffered_stream_is_read_to_its_end():
    class Pipe(io.RawIOBase):
        data = io.BytesIO(CLUSTER.encode())

        def readable(self):
            return True

        def readinto(self, buffer):
            return self.data.readinto(memoryview(buffer)[: CLUSTER.index("  workerGroupSpecs")])

    assert kn.load(Pipe()) == kn.load("base/cluster.yaml")


@pytest.mark.parametrize("name", ["base/kustomization.yaml", "-chart/Chart.yaml"])
def test_an_uploaded_main_file_asks_for_its_folder(name):
    with Path(name).open("rb") as stream, pytest.raises(kn.InvalidSpec, match="path of its folder"):
        kn.load(stream)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("a.yaml", "demo", "{{ name }}", "Jinja"),
        ("a.yaml", "demo", '"{{ name | lower }}"', "line 5, metadata.name: this is a Jinja"),
        ("a.yaml", "    # CPUs first", "{% for group in groups %}", "Jinja"),
        ("a.yaml.j2", "# The team's cluster", "{# ours #}", "Jinja"),
        ("a.yaml", "ray:2.52.0\n", "ray:{{ .Values.tag }}\n", "Helm template"),
        ("a.yaml", "demo", '{{ include "name" . }}', "Helm template"),
        ("a.yaml", "    # CPUs first", "%{ for group in groups ~}", "Terraform"),
        ("a.yaml", "replicas: 2", "replicas: ${var.workers}", "Terraform"),
        ("a.tftpl", "demo", "${name}", "Terraform"),
        ("main.tf", CLUSTER, 'resource "helm_release" "ray" {}', "Terraform"),
    ],
)
def test_a_template_is_named(name, old, new, words):
    Path(name).write_text(CLUSTER.replace(old, new))
    assert words in refusal(name)


def test_marks_that_are_meant_for_the_pod_load():
    marks = "['${HOME} {{ a }}', '{% b %} ${c[0]} %{http_code}']"
    Path("a.tftpl").write_text(CLUSTER.replace("[a, b]", marks).replace("demo", "${name}"))
    spec = kn.load("a.tftpl", values={"name": "mine"})
    assert (spec.name, "{% b %}" in spec.to_yaml()) == ("mine", True)
