"""Previews, deploys and destroys an environment's stacks."""
