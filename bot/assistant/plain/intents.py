"""Telling what a question asks, from the everyday wordings in `wordings.yaml`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from bot.assistant.plain.names import PLACEHOLDER
from bot.assistant.plain.words import ORDINARY
from graph.records.base import Record
from integrations.files import parse_yaml, read_text, validate

_NAME = (
    rf"(?<!\S)(?:(?:the|our|a|an|service|flag|team) )*({PLACEHOLDER}|[\w./:-]+)"
    r"(?: (?:service|svc|api|app|database|db|flag))?(?!\S)"
)
_TROUBLE = re.compile(
    r"\b(?:fail\w*|error\w*|slow\w*|broken|down|tim(?:e|es|ed|ing) ?outs?|stuck|hang\w*|crash\w*"
    r"|wrong|5\d\ds?|5xx|cannot|can not|will not|unable|not (?:work|load|show|arriv|send|get)\w*"
    r"|declin\w*|complain\w*|spin\w*|never|missing|twice|incorrect|ticket|customers?|reports?"
    r"|acting up|flak\w+|flapping|spik\w+|lag\w*|oom\w*|busted|borked|hosed|blank|empty)\b"
)
_ALSO = re.compile(rf"{PLACEHOLDER} (?:and|or) (?:the )?(\S+)$")
# In an incident, "warehouse logs" must not give the suspect's. "Error logs" names nothing.
_WHOSE = re.compile(
    r"(?<!\S)(?!(?:errors?|warning|debug|direct|upstream|downstream|full|check|tail|pull|grab|read"
    r"|find|give|relevant|possible|potential|total|its|transitive|external) )"
    r"(\S+) (?:logs|deps|dependencies|callers|blast radius|experts?)$"
)
_KEYWORDS = """owns owner responsible oncall changed changes deployed deploys depends dependencies
    healthy health status runbook playbook incidents similar before radius breaks"""


@dataclass(frozen=True)
class Intent:
    kind: str
    unknown: tuple[str, ...] = ()
    """Words that stand where a name must, and are not one."""


class _Wordings(Record):
    lists: Mapping[str, str]
    intents: Mapping[str, tuple[str, ...]]
    cues: Mapping[str, tuple[str, ...]]


def intent_of(outline: str) -> Intent | None:
    """If nothing fits as it is written, its keywords may be mistyped. Names are never mended."""
    return _matching(outline) or _matching(" ".join(map(_mended, outline.split())))


def _matching(outline: str) -> Intent | None:
    for kind, pattern in _patterns():
        if found := pattern.search(outline):
            slots = [*found.groups(), *_ALSO.findall(outline)]
            slots += [] if PLACEHOLDER in outline else _WHOSE.findall(outline)
            return Intent(kind, tuple(word for word in slots if word and _could_be_a_name(word)))
    return None


def _mended(word: str) -> str:
    if word in ORDINARY or not 3 < len(word) < 15:
        return word
    swapped = [keyword for keyword in _KEYWORDS.split() if sorted(keyword) == sorted(word)]
    return (swapped or get_close_matches(word, _KEYWORDS.split(), 1, 0.85) or [word])[0]


def reports_trouble(outline: str) -> bool:
    return _TROUBLE.search(outline) is not None


def _could_be_a_name(word: str) -> bool:
    return word not in ORDINARY and word != PLACEHOLDER and not word[0].isdigit()


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    """A pattern starts at the start of a word, so that "down" does not hold "own"."""
    path = Path(__file__).with_name("wordings.yaml")
    wordings = validate(_Wordings, parse_yaml(read_text(path), str(path)), str(path))
    parts = {"NAME": _NAME} | {name: f"(?:{words})" for name, words in wordings.lists.items()}
    return [
        (kind, re.compile(rf"(?<!\S)(?:{re.sub('[A-Z]{4,}', lambda m: parts[m[0]], pattern)})"))
        for kind, patterns in [*wordings.intents.items(), *wordings.cues.items()]
        for pattern in patterns
    ]
