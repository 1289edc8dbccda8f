"""What the EC2 hosts of Batch pools, fleets and `ebs-storage` have in common."""
