"""Answering questions: plainly from the tools, or through Claude."""
