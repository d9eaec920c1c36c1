"""Benchmarks: each returns its figures as a record, and renders them as a table."""
