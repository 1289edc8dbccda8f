"""`yard doctor`: finds what is missing before a first deploy. Every check only reads."""
