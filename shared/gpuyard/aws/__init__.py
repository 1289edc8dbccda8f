"""What several projects declare on AWS."""
