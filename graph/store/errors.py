class StoreDown(Exception):
    """The store cannot be reached or used. There is no fallback data."""


class TooSlow(StoreDown):
    """The store is there, and gave up on one query."""
