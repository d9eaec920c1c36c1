"""Deploys, flag changes and config changes, as their senders report them."""
