"""What runs on Batch and on Fargate have in common."""
