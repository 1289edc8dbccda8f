"""`yard bootstrap`: deploys `ci-access`, and moves its state into the bucket that it makes."""
