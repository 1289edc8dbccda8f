"""`make bench`: how long verdicts take, in a scratch copy of the repo with a sandbox of its own."""
