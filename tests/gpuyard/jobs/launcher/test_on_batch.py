"""The launcher as Batch starts it, on the sandbox's hosts."""

import json
import os
import shutil

import pytest

from gpuyard.jobs import packaged_launcher
from gpuyard.jobs.launcher.common import BAD_HOST, RECLAIMED
from gpuyard.jobs.launcher.reports import STREAM
from gpuyard.jobs.launcher.s3 import PART_BYTES
from support.hosts import REGION, bare_hosts
from support.kube import eventually

pytestmark = [pytest.mark.slow, pytest.mark.waits]

RULES = [
    {"onStatusReason": "Host EC2*", "action": "RETRY"},
    {"onExitCode": str(RECLAIMED), "action": "RETRY"},
    {"onExitCode": str(BAD_HOST), "action": "RETRY"},
    {"onReason": "*", "action": "EXIT"},
]
SHOW = 'cd $CHECKPOINT_DIR; [ $AWS_BATCH_JOB_ATTEMPT = 1 ] || { echo "found $(cat $(ls) </dev/null | xargs)"; exit; }'
WAIT = "echo up; while :; do sleep 0.1; done"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with bare_hosts(tmp_path_factory.mktemp("repo")) as hosts:
        hosts.s3.create_bucket(Bucket="store", CreateBucketConfiguration={"LocationConstraint": REGION})
        hosts.s3.put_bucket_versioning(Bucket="store", VersioningConfiguration={"Status": "Enabled"})
        hosts.s3.put_object(Bucket="store", Key=packaged_launcher.S3_KEY, Body=packaged_launcher.program())
        yield hosts


def launch(hosts, name, script, nodes=None, memory=256, **variables):
    given = packaged_launcher.variables_on_aws(REGION, "store", "s3://store/job", on_hosts=True, stop_seconds=120)
    given |= {"CHECKPOINT_URI": f"s3://store/{name}", **variables}
    container = {
        "command": [*packaged_launcher.words_on_aws(), "sh", "-c", script],
        "environment": [{"name": key, "value": str(value)} for key, value in given.items()],
        "resourceRequirements": [{"type": "VCPU", "value": "1"}, {"type": "MEMORY", "value": str(memory)}],
        "volumes": [{"name": "scratch"}, {"name": "notices", "host": {"sourcePath": packaged_launcher.HOST_NOTICES}}],
        "mountPoints": [
            {"sourceVolume": "scratch", "containerPath": packaged_launcher.SCRATCH},
            {"sourceVolume": "notices", "containerPath": packaged_launcher.NOTICES, "readOnly": True},
        ],
    }
    return hosts.submit(name, container, nodes, {"retryStrategy": {"attempts": 3, "evaluateOnExit": RULES}})


def manifest(hosts, name):
    try:
        return json.load(hosts.s3.get_object(Bucket="store", Key=f"{name}/.gpuyard/worker-0.json")["Body"])["files"]
    except hosts.s3.exceptions.NoSuchKey:
        return {}


def codes(hosts, job):
    return [each["container"].get("exitCode") for each in hosts.ending(job)["attempts"]]


def found(hosts, job):
    assert hosts.ending(job)["status"] == "SUCCEEDED", hosts.lines(job)
    return [line.removeprefix("found ") for line in hosts.lines(job) if line.startswith("found")]


@pytest.mark.parametrize("code", [0, 1])
def test_job_saves_on_the_notice_and_starts_again_whatever_it_exits_with(hosts, code):
    job = launch(hosts, f"saver{code}", f"{SHOW}; trap 'sleep 1; echo saved > state; exit {code}' TERM; {WAIT}")
    hosts.says(job, "up")
    hosts.reclaim(f"saver{code}")
    assert (found(hosts, job), codes(hosts, job)) == (["saved"], [RECLAIMED, 0])


def test_program_under_a_shell_that_dies_at_once_still_gets_its_time_to_save(hosts):
    job = launch(hosts, "nested", f"{SHOW}; (trap 'sleep 1; echo saved > state; exit' TERM; {WAIT}); true")
    hosts.says(job, "up")
    hosts.reclaim("nested")
    assert found(hosts, job) == ["saved"]


def test_host_that_vanishes_in_the_middle_of_a_save_leaves_the_checkpoint_before(hosts, tmp_path):
    first = f"echo 1 > model; echo 1 > optimizer; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    job = launch(hosts, "halved", f"{SHOW}; {first}; echo 2 > model; exec 3> optimizer; sleep 7; {WAIT}")
    eventually(lambda: manifest(hosts, "halved"))
    (tmp_path / "go").touch()
    hosts.says(job, "up")
    # As a copy that was cut off would leave it.
    hosts.s3.put_object(Bucket="store", Key="halved/model", Body=b"3")
    hosts.reclaim("halved", notice=0)
    assert found(hosts, job) == ["1 1"]


@pytest.mark.parametrize("handler", ["-", "''"], ids=["dies", "outlasts-the-grace"])
def test_save_that_the_stop_cuts_off_is_not_kept(hosts, handler):
    name = f"cut{len(handler)}"
    job = launch(
        hosts, name, f"{SHOW}; trap {handler} TERM; exec 3> model; echo half >&3; {WAIT}", GPUYARD_GRACE_SECONDS=2
    )
    hosts.says(job, "up")
    hosts.reclaim(name)
    assert found(hosts, job) == [""]


