"""SQS and SNS"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.sqs.Queue"))
def queues_are_encrypted(queue: Resource) -> Iterator[str]:
    """Messages wait on disk for up to two weeks. SQS encrypts them unless it is told not to."""
    if not queue["kmsMasterKeyId"].given and not queue["sqsManagedSseEnabled"].flag(True):
        yield "The queue's encryption is turned off. Set sqsManagedSseEnabled to true, or give kmsMasterKeyId."


@rule(resources("aws.sns.Topic"), advisory=True)
def topics_are_encrypted(topic: Resource) -> Iterator[str]:
    """Events about jobs hold their commands and variables."""
    if not topic["kmsMasterKeyId"].given:
        yield "The topic has no key. Give kmsMasterKeyId a key that its publishers may use."
