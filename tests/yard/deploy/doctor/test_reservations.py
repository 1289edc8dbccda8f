from datetime import UTC, datetime, timedelta

import pytest

pytestmark = pytest.mark.slow

FLEET = {"instanceTypes": "p4d.24xlarge", "zone": "us-west-2a", "capacity": "block", "reservation": "cr-0abc"}


def after(**time):
    return datetime.now(UTC) + timedelta(**time)


@pytest.fixture
def findings(yard, wire, doctor):
    yard.set("environment", {"gcp": None, "budget": None})
    yard.set("ec2-asg", {"fleets.big": FLEET | {"maxHosts": 2}})
    block = {
        "ReservationType": "capacity-block",
        "InstanceType": "p4d.24xlarge",
        "InstancePlatform": "Linux/UNIX",
        "AvailabilityZone": "us-west-2a",
        "TotalInstanceCount": 2,
        "State": "active",
        "StartDate": after(days=-1),
        "EndDate": after(days=6),
    }

    def run(check="reservation", **changes):
        wire.answers["DescribeCapacityReservations"] = {"CapacityReservations": [block | changes]}
        return doctor(check, status=["ok", "warning", "failed"])

    return run


@pytest.mark.parametrize(
    ("changes", "status", "says"),
    [
        ({}, "ok", "holds 2 x p4d.24xlarge for ec2-asg/big until"),
        ({"ReservationType": "default"}, "failed", "Set `capacity: on-demand`"),
        ({"InstanceType": "p5.48xlarge"}, "failed", "is for p5.48xlarge"),
        ({"AvailabilityZone": "us-west-2b"}, "failed", "is for us-west-2b"),
        ({"TotalInstanceCount": 1}, "failed", "holds 1 host, and ec2-asg/big can reach 2"),
        ({"TotalInstanceCount": 4}, "warning", "The rest are billed too"),
        ({"State": "scheduled", "TotalInstanceCount": 0, "StartDate": after(days=2)}, "warning", "starts at"),
        ({"EndDate": after(hours=12)}, "warning", "EC2 terminates its hosts"),
        ({"EndDate": after(minutes=20)}, "failed", "EC2 terminates its hosts"),
    ],
)
def test_block_is_held_against_the_settings(findings, changes, status, says):
    [finding] = findings(**changes)
    assert finding.startswith(status)
    assert says in finding


def test_block_that_is_taken_for_a_plain_reservation_fails(yard, findings):
    yard.set("ec2-asg", {"fleets.big.capacity": None})
    assert "Set `capacity: block`" in findings()[0]


def test_host_counts_against_the_same_block_and_cannot_deploy_before_it_starts(yard, findings):
    host = {"instanceType": "p4d.24xlarge"} | {key: FLEET[key] for key in ("zone", "capacity", "reservation")}
    yard.set("ebs-storage", {"hosts.dev": host})
    size, start = findings(State="scheduled")
    assert "can reach 3" in size
    assert start.startswith("failed")


def test_block_needs_no_quota(findings):
    assert (quotas := findings("quota"))
    assert not any("ec2-asg/big" in each for each in quotas)
