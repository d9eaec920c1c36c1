"""Frozen records that every other package shares. Nothing here does I/O."""
