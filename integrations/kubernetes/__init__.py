"""Talking to a Kubernetes API server, and reading what its workloads ran."""
