"""Kubernetes objects, from manifests or a live cluster."""
