"""Runs a pack on `pulumi_policy.PolicyPack`, with one policy for each rule and notice."""

import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import pulumi_policy
from pulumi.runtime.proto import analyzer_pb2 as protocol
from pulumi_policy import (
    EnforcementLevel,
    Policy,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationPolicy,
    StackValidationPolicy,
)

from gpuyard.errors import Refusal
from gpuyard.policy.host.findings import NOTICES
from gpuyard.policy.host.packs import Pack, load_pack
from gpuyard.policy.host.server import Analyzer, config_schemas, running_stack

Verdicts = dict[str, list[Any]]
"""The diagnostics of the request under way, by policy."""


def run(directory: str | Path) -> None:
    """Serve the pack in this folder, until the engine ends the process."""
    folder = Path(directory).resolve()
    try:
        pack = load_pack(folder)
    except Refusal as refusal:
        sys.exit(str(refusal))
    verdicts: Verdicts = defaultdict(list)
    analyzer = Analyzer([pack], folder.parent.parent, running_stack())
    pulumi_policy.policy._PolicyAnalyzerServicer = _servicer(analyzer, verdicts)  # type: ignore[misc,assignment]
    policies = _policies(pack, verdicts)
    analyzer.prepare()
    PolicyPack(pack.name, policies, description=pack.summary or None)


class _Notice(ResourceValidationPolicy, StackValidationPolicy):
    """Both passes have notices to give."""

    def __init__(self, name: str, meaning: str, validate: Any, schema: PolicyConfigSchema | None) -> None:
        Policy.__init__(self, name, meaning, EnforcementLevel.ADVISORY, schema)
        self._validate = validate

    def validate(self, args: Any, report_violation: ReportViolation) -> None:
        self._validate(args, report_violation)

    def has_validation(self) -> bool:
        return True

    def has_remediation(self) -> bool:
        return False


def _policies(pack: Pack, verdicts: Verdicts) -> list[Policy]:
    schemas = {name: PolicyConfigSchema(schema) for name, schema in config_schemas([pack]).items()}

    def reporter(name: str) -> Any:
        def validate(args: object, report_violation: ReportViolation) -> None:
            for found in verdicts.get(name, ()):
                report_violation(found.message, found.urn)

        return validate

    policies: list[Policy] = [
        (StackValidationPolicy if rule.whole_stack else ResourceValidationPolicy)(
            rule.name,
            rule.reason or rule.name,
            reporter(rule.name),
            EnforcementLevel(rule.declared_level),
            schemas.get(rule.name),
        )
        for rule in pack.rules
    ]
    return policies + [_Notice(name.value, said, reporter(name), schemas.get(name)) for name, said in NOTICES.items()]


def _servicer(analyzer: Analyzer, verdicts: Verdicts) -> type:
    """The SDK hides which values are secret, and decodes a request anew for each policy.

    So the rules read each request once, before the SDK does, and the policies report what their rules found.
    """
    one_at_a_time = threading.Lock()

    class Servicer(pulumi_policy.policy._PolicyAnalyzerServicer):
        def Configure(self, request: Any, context: Any) -> Any:
            analyzer.Configure(request, context)
            for notice in NOTICES:  # They can't be disabled.
                request.policyConfig.pop(notice.value, None)
            return super().Configure(request, context)  # type: ignore[no-untyped-call]

        def ConfigureStack(self, request: Any, context: Any) -> Any:
            analyzer.ConfigureStack(request, context)
            return super().ConfigureStack(request, context)

        def Analyze(self, request: Any, context: Any) -> Any:
            bare = protocol.AnalyzeRequest(type=request.type, urn=request.urn, name=request.name)
            with one_at_a_time:
                return self._reported(analyzer.Analyze(request, context), super().Analyze, bare)

        def AnalyzeStack(self, request: Any, context: Any) -> Any:
            bare = protocol.AnalyzeStackRequest()
            with one_at_a_time:
                return self._reported(analyzer.AnalyzeStack(request, context), super().AnalyzeStack, bare)

        def Remediate(self, request: Any, context: Any) -> Any:
            return analyzer.Remediate(request, context)

        def _reported(self, judged: Any, run_policies: Any, request: Any) -> Any:
            verdicts.clear()
            for found in judged.diagnostics:
                verdicts[found.policyName].append(found)
            response = run_policies(request, None)
            for found in response.diagnostics:  # A notice's level, and a house rule's, depend on more than its entry.
                found.enforcementLevel = verdicts[found.policyName][0].enforcementLevel
            return response

    return Servicer
