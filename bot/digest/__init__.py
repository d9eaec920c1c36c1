"""The digest: what a period held, and sending it on schedule."""
