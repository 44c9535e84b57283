"""Queued resources, through Google's real client."""

import os
import re
import socket
import stat
import subprocess

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core.progress import Progress
from kuberay_nb.cloud import _client, _queued_resources
from kuberay_nb.cloud._errors import QuotaExceeded, StockOut
from tests.cloud.google_server import PROJECT, Refusal, denied
from tests.cloud.tpu_api import ZONE, TpuApi

V6E = kn.Slice("v6e", "4x4")
NO_ROOM = {"code": 8, "message": f'There is no more capacity in the zone "{ZONE}"'}
QUOTA = "Quota limit 'TPUV6EPerProjectPerZoneForTPUAPI' has been exceeded. Limit: 4."


@pytest.fixture
def api(google):
    return TpuApi(google)


def ask(tpu=V6E, name="train", **more):
    return cloud.request_tpu(name, tpu, **{"project": PROJECT, "zone": ZONE, **more})


def sent(api, method):
    return [call for call in api.google.calls if call.method == method]


def test_pasted_names_lose_their_spaces(api):
    assert ask(name=" train ", zone=f"{ZONE}\n").name == "train"
    assert cloud.queued_resource("train\n", zone=f" {ZONE}", project=PROJECT).name == "train"


def test_an_outage_says_what_may_still_bill(api):
    outage = Refusal(503, "The service is unavailable.")
    request = ask()
    api.google.fail("POST", "queuedResources", outage, times=99)
    with pytest.raises(kn.Unreachable, match="may be in line, and bill later"):
        ask(name="second")
    api.google.fail("DELETE", "queuedResources", outage, times=99)
    with pytest.raises(kn.Unreachable, match="train may still be there, and bill"):
        request.delete()


def test_a_request_is_queued_followed_and_deleted_with_its_vms(api, capsys):
    request = ask()
    status = request.status()
    assert (status.state, status.billing, status.tpu) == ("waiting_for_resources", "later", V6E)
    assert status.ours
    for words in ("outside GKE", "KubeRay cannot use", "holds quota", "may start billing", "43.20"):
        assert words in repr(request)

    api.script = ["PROVISIONING", "ACTIVE"]
    api.google.fail("GET", "queuedResources/train", Refusal(500, "Internal error"))
    capsys.readouterr()
    request.wait()
    shown = capsys.readouterr().err
    assert re.search("Internal error.*in line.*getting its VMs.*is billing", shown, re.DOTALL)

    with pytest.raises(kn.Conflict, match="Too late to cancel"):
        request.cancel()
    assert not sent(api, "DELETE")
    request.delete()
    request.delete()
    assert api.deleted == ["nodes", "request"]
    assert "is deleted" in repr(request)
    with pytest.raises(kn.NotFound, match="no queued resource 'train'"):
        request.wait()


