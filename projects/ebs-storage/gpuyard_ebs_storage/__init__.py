"""Volumes, their snapshots, and the hosts that mount them."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
