"""A private GKE cluster, its node pools, and the Google identities of its nodes and teams."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
