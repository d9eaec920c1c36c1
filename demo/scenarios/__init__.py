"""Faults to stage in the shop. Each is a YAML file in this folder."""
