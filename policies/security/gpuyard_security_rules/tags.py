"""Tags and labels"""

from collections.abc import Iterator, Sequence

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import Option, rule
from gpuyard.policy.views.tags import BILLED, KEYS, has_tag, lacking


@rule(BILLED, house_rule=True, required_tags=Option(KEYS, "Keys of tags or labels, in any case. Default: `owner`."))
def resources_have_required_tags(resource: Resource, required_tags: Sequence[str] = ("owner",)) -> Iterator[str]:
    """Nobody patches, questions or deletes a host or a dataset without an owner. A provider's defaults count."""
    if missing := [key for key in required_tags if not has_tag(resource, key)]:
        yield lacking(resource, ", ".join(missing))
