"""Answers with no model: find the names, tell what is asked, and call the tool for it."""
