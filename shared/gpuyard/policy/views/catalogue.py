"""EC2 types and regions, as resources name them."""

import re
from typing import TYPE_CHECKING

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.unknowns import Unjudged
from gpuyard.policy.resources.values import Value

if TYPE_CHECKING:
    from gpuyard.hardware import Ec2Type

NOT_IN_CATALOGUE = "the hardware catalogue has no {:.60}; add it under `hardware` in the environment file"
# What Batch's own words for "choose for me" stand for.
BATCH_CHOICES = {
    "optimal": ("c6i", "m6i", "r6i", "c7i"),
    "default_x86_64": ("c6i", "m6i", "r6i", "c7i"),
    "default_arm64": ("c6g", "m6g", "r6g", "c7g"),
}
AWS_REGION = re.compile(r"[a-z]+(-[a-z]+)+-\d+")


def not_in_catalogue(resource: Resource, name: str) -> str:
    """Says that a machine is unknown. Only this repo's stacks have an environment file to add it to."""
    return NOT_IN_CATALOGUE.format(name) if resource.stack.environment else f"the hardware catalogue has no {name:.60}"


def ec2_types(resource: Resource, name: Value) -> list["Ec2Type"]:
    """The types that a name stands for: itself, or every size of a family."""
    stack, text = resource.stack, name.text()
    if ("ec2", text) not in stack.memory:
        if "." in text:
            found = [machine] if (machine := stack.catalogue.ec2(text)) else []
        else:
            found = [size for family in BATCH_CHOICES.get(text, [text]) for size in stack.catalogue.ec2_family(family)]
        stack.memory["ec2", text] = found
    machines: list[Ec2Type] = stack.memory["ec2", text]
    if not machines:
        raise Unjudged(name.path, not_in_catalogue(resource, str(name)))
    return machines


def aws_region(resource: Resource) -> str:
    """A resource's region, or "" if only the provider's surroundings say which."""
    for place in (resource["region"], resource.provider["region"], resource["availabilityZone"]):
        if not place.unknown and (region := AWS_REGION.match(place.text())):
            return region[0]
    return ""
