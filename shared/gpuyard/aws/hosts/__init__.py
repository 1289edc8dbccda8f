"""EC2 hosts, as Batch pools, fleets and training hosts all have them."""
