"""What outlives compute: keys, buckets, image repositories, and the roles of teams."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
