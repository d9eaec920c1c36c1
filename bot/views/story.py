"""An incident from its first change to its last event, with each ranking and its evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from bot.cards.details import why_card
from bot.cards.incident import IncidentCardData, incident_card
from bot.chat.publisher import card_data
from bot.incidents.replay import graph_as_ranked
from bot.tenant import Tenant
from bot.views.card import CardView, card_view
from bot.views.catalogue import (
    WHOLE_UP_TO,
    Map,
    MapEdge,
    landed_on,
    map_of,
    neighbourhood,
)
from bot.views.incident import (
    MOST_BLAMED,
    MOST_DETAILED,
    ChangeLine,
    ClearedChangeView,
    SuspectView,
    change_line,
    cleared_changes,
    suspect_views,
)
from bot.views.metric import MetricChart, Milestone, metric_chart
from bot.views.phrases import phase, responder_phrases
from graph.queries import incidents, remarks, runs
from graph.queries.alerts import without_texts
from graph.queries.investigations import history
from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Cleared, Hint, Suspect
from graph.records.incidents import Event, IncidentState, Investigation
from graph.records.proposals import Proposal
from graph.records.remarks import Remark
from graph.records.runs import Step
from graph.records.signals import Alert, Series
from graph.text import count, format_list, shorten
from playbooks.approval import is_frozen

MOST_RANKINGS = 30
MOST_ALERTS = 200
MOST_MOMENTS = 500
MOST_REMARKS = 200
UNBOUNDED = 10**9
DRAWN_WHOLE_UP_TO = 20


class Level(Record):
    value: float
    label: str


class ChartView(Record):
    """How to draw a suspect's `series`."""

    title: str
    stepped: bool
    low: Level
    high: Level
    limit: Level | None
    marks: tuple[Milestone, ...]

    @classmethod
    def of(cls, chart: MetricChart) -> "ChartView":
        def level(value: float) -> Level:
            return Level(value=value, label=chart.format(value))

        values = [0, chart.limit or 0, *(value for value in chart.series.v if value is not None)]
        return cls(
            title=chart.title,
            stepped=chart.stepped,
            low=level(min(values)),
            high=level(max(values)),
            limit=level(chart.limit) if chart.limit else None,
            marks=chart.milestones,
        )


class SuspectDetail(SuspectView):
    """A suspect with its chart. Its evidence leaves out the headline, and adds new log lines."""

    excuse: str | None
    """Why it is probably not the cause, unless the headline says so."""
    metric: str | None
    series: Series | None
    chart: ChartView | None


class RankingView(Record):
    began_at: datetime
    """When the suspects took this order."""
    at: datetime
    """When its evidence was last read."""
    verdict: str
    onset: datetime
    suspects: tuple[SuspectDetail, ...]
    cleared: tuple[Cleared, ...]
    cleared_changes: tuple[ClearedChangeView, ...]
    off_path: tuple[ChangeLine, ...]
    unconnected: tuple[str, ...]
    health: dict[str, str]
    next_checks: tuple[str, ...]
    gaps: tuple[str, ...]


class Firing(Record):
    name: str
    service: str | None
    status: str
    summary: str
    url: str | None
    started_at: datetime
    ended_at: datetime | None


class FixView(Record):
    summary: str
    state: str
    barred: str | None
    """Why it cannot be approved now, though it waits."""
    team: str
    deciders: tuple[str, ...]
    approved_by: tuple[str, ...]
    """Each approval, where two are needed."""
    decided_by: str | None
    decided_at: datetime | None
    authority: str | None
    outcome: str


class Moment(Record):
    at: datetime
    kind: str
    """`change`, `ranking`, `model`, `said`, or the kind of a timeline event."""
    text: str
    touched: tuple[str, ...]
    """Services."""


class RemarkView(Record):
    """What someone said where every member can read it."""

    at: datetime
    author: str
    text: str
    url: str | None
    edited: bool


class Story(Record):
    id: str
    title: str
    severity: int
    status: str
    phase: str
    opened_at: datetime
    resolved_at: datetime | None
    merged_into: str | None
    lead: str | None
    responders: tuple[str, ...]
    """Who does what, in words."""
    hints: tuple[str, ...]
    """What responders told the ranking, in words."""
    card: CardView
    """The card in chat, as it reads now."""
    why: CardView
    """What its “Why?” button answers."""
    said: tuple[RemarkView, ...]
    cause: str | None
    cause_note: str | None
    ruled_out: tuple[str, ...]
    alerts: tuple[Firing, ...]
    fixes: tuple[FixView, ...]
    advice: tuple[str, ...]
    """A fix that has no buttons: what, why not, and its steps."""
    further_advice: tuple[tuple[str, ...], ...]
    """The same for each further fault."""
    rankings: tuple[RankingView, ...]
    moments: tuple[Moment, ...]
    map: Map
    map_as_ranked: bool
    """The map has the links that the incident was ranked on. If not, it has today's."""
    omitted: tuple[str, ...]
    """What was cut to bound its size, in words."""


