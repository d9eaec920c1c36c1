"""Sources that the settings list, and that are read again on a schedule."""
