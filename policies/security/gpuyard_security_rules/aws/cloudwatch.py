"""CloudWatch"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.cloudwatch.LogGroup"), advisory=True)
def logs_expire(group: Resource) -> Iterator[str]:
    """Whatever a job prints by mistake stays readable, and billed, for as long as its logs do."""
    if not group["retentionInDays"].whole():
        yield "The log group keeps its events for ever. Set retentionInDays."
