"""Tags and labels"""

from collections.abc import Iterator, Sequence

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import Option, rule
from gpuyard.policy.views.tags import BILLED, KEYS, has_tag, lacking

PAYERS = ("cost-center", "team", "owner")


@rule(
    BILLED, advisory=True, payer_tags=Option(KEYS, "Any one of these will do. Default: `cost-center`, `team`, `owner`.")
)
def tags_say_who_pays(resource: Resource, payer_tags: Sequence[str] = PAYERS) -> Iterator[str]:
    """A bill can be split only by tags that were there when the cost arose. A provider's defaults count."""
    if payer_tags and not has_tag(resource, *payer_tags):
        yield lacking(resource, " or ".join(payer_tags))
