import json
import threading
import time
from dataclasses import replace
from unittest.mock import Mock

import ipywidgets
import pytest
from msgspec.structs import replace as changed

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.records import Source
from kuberay_widgets import _browser
from kuberay_widgets._dashboard import board, jobs, log
from tests.support.waiting import eventually
from tests.views.page import having, parse, text
from tests.views.states import (
    MARKUP,
    FedCluster,
    OneJob,
    cut_off,
    event,
    running,
    stuck,
    working,
    write_recording,
)
from tests.widgets.looking import field, open_tab, panes, parts, shown

pytestmark = pytest.mark.usefixtures("unthrottled")


@pytest.fixture
def cluster():
    return FedCluster(stuck())


@pytest.fixture
def dashboard(cluster):
    dashboard = kw.Dashboard(cluster)
    yield dashboard
    dashboard.close()


def shows(widget, piece):
    return eventually(lambda: piece in shown(widget))


def click(dashboard, **data):
    """What the handler in the page does."""
    [box] = [part for part in parts(dashboard) if "krn-relay" in part._dom_classes]
    box.value = json.dumps(data)


def test_it_follows_the_feed(cluster, dashboard):
    assert 'data-finding="no-matching-nodes"' in shown(dashboard)
    cluster.push(running())
    assert shown(dashboard).count('data-status="Running"') == 5
    shows(dashboard, 'data-finding="volume-filling"')
    assert "no-matching-nodes" not in shown(dashboard)


def test_the_table_and_the_picture_of_a_small_cluster_change_together(cluster, dashboard):
    dashboard._updates.pause()
    dashboard._board.show(running())
    assert shown(dashboard).count('data-busy="true"') == 16
    assert len(having(shown(dashboard), "data-status", "Running")) == 5


def test_only_the_panel_that_changed_is_sent(cluster, dashboard):
    sent = []
    for pane in panes(dashboard):
        pane.observe(lambda change: sent.append(change["new"]), "value")
    cluster.push(replace(cluster.state, time=cluster.state.time + 5))
    cluster.push(replace(cluster.state, events=(event("p", "Pulled", "done"),)))
    shows(dashboard, "Pulled")
    assert len(sent) == 1
    assert 'data-event="Pulled"' in sent[0]


def test_it_pauses_with_no_view_resumes_with_one_and_stops_at_close(cluster, dashboard):
    for views, subscribers in [(1, 1), (2, 1), (0, 0), (1, 1)]:
        dashboard._view_count = views
        assert len(cluster.subscribers) == subscribers
    dashboard.close()
    dashboard._view_count = 2
    assert cluster.subscribers == []


def test_a_panel_that_fails_shows_a_banner_and_spares_the_rest(cluster, dashboard):
    cluster.push(replace(running(), events=(None,)))
    shows(dashboard, "Could not draw the events panel")
    eventually(lambda: shown(dashboard).count('data-busy="true"') == 16)
    cluster.push(running())
    eventually(lambda: "Could not" not in shown(dashboard))


def test_a_hidden_tab_is_sent_when_it_is_opened_or_may_have_been(cluster, dashboard, monkeypatch):
    dashboard._updates.pause()
    monkeypatch.setattr(board, "_HIDDEN_SECONDS", 3600)
    monkeypatch.setattr(board, "cell_is_running", lambda: False)
    dashboard._board.show(running())
    dashboard._tick()
    assert 'data-busy="true"' in shown(dashboard)
    assert not having(shown(dashboard), "data-spill-pod")
    open_tab(dashboard, "Spilling")
    shows(dashboard, "data-spill-pod")
    assert "data-series" not in shown(dashboard)
    monkeypatch.setattr(board, "cell_is_running", lambda: True)
    dashboard._tick()
    assert "data-series" in shown(dashboard)


@pytest.mark.parametrize("tab", ["Pod: head", "Logs"])
def test_a_log_that_was_left_is_followed_while_a_cell_runs(cluster, dashboard, monkeypatch, tab):
    cluster.controls.submissions = list
    open_tab(dashboard, tab)
    shows(dashboard, "Log of demo-head")
    open_tab(dashboard, "Overview")
    for module in (board, jobs):
        monkeypatch.setattr(module, "cell_is_running", lambda: True)
    cluster.logs = lambda *_pod, **_options: "A later line"
    shows(dashboard, "A later line")


def test_a_suspended_cluster_awaits_no_readings(cluster, dashboard):
    assert "No readings yet" in shown(dashboard._board._panels["series"])
    cluster.push(replace(stuck(), phase="suspended", pods=()))
    shows(dashboard._board._panels["series"], "suspended")


def test_the_fallback_is_the_state_at_display_with_a_stable_text(cluster, dashboard):
    cluster.push(running())
    bundle = dashboard._repr_mimebundle_()
    assert bundle["text/plain"] == "Dashboard('demo')"
    assert bundle["text/html"].count('data-status="Running"') == 5


