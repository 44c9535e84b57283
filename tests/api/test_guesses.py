"""What users are likely to try either works, or says what does."""

import copy
import inspect
import re

import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._core.guesses import Discoverable
from tests.api.test_outages import HEAD, cluster, k8s, server  # noqa: F401
from tests.api.test_rayjob_log import failed_job

# ruff: noqa: F811 - fixtures are imported


def test_a_handle_lists_its_public_names_only(server, k8s, cluster):
    job = failed_job(server, k8s, "")
    for handle, name in [(k8s, "launch"), (cluster, "pods"), (job, "diagnose"), (kn, "connect")]:
        assert name in dir(handle)
        assert not [name for name in dir(handle) if name.startswith("_")]


def test_a_missing_attribute_points_the_way(server, k8s, cluster):
    for handle, guess, advice in [
        (cluster, "status", r"pods\(\).*wait\(\).*diagnose\(\)"),
        (cluster, "sumbit", "Did you mean 'submit'"),
        (cluster, "xyzzy", "Choose from add_source, apply"),
        (k8s, "lunch", "Did you mean 'launch'"),
        (failed_job(server, k8s, ""), "pods", r"\.cluster\.pods\(\)"),
        (kn, "Clusterspec", "Did you mean 'ClusterSpec'"),
    ]:
        with pytest.raises(AttributeError, match=advice):
            getattr(handle, guess)


@pytest.mark.parametrize("name", kw.__all__)
def test_a_widget_is_not_in_kn_and_says_where_it_is(name):
    with pytest.raises(AttributeError, match=f"import kuberay_widgets as kw, then kw.{name}"):
        getattr(kn, name)


def test_a_fault_inside_a_property_is_not_taken_for_a_guess():
    class Broken(Discoverable):
        @property
        def name(self):
            return "".nmae

    with pytest.raises(AttributeError, match="'str' object has no attribute 'nmae'"):
        _ = copy.copy(Broken()).name


@pytest.mark.parametrize(
    ("keyword", "advice"),
    [("env", 'runtime_env={"env_vars": '), ("workingdir", "Did you mean 'working_dir'")],
)
def test_an_unknown_keyword_of_submit_points_the_way(cluster, keyword, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        cluster.submit("true", **{keyword: {"A": "1"}})
    assert keyword not in inspect.signature(cluster.submit).parameters


def test_head_stands_for_the_head_pod_in_logs(server, cluster, capsys):
    pod = {**HEAD, "metadata": {**HEAD["metadata"], "name": "demo-head-x7k2p"}}
    server.pods = [pod]
    server.answers["/pods/demo-head-x7k2p"] = 200, {"spec": {"containers": [{"name": "ray"}]}}
    server.answers["/pods/demo-head-x7k2p/log"] = 200, b"Ray runtime started.\n"
    assert cluster.logs("head") == "Ray runtime started.\n"
    cluster.follow_logs("head")
    assert capsys.readouterr().out == "Ray runtime started.\n"


def test_the_log_of_a_head_that_is_not_there_says_so(server, cluster):
    server.pods = []
    with pytest.raises(kn.NotFound, match="no head Pod"):
        cluster.logs("head")
