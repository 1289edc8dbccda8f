"""One client for each of AWS, Google Cloud and Kubernetes, and the identity that they act as."""
