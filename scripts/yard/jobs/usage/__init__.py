"""`yard usage`: what is in use now, and what each team, person and job has taken."""
