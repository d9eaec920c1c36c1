"""Everything that was proposed, refused, decided and done, with the authority for it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from graph.records.incidents import Event
from graph.records.proposals import AuditEntry, Proposal
from graph.store.connection import Store
from graph.store.properties import decode

PAGE = 500
# These change who may approve, or whether anyone may, and belong to no proposal.
_OF_NO_PROPOSAL = ("declined", "handover", "take", "freeze", "unfreeze")
_PAST_TENSE = {"approve": "approved", "reject": "rejected"}


async def entries(store: Store, since: datetime | None = None) -> list[AuditEntry]:
    """Oldest first."""
    proposals: dict[str, Proposal] = {}
    paths: dict[str, tuple[str, str]] = {}
    for stored, decisions in await _all(
        store,
        """MATCH (x:Proposal) WHERE id(x) > $after WITH x ORDER BY id(x) LIMIT $page
           OPTIONAL MATCH (person:Person)-[d:DECIDED]->(x)
           RETURN id(x), properties(x), collect([d.event, person.id, d.path])""",
    ):
        proposals[stored["id"]] = decode(Proposal, stored)
        paths |= {event: (person, path) for event, person, path in decisions if event}
    rows = await _all(
        store,
        """MATCH (x:Event) WHERE id(x) > $after AND x.kind <> 'paged'
               AND (x.proposal IS NOT NULL OR x.kind IN $kinds)
           WITH x ORDER BY id(x) LIMIT $page OPTIONAL MATCH (i:Incident)-[:HAS]->(x)
           RETURN id(x), properties(x), i.id""",
        kinds=_OF_NO_PROPOSAL,
    )
    rows.sort(key=lambda row: row[0].get("position", 0))
    events = [(decode(Event, stored), incident) for stored, incident in rows]
    told = {event.proposal for event, _ in events if event.kind == "superseded"}
    # Closing, merging and splitting withdraw proposals without an event for each.
    events += [
        (_withdrawal(proposal), proposal.incident)
        for proposal in proposals.values()
        if proposal.state == "superseded" and proposal.id not in told
    ]
    events.sort(key=lambda pair: pair[0].at)
    found: list[AuditEntry] = []
    approvals: dict[str | None, list[str]] = {}
    for event, incident in events:
        person, path = paths.get(event.id, ("", ""))
        proposal = proposals.get(event.proposal or "")
        if event.kind == "approve":
            approvals.setdefault(event.proposal, []).append(path)
        if proposal and proposal.decided_at and not event.by:  # What came of the approvals.
            path = "; ".join(approvals.get(event.proposal, [])[-_needed(proposal) :])
        if since is None or event.at >= since:
            entry = AuditEntry(
                at=event.at,
                kind=_PAST_TENSE.get(event.kind, event.kind),
                incident=incident or "",
                by=person or event.by or "",
                authority=path,
                text=event.text,
                **_about(proposal),
            )
            found.append(entry)
    return found


async def _all(store: Store, query: str, **parameters: object) -> list[list[Any]]:
    """In pages, by the node id that starts each row, since a server may cap one answer's rows."""
    found: list[list[Any]] = []
    after = -1
    while rows := await store.read(query, after=after, page=PAGE, **parameters):
        after = max(row[0] for row in rows)
        found += [list(row[1:]) for row in rows]
    return found


def _needed(proposal: Proposal) -> int:
    return 2 if proposal.needs_second else 1


def _withdrawal(proposal: Proposal) -> Event:
    return Event(
        at=proposal.ended_at or proposal.created_at,
        kind="superseded",
        text=f"Withdrawn: {proposal.summary}, because {proposal.outcome}.",
        proposal=proposal.id,
    )


def _about(proposal: Proposal | None) -> Mapping[str, str]:
    if not proposal:
        return {}
    return {
        "proposal": proposal.id,
        "playbook": proposal.playbook,
        "playbook_hash": proposal.playbook_hash,
        "targets": ", ".join(map(str, proposal.targets)),
        "team": proposal.team,
        "parameters": " ".join(f"{key}={value}" for key, value in proposal.parameters.items()),
        "change": "; ".join(step.preview for step in proposal.steps),
    }
