"""A job's settings, what the projects publish about it, and the launcher that starts its command."""
