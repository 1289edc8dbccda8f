"""The sandbox's Kubernetes: a real control plane, a stand-in node and a stand-in Pulumi plugin."""
