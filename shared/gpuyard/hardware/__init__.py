"""What each machine type is, where it is offered and what it costs."""

from gpuyard.hardware.catalogue import Catalogue
from gpuyard.hardware.machines import AttachableGpu, Ec2Type, GceType
from gpuyard.hardware.settings import HardwareSettings

HOURS_A_MONTH = 730
"""The hours that both clouds divide a monthly price by."""

__all__ = ["HOURS_A_MONTH", "AttachableGpu", "Catalogue", "Ec2Type", "GceType", "HardwareSettings"]
