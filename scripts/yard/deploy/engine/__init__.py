"""Runs Pulumi's CLI on stacks, side by side, and reads what it did."""
