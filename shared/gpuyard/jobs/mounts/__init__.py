"""`mounts` and `checkpoints`, which mean the same on every kind of compute."""

from gpuyard.jobs.mounts.settings import CHECKPOINTS, Mount, MountPath, Storage, Use, uses_of

__all__ = ["CHECKPOINTS", "Mount", "MountPath", "Storage", "Use", "uses_of"]
