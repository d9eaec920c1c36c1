"""A neutral form, which a chat door shows as a dialogue."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    required: bool = False
    multiline: bool = False
    hint: str = ""
    choices: tuple[tuple[str, str], ...] = ()
    """Up to 25 of (value, label), each of at most 75 characters. With none, it takes text."""


@dataclass(frozen=True)
class Form:
    """Up to five fields. Submitting it is pressing `action` with `value`, plus the answers."""

    title: str
    action: str
    value: str
    fields: tuple[Field, ...]
    submit: str = "Save"
