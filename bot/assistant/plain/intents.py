"""Telling what a question asks, from the everyday wordings in `wordings.yaml`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bot.assistant.plain.names import ORDINARY, PLACEHOLDER
from graph.records.base import Record
from integrations.files import parse_yaml, read_text, validate

_NAME = (
    rf"(?<!\S)(?:(?:the|our|a|an|service|flag|team) )*({PLACEHOLDER}|[\w./:-]+)"
    r"(?: (?:service|svc|api|app|database|db|flag))?(?!\S)"
)
_TROUBLE = re.compile(
    r"\b(?:fail\w*|error\w*|slow\w*|broken|down|tim(?:e|es|ed|ing) ?outs?|stuck|hang\w*|crash\w*"
    r"|wrong|5\d\d|5xx|cannot|can? not|unable|not work\w*|declin\w*|complain\w*|spin\w*|never"
    r"|missing|twice|incorrect|ticket|customers?|reports?)\b"
)


@dataclass(frozen=True)
class Intent:
    kind: str
    unknown: tuple[str, ...] = ()
    """Words that stand where a name must, and are not one."""


class _Wordings(Record):
    lists: Mapping[str, str]
    intents: Mapping[str, tuple[str, ...]]


def intent_of(outline: str) -> Intent | None:
    for kind, pattern in _patterns():
        if found := pattern.search(outline):
            slots = [word for word in found.groups() if word and word != PLACEHOLDER]
            return Intent(kind, tuple(word for word in slots if _could_be_a_name(word)))
    return None


def reports_trouble(outline: str) -> bool:
    return _TROUBLE.search(outline) is not None


def _could_be_a_name(word: str) -> bool:
    return word not in ORDINARY and word != "oncall" and not word[0].isdigit()


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    """A pattern starts at the start of a word, so that "down" does not hold "own"."""
    path = Path(__file__).with_name("wordings.yaml")
    wordings = validate(_Wordings, parse_yaml(read_text(path), str(path)), str(path))
    parts = {"NAME": _NAME} | {name: f"(?:{words})" for name, words in wordings.lists.items()}
    return [
        (kind, re.compile(rf"(?<!\S)(?:{re.sub('[A-Z]{4,}', lambda m: parts[m[0]], pattern)})"))
        for kind, patterns in wordings.intents.items()
        for pattern in patterns
    ]
