"""`yard job rehearse`: runs a job on this machine, takes its host away, and reports whether it resumes."""
