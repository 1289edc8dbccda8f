"""State storage, and the roles that CI assumes."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
