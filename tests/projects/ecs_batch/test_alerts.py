"""Which events send a mail, as judged by moto's matcher of EventBridge patterns."""

import pytest
from moto.events.models import EventPattern

from gpuyard.jobs.published import CANCEL_REASON

ACCOUNT = "us-west-2:123456789012"
JOB = {"jobQueue": f"arn:aws:batch:{ACCOUNT}:job-queue/gpuyard-dev-default", "status": "FAILED"}
FAILED = JOB | {"statusReason": "Essential container in task exited"}
TASK = {"clusterArn": f"arn:aws:ecs:{ACCOUNT}:cluster/gpuyard-dev-tasks", "lastStatus": "STOPPED"}


@pytest.fixture(scope="module")
def rules(example):
    return example.program("ecs-batch").all("EventRule")


@pytest.mark.parametrize(
    ("rule", "detail", "mailed"),
    [
        ("job-failed", FAILED, True),
        ("job-failed", JOB, True),
        ("job-failed", JOB | {"statusReason": CANCEL_REASON}, False),
        ("job-failed", FAILED | {"arrayProperties": {"size": 100}}, True),
        ("job-failed", FAILED | {"arrayProperties": {"index": 0}}, False),
        ("job-failed", FAILED | {"nodeDetails": {"nodeIndex": 1}}, False),
        ("task-failed", TASK | {"stopCode": "EssentialContainerExited", "containers": {"exitCode": 1}}, True),
        ("task-failed", TASK | {"stopCode": "UserInitiated", "containers": {"exitCode": 143}}, False),
        ("task-failed", TASK | {"stopCode": "TaskFailedToStart"}, True),
    ],
)
def test_failed_run_sends_one_mail_and_a_cancelled_one_none(rules, rule, detail, mailed):
    pattern = EventPattern.load(rules[rule]["eventPattern"])
    kind = {key: pattern.get_pattern()[key][0] for key in ("source", "detail-type")}
    assert pattern.matches_event(kind | {"detail": detail}) == mailed
