"""Pseudonyms for the authors of changes and messages, once a source asks for them."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from bot.settings import Settings
from integrations.changes.registry import read_changes
from integrations.parsing import decode, parse_json
from integrations.pollers.github import GitHubPollerOptions, pseudonym
from integrations.webhooks import Delivery

_TARGETS = ("kind", "service", "flag")
_FORK = re.compile(r"(?<=^Merge pull request #)(\d+) from [^/\s]+/\S+")


def pseudonym_key(settings: Settings, environ: Mapping[str, str]) -> str | None:
    """Return the key for pseudonyms, which may be empty, or None if no source asks for them."""
    options = (source.options() for source in settings.sources.values())
    asking = next((o for o in options if isinstance(o, GitHubPollerOptions) and o.pseudonyms), None)
    if not asking:
        return None
    return environ.get(asking.pseudonym_key_env or asking.token_env or "", "").strip()


def with_pseudonyms(settings: Settings, environ: Mapping[str, str], delivery: Delivery) -> Delivery:
    """Return a delivery of changes with no author's name left in its body. Raises BadInput."""
    if (key := pseudonym_key(settings, environ)) is None:
        return delivery
    authors = {change.author for change in read_changes(delivery) if change.author}
    body = parse_json(decode(delivery.body, "change body"), "change body")
    return replace(delivery, body=json.dumps(_replaced(body, authors, key)).encode())


def _replaced(value: object, authors: Collection[str], key: str) -> object:
    if isinstance(value, dict):
        return {k: v if k in _TARGETS else _replaced(v, authors, key) for k, v in value.items()}
    if isinstance(value, list):
        return [_replaced(item, authors, key) for item in value]
    if isinstance(value, str):
        return (
            pseudonym(value.strip(), key) if value.strip() in authors else _FORK.sub(r"\1", value)
        )
    return value
