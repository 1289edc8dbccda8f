"""Batch pools, queues and jobs, and Fargate tasks."""

from gpuyard.runtime import lazy_sdks

lazy_sdks.install()
