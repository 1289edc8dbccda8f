"""Stores each job's last event in a log group of its team, for `yard usage`. Batch forgets a job after a week."""

import pulumi
import pulumi_aws as aws

from gpuyard.aws import iam
from gpuyard.aws.alerts import event_rule
from gpuyard.components import Component
from gpuyard.jobs.launcher.reports import STREAM
from gpuyard.stack import Stack
from gpuyard_ecs_batch.settings import Settings

KEPT_DAYS = 400


class UsageRecords(Component):
    kind = "gpuyard:ecs-batch:UsageRecords"

    def __init__(self, stack: Stack[Settings], name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(stack, name, opts)
        stack = self.stack
        writing = iam.allow(
            ["logs:CreateLogStream", "logs:PutLogEvents"],
            [stack.aws.arn("logs", f"log-group:{stack.names.path('usage', '*')}:*")],
            {"ArnLike": {"aws:SourceArn": stack.aws.arn("events", f"rule/{stack.names.scope}-*")}},
            to={"Service": ["events.amazonaws.com", "delivery.logs.amazonaws.com"]},
        )
        # EventBridge takes no role for a log group.
        self.policy = aws.cloudwatch.LogResourcePolicy(
            "usage", policy_name=stack.names.of("usage"), policy_document=iam.document([writing]), opts=stack.on_aws()
        )
        self.groups = {team: self._group(team) for team in stack.environment.all_teams}
        self.register_outputs({})

    def _group(self, team: str) -> aws.cloudwatch.LogGroup:
        stack, name = self.stack, f"usage-{team}"
        path, tags = stack.names.path("usage", team), stack.tags(team)
        group = aws.cloudwatch.LogGroup(
            name, name=path, retention_in_days=KEPT_DAYS, tags=tags, opts=stack.on_aws(holds_data=True)
        )
        aws.cloudwatch.LogStream(name, name=STREAM, log_group_name=group.name, opts=stack.on_aws())
        own = stack.aws.arn("batch", f"job-definition/{stack.names.definitions_of(team)}")
        detail = {"status": ["SUCCEEDED", "FAILED"], "jobDefinition": [{"prefix": own}]}
        rule = event_rule(stack, name, ("aws.batch", "Batch Job State Change", detail), team)
        aws.cloudwatch.EventTarget(
            name,
            rule=rule.name,
            target_id="usage",
            arn=stack.aws.arn("logs", f"log-group:{path}"),
            opts=stack.on_aws(depends_on=[group, self.policy]),
        )
        return group
