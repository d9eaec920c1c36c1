"""GitHub: one client, and what is read and written through it."""
