"""Folds log lines into patterns, for a person or a model to read."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from graph.records.base import Record
from graph.text import shorten
from integrations.logs.interface import LEVELS, LogLine

LONGEST_LINE = 500
# Any word with a digit in it, except an HTTP status: 200 and 503 are different news.
_WORD = re.compile(r"[\w.:-]+")
_DIGIT = re.compile(r"\d")
_BEFORE_STATUS = re.compile(r"(?i)(?:status|code|HTTP(?:/[\d.]+)?)\W{1,3}$")


class Pattern(Record):
    pattern: str
    example: str
    """The last line that fits it."""
    count: int
    level: str | None
    first_at: datetime | None
    last_at: datetime | None


def fold(lines: Iterable[LogLine], hide: Callable[[str], str]) -> list[Pattern]:
    """Fold lines into patterns, worst level then commonest first, once `hide` has redacted them."""
    patterns = []
    for group in _group_alike(lines):
        times = [line.at for line in group if line.at]
        example = hide(group[-1].text)
        patterns.append(
            Pattern(
                pattern=shorten(_WORD.sub(_general, example), LONGEST_LINE),
                example=shorten(example, LONGEST_LINE),
                count=len(group),
                level=group[0].level,
                first_at=min(times, default=None),
                last_at=max(times, default=None),
            )
        )
    return sorted(patterns, key=lambda p: (-LEVELS.index(p.level or "info"), -p.count))


def _group_alike(lines: Iterable[LogLine]) -> list[list[LogLine]]:
    """Group the lines that have one level and one pattern."""
    groups: defaultdict[tuple[str | None, str], list[LogLine]] = defaultdict(list)
    for line in lines:
        groups[line.level, _WORD.sub(_general, line.text)].append(line)
    return list(groups.values())


def _general(word: re.Match[str]) -> str:
    if not _DIGIT.search(word[0]):
        return word[0]
    before = word.string[max(word.start() - 16, 0) : word.start()]
    return word[0] if len(word[0]) == 3 and _BEFORE_STATUS.search(before) else "<*>"
