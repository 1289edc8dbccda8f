"""prod, deployed by plain `pulumi`, and then given jobs to run."""
