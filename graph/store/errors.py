class StoreDown(Exception):
    """The store cannot be reached or used. There is no fallback data."""
