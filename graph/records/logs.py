"""Log lines around an incident, as columns, and the patterns that are new among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graph.records.base import Record


@dataclass(frozen=True)
class Logs:
    """Redacted lines, from before the trouble and during it. An optional column may be empty."""

    service: Sequence[str] = ()
    time: Sequence[float] = ()
    """Unix seconds."""
    text: Sequence[str] = ()
    """A stack trace may be one text, or one for each of its lines."""
    level: Sequence[str | None] = ()
    """Optional: `debug`, `info`, `warning` or `error`. Without it, the text is read for one."""
    trace: Sequence[str | int | None] = ()
    span: Sequence[str | int | None] = ()
    """Both optional: the span that wrote the line."""
    read: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    """Optional, by service: the periods of which every line is here. Silence elsewhere is none."""

    def __len__(self) -> int:
        return len(self.text)


class NewLog(Record):
    """A pattern that a suspect has logged since the onset, and did not log before."""

    service: str
    example: str
    """One line that fits it, without secrets."""
    count: int
    at_least: bool = False
    """Only the newest lines were read."""
    compared: bool = True
    """False if there were no earlier lines, so that it may not be new."""

    def __str__(self) -> str:
        lead = "new in its logs" if self.compared else "in its logs (none earlier to compare)"
        return f"{lead}, {self.count:,}{'+' * self.at_least}×: “{self.example}”"
