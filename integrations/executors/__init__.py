"""The systems that carry out a fix."""
