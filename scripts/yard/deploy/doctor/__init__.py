"""What is missing before a first deploy. Every check only reads."""
