"""Measures the import time that `gpuyard.runtime.lazy_sdks` saves a program."""

import sys
from functools import partial
from pathlib import Path

from dev.bench.timers import Figure, alternating, run, seconds

USE = (
    "import pulumi_aws as aws; aws.ec2.LaunchTemplate, aws.ec2.SecurityGroup, aws.iam.Role, aws.autoscaling.Group, "
    "aws.cloudwatch.MetricAlarm, aws.sqs.Queue, aws.ssm.Parameter"
)
PROGRAMS = {"lazy": f"from gpuyard.runtime import lazy_sdks; lazy_sdks.install(); {USE}", "whole": USE}


def figures(rounds: int) -> dict[str, Figure]:
    """Times a Python that loads a fleet's main classes, with and without lazy loading."""
    starts = {name: partial(run, [sys.executable, "-c", code], Path.cwd()) for name, code in PROGRAMS.items()}
    return alternating(rounds, "s", **{name: partial(seconds, start) for name, start in starts.items()})