async def story_of(tenant: Tenant, state: IncidentState, *, whole: bool = False) -> Story:
    """Read an incident's story from the store, bounded unless `whole`. Its map has no health."""
    most_rankings, most_alerts, most_moments, most_remarks = (
        UNBOUNDED if whole else most
        for most in (MOST_RANKINGS, MOST_ALERTS, MOST_MOMENTS, MOST_REMARKS)
    )
    store, incident, advice = tenant.store, state.incident, state.incident.advice
    # The page has no use for a link to itself.
    data = replace(await card_data(tenant, state), public_url=None)
    catalogue, graph = data.catalogue, await graph_as_ranked(store, state.id)
    found = await history(store, state.id, most_rankings + 1)
    ranked = [ranking_view(began, one, catalogue) for began, one in found[-most_rankings:]]
    digs = await runs.digs(store, state.id)
    steps = [step for run in digs for step in await runs.steps(store, run.id)]
    events = await incidents.timeline(store, state.id)
    moments = sorted(
        [
            *_changes([one for _, one in found], catalogue),
            *(_event(event, state, catalogue) for event in events if event.kind != "ranked"),
            *map(_ranking, ranked),
            *(_step(step) for step in steps if step.kind == "tool"),
        ],
        key=lambda moment: moment.at,
    )
    every = await without_texts(store, state.id) if whole and state.sampled else state.alerts
    alerts = sorted(every, key=lambda alert: alert.status != "firing")
    omitted = ["the earliest rankings"] if len(found) > most_rankings else []
    if more := sum(alert.alike or 0 for alert in alerts) + len(alerts[most_alerts:]):
        omitted.append(count(more, "alert"))
    if len(moments) > most_moments:
        omitted.append(f"{count(len(moments) - most_moments, 'step')} in the middle")
        del moments[most_moments // 2 : -most_moments // 2]
    # No channel is named, so nothing that was said in a private one is returned.
    said = [_said(one) for one in await remarks.remarks_of(store, state.id, most=most_remarks)]
    if len(said) == most_remarks and (
        earlier := await remarks.count_remarks(store, state.id) - len(said)
    ):
        omitted.append(count(earlier, "earlier message"))
    moments = sorted([*moments, *map(_remark, said)], key=lambda moment: moment.at)
    names = _services_to_draw(graph or catalogue, state, ranked, moments)
    worded = {"advice", "further_advice", "responders", "hints"}
    return Story(
        **incident.model_dump(include=set(Story.model_fields) - worded),
        phase=phase(state),
        responders=tuple(responder_phrases(incident)),
        hints=tuple(map(_hint, incident.hints)),
        card=card_view(incident_card(data)),
        why=card_view(why_card(data)),
        said=tuple(said),
        alerts=tuple(map(_firing, alerts[:most_alerts])),
        fixes=tuple(_fix(proposal, data) for proposal in reversed(state.proposals)),
        advice=(advice.summary, advice.why, *advice.steps) if advice else (),
        further_advice=tuple((one.summary, one.why, *one.steps) for one in incident.further_advice),
        rankings=tuple(ranked),
        moments=tuple(moments),
        map=_with_paths(map_of(catalogue, names, graph), ranked),
        map_as_ranked=graph is not None,
        omitted=tuple(omitted),
    )


def ranking_view(began_at: datetime, found: Investigation, catalogue: Catalogue) -> RankingView:
    def detail(view: SuspectView, one: Suspect) -> SuspectDetail:
        charted = view.rank <= MOST_DETAILED or one.cause
        chart = metric_chart(one, diagnosis.onset) if charted else None
        excuses = (c.why for c in diagnosis.cleared if c.service == one.service)
        evidence = (*view.evidence, *map(str, found.logs_of(one.service)))
        return SuspectDetail(
            **dict(view) | {"evidence": evidence},
            excuse=next((why for why in excuses if why not in one.headline), None),
            metric=one.metric,
            series=chart.series if chart else one.series if charted else None,
            chart=ChartView.of(chart) if chart else None,
        )

    diagnosis = found.diagnosis
    views = [view.beyond_headline() for view in suspect_views(diagnosis.suspects, catalogue)]
    return RankingView(
        began_at=began_at,
        at=found.at,
        verdict=diagnosis.verdict,
        onset=diagnosis.onset,
        suspects=tuple(map(detail, views, diagnosis.suspects)),
        cleared=diagnosis.cleared,
        cleared_changes=cleared_changes(diagnosis, catalogue),
        off_path=tuple(change_line(change, catalogue) for change in diagnosis.off_path),
        unconnected=diagnosis.unconnected,
        health=dict(diagnosis.health),
        next_checks=diagnosis.next_checks,
        gaps=(*found.gaps, *found.log_gaps),
    )


def _services_to_draw(
    catalogue: Catalogue,
    state: IncidentState,
    ranked: Sequence[RankingView],
    moments: Sequence[Moment],
) -> list[str]:
    suspects = [suspect for one in reversed(ranked) for suspect in one.suspects]
    paths = [name for suspect in suspects for name in (suspect.service, *suspect.path)]
    touched = [name for moment in moments for name in moment.touched if name in catalogue.services]
    names = list(dict.fromkeys([*paths, *state.services, *touched]))[:WHOLE_UP_TO]
    if len(catalogue.services) <= DRAWN_WHOLE_UP_TO:
        return [*names, *catalogue.services]
    return [*names, *neighbourhood(catalogue, names[:1])[: max(DRAWN_WHOLE_UP_TO - len(names), 0)]]


def _with_paths(drawn: Map, ranked: Sequence[RankingView]) -> Map:
    """Add the links on the suspects' paths that the graph lacks, so that no path is broken."""
    names = {node.name for node in drawn.nodes}
    links = {link for one in ranked for s in one.suspects for link in pairwise(s.path)}
    links -= {(edge.caller, edge.callee) for edge in drawn.edges}
    added = [
        MapEdge(caller=a, callee=b, optional=False, undeclared=True)
        for a, b in sorted(links)
        if {a, b} <= names
    ]
    return drawn.model_copy(update={"edges": (*drawn.edges, *added)})


def _hint(hint: Hint) -> str:
    what = f"{hint.caller} calls {hint.service}" if hint.caller else f"it is {hint.service}"
    return f"{hint.by} says that {what}"


def _said(remark: Remark) -> RemarkView:
    return RemarkView(
        at=remark.at,
        author=remark.author + (" (guest)" if remark.guest else ""),
        text=remark.text,
        url=remark.url,
        edited=remark.edited_at is not None,
    )


def _remark(said: RemarkView) -> Moment:
    text = f"{said.author}: “{shorten(said.text, 600)}”"
    return Moment(at=said.at, kind="said", text=text, touched=())


def _firing(alert: Alert) -> Firing:
    return Firing(
        **alert.model_dump(include=set(Firing.model_fields) - {"summary"}),
        summary=shorten(alert.summary or alert.description, 400),
    )


def _fix(proposal: Proposal, data: IncidentCardData) -> FixView:
    catalogue, barred = data.catalogue, proposal.barred
    if data.freeze and is_frozen(data.freeze, proposal.grants, data.now):
        barred = f"Changes are frozen by {data.freeze.by}."
    return FixView(
        **proposal.model_dump(include={"summary", "state", "team", "decided_at", "authority"}),
        outcome=proposal.outcome,
        barred=barred if barred and proposal.state == "proposed" else None,
        deciders=tuple(map(catalogue.name_of, proposal.deciders)),
        approved_by=tuple(catalogue.name_of(one.person) for one in proposal.approvals),
        decided_by=proposal.decided_by and catalogue.name_of(proposal.decided_by),
    )


def _changes(found: Sequence[Investigation], catalogue: Catalogue) -> Iterator[Moment]:
    blamed = {
        c.id: c for one in found for s in one.diagnosis.suspects for c in s.changes[:MOST_BLAMED]
    }
    for change in blamed.values():
        text = change_line(change, catalogue).text
        touched = landed_on(change.target, catalogue)
        yield Moment(at=change.at, kind="change", text=text, touched=touched)


def _event(event: Event, state: IncidentState, catalogue: Catalogue) -> Moment:
    targets = [t for p in state.proposals if p.id == event.proposal for t in p.targets]
    touched = [name for target in targets for name in landed_on(target, catalogue)]
    if event.kind in ("opened", "alerts", "quiet"):
        touched = [a.service for a in state.alerts if a.service and a.started_at <= event.at]
    elif event.kind == "checked":  # Its text begins with the service.
        touched = [name for name in event.text.split()[:1] if name in catalogue.services]
    elif event.kind == "resolved" and state.incident.cause:
        touched = [state.incident.cause]
    names = tuple(dict.fromkeys(touched))[:WHOLE_UP_TO]
    told = format_list([catalogue.name_of(person) for person in event.direct])
    text = f"To {told}: {event.text}" if event.kind == "paged" and told else event.text
    return Moment(
        at=event.at, kind=event.kind, text=event.marked(shorten(text, 1000)), touched=names
    )


def _ranking(ranking: RankingView) -> Moment:
    if not ranking.suspects:
        return Moment(at=ranking.began_at, kind="ranking", text="No suspect.", touched=())
    first = ranking.suspects[0]
    text = f"The first suspect is {first.service}, on {first.strength} evidence."
    return Moment(at=ranking.began_at, kind="ranking", text=text, touched=first.path)


def _step(step: Step) -> Moment:
    nodes = (node.partition(":") for node in step.touched)
    said = f"{step.tool}{' failed' * step.failed}: {step.summary or 'no summary'}"
    touched = tuple(name for kind, _, name in nodes if kind == "service")[:WHOLE_UP_TO]
    return Moment(at=step.at, kind="model", text=shorten(said, 600), touched=touched)
