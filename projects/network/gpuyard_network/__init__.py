"""The AWS VPC and the GCP network."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
