"""Containers as local processes: pods, Batch jobs and Fargate tasks. Nothing here needs a deployed stack."""
