"""`yard job rehearse`: runs a job on this machine, takes its host away, and judges whether it resumes."""
