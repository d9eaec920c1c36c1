"""An incident's timeline as a private answer: what happened, among what people said."""

from collections.abc import Sequence
from datetime import datetime
from itertools import batched, groupby
from typing import NamedTuple

from bot.cards.card import Card, Line, Time, linked, section
from bot.views.phrases import heading
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState
from graph.records.remarks import Remark
from graph.text import count, format_list, shorten

MOST_EVENTS = 30
MOST_REMARKS = 10
_ROUTINE = frozenset(
    {
        *("alerts", "ranked", "paged", "told", "stand_down", "superseded", "expired", "proposed"),
        *("reminder", "recheck", "wake", "stale", "caveat", "quiet", "note", "update", "ack"),
    }
)
"""The kinds of event that a long timeline drops first."""


class _Entry(NamedTuple):
    at: datetime
    line: Line | None
    """None for an event that is left out."""


def timeline_card(
    state: IncidentState,
    events: Sequence[Event],
    catalogue: Catalogue,
    remarks: Sequence[Remark] = (),
    earlier_remarks: int = 0,
) -> Card:
    """Lay out a timeline. A long one keeps its start and its decisions, and then the newest."""
    by_worth = sorted(range(len(events)), key=lambda n: (n >= 3, events[n].kind in _ROUTINE, -n))
    kept = set(by_worth[:MOST_EVENTS])
    entries = [
        _Entry(event.at, (_event_text(event, catalogue),) if number in kept else None)
        for number, event in enumerate(events)
    ]
    entries += [_Entry(one.at, _remark_line(one, state)) for one in remarks]
    lines: list[Line] = []
    for left_out, run in groupby(sorted(entries, key=lambda e: e.at), lambda e: not e.line):
        if left_out:
            lines.append((f"… {len(list(run)):,} more …",))
        else:
            lines += [(Time(entry.at), "  ", *(entry.line or ())) for entry in run]
    parts = [section(*some) for some in batched(lines, 8)]
    if earlier_remarks:
        more = count(earlier_remarks, "earlier message is", "earlier messages are")
        parts.append(section(f"{more} not shown.", small=True))
    return Card(tuple(parts), f"Timeline · {heading(state)}")


def _event_text(event: Event, catalogue: Catalogue) -> str:
    """Word an event. Of a message to someone, it says only that they got it."""
    text, people = event.text, [catalogue.name_of(person) for person in event.direct]
    if event.kind == "paged":
        text = f"Paged {format_list(people)}."
    elif event.kind == "told":
        text = f"Told {format_list([*(f'team {team}' for team in event.teams), *people])}."
    return event.marked(shorten(text, 250))


def _remark_line(remark: Remark, state: IncidentState) -> Line:
    return (
        f"[{remark.incident}] " if remark.incident != state.id else "",
        linked(remark.author + (" (guest)" if remark.guest else ""), remark.url),
        f": “{shorten(' '.join(remark.text.split()), 160)}”",
        " (edited)" if remark.edited_at else "",
    )
