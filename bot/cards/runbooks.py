"""A runbook's mitigation: a few lines for the card, and all of it for “Why?”."""

import re
from collections.abc import Iterator

from bot.cards.card import Line, linked
from bot.views.runbooks import RunbookView

MOST_LINES = 3
MOST_CHARACTERS = 280
_WARNING = re.compile(
    r"(?i)\b(?:never|do not|don['’]t|must not|warning|caution|careful|danger\w*|irreversibl\w+"
    r"|lose|loses|loss|lost|destroy\w*|cannot be undone)\b"
)


def mitigation_lines(runbook: RunbookView, *, whole: bool = False) -> Iterator[str | Line]:
    """Yield a runbook's title and first steps. No step is cut, and no warning is left out."""
    steps = list(runbook.mitigation) if whole else _first_steps(runbook.mitigation)
    title = ("Runbook “", linked(runbook.title, runbook.url), "”")
    if len(steps) == 1:
        yield (*title, f": {steps[0]}")
    else:
        yield (*title, ":" if steps else "")
        yield from steps


def _first_steps(steps: tuple[str, ...]) -> list[str]:
    kept: list[str] = []
    size = 0
    for number, step in enumerate(steps):
        size += len(step)
        if not number or (number < MOST_LINES and size <= MOST_CHARACTERS) or _WARNING.search(step):
            kept.append(step)
        elif kept[-1] != "…":
            kept.append("…")
    if kept[-1:] == ["…"]:
        kept[-1] = "… the rest is in “Why?”."
    return kept
