"""Executors that set a feature flag."""