def test_something_other_than_a_cluster_is_refused():
    with pytest.raises(InvalidSpec, match=r"k8s\.cluster\(name\)"):
        kw.Dashboard("demo")


def test_a_click_opens_a_chips_history_events_and_masked_log_as_text(cluster, dashboard):
    state = running()
    pod = state.pods[2].name
    cluster.push(replace(state, events=(event(pod, MARKUP, MARKUP), event("other", "Far", "x"))))
    click(dashboard, inspect=pod, chip="3")
    shows(dashboard, f"Log of {pod}")
    inspector = open_tab(dashboard, f"Pod: {pod[-5:]}")
    assert "TensorCore use of chip 3" in shown(inspector)
    assert [row.get("data-event") for row in having(shown(inspector), "data-event")] == [MARKUP]
    [log] = having(shown(inspector), "role", "log")
    assert text(log) == f"Log of {pod}\nHF_TOKEN=<hidden>\n{MARKUP}"
    assert parse(shown(dashboard)).find(".//em") is None

    field(inspector, "Run").value = True
    shows(inspector, "Earlier log")
    field(inspector, "Container").value = "absent"
    shows(inspector, "has no container absent")
    assert "Earlier log" not in shown(inspector)


def test_an_error_goes_when_the_cluster_changes_or_the_user_moves_on(
    cluster, dashboard, monkeypatch
):
    monkeypatch.setattr(board, "READING_SECONDS", 0)
    dashboard._tick()
    field(dashboard, "Suspend…").click()
    shows(dashboard, "allows no plan_suspension")
    field(dashboard, "Delete…").click()
    shows(dashboard, "allows no read_spec")
    dashboard._tick()
    assert "allows no read_spec" in shown(dashboard)
    assert "plan_suspension" not in shown(dashboard)
    cluster.push(running())
    eventually(lambda: "allows no" not in shown(dashboard))


def test_logs_and_stacks_are_read_only_for_their_tab_and_not_in_an_outage(cluster, dashboard):
    cluster.controls = job = OneJob(3)
    cluster.push(working())
    dashboard._tick()
    assert "data-job=" not in shown(dashboard)
    click(dashboard, openJob="train-1")
    shows(dashboard, "step 2 loss")
    assert job.stacks_read == 0
    open_tab(dashboard, "Stacks")
    shows(dashboard, "train.py:12")
    dashboard._tick()
    assert job.stacks_read == 1
    cluster.push(cut_off(working()))
    field(dashboard, "Read again").click()
    dashboard._tick()
    assert "Reading its stacks" not in shown(dashboard)
    cluster.push(working())
    eventually(lambda: job.stacks_read == 2)


def test_no_caption_names_a_call_where_a_click_will_do(cluster, dashboard):
    cluster.controls = job = OneJob(3)
    [first] = job.submissions()
    job.submissions = lambda: [replace(first, id=f"job-{n}") for n in range(11)]
    job.stacks = Mock(side_effect=kn.Error("It gave none. In Python, diagnose() says why."))
    cluster.push(working(slices=12))
    for tab, proof in (
        ("Overview", "Click a slice"),
        ("Usage", "most pressed come first"),
        ("Jobs", "has all 11"),
        ("Logs", "3 lines."),
        ("Stacks", "It gave none."),
    ):
        page = open_tab(dashboard, tab)
        shows(page, proof)
        assert "()" not in shown(page)


def test_the_stacks_of_a_job_on_the_head_say_where_host_0_is(cluster, dashboard):
    cluster.controls = OneJob(3)
    shows(open_tab(dashboard, "Stacks"), "Host 0 is the head")


def test_a_long_log_keeps_its_last_lines_in_order_in_a_few_panes(monkeypatch):
    monkeypatch.setattr(log, "_BLOCKS", 3)
    job, view = OneJob(0), log.LogView()
    view.follow(log.Log("logs()", lambda tail: job.logs(host=None, tail=tail)))
    for job.lines in range(400, 2001, 400):
        eventually(lambda: view.tick() or f"step {job.lines - 1} " in shown(view))
    ring = sorted(view._ring.children, key=lambda pane: int(pane.layout.order))
    lines = [line for pane in ring for line in text(pane.value).split("\n")]
    assert lines == [f"step {number} loss" for number in range(1250, 2000)]
    view.close()


def test_a_slow_log_does_not_land_under_the_next_pod(cluster, dashboard):
    first, second = (pod.name for pod in cluster.state.pods[:2])
    release, slow = threading.Event(), []

    def logs(pod, **_options):
        if pod == first:
            slow.append(threading.current_thread())
            release.wait()
        return f"Log of {pod}"

    cluster.logs = logs
    for pod in (first, second):
        click(dashboard, inspect=pod)
    shows(dashboard, f"Log of {second}")
    [thread] = eventually(lambda: slow)
    release.set()
    thread.join()
    assert f"Log of {first}" not in shown(dashboard)


