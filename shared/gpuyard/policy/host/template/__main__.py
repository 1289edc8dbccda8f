"""Serves the rules that pack.yaml names to the Pulumi engine."""

from pathlib import Path

from gpuyard.policy.crossguard import run

run(Path(__file__).parent)
