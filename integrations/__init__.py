"""The outside world: each module turns one format or service into records, or acts on one."""
