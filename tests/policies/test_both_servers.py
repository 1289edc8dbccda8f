"""`PolicyPack` and the server that `yard` uses, each in its own process, given the engine's requests."""

import subprocess
import sys
from contextlib import contextmanager

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import analyzer_pb2 as protocol
from pulumi.runtime.proto.analyzer_pb2_grpc import AnalyzerStub
from pulumi_policy import deserialize, proxy

from gpuyard.policy.resources.values import Secret
from gpuyard.policy.testing import type_token
from support.policies import ROOT, Declared, Ref, declare
from support.rule_cases import CASES

SERVE = "import sys; from gpuyard.policy.host.server import serve; serve(sys.argv[1])"
EXEMPTION = {"rule": "volumes-are-encrypted", "resource": "*/scratch", "reason": "Public", "until": "2999-01-01"}


@contextmanager
def server(*arguments):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, env={"PYTHONUNBUFFERED": "1"}
    ) as run:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{int(run.stdout.readline())}") as channel:
                yield AnalyzerStub(channel)
        finally:
            run.kill()


def encoded(value, prefix, sources):
    if isinstance(value, Ref):
        sources.append(prefix + value.name)
        return proxy.UNKNOWN_STRING_VALUE
    if isinstance(value, Secret):
        content = encoded(value.content, prefix, sources)
        return {deserialize.SPECIAL_SIG_KEY: deserialize.SPECIAL_SECRET_SIG, "value": content}
    if isinstance(value, dict):
        return {key: encoded(item, prefix, sources) for key, item in value.items() if item is not None}
    return [encoded(item, prefix, sources) for item in value] if isinstance(value, list | tuple) else value


def verdicts(analyzer, stacks, config):
    """Each as (policy, level, resource, message). `config` maps a policy to its level and options."""
    policies = analyzer.GetAnalyzerInfo(Empty()).policies
    configure = protocol.ConfigureAnalyzerRequest()
    for policy in policies:
        level, options = config.get(policy.name, (policy.enforcementLevel, {}))
        configure.policyConfig[policy.name].enforcementLevel = level
        configure.policyConfig[policy.name].properties.update(options)
    analyzer.Configure(configure)
    found, whole = [], protocol.AnalyzeStackRequest()
    for number, stack in enumerate(stacks):
        for each in [stack] if isinstance(stack, Declared) else stack:
            urn, token = f"{number}-{each.name}", type_token(each.kind)
            request = protocol.AnalyzeRequest(type=token, urn=urn, name=each.name)
            state = whole.resources.add(type=token, urn=urn, name=each.name)
            for key, value in each.inputs.items():
                request.properties.update({key: encoded(value, f"{number}-", state.propertyDependencies[key].urns)})
            found += analyzer.Analyze(request).diagnostics
    found += analyzer.AnalyzeStack(whole).diagnostics
    reasons = {policy.name: f"{policy.description}\n" for policy in policies}
    return sorted(
        (each.policyName, each.enforcementLevel, each.urn, each.message.removeprefix(reasons[each.policyName]))
        for each in found
    )


def from_both(pack, stacks, config):
    folder = ROOT / "policies" / pack
    with server(folder) as ordinary, server("-c", SERVE, folder) as ours:
        return verdicts(ordinary, stacks, config), verdicts(ours, stacks, config)


@pytest.mark.slow
@pytest.mark.parametrize("pack", ["security", "training", "cost"])
def test_both_give_the_same_verdicts_on_a_mistake_against_every_rule(pack):
    stacks = {case.rule: case.resources for case in CASES if case.wrong}.values()
    ordinary, ours = from_both(pack, stacks, {})
    assert ordinary == ours
    assert len({policy for policy, *_ in ours}) > 5


def test_both_hide_secrets_and_keep_notices_advisory_and_on():
    stack = [
        declare("aws.ebs.Volume", "scratch"),
        declare("aws.ebs.Volume", "later", encrypted=Ref("scratch")),
        declare("kubernetes.Pod", spec={"containers": [{"image": Secret("hush")}]}),
    ]
    config = {
        "exemption-in-use": (protocol.MANDATORY, {"exemptions": [EXEMPTION]}),
        "unjudged": (protocol.DISABLED, {}),
    }
    ordinary, ours = from_both("security", [stack], config)
    assert ordinary == ours
    found = {(policy, level, urn) for policy, level, urn, _ in ordinary}
    assert {("exemption-in-use", protocol.ADVISORY, "0-scratch"), ("unjudged", protocol.ADVISORY, "0-later")} <= found
    assert "volumes-are-encrypted" not in {policy for policy, _, _ in found}
    assert "[secret]" in str(ordinary)
    assert "hush" not in str(ordinary)
