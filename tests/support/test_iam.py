import pytest

from support.iam import allows, findings


def policy(*statements):
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | each for each in statements]}


@pytest.mark.slow
def test_linter_notices_bad_actions_resources_conditions_and_trust():
    identity = policy(
        {"Action": "s3:GetObjet", "Resource": "*"},
        {"Action": "s3:GetObject", "Resource": "arn:aws:batch:us-east-1:123456789012:job/x"},
        {"Action": "s3:GetObject", "Resource": "*", "Condition": {"StringEqual": {"a": "b"}}},
    )
    found = findings(identity=[identity], trust=[policy({"Action": "sts:AssumeRole"})])
    assert {each.split()[0] for each in found} == {"W3037", "I3510", "E3510", "E3530"}


def test_request_is_allowed_only_when_action_resource_and_condition_match_and_nothing_denies():
    granted = policy(
        {"Action": "s3:Get*", "Resource": "a/*", "Condition": {"StringEquals": {"team": "x"}}},
        {"Effect": "Deny", "Action": "s3:*", "Resource": "a/hidden"},
    )
    assert allows(granted, "s3:GetObject", "a/b", {"team": "x"})
    assert not allows(granted, "s3:PutObject", "a/b", {"team": "x"})
    assert not allows(granted, "s3:GetObject", "b/b", {"team": "x"})
    assert not allows(granted, "s3:GetObject", "a/b", {"team": "y"})
    assert not allows(granted, "s3:GetObject", "a/hidden", {"team": "x"})
