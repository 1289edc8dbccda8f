"""Reads and validates settings files, and holds what all projects derive from them: names, units and costs."""
