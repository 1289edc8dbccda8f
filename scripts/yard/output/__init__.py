"""What `yard` prints and asks."""
