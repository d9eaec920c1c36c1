"""Thin shells over the same commands: Slack, HTTP, the command line."""
