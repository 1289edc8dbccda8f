"""From an account without a place for state to one that keeps it in the bucket that `ci-access` makes."""
