from kuberay_nb._core.errors import Unreachable
from kuberay_nb._core.records import JobSpan
from kuberay_nb._monitor.job_spans import MAX_JOBS, JobSpans, merged
from kuberay_nb._views.charts import timeline


def listed(name, status, start, end=None, **more):
    times = {"start_time": start * 1000, "end_time": end and end * 1000}
    return {"submission_id": name, "status": status, "entrypoint": "python a.py", **times, **more}


def test_jobs_outlive_their_head_and_one_that_it_took_along_ends_where_it_was_seen(cluster):
    jobs = JobSpans(cluster.store, cluster.poller._ray)

    def spans(answer):
        cluster.answers["/api/jobs"] = answer
        jobs.poll()
        return [(job.id, job.status, job.ended) for job in cluster.store.state.jobs]

    cluster.poll()
    first = [listed("b", "RUNNING", 30), listed("a", "FAILED", 10, 20)]
    assert spans((200, first)) == [("a", "FAILED", 20), ("b", "RUNNING", None)]
    seen = jobs._listed_at
    assert spans((503, b"away")) == [("a", "FAILED", 20), ("b", "UNKNOWN", seen)]
    assert "Jobs could not be listed. Ray answered 503" in timeline(cluster.store.state).note
    assert spans((200, [listed("b", "RUNNING", 50)]))[1:] == [
        ("b", "LOST", seen),
        ("b", "RUNNING", None),
    ]
    assert "jobs" not in cluster.store.state.missing


def test_jobs_are_listed_seldom_and_never_by_a_round_of_readings(cluster):
    secret = {
        "entrypoint": "run s3cr3t-value",
        "runtime_env": {"env_vars": {"HF_TOKEN": "s3cr3t-value"}},
    }
    cluster.answers["/api/jobs"] = 200, [listed("a", "RUNNING", 1, **secret)]
    cluster.poll()
    assert cluster.times_asked("/api/jobs") == 0
    jobs = JobSpans(cluster.store, cluster.poller._ray)
    assert min(jobs.poll_if_due() for _ in range(3)) > 5
    assert cluster.times_asked("/api/jobs") == 1
    assert cluster.store.state.jobs[0].command == "run <hidden>"


def test_the_bound_drops_old_jobs_but_not_one_that_runs():
    def span(n):
        return JobSpan(id=str(n), command="", status="", started=n, ended=n + 1 if n else None)

    kept = merged((), map(span, range(MAX_JOBS + 50)), last_seen=0)
    assert [job.started for job in kept] == [0, *range(51, MAX_JOBS + 50)]


def test_an_outage_that_has_ended_holds_back_neither_jobs_nor_readings(cluster):
    cluster.answers["/api/jobs"] = 200, [listed("a", "RUNNING", 1)]
    jobs, poller = JobSpans(cluster.store, cluster.poller._ray), cluster.poller
    for throttle in (jobs._throttle, poller._failures):
        throttle.record(60)  # a request that hung
    cluster.store.pods.set_error(Unreachable("It went silent."))
    assert jobs.poll_if_due() < 5
    assert cluster.times_asked("/api/jobs") == 0
    poller.poll_if_due()
    cluster.store.pods.set_error(None)
    jobs.poll_if_due()
    assert cluster.store.state.jobs
    assert cluster.store.state.spill
