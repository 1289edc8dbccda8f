"""A company's own repo: writing it, adding projects to it, and bringing it up to the installed version."""
