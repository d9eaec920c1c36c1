"""A card as text, so that it can wait in the outbox."""

import json
from base64 import b64decode, b64encode
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

from bot.cards import card as parts
from bot.cards.card import Card

_KINDS = {name: kind for name, kind in vars(parts).items() if is_dataclass(kind)}


def to_text(card: Card) -> str:
    return json.dumps(_packed(card))


def from_text(text: str) -> Card:
    card: Card = _unpacked(json.loads(text))
    return card


def _packed(value: Any) -> Any:
    if is_dataclass(value):
        return {
            type(value).__name__: {f.name: _packed(getattr(value, f.name)) for f in fields(value)}
        }
    if isinstance(value, tuple):
        return [_packed(item) for item in value]
    if isinstance(value, datetime):
        return {"datetime": value.isoformat()}
    if isinstance(value, bytes):
        return {"bytes": b64encode(value).decode()}
    return {"dict": dict(value)} if isinstance(value, dict) else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_unpacked, value))
    if not isinstance(value, dict):
        return value
    [(name, content)] = value.items()
    simple: dict[str, Any] = {"datetime": datetime.fromisoformat, "bytes": b64decode, "dict": dict}
    if name in simple:
        return simple[name](content)
    kind: Any = _KINDS[name]
    return kind(**{field: _unpacked(item) for field, item in content.items()})
