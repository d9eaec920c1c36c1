"""Making a result fit to leave: no secrets, and no larger than a model or a chat can take."""

from collections.abc import Mapping
from typing import Any

from bot.tools.tool import Result
from graph.records.base import rebuilt
from graph.records.text import hide, secrets_in, shorten

LARGEST_RESULT = 40_000
"""In characters of JSON."""
LONGEST_TEXT = 4_000
MOST_ITEMS = 500
CUT = "This answer was cut to fit. Ask about less to see the rest."


def hidden(text: str, environ: Mapping[str, str]) -> str:
    """Without what looks like a secret, or is the value of one of the bot's own."""
    return hide(text, secrets_in(environ))


def bounded[R: Result](result: R, environ: Mapping[str, str]) -> R:
    most = MOST_ITEMS
    while True:
        trimmer = _Trimmer(environ, most)
        fitted = rebuilt(result, trimmer.trim)
        if trimmer.cut:
            fitted = fitted.model_copy(update={"cut": True, "summary": f"{fitted.summary}\n{CUT}"})
        if most == 1 or len(fitted.model_dump_json()) <= LARGEST_RESULT:
            return fitted
        most //= 2


class _Trimmer:
    def __init__(self, environ: Mapping[str, str], most: int) -> None:
        self._secrets = secrets_in(environ)
        self._most = most
        self.cut = False

    def trim(self, value: Any) -> Any:
        if isinstance(value, str):
            # Hidden first: half a secret is no longer recognised as one.
            text = hide(value, self._secrets)
            self.cut |= len(text) > LONGEST_TEXT
            return shorten(text, LONGEST_TEXT)
        if isinstance(value, tuple):
            self.cut |= len(value) > self._most
            return value[: self._most]
        return value
