"""AWS KMS"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.kms.Key"), advisory=True)
def keys_are_enabled(key: Resource) -> Iterator[str]:
    """While a key is disabled, its objects can't be read and its volumes can't be attached."""
    if not key["isEnabled"].flag(True):
        yield "The key is disabled. Set isEnabled to true, unless nothing uses it any more."
