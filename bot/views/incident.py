"""The one view of an incident, from which the card, console, API, CLI and tools all read."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field

from bot.views import phrases
from bot.views.redaction import without_secrets
from bot.views.runbooks import LinkView, RunbookView, alert_links, fitting_runbooks
from graph.queries.alerts import without_texts
from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Diagnosis, Hint, Mechanism, Strength, Suspect
from graph.records.incidents import IncidentState
from graph.records.signals import Change
from graph.store.connection import Store
from graph.text import format_list

MOST_SHOWN = 3
"""Suspects on a card or in a summary. Every cause is shown, however many there are."""
MOST_DETAILED = 5
"""Suspects in “Why?” and the console."""
MOST_BLAMED = 3
MOST_CLEARED = 10
_MAIN = ("responder", "check", "coverage", "place")

type Prominence = Literal["full", "line", "hidden"]


class ChangeLine(Record):
    """A change in words. The excluded fields are the pieces that a card sets a link among."""

    at: datetime
    url: str | None
    text: str
    """What changed, and who changed it."""
    brief: str = Field(default="", exclude=True)
    in_full: str = Field(default="", exclude=True)
    values: str = Field(default="", exclude=True)
    by: str = Field(default="", exclude=True)


class ClearedChangeView(ChangeLine):
    """A recent change that is not to blame, and why."""

    change: str
    target: str
    why: str


class SuspectView(Record):
    """A suspect, with what speaks for it and against it."""

    rank: int
    service: str
    place: str | None
    """`node` or `zone`, if `service` names one."""
    team: str | None
    strength: Strength
    cause: bool
    """The evidence is enough to act on. Two separate faults give two."""
    prominence: Prominence
    """How much of it a card or a summary shows."""
    mechanism: Mechanism | None
    mechanism_label: str | None
    """In words, unless the mechanism is a guess or the headline says as much."""
    since: datetime | None
    """When its own trouble began."""
    headline: str
    path: tuple[str, ...]
    route: str
    """The path in words. Empty if the symptoms are its own."""
    evidence: tuple[str, ...]
    main_evidence: tuple[str, ...] = Field(default=(), exclude=True)
    """The part of it that a card shows."""
    against: tuple[str, ...]
    changes: tuple[ChangeLine, ...]
    """The changes that are blamed, likeliest first."""
    differences: tuple[str, ...]
    """How the blamed rollout's pods differ from those before."""
    trace: str | None
    """The id of one trace that shows its trouble."""
    trace_url: str | None

    @property
    def name(self) -> str:
        """Return its name, which says so if it is no service: "node worker-3"."""
        return f"{self.place} {self.service}" if self.place else self.service

    @property
    def likely_mechanism(self) -> Mechanism | None:
        """Return its mechanism, unless the evidence is too weak to name one."""
        return None if self.strength == "weak" else self.mechanism

    def beyond_headline(self) -> Self:
        """Return this view without the reasons that its headline has already given."""

        def unsaid(reasons: Iterable[str]) -> tuple[str, ...]:
            fresh = (reason for reason in reasons if reason not in self.headline)
            return tuple(reason.removeprefix(f"{self.headline}, ") for reason in fresh)

        return self.model_copy(
            update={
                "evidence": unsaid(self.evidence),
                "main_evidence": unsaid(self.main_evidence),
                "against": unsaid(self.against),
                "differences": tuple(one for one in self.differences if one not in self.headline),
            }
        )


class AlertView(Record):
    name: str
    service: str | None
    status: str
    severity: str
    fingerprint: str
    started_at: datetime
    stale: str | None = None
    """Why the status is in doubt: its sender never said that it had recovered."""


class ProposalView(Record):
    id: str
    playbook: str
    target: str
    summary: str
    state: str
    decided_by: str | None
    authority: str | None
    outcome: str


class IncidentView(Record):
    id: str
    title: str
    status: str
    severity: str
    opened_at: datetime
    resolved_at: datetime | None
    merged_into: str | None
    cause: str | None
    cause_note: str | None
    mechanism: str | None
    """The confirmed cause's, as it was last ranked."""
    verdict: str | None
    alerts: tuple[AlertView, ...]
    suspects: tuple[SuspectView, ...]
    changes_cleared: tuple[ClearedChangeView, ...]
    changes_off_path: tuple[str, ...]
    undeclared_links: tuple[str, ...]
    """In words, the links on the suspects' paths that the graph lacked, and who vouches."""
    proposals: tuple[ProposalView, ...]
    runbooks: tuple[RunbookView, ...] = ()
    links: tuple[LinkView, ...] = ()

    @classmethod
    def of(cls, state: IncidentState, catalogue: Catalogue) -> "IncidentView":
        incident = state.incident
        diagnosis = state.investigation.diagnosis if state.investigation else None
        return cls(
            id=incident.id,
            title=incident.title,
            status=incident.status,
            severity=f"SEV{incident.severity}",
            opened_at=incident.opened_at,
            resolved_at=incident.resolved_at,
            merged_into=incident.merged_into,
            cause=incident.cause,
            cause_note=incident.cause_note,
            mechanism=confirmed_mechanism(state),
            verdict=diagnosis.verdict if diagnosis else None,
            alerts=tuple(
                AlertView(**{name: getattr(alert, name) for name in AlertView.model_fields})
                for alert in state.alerts
            ),
            suspects=suspect_views(state.suspects, catalogue),
            changes_cleared=cleared_changes(diagnosis, catalogue) if diagnosis else (),
            changes_off_path=tuple(
                map(phrases.change_words, diagnosis.off_path if diagnosis else ())
            ),
            undeclared_links=undeclared_links(diagnosis, incident.hints) if diagnosis else (),
            proposals=tuple(
                ProposalView(
                    **{name: getattr(proposal, name) for name in ProposalView.model_fields}
                    | {"target": proposal.target.name}
                )
                for proposal in state.proposals
            ),
            runbooks=fitting_runbooks(state, catalogue),
            links=alert_links(state),
        )


