"""The sources of measurements."""
