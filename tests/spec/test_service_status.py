"""A RayService's state, from what KubeRay reports."""

import pytest

from kuberay_nb._spec.service_status import service_status


def side(cluster, state=None):
    application = {"status": state, "message": "Traceback\nImportError"}
    return {"rayClusterName": cluster, "applicationStatuses": {"a": application} if state else {}}


@pytest.mark.parametrize(
    ("active", "pending", "ready", "state", "words"),
    [
        (None, None, "False", "starting", "to create a cluster"),
        (None, side("new"), "False", "starting", "Waiting for Ray Serve on new"),
        (side("old", "RUNNING"), None, "True", "running", "Every application"),
        (side("old", "RUNNING"), None, "False", "unhealthy", "No Pod of old"),
        (side("old", "DEPLOYING"), None, "True", "updating", "'a' is DEPLOYING"),
        (side("old", "RUNNING"), side("new"), "True", "upgrading", "old takes the requests"),
        (side("old", "UNHEALTHY"), side("new"), "True", "unhealthy", "new is being built"),
        (
            *(side("old", "RUNNING"), side("new", "DEPLOY_FAILED"), "True"),
            *("failed", "old still takes the requests"),
        ),
    ],
)
def test_the_state_comes_with_its_reason(active, pending, ready, state, words):
    conditions = [{"type": "Ready", "status": ready}]
    sides = {"activeServiceStatus": active, "pendingServiceStatus": pending}
    status = service_status({"status": {**sides, "conditions": conditions}})
    assert (status.state, words in status.message) == (state, True)
