"""A loopback stand-in for the Messages API."""
