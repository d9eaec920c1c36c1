"""The digest's card and its chart."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from bot.cards.card import Block, Bold, Card, Line, Picture, section
from bot.cards.picture.chart import Chart, chart_png
from bot.views.phrases import mechanism_label
from graph.records.digest import Digest, DigestEntry, OutstandingItem
from graph.records.time import format_duration
from graph.text import count, format_list, shorten

MOST_INCIDENTS = 8
MOST_LINES = 5


def digest_card(
    digest: Digest, zone: str, slash: str, picture: Picture | None = None, *, full: bool = False
) -> Card:
    """Return the digest as a card. With no incident it is brief, unless `full` is set."""
    pressing = {
        "Overdue follow-ups": [_owed(item) for item in digest.follow_ups if item.overdue],
        "Lessons": [f"{lesson.incident}: {lesson.text}" for lesson in digest.lessons],
    }
    if not digest.incidents and not full:
        return Card((section(_quiet(digest, zone, slash)), *_lists(pressing)))
    entries = sorted(digest.incidents, key=lambda e: (e.seconds is not None, e.severity))
    blocks: list[Block] = [section(*_figures(digest))]
    blocks += [picture] if picture else []
    blocks += [section(*_incident(entry)) for entry in entries[:MOST_INCIDENTS]]
    if rest := entries[MOST_INCIDENTS:]:
        blocks.append(section(f"Also {format_list([entry.id for entry in rest], 10)}."))
    parts = {
        **pressing,
        "Repeating mechanisms": [
            f"{mechanism_label(r.mechanism)}, {len(r.incidents)} times, in "
            f"{format_list(r.causes)}: {format_list(r.incidents)}"
            for r in digest.mechanisms
        ],
        "Repeat causes": [
            f"{r.cause}, {len(r.incidents)} times: {format_list(r.incidents)}"
            for r in digest.repeats
        ],
        "Postmortems still open": [_owed(item) for item in digest.postmortems],
        "Follow-ups still open": [_owed(item) for item in digest.follow_ups if not item.overdue],
        "Noisiest alerts": [
            f"{shorten(n.alert, 60)} on {n.service or 'no known service'}: {n.firings:,} times"
            for n in digest.noisiest
        ],
        "Gaps that will hurt next time": [gap.text for gap in digest.gaps],
    }
    blocks += _lists(parts)
    if digest.gaps:
        blocks.append(section("firstcause doctor says how to close each gap.", small=True))
    return Card(tuple(blocks), f"{_title(digest)} · {_period(digest, zone)}")


def times_picture(digest: Digest, zone: str) -> Picture | None:
    """Chart the median time to resolve. A period in which nothing was resolved has no bar."""
    if not digest.incidents or all(times.resolve is None for times in digest.times):
        return None
    chart = Chart(
        title="Median time to resolve, by period",
        points=[(times.start.timestamp(), times.resolve) for times in digest.times],
        x_label=lambda at: f"from {_moment(datetime.fromtimestamp(at, UTC), zone)}",
        y_label=_span,
        kind="bar",
    )
    png = chart_png(chart, height=130)
    values = ", ".join("none" if t.resolve is None else _span(t.resolve) for t in digest.times)
    return Picture(hashlib.sha256(png).hexdigest(), png, f"{chart.title}, oldest first: {values}")


def _quiet(digest: Digest, zone: str, slash: str) -> str:
    line = f"{_title(digest)}: no incidents from {_period(digest, zone)}."
    left = {"postmortem": digest.postmortems, "follow-up": digest.follow_ups, "gap": digest.gaps}
    if still := [count(len(items), noun) for noun, items in left.items() if items]:
        more = " ".join(filter(None, (slash, "digest", digest.team, "all")))
        line += f" Still open: {format_list(still)} ({more})."
    holes = [gap.text for gap in digest.gaps if gap.kind == "rota"]
    return f"{line} {holes[0]}." if holes else line


def _figures(digest: Digest) -> Iterator[str | Line]:
    before, now = digest.times[-2:]
    carried = sum(entry.earlier for entry in digest.incidents)
    yield (
        Bold(count(now.incidents, "incident")),
        f" ({before.incidents:,} in the period before)",
        f", and {carried:,} carried over" if carried else "",
    )
    medians = [
        f"to {step} {_span(value)}" + ("" if was is None else f" (was {_span(was)})")
        for step, value, was in (
            ("acknowledge", now.acknowledge, before.acknowledge),
            ("fix", now.fix, before.fix),
            ("resolve", now.resolve, before.resolve),
        )
        if value is not None
    ]
    if medians:
        yield f"Median time {' · '.join(medians)}"
    if digest.confirmed:
        yield (
            "The card's first suspect was the confirmed cause in "
            f"{digest.first_suspect_right:,} of {count(digest.confirmed, 'incident')}."
        )


def _incident(entry: DigestEntry) -> Iterator[str | Line]:
    state = "still open" if entry.seconds is None else f"resolved in {_span(entry.seconds)}"
    yield (Bold(entry.id), f" · SEV{entry.severity} · {shorten(entry.title, 80)} · {state}")
    cause = shorten(": ".join(filter(None, (entry.cause, entry.note))), 100) or "not confirmed"
    fixes = "; ".join(shorten(fix, 100) for fix in entry.fixes[-2:]) or "none recorded"
    yield f"Cause: {cause} · Fix: {fixes}"


def _owed(item: OutstandingItem) -> str:
    due = (
        f" · {'was due' if item.overdue else 'due'} {item.due.day} {item.due:%b}"
        if item.due
        else ""
    )
    return f"{item.id}: {shorten(item.text, 80)} · {item.owner or 'no owner'}{due}"


def _lists(parts: Mapping[str, Sequence[str]]) -> list[Block]:
    return [section((Bold(title),), *_some(lines)) for title, lines in parts.items() if lines]


def _some(lines: Sequence[str]) -> list[str]:
    more = [f"and {len(lines) - MOST_LINES:,} more"] if len(lines) > MOST_LINES else []
    return [*(f"• {line}" for line in lines[:MOST_LINES]), *more]


def _title(digest: Digest) -> str:
    return f"Digest for team {digest.team}" if digest.team else "Digest"


def _period(digest: Digest, zone: str) -> str:
    name = digest.end.astimezone(ZoneInfo(zone)).tzname()
    return f"{_moment(digest.start, zone)} to {_moment(digest.end, zone)} {name}"


def _moment(at: datetime, zone: str) -> str:
    local = at.astimezone(ZoneInfo(zone))
    return f"{local.day} {local:%b %H:%M}"


def _span(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))
