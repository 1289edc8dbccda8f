"""Self-scaling fleets of training hosts."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
