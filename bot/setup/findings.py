"""What one of `doctor`'s checks found."""

from typing import Literal

from graph.records.base import Record
from graph.records.text import redact


class Finding(Record):
    check: str
    status: Literal["ok", "warning", "fault"]
    """A fault is something set up that does not work. A warning is missing, or a risk."""
    text: str
    fix: str = ""
    """Empty where the text says it."""
    names: tuple[str, ...] = ()
    """Everything that it is about, where the text names only the first few."""


def ok(check: str, text: str) -> Finding:
    return Finding(check=check, status="ok", text=redact(text))


def warning(check: str, text: str, fix: str = "", names: tuple[str, ...] = ()) -> Finding:
    return Finding(check=check, status="warning", text=redact(text), fix=fix, names=names)


def fault(check: str, text: str, fix: str = "", names: tuple[str, ...] = ()) -> Finding:
    return Finding(check=check, status="fault", text=redact(text), fix=fix, names=names)