def test_every_option_reaches_google(api):
    shared = "projects/host/regions/us-east5/subnetworks/tpus"
    ask(network="vpc", subnetwork=shared, external_ips=False, reservation="mine", max_wait="90m")
    ask(kn.Slice("v5p", "4x4x16"), "big", spot=True, slices=2, max_wait=None)
    ask(kn.Slice("v5e", "2x4"), "small", service_account="tpu@x.iam.gserviceaccount.com")
    reserved, big, small = (call.body for call in sent(api, "POST"))

    node = reserved["tpu"]["nodeSpec"][0]["node"]
    assert (node["acceleratorType"], node["runtimeVersion"]) == ("v6e-16", "v2-alpha-tpuv6e")
    network = f"projects/{PROJECT}/global/networks/vpc"
    assert node["networkConfig"] == {"network": network, "subnetwork": shared}
    assert reserved["reservationName"] == f"projects/{PROJECT}/locations/{ZONE}/reservations/mine"
    assert reserved["queueingPolicy"] == {"validUntilDuration": "5400s"}

    spec = big["tpu"]["nodeSpec"][0]
    assert spec["node"]["acceleratorConfig"] == {"type": 10, "topology": "4x4x16"}
    assert spec["multisliceParams"] == {"nodeCount": 2, "nodeIdPrefix": "big"}
    assert big["spot"] == {}
    assert "queueingPolicy" not in big
    status = cloud.queued_resource("big", zone=ZONE, prices=kn.Prices(spot_discount=0.5)).status()
    assert (status.tpu.topology, status.capacity) == ("4x4x16", "spot")
    assert status.price_per_hour == pytest.approx(2 * 256 * 4.20 / 2)

    node = small["tpu"]["nodeSpec"][0]["node"]
    assert node["acceleratorType"] == "v5litepod-8"
    assert node["runtimeVersion"] == "v2-alpha-tpuv5-lite"
    assert node["networkConfig"]["enableExternalIps"]
    assert node["serviceAccount"] == {"email": "tpu@x.iam.gserviceaccount.com"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tpu": kn.Slice("tpu7x", "2x2x1")}, "does not offer tpu7x.*cloud.plan"),
        ({"tpu": kn.Slice("v6e", "2x4", machine_type="ct6e-standard-4t")}, "one host"),
        ({"tpu": "v6e-16"}, "not a Slice"),
        ({"name": "a/../b"}, "name must be"),
        ({"zone": "us-east5"}, "zone must be"),
        ({"spot": True, "reservation": "mine"}, "cannot use a reservation"),
        ({"spot": "no"}, "True or False"),
        ({"network": "vpc"}, "pass subnetwork="),
        ({"subnetwork": "projects/p/regions/us-west4/subnetworks/s"}, "regions/us-east5"),
        ({"max_wait": "soon"}, "max_wait"),
        ({"slices": 0}, "slices"),
    ],
)
def test_a_bad_request_is_never_sent(api, arguments, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        ask(**arguments)
    assert not api.google.calls


def test_the_same_cell_attaches_and_another_conflicts(api):
    ask()
    assert ask().name == "train"
    with pytest.raises(kn.Conflict, match="A different request"):
        ask(spot=True)
    api.move("train", "SUSPENDED", by="SERVICE")
    with pytest.raises(kn.Conflict, match=r"took the VMs back.*\.delete\(\)"):
        ask()
    assert len(sent(api, "POST")) == 1


@pytest.mark.parametrize("code", [500, 503])  # each is retried, and gets a 409
def test_a_lost_reply_makes_nothing_twice(api, code):
    api.google.fail("POST", "queuedResources", Refusal(code, "Try again"), after=True)
    assert ask().status().billing == "later"
    assert list(api.requests) == [(ZONE, "train")]
    request_ids = [call.query["requestId"] for call in sent(api, "POST")]
    assert request_ids == request_ids[:1] * 2


@pytest.mark.parametrize("refusal", [Refusal(500, "Try again"), denied("tpu.nodes.get")])
def test_a_request_that_cannot_be_read_back_may_bill(api, refusal):
    api.google.fail("GET", "queuedResources/train", Refusal(404, "Not found"))
    api.google.fail("GET", "queuedResources/train", refusal, times=99)
    with pytest.raises(kn.Error, match="may be in line, and bill later"):
        ask()


@pytest.mark.parametrize("call", ["wait", "delete"])
def test_the_timeout_holds_while_google_hangs(api, monkeypatch, call):
    request = ask()
    monkeypatch.setattr(_client, "_CALL_SECONDS", 3600)
    monkeypatch.setattr(_client, "_GRACE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU", url)
        with pytest.raises(kn.WaitTimeout):
            getattr(request, call)(timeout=0.1)


def test_a_request_that_google_is_slow_to_check_is_returned(api, monkeypatch):
    monkeypatch.setattr(_queued_resources, "_QUEUEING_SECONDS", 0)
    assert ask().status().state == "creating"


def test_losing_the_race_for_a_name_conflicts(api):
    api.add("train", "v6e-8", "ACTIVE")
    api.google.fail("GET", "queuedResources/train", Refusal(404, "Not found"))
    with pytest.raises(kn.Conflict, match=r"A different request.*v6e-8"):
        ask()


def test_a_missing_role_quota_and_a_stock_out_are_told_apart(api):
    api.google.fail("POST", "queuedResources", denied("tpu.nodes.create"))
    with pytest.raises(kn.Forbidden, match=r"roles/tpu\.admin"):
        ask()
    api.google.fail("POST", "queuedResources", Refusal(429, QUOTA))
    with pytest.raises(QuotaExceeded, match="TPUV6EPerProject"):
        ask()
    api.late_error = NO_ROOM
    with pytest.raises(StockOut, match=r"holds quota.*delete\(\)"):
        ask()


@pytest.mark.parametrize(
    ("error", "kind", "problem"),
    [
        (NO_ROOM, StockOut, "stockout"),
        ({"code": 8, "message": QUOTA}, QuotaExceeded, "quota"),
        ({"code": 4, "message": "The request expired"}, kn.Error, "other"),
    ],
)
def test_a_late_failure_ends_the_wait_with_its_reason(api, error, kind, problem):
    request = ask()
    api.move("train", "FAILED", error=error)
    with pytest.raises(kind, match=f"{error['message'][:15]}.*holds quota") as raised:
        request.wait()
    assert raised.type is kind
    assert (request.status().problem, request.status().billing) == (problem, "no")
    request.cancel()
    assert not api.requests


def test_a_timeout_or_interrupt_leaves_the_request_in_line(api, monkeypatch, capsys):
    request = ask()
    with pytest.raises(kn.WaitTimeout, match=r"may start billing.*Nothing was deleted"):
        request.wait(timeout=0)
    show, once = Progress.show, [KeyboardInterrupt]

    def interrupted(progress, text):
        if once:
            raise once.pop()
        show(progress, text)

    monkeypatch.setattr(Progress, "show", interrupted)
    with pytest.raises(KeyboardInterrupt):
        request.wait()
    assert "train stays" in capsys.readouterr().err
    api.script = ["ACTIVE"]
    assert request.wait().status().state == "active"


@pytest.mark.parametrize("at_once", [True, False])
def test_cancel_spares_vms_that_came_meanwhile(api, at_once):
    request = ask()
    api.script, api.refuses_at_once = ["ACTIVE"], at_once
    with pytest.raises(kn.Conflict, match="Too late to cancel"):
        request.cancel()
    assert len(sent(api, "DELETE")) == 1
    assert request.status().state == "active"


def test_delete_waits_for_provisioning_to_end(api):
    request = ask()
    api.move("train", "PROVISIONING")
    with pytest.raises(kn.WaitTimeout, match="getting its VMs"):
        request.delete(timeout=0)
    api.script = ["PROVISIONING", "ACTIVE"]
    request.delete()
    assert (len(sent(api, "DELETE")), api.deleted) == (1, ["nodes", "request"])


def test_a_request_that_outlives_its_deletion_is_not_called_deleted(api):
    request = ask()
    done = {"name": "operations/0", "done": True}
    path = "/v2/projects/{project}/locations/{zone}/queuedResources/train"
    api.google.route("DELETE", path, lambda call, **parts: done)
    with pytest.raises(kn.WaitTimeout, match="may still be there"):
        request.delete(timeout=0)
    assert len(sent(api, "DELETE")) == 1


def test_a_deletion_spares_a_later_request_of_the_same_name(api, capsys):
    request = ask()

    def delete_and_ask_again(call, **parts):
        api.add("train", "v6e-8", "ACTIVE")
        return {"name": "operations/0", "done": True}

    path = "/v2/projects/{project}/locations/{zone}/queuedResources/train"
    api.google.route("DELETE", path, delete_and_ask_again)
    request.delete(timeout=30)
    assert len(sent(api, "DELETE")) == 1
    assert "A later request has its name, and stays: train (v6e-8" in capsys.readouterr().err


@pytest.mark.parametrize("verb", ["delete", "cancel"])
def test_an_old_handle_leaves_a_later_request_of_its_name_alone(api, capsys, verb):
    old = ask()
    api.add("train", "v6e-8", "ACCEPTED")
    getattr(old, verb)()
    assert not sent(api, "DELETE")
    assert "A later request has its name, and stays" in capsys.readouterr().err
    with pytest.raises(kn.NotFound, match=r"later request .* Attach with cloud\.queued_resource"):
        old.status()
    cloud.queued_resource("train", zone=ZONE, project=PROJECT).delete()
    assert not api.requests


def test_a_lasting_refusal_to_delete_is_raised(api):
    request = ask()
    api.google.fail("DELETE", "queuedResources", Refusal(400, "Not today"))
    with pytest.raises(kn.InvalidSpec, match="Not today"):
        request.delete()


@pytest.mark.filterwarnings("ignore:Unrecognized State")
def test_listing_covers_every_page_and_zone(api):
    empty = cloud.queued_resources(project=PROJECT)
    ask()
    api.add("old", "v2-8", "ACTIVE", zone="us-central1-b")
    api.add("cheap", "v5litepod-4", "SUSPENDED", spot={})
    api.add("novel", "v6e-4", 42)
    api.unreachable = [f"projects/{PROJECT}/locations/europe-west4-a"]
    with pytest.warns(UserWarning, match="could not reach europe-west4-a"):
        frame = cloud.queued_resources(project=PROJECT)
    assert frame[["name", "state", "capacity", "billing", "ours"]].to_numpy().tolist() == [
        ["old", "active", "on-demand", "now", False],
        ["cheap", "suspended", "spot", "no", False],
        ["novel", "unknown", "on-demand", "later", False],
        ["train", "waiting_for_resources", "on-demand", "later", True],
    ]
    assert frame.price_per_hour.isna().tolist() == [True, False, False, False]
    assert list(empty) == list(frame)
    api.unreachable = []
    assert cloud.queued_resources(zone="us-central1-b").name.tolist() == ["old"]


def test_ray_commands_run_in_a_shell_and_never_show_the_token(api, tmp_path):
    request = ask(kn.Slice("v5p", "2x2x2"), slices=2, external_ips=False)
    with pytest.raises(kn.Conflict, match="Only an active request"):
        request.ray_commands()
    api.move("train", "ACTIVE")
    lines = request.ray_commands(ray_version="2.61")
    assert all("--internal-ip" in line for line in lines[1:])

    # gcloud's stand-in hands the command to a second shell, as ssh does.
    tools = tmp_path / "my home" / ".local/bin"
    tools.mkdir(parents=True)
    for name, script in {
        "gcloud": 'for last; do :; done; if [ "$4" = scp ]; then test -s "$5" && echo "$6"; '
        'else printf "%s %s " "$5" "$8"; sh -c "${last#--command=}"; fi',
        "python3": 'echo "$4"',
        "ray": 'echo "$RAY_AUTH_MODE $*"',
    }.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o700)
    env = {"HOME": str(tools.parents[1]), "PATH": f"{tools}:{os.environ['PATH']}"}
    ran = subprocess.run(
        ["sh", "-exc", "\n".join(lines)], env=env, capture_output=True, text=True, check=True
    )
    assert ran.stdout.splitlines() == [
        "train-0 --worker=all ray[default]==2.61.0",
        "train-0:.ray/auth_token",
        "train-1 --worker=all ray[default]==2.61.0",
        "train-1:.ray/auth_token",
        "train-0 --worker=0 token start --head --port=6379",
        "train-0 --worker=1 token start --address=10.0.0.9:6379",
        "train-1 --worker=all token start --address=10.0.0.9:6379",
    ]
    (token,) = (tools.parents[1] / ".ray").iterdir()
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert len(secret := token.read_text().strip()) == 64
    assert secret not in ran.stdout + ran.stderr


@pytest.mark.parametrize(("topology", "workers"), [("2x4", ["0"]), ("4x4", ["0", "1-3"])])
def test_each_host_starts_ray_once(api, topology, workers):
    request = ask(kn.Slice("v6e", topology))
    api.move("train", "ACTIVE")
    text = "\n".join(request.ray_commands())
    assert re.findall(r"--worker=(\S+) --command=.*ray start", text) == workers
    assert "--internal-ip" not in text
