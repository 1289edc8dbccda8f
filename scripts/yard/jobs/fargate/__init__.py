"""Runs on Fargate."""
