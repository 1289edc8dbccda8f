"""What several projects declare on Google Cloud."""
