"""A webhook request, and making what it holds fit to keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote, urlsplit

from graph.records.text import clean, redact, shorten

_LONGEST_SECRET = 5000
_LONGEST_URL = 2000


@dataclass(frozen=True)
class Delivery:
    body: bytes
    headers: Mapping[str, str]
    """By lower-cased name."""
    received_at: datetime


def safe_text(text: str, limit: int) -> str:
    """Storable, free of secrets, and visibly shortened if it is over `limit`."""
    # Redaction sees past the limit: a secret cut in half would no longer look like one.
    text = text.strip()
    head = text[: limit + _LONGEST_SECRET]
    if len(head) < len(text):
        whole_words = head.rpartition(" ")[0]
        head = (whole_words if len(whole_words) >= limit else head) + "…"
    return shorten(redact(clean(head)), limit)


def safe_url(url: str | None) -> str | None:
    """The address, if it is http(s) and carries no credentials."""
    url = (url or "").strip().replace(" ", "%20")
    if len(url) > _LONGEST_URL or not url.isprintable() or "\\" in url:
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        return None
    decoded = unquote(url)
    return url if redact(decoded) == decoded else None
