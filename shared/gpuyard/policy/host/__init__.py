"""Loads the packs, evaluates their rules, and serves them to Pulumi's engine. None of it is public."""
