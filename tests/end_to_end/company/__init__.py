"""A new repo, with the settings of a company whose account has a VPC, buckets, single sign-on and rules already."""
