"""What `yard destroy` finds before it deletes anything. AWS is moto, and gcloud is a script."""

import os
from types import SimpleNamespace

import pytest

from gpuyard.changes.state import State
from gpuyard.changes.steps import Step
from gpuyard.settings.environment import Aws
from support.accounts import REGION, mocked_account
from yard.deploy import inventory
from yard.deploy.engine.results import StackResult, Status

GCS = "gcp:storage/bucket:Bucket"


def taken(kind, outputs, downstream=(), **variables):
    urn = f"urn:pulumi:dev::p::{kind}::x"
    environment = SimpleNamespace(aws=Aws(account="123456789012", region=REGION))
    target = SimpleNamespace(
        environment=environment, variables=os.environ | variables, simulated=None, yard_command=lambda *_: "yard"
    )
    stacks = {"p": [{"type": kind, "urn": urn, "outputs": outputs}], "downstream": list(downstream)}
    results = [
        StackResult(name, steps=[Step("delete", each["type"], each["urn"]) for each in resources])
        for name, resources in stacks.items()
    ]
    inventory.take(SimpleNamespace(target=target, state=lambda name: State(stacks[name])), results)
    result = results[0]
    return result.status, " ".join([*result.errors, *result.notes])


@pytest.fixture
def account(monkeypatch):
    with mocked_account(monkeypatch) as session:
        yield session


def test_bucket_that_looks_empty_and_has_versions_stops_a_destroy_unless_it_is_forced(account):
    s3, kind, bucket = account.client("s3"), "aws:s3/bucket:Bucket", {"Bucket": "data"}
    assert taken(kind, {"bucket": "data"}) == (Status.OK, "")
    s3.create_bucket(**bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
    s3.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    assert taken(kind, {"bucket": "data"}) == (Status.OK, "")
    s3.put_object(**bucket, Key="a", Body=b"a")
    s3.delete_object(**bucket, Key="a")
    status, said = taken(kind, {"bucket": "data"})
    assert (status, "2 object versions, which would stop" in said) == (Status.REFUSED, True)
    forced = taken(kind, {"bucket": "data", "forceDestroy": True})
    assert forced == (Status.OK, "aws.s3.Bucket x takes 2 object versions with it.")


def test_object_that_the_same_destroy_deletes_stops_nothing(account):
    s3, kind, bucket = account.client("s3"), "aws:s3/bucket:Bucket", {"Bucket": "code"}
    s3.create_bucket(**bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
    s3.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    for release in (b"1", b"2"):
        s3.put_object(**bucket, Key="launcher", Body=release)
    launcher = {
        "type": "aws:s3/bucketObjectv2:BucketObjectv2",
        "urn": "urn:pulumi:dev::downstream::aws:s3/bucketObjectv2:BucketObjectv2::launcher",
        "outputs": {"bucket": "code", "key": "launcher"},
    }
    assert taken(kind, {"bucket": "code"}, [launcher]) == (Status.OK, "")
    assert taken(kind, {"bucket": "code"}, [launcher | {"retainOnDelete": True}])[0] is Status.REFUSED
    s3.put_object(**bucket, Key="vision/code.tar", Body=b"a")
    assert "has 1 object version," in taken(kind, {"bucket": "code"}, [launcher])[1]


def test_waiting_messages_are_listed_and_stop_nothing(account):
    url = account.client("sqs").create_queue(QueueName="backlog")["QueueUrl"]
    account.client("sqs").send_message(QueueUrl=url, MessageBody="train")
    assert taken("aws:sqs/queue:Queue", {"url": url}) == (Status.OK, "aws.sqs.Queue x takes 1 message with it.")


def test_batch_jobs_that_have_not_ended_are_named(monkeypatch):
    jobs = {"RUNNING": ["train-a"], "RUNNABLE": ["train-b"], "SUCCEEDED": ["old"]}

    def listed(_, service, operation, key, *, jobQueue, jobStatus):
        return [{"jobName": name} for name in jobs.get(jobStatus, ())]

    monkeypatch.setattr(inventory.Account, "all", listed)
    assert "2 running or waiting jobs (train-b, train-a)" in taken("aws:batch/jobQueue:JobQueue", {"arn": "a"})[1]


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ('[ "$4" = "gs://data/**" ] && echo "[{}]"', Status.REFUSED, "1 object version, which would stop"),
        ("echo 'ERROR: not signed in' >&2; exit 1", Status.OK, "What x may hold isn't known. ERROR: not signed in"),
        (None, Status.OK, "gcloud isn't on PATH"),
    ],
)
def test_google_bucket_is_asked_about_through_gcloud_or_said_to_be_unknown(tmp_path, script, status, words):
    if script:
        (tmp_path / "gcloud").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "gcloud").chmod(0o755)
    found, said = taken(GCS, {"name": "data"}, PATH=str(tmp_path))
    assert (found, words in said) == (status, True), said


def test_clouds_own_deletion_protection_stops_a_destroy():
    assert taken("gcp:container/cluster:Cluster", {"deletionProtection": True})[0] is Status.REFUSED
