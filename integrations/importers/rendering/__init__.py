"""Turns Helm charts and Kustomize overlays into manifests, with the real programs."""
