"""EBS volumes and hosts' disks"""

from collections.abc import Iterator

from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import rule
from gpuyard.policy.views.hosts import DISKS


@rule(DISKS, advisory=True)
def volumes_are_gp3_rather_than_gp2(disk: Value) -> Iterator[str]:
    """gp3 costs a fifth less for each GiB, and its speed doesn't depend on burst credits."""
    kind = disk.first("volumeType", "type") if disk.path else disk["type"]
    if kind.word("" if disk.path else "gp2") == "gp2":
        yield f"The volume is gp2. Set {kind.path} to gp3."
