"""What the checks saw, for an incident's card and for `why`."""

from collections.abc import Iterator, Sequence

from bot.cards.card import Line, Link, Time
from graph.records.checks import Observation
from graph.records.text import listed

_ORDER = ("failed", "not_run", "due", "passed")


def checks_summary(observations: Sequence[Observation]) -> str:
    """One line. A suspect's own failure is told in full with its evidence."""
    words = {"failed": "failed", "not_run": "could not run", "due": "under way", "passed": "passed"}
    groups: dict[str, list[str]] = {}
    for one in _worst_first(observations):
        verdict = "gone stale" if one.stale else words[one.outcome]
        groups.setdefault(verdict, []).append(f"{one.check} ({one.service})")
    return " · ".join(f"Checks {verdict}: {listed(names, 3)}" for verdict, names in groups.items())


def check_lines(observations: Sequence[Observation]) -> Iterator[Line]:
    for one in _worst_first(observations):
        name = f"{one.service} {one.version}" if one.version else one.service
        title, url = one.requirement, one.requirement_url
        yield (
            Time(one.at),
            f" {name}{':' * (one.outcome in ('not_run', 'due'))} {one}",
            " (stale: something has changed since)" if one.stale else "",
            *((" · requirement: ", Link(title, url) if url else title) if title else ()),
        )


def _worst_first(observations: Sequence[Observation]) -> list[Observation]:
    return sorted(observations, key=lambda one: (one.stale, _ORDER.index(one.outcome), one.check))