def test_buttons_alone_filter_page_and_reach_a_pod(cluster, dashboard):
    state = running("v6e-16x16", slices=2, ticks=2)
    cluster.push(state)
    field(dashboard, "Filter").value = "tpu/1"
    pods = dashboard._board._panels["pods"]
    shows(pods, "1 of 6")
    field(pods, "Previous").click()
    shows(pods, "6 of 6")
    assert len(having(shown(pods), "data-pod")) == 10
    for pod in state.pods[65:67]:
        field(dashboard, "Next Pod").click()
        assert having(shown(dashboard), "data-inspected", pod.name)
    field(dashboard, "Filter").value = "nothing-like-it"
    shows(pods, "No Pods match the filter")


def test_readings_turn_stale_with_no_new_state(cluster, dashboard, monkeypatch):
    now = time.time()
    cluster.push(replace(running(), sources={"tpu": Source(name="Ray", time=now)}))
    shows(dashboard, 'data-stale="false"')
    monkeypatch.setattr(time, "time", lambda: now + 600)
    shows(dashboard, "Ray, 10 min old")
    shows(dashboard, "Nothing new has arrived")


def test_a_silent_browser_pauses_it_only_while_the_kernel_is_idle(cluster, dashboard, monkeypatch):
    asked, idle = [], []
    monkeypatch.setattr(_browser, "cell_is_running", lambda: asked.append(1) or not idle)
    monkeypatch.setattr(_browser, "ANSWER_TIMEOUT", 0)
    monkeypatch.setattr(_browser, "ASK_SECONDS", 0)
    eventually(lambda: len(asked) > 3)
    assert cluster.subscribers
    idle.append(True)
    eventually(lambda: not cluster.subscribers)

    idle.clear()
    [beacon] = dashboard._updates._presence.children
    beacon._view_count = 1
    assert cluster.subscribers


def test_resizing_opens_the_planner_with_the_measured_peak(cluster, dashboard):
    resize = field(dashboard, "Resize from this run")
    resize.click()
    shows(dashboard, "There is no peak")
    cluster.push(running())
    resize.click()
    [planner] = eventually(lambda: [p for p in parts(dashboard) if isinstance(p, kw.SpillPlanner)])
    peak = max(reading.volume_used_bytes for reading in cluster.state.spill.values())
    assert peak <= planner.plan.live_bytes_per_pod < peak * 1.002
    assert planner.plan.pods == 4
    assert "only a lower bound: only the live objects" in shown(dashboard)


def test_a_pod_change_sends_no_more_for_a_larger_cluster():
    def bytes_sent(slices):
        state = running(slices=slices, ticks=2)
        cluster, sent = FedCluster(state), []
        dashboard = kw.Dashboard(cluster)
        dashboard._updates.pause()
        for pane in panes(dashboard):
            pane.observe(lambda change: sent.append(len(change["new"])), "value")
        failed = changed(state.pods[-1], status="Error", ready=False)
        dashboard._board.show(replace(state, pods=(*state.pods[:-1], failed)))
        dashboard._board._draw_all()
        assert 'data-status="Error"' in shown(dashboard)
        dashboard.close()
        return sum(sent)

    assert bytes_sent(250) < 1.05 * bytes_sent(25)


def test_a_recording_has_a_slider_that_marks_gaps_and_plays(tmp_path):
    dashboard = kw.Dashboard(kn.replay(write_recording(tmp_path / "run.db")))
    restarted = 'title="3 restarts"'
    assert restarted in shown(dashboard)
    assert len(having(shown(dashboard), "data-gap")) == 1
    slider = field(dashboard, "Time")
    slider.value = 280
    shows(dashboard, "Nothing was recorded")
    assert restarted not in shown(dashboard)
    assert "No current readings to judge" in shown(dashboard)
    assert "Only a running cluster has logs" in shown(dashboard)

    slider.value = slider.max - 5
    eventually(lambda: "Nothing was recorded" not in shown(dashboard))
    assert restarted not in shown(dashboard)
    play = field(dashboard, "Play")
    play.click()
    shows(dashboard, restarted)
    eventually(lambda: play.description == "Play")
    assert slider.value == slider.max
    assert not having(shown(dashboard), "role", "alert")
    dashboard.close()


def test_closing_leaves_no_widget_and_no_thread(cluster):
    opened, threads = [], set(threading.enumerate())
    ipywidgets.Widget.on_widget_constructed(opened.append)
    try:
        dashboard = kw.Dashboard(cluster)
    finally:
        ipywidgets.Widget.on_widget_constructed(None)
    dashboard.close()
    assert opened
    assert [widget for widget in opened if widget.comm is not None] == []
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_a_deleted_cluster_is_not_taken_for_a_later_one_of_its_name(cluster, dashboard):
    assert "later one" not in shown(dashboard)
    cluster.push(replace(running(), phase="deleted", pods=(), spill={}, chips={}))
    shows(dashboard, "To see a later one of its name")
