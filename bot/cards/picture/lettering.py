"""The bundled font: what it can draw, and how much of a text fits."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FONTS = Path(__file__).with_name("fonts")
MISSING = "□"
"""Stands for a character that the font lacks."""

# More than fits on any line, so that a huge text costs no more than a long one.
_LONGEST = 160


@dataclass(frozen=True)
class Face:
    size: float
    bold: bool = False

    def width(self, text: str) -> float:
        widths = _widths(self.bold)
        return sum(widths[letter] for letter in drawable(text)) * self.size

    def fit(self, text: str, room: float) -> str:
        """Cut in the middle, because long names tend to differ at their ends."""
        text = drawable(text)
        if self.width(text) <= room:
            return text
        widths = _widths(self.bold)
        left = room / self.size - widths["…"]
        head = tail = 0
        while True:
            from_end = head > 1.5 * tail
            left -= widths[text[-tail - 1] if from_end else text[head]]
            if left < 0:
                return f"{text[:head].rstrip()}…{text[len(text) - tail :].lstrip()}"
            head, tail = head + (not from_end), tail + from_end

    def fit_list(self, names: Sequence[str], room: float) -> str:
        """As many whole names as fit, and a count of the rest: "cart, search +498"."""
        for shown in range(min(len(names), 5), 0, -1):
            rest = f" +{len(names) - shown:,}" if shown < len(names) else ""
            if self.width(text := ", ".join(names[:shown]) + rest) <= room:
                return text
        return self.fit(names[0], room - self.width(rest) - self.size / 3) + rest


def drawable(text: str) -> str:
    """One line of characters that the font has, which leaves out all that XML forbids."""
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[1 - _LONGEST // 2 :]}"
    regular, bold = _widths(False), _widths(True)
    return "".join(
        letter if letter in regular and letter in bold else MISSING
        for letter in unicodedata.normalize("NFC", " ".join(text.split()))
        if unicodedata.category(letter) not in ("Cc", "Cf", "Mn")
    )


@cache
def _widths(bold: bool) -> Mapping[str, float]:
    faces = json.loads((FONTS / "widths.json").read_text(encoding="utf-8"))
    by_width = faces["bold" if bold else "regular"]
    return {letter: int(width) / 100 for width, letters in by_width.items() for letter in letters}
