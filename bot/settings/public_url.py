"""Where people's browsers find the console."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def _plain_address(value: str) -> str:
    """It goes on cards, so it may hold nothing that could be a secret."""
    address = value.strip().rstrip("/")
    parts = urlsplit(address)
    extras = "@" in parts.netloc or any(mark in address for mark in "?# ")
    if parts.scheme not in ("http", "https") or not parts.hostname or extras:
        raise ValueError("write it like https://firstcause.example.com, with no password or query")
    return address


PublicUrl = Annotated[str, AfterValidator(_plain_address)]