async def full_incident_view(
    store: Store, catalogue: Catalogue, state: IncidentState, environ: Mapping[str, str]
) -> IncidentView:
    """Return the view without secrets, and with the alerts that a storm's sample leaves out."""
    if state.sampled:
        alerts = await without_texts(store, state.id)
        state = state.model_copy(update={"alerts": alerts})
    return await asyncio.to_thread(
        lambda: without_secrets(IncidentView.of(state, catalogue), environ)
    )


def suspect_views(suspects: Sequence[Suspect], catalogue: Catalogue) -> tuple[SuspectView, ...]:
    """Return the view of each suspect of a ranking, best first."""
    same = {"service", "place", "strength", "cause", "mechanism", "since", "headline", "path"}
    same |= {"differences", "trace", "trace_url"}
    return tuple(
        SuspectView(
            **{name: getattr(one, name) for name in same},
            rank=rank,
            team=catalogue.team_of(one.service),
            prominence=_prominence(rank, suspects),
            mechanism_label=phrases.specific_mechanism(one),
            route=phrases.route(one),
            evidence=tuple(reason.text for reason in one.reasons if reason.supports),
            main_evidence=tuple(
                reason.text for reason in one.reasons if reason.supports and reason.term in _MAIN
            ),
            against=tuple(reason.text for reason in one.reasons if not reason.supports),
            changes=tuple(change_line(change, catalogue) for change in one.changes[:MOST_BLAMED]),
        )
        for rank, one in enumerate(suspects, 1)
    )


def change_line(change: Change, catalogue: Catalogue) -> ChangeLine:
    """Word a change, naming its author as the catalogue does."""
    person = catalogue.person_named(change.author or "")
    author = catalogue.name_of(person) if person else change.author
    brief, by = phrases.change_summary(change), f" by {author}" if author else ""
    return ChangeLine(
        at=change.at,
        url=change.url,
        text=brief + by,
        brief=brief,
        in_full=phrases.change_in_full(change),
        values=phrases.change_values(change),
        by=by,
    )


def cleared_changes(diagnosis: Diagnosis, catalogue: Catalogue) -> tuple[ClearedChangeView, ...]:
    return tuple(
        ClearedChangeView(
            **dict(change_line(one.change, catalogue)),
            change=phrases.change_words(one.change),
            target=one.change.target.name,
            why=one.why,
        )
        for one in diagnosis.cleared_changes
    )


def undeclared_links(diagnosis: Diagnosis, hints: Iterable[Hint]) -> tuple[str, ...]:
    """Word the links on the suspects' paths that nothing declares: observed, or told by someone."""
    used = {link for one in diagnosis.suspects for link in pairwise(one.path)}
    used.update(diagnosis.observed)
    told = {(h.caller, h.service): h.by for h in hints if (h.caller, h.service) in used}
    seen = [f"{a} → {b}" for a, b in diagnosis.observed if (a, b) not in told]
    said = [f"Observed, and not declared: {format_list(seen, MOST_SHOWN)}"] if seen else []
    return (*said, *(f"Told by {by}: {a} → {b}" for (a, b), by in told.items()))


def separate_faults(suspects: Sequence[SuspectView]) -> str | None:
    """Return a sentence that names the causes, or None unless there are several."""
    causes = [suspect.name for suspect in suspects if suspect.cause]
    if len(causes) < 2:
        return None
    return f"{'Two' if len(causes) == 2 else len(causes)} separate faults: {format_list(causes)}."


def confirmed_mechanism(state: IncidentState) -> Mechanism | None:
    """Return what the ranker found wrong with the service that a person confirmed."""
    return next((s.mechanism for s in state.suspects if s.service == state.incident.cause), None)


def topology_view(catalogue: Catalogue) -> dict[str, list[dict[str, object]]]:
    return {
        "services": [
            {"name": name, "kind": service.kind, "team": catalogue.team_of(name)}
            for name, service in catalogue.services.items()
        ],
        "edges": [
            {"from": link.caller, "to": link.callee, "kind": link.kind, "basis": link.basis}
            for link in catalogue.dependencies
        ],
        "flags": [
            {"name": name, "affects": flag.affects} for name, flag in catalogue.flags.items()
        ],
    }


def _prominence(rank: int, suspects: Sequence[Suspect]) -> Prominence:
    """Show the first suspect and every cause in full, and a runner-up in a line if it adds any."""
    one, in_full = suspects[rank - 1], [suspects[0], *(s for s in suspects if s.cause)]
    if rank == 1 or one.cause:
        return "full"
    if rank > MOST_SHOWN or _prominence(rank - 1, suspects) == "hidden":
        return "hidden"
    if one.strength != "weak" or not any(s.cause and s.strength == "strong" for s in in_full):
        return "line"
    # Beside a strong cause, the one weak suspect worth a line is the victim that ranks next.
    victim = "alerting" in one.symptoms or any(one.service in s.path for s in in_full)
    return "line" if rank == 2 and victim else "hidden"
