"""Shared file systems."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
