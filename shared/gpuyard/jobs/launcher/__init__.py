"""What starts a job's command inside its container, on AWS and on Kubernetes.

The modules of this package run in users' images, so they need only Python 3.8's standard library.
`gpuyard.jobs.packaged_launcher` packs them into one program.
"""
