"""Whether a resource's replacement can exist beside it."""

import re

from gpuyard.policy.resources.values import Value

# Policies see a name after the provider has made one up, so only its ending tells.
GENERATED = re.compile(r"[0-9a-f]{6}$")


def has_fixed_name(name: Value) -> bool:
    return name.given and not GENERATED.search(name.text())