def test_trainer_that_never_stops_saving_or_logging_is_copied_all_the_same(hosts):
    script = "cd $CHECKPOINT_DIR; exec 3> train.log; while :; do date +%N | tee new >&3; mv new last; sleep 0.2; done"
    job = launch(hosts, "restless", script)
    assert eventually(lambda: manifest(hosts, "restless")).keys() == {"last", "train.log"}
    hosts.batch.terminate_job(jobId=job, reason="Enough")
    assert len(hosts.ending(job)["attempts"]) == 1


def test_later_run_gets_names_links_times_and_large_files_as_they_were(hosts):
    listing = "find . ! -type d -printf '%p %l\\n' | sort | xargs -d'\\n'; stat -c %Y 'a b'/*; cat large | md5sum"
    large = f"head -c {PART_BYTES + 5} /dev/urandom > large"
    make = f"mkdir 'a b'; touch -d @1234 'a b/é+&?%'; ln -s 'a b' last; {large}"
    first = launch(hosts, "exact", f"cd $CHECKPOINT_DIR; {make}; {listing}")
    assert codes(hosts, first) == [0]
    second = launch(hosts, "again", f"cd $CHECKPOINT_DIR; {listing}; rm large", CHECKPOINT_URI="s3://store/exact")
    assert codes(hosts, second) == [0]
    assert hosts.lines(second)[1:] == hosts.lines(first)
    assert "large" not in manifest(hosts, "exact")


def test_own_failure_uses_retries_in_place_and_never_passes_for_a_reclaim(hosts):
    job = launch(hosts, "buggy", f"echo try; exit {RECLAIMED}", GPUYARD_RETRIES=2, GPUYARD_TIMEOUT=600)
    assert (codes(hosts, job), hosts.lines(job).count("try")) == ([1], 3)


def test_runs_that_are_started_without_yard_do_not_resume_each_other(hosts):
    for _ in range(2):
        job = launch(
            hosts,
            "direct",
            'echo "found $(ls $CHECKPOINT_DIR)"; touch $CHECKPOINT_DIR/a',
            CHECKPOINT_URI="s3://store/job",
        )
        assert found(hosts, job) == [""]
        assert manifest(hosts, f"job/{job}").keys() == {"a"}


def test_nodes_shards_are_kept_together_or_not_at_all(hosts, tmp_path):
    save = "echo $1 > shard$WORKER_INDEX"
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    stall = "[ $WORKER_INDEX = 1 ] && exec 3> shard1"
    job = launch(hosts, "shards", f"{SHOW}; set 1; {save}; {wait}; set 2; {save}; {stall}; sleep 7; {WAIT}", nodes=2)
    eventually(lambda: manifest(hosts, "shards").keys() == {"shard0", "shard1"})
    (tmp_path / "go").touch()
    hosts.says(f"{job}#1", "up")
    hosts.reclaim("shards", worker=1, notice=0)
    assert (found(hosts, f"{job}#0"), found(hosts, f"{job}#1")) == (["1 1"], ["1 1"])
    assert codes(hosts, job) == [RECLAIMED, 0]


def test_failure_of_any_node_fails_the_job_with_its_code_after_the_retries(hosts):
    script = "echo try; [ $WORKER_INDEX = 1 ] && sleep 0.5 && exit 3; exec sleep 600"
    job = launch(hosts, "pair", script, nodes=2, GPUYARD_RETRIES=1, GPUYARD_TIMEOUT=600)
    assert (codes(hosts, job), hosts.lines(f"{job}#0").count("try")) == ([3], 2)


def test_image_with_only_a_shell_runs_hears_the_notice_and_starts_again(hosts, tmp_path):
    for program in ("sh", "sleep"):
        (tmp_path / program).symlink_to(shutil.which(program))
    script = f"[ $AWS_BATCH_JOB_ATTEMPT = 2 ] && exit; trap 'echo heard; exit 0' TERM; {WAIT}"
    job = launch(hosts, "bare", script, PATH=tmp_path)
    hosts.says(job, "up")
    hosts.reclaim("bare")
    assert codes(hosts, job) == [RECLAIMED, 0]
    assert "heard" in hosts.lines(job)
    assert "no CHECKPOINT_DIR" in hosts.lines(job)[0]


def test_bad_host_costs_no_retry_and_gpu_use_is_reported(hosts, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n[ $AWS_BATCH_JOB_ATTEMPT = 1 ] && exit 15\necho 40, 10, 200, 300")
    (tmp_path / "nvidia-smi").chmod(0o755)
    logs, where = hosts.account.client("logs"), {"logGroupName": "/usage/vision", "logStreamName": STREAM}
    logs.create_log_group(logGroupName="/usage/vision")
    logs.create_log_stream(**where)
    usage = packaged_launcher.endpoint("logs", REGION) + "/usage/vision"
    given = {"PATH": f"{tmp_path}:{os.defpath}", "GPUYARD_GPUS": 1, "GPUYARD_DRAIN_SECONDS": 1, "GPUYARD_USAGE": usage}
    job = launch(hosts, "unlucky", "sleep 1; touch $CHECKPOINT_DIR/model", **given)
    assert codes(hosts, job) == [BAD_HOST, 0]
    (report,) = (json.loads(event["message"]) for event in logs.get_log_events(**where)["events"])
    assert (report["jobId"], report["attempt"], report["gpuUse"], bool(report["savedAt"])) == (job, 2, 0.4, True)
