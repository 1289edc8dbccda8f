"""One report, for the terminal, JSON and Markdown."""
