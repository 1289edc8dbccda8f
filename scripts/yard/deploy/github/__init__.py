"""What the workflows do on GitHub: sign in to the clouds, and comment on a pull request."""
