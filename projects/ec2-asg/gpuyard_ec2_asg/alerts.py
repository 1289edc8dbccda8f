"""The SNS topic for alerts about backlogs that no host is working on."""

import pulumi

from gpuyard.aws.alerts import alert_topic
from gpuyard.components import Component
from gpuyard.stack import Stack
from gpuyard_ec2_asg.scaling_rules import undrained_alarm_name
from gpuyard_ec2_asg.settings import Settings


class FleetAlerts(Component):
    kind = "gpuyard:ec2-asg:FleetAlerts"

    def __init__(self, stack: Stack[Settings], name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(stack, name, opts)
        stack = self.stack
        raised = {"alarmName": [{"prefix": undrained_alarm_name(stack, "")}], "state": {"value": ["ALARM"]}}
        events = {"backlog-undrained": ("aws.cloudwatch", "CloudWatch Alarm State Change", raised)}
        self.topic = alert_topic(stack, "fleet-alerts", "backlog", stack.settings.alert_emails, events)
        self.register_outputs({})
