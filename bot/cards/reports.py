"""Private answers about an incident: the evidence in full, the timeline, a catch-up, a list."""

from collections.abc import Iterator, Mapping, Sequence

from bot.cards.card import Block, Bold, Card, Divider, Line, Link, Time, section
from bot.cards.incident import Scene
from bot.cards.phrases import arrows, change_link, heading, mentions, phase, whereabouts
from graph.records.incidents import Dossier, Event
from graph.records.text import listed, shorten
from graph.records.time import ago
from graph.records.work import Room

MOST_SUSPECTS = 5
MOST_ALERTS = 10
MOST_EVENTS = 30


def why_card(scene: Scene) -> Card:
    dossier = scene.dossier
    if not dossier.investigation:
        return Card((section("It has not been ranked yet."),), heading(dossier))
    diagnosis = dossier.investigation.diagnosis
    blocks: list[Block] = [
        section(("The trouble began at ", Time(diagnosis.onset), "."), small=True)
    ]
    for number, suspect in enumerate(diagnosis.suspects[:MOST_SUSPECTS], 1):
        blocks.append(
            section(
                (
                    Bold(f"{number}  {suspect.service}"),
                    f": {suspect.headline} · {suspect.strength} evidence",
                ),
                arrows(suspect.path),
                *(f"{'for' if r.supports else 'against'}: {r.text}" for r in suspect.reasons),
                *(
                    (
                        "change: ",
                        change_link(c),
                        f" by {c.author}" if c.author else "",
                        " at ",
                        Time(c.at),
                    )
                    for c in suspect.changes[:3]
                ),
            )
        )
    ruled_out: dict[str, str | Line] = {
        c.service: f"{c.service}: {c.why}" for c in diagnosis.cleared
    }
    ruled_out |= {name: f"{name}: a responder ruled it out" for name in dossier.incident.ruled_out}
    ruled_out |= {c.id: (change_link(c), ": not on any known path") for c in diagnosis.off_path[:5]}
    parts: Mapping[str, Sequence[str | Line]] = {
        "Ruled out": list(ruled_out.values()),
        "Check next": diagnosis.next_checks,
        "Missing": dossier.investigation.gaps,
        "Alerts": list(_alerts(dossier)),
        "Dry run": [s.preview for p in dossier.proposals_in("proposed") for s in p.steps],
        "Authority": [f"{p.summary}: {p.authority}" for p in dossier.proposals if p.authority],
    }
    blocks.append(Divider())
    blocks += [section((Bold(title),), *lines) for title, lines in parts.items() if lines]
    return Card(tuple(blocks), f"Why · {heading(dossier)}")


def _alerts(dossier: Dossier) -> Iterator[Line]:
    for alert in dossier.alerts[:MOST_ALERTS]:
        name = shorten(alert.name, 100)
        yield (
            Time(alert.started_at),
            " ",
            Link(name, alert.url) if alert.url else name,
            f" on {alert.service or 'no known service'}, {alert.status}",
            f": {shorten(words, 160)}" if (words := alert.summary or alert.description) else "",
            *((" · ", Link("runbook", alert.runbook_url)) if alert.runbook_url else ()),
        )
    if len(dossier.alerts) > MOST_ALERTS:
        yield (f"and {len(dossier.alerts) - MOST_ALERTS:,} more",)


def timeline_card(dossier: Dossier, events: Sequence[Event]) -> Card:
    lines: list[Line] = [
        (
            Time(event.at),
            "  ",
            *(
                (f"Paged {listed(event.direct)}.",)
                if event.kind == "paged"
                else (shorten(event.text, 250),)
            ),
        )
        for event in events
    ]
    if len(lines) > MOST_EVENTS:
        lines[3 : 3 - MOST_EVENTS] = [(f"… {len(lines) - MOST_EVENTS:,} more …",)]
    parts = [section(*lines[start : start + 8]) for start in range(0, len(lines), 8)]
    return Card(tuple(parts), f"Timeline · {heading(dossier)}")


def catch_up(scene: Scene) -> Card:
    """Three lines for someone who has just arrived: what, why, and what next."""
    dossier = scene.dossier
    opened = ago(dossier.incident.opened_at, scene.now)
    what: Line = (Bold(heading(dossier)), f" · {phase(dossier)} · opened {opened}")
    why = "There is no suspect yet."
    for top in dossier.suspects[:1]:
        why = f"First suspect: {top.service}: {top.headline} ({top.strength} evidence)."
    return Card((section(what, why, _next(scene)),))


def _next(scene: Scene) -> str | Line:
    dossier = scene.dossier
    for proposal in dossier.proposals_in("proposed"):
        who = mentions(proposal.deciders, scene.catalogue) or (f"team {proposal.team}",)
        return ("Waiting for ", *who, f" to decide: {proposal.summary}.")
    for proposal in [p for p in dossier.proposals if p.state != "superseded"][-1:]:
        return f"Last fix: {proposal.summary} ({proposal.state.replace('_', ' ')})."
    advice = dossier.incident.advice
    return f"Suggested, by hand: {advice.summary}." if advice else "No fix has been proposed."


def list_card(dossiers: Sequence[Dossier], rooms: Mapping[str, Room | None], title: str) -> Card:
    parts = [
        section(
            (Bold(shorten(heading(dossier), 120)), *whereabouts(rooms[dossier.id])),
            (
                f"{phase(dossier)} · opened ",
                Time(dossier.incident.opened_at),
                f" · first suspect {dossier.suspects[0].service}" if dossier.suspects else "",
            ),
        )
        for dossier in dossiers
    ]
    return Card(tuple(parts), title)
