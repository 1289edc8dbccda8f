"""A pack's entry point in its own process, given the engine's requests."""

import subprocess
import sys

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import analyzer_pb2 as protocol
from pulumi.runtime.proto.analyzer_pb2_grpc import AnalyzerStub
from pulumi_policy import deserialize, proxy

from gpuyard.policy.host.server import Analyzer
from gpuyard.properties import UNKNOWN_MARKERS
from support.policies import ROOT

VOLUME = "aws:ebs/volume:Volume"
EXEMPTION = {"rule": "volumes-are-encrypted", "resource": "*/scratch", "reason": "Public", "until": "2999-01-01"}


@pytest.fixture(scope="module")
def analyzer():
    with subprocess.Popen([sys.executable, ROOT / "policies/security"], stdout=subprocess.PIPE, env={}) as run:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{int(run.stdout.readline())}") as channel:
                yield AnalyzerStub(channel)
        finally:
            run.kill()


def configure(analyzer, config):
    """`config` maps a policy to its level and options. The engine sends the others' defaults."""
    request = protocol.ConfigureAnalyzerRequest()
    for policy in analyzer.GetAnalyzerInfo(Empty()).policies:
        level, options = config.get(policy.name, (policy.enforcementLevel, {}))
        request.policyConfig[policy.name].enforcementLevel = level
        request.policyConfig[policy.name].properties.update(options)
    analyzer.Configure(request)


def test_secrets_are_hidden_and_notices_stay_advisory_and_on(analyzer):
    configure(
        analyzer,
        {"exemption-in-use": (protocol.MANDATORY, {"exemptions": [EXEMPTION]}), "unjudged": (protocol.DISABLED, {})},
    )
    secret = {deserialize.SPECIAL_SIG_KEY: deserialize.SPECIAL_SECRET_SIG, "value": "hush"}
    diagnostics = []
    for token, name, inputs in (
        (VOLUME, "scratch", {}),
        (VOLUME, "later", {"encrypted": proxy.UNKNOWN_BOOLEAN_VALUE}),
        ("kubernetes:core/v1:Pod", "pod", {"spec": {"containers": [{"image": secret}]}}),
    ):
        request = protocol.AnalyzeRequest(type=token, urn=name, name=name)
        request.properties.update(inputs)
        diagnostics += analyzer.Analyze(request).diagnostics
    found = {(each.policyName, each.enforcementLevel, each.urn) for each in diagnostics}
    assert {("exemption-in-use", protocol.ADVISORY, "scratch"), ("unjudged", protocol.ADVISORY, "later")} <= found
    assert "volumes-are-encrypted" not in {policy for policy, _, _ in found}
    assert "[secret]" in str(diagnostics)
    assert "hush" not in str(diagnostics)


def test_engine_is_given_the_schema_of_each_option(analyzer):
    schemas = {each.name: each.configSchema.properties for each in analyzer.GetAnalyzerInfo(Empty()).policies}
    assert schemas["resources-have-required-tags"]["requiredTags"]["type"] == "array"
    assert schemas["exemption-in-use"]["exemptions"]["type"] == "array"


def test_exemption_from_no_rule_is_refused(analyzer):
    with pytest.raises(grpc.RpcError, match="no rule"):
        configure(analyzer, {"exemption-in-use": (protocol.ADVISORY, {"exemptions": [EXEMPTION | {"rule": "x"}]})})


def test_marks_of_unknowns_are_those_of_pulumis_own_sdk():
    assert {mark for name, mark in vars(proxy).items() if name.startswith("UNKNOWN_")} == UNKNOWN_MARKERS


def test_every_call_of_the_protocol_is_answered():
    assert set(protocol.DESCRIPTOR.services_by_name["Analyzer"].methods_by_name) <= vars(Analyzer).keys()
