"""The catalogue as the console shows it: the service map, the sources, and who is on call."""

import asyncio
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import islice

from bot.incidents.changes import with_catalogue_target
from bot.incidents.evidence import CHANGES_BEFORE, SERIES_BEFORE, candidate_changes
from bot.tenant import Tenant
from bot.tools.context import ToolContext
from bot.tools.health import latest_health
from bot.tools.ownership import Owner, get_owner
from bot.tools.tool import service_in
from bot.views.incident import ChangeLine, change_line
from graph.queries import authority, changes, checks
from graph.queries.overview import firing_by_service
from graph.records.base import BadInput, Record
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.checks import Observation
from graph.records.services import Target
from graph.records.signals import Change
from graph.text import shorten
from integrations.telemetry.interface import gather
from playbooks.approval import reachable

WHOLE_UP_TO = 60
NEIGHBOURHOOD = 30
MOST_MEASURED = 500
"""Of a larger team, the other services are judged only by their alerts and checks."""
MOST_CHANGES = 1000
HEALTH_TIMEOUT = timedelta(seconds=2)


class ResultPage[T](Record):
    total: int
    """In the whole list."""
    items: tuple[T, ...]


class MapNode(Record):
    name: str
    kind: str
    team: str | None
    state: str = "unknown"
    """`healthy`, `sick`, `idle` or `unknown`. A firing alert or failed check makes it `sick`."""
    detail: str = ""
    incident: str | None = None
    changes: tuple[ChangeLine, ...] = ()
    """In the last six hours, newest first."""


class MapEdge(Record):
    caller: str
    callee: str
    optional: bool
    undeclared: bool = False
    """The graph lacks it: it was observed, or told by someone, or leads to a node or zone."""


class OnCallView(Record):
    team: str
    on_call: tuple[str, ...]
    escalates_to: str | None
    escalation_on_call: tuple[str, ...]
    unread_levels: tuple[int, ...]
    """Levels whose rota could not be read. They are not known to be empty."""
    problems: tuple[str, ...]
    """Why a rota, or one of its shifts, could not be read."""
    paged_first: tuple[str, ...]
    """The first level, here or in the escalation, with someone whom chat can reach."""


class Links(Record):
    """All that the graph ties to one service. No list is cut."""

    service: str
    depends_on: ResultPage[str]
    needed_by: ResultPage[str]
    blast_radius: tuple[str, ...]
    """All that depends on it, directly or not, nearest first."""
    user_facing: tuple[str, ...]
    teams: tuple[str, ...]
    """Like `user_facing`, those in the blast radius."""
    on_call: OnCallView | None
    unowned: str | None
    """Why no team is on call for it."""


class Map(Record):
    total: int
    """Services in the whole graph."""
    nodes: tuple[MapNode, ...]
    edges: tuple[MapEdge, ...]
    others: tuple[MapNode, ...] = ()
    """Those not drawn for want of room: the rest of a team, or else all that alert."""
    around: tuple[str, ...] = ()
    """Set when this is only the neighbourhood of these."""
    links: Links | None = None
    """Those of the service that was asked for, drawn or not."""
    gaps: tuple[str, ...] = ()


class Listed(Record):
    name: str
    team: str | None


class SourceView(Record):
    name: str
    kind: str
    read_at: datetime | None
    refreshed: bool
    """It is in the settings. If not, it was imported by hand and only grows older."""
    error: str | None = None
    warnings: tuple[str, ...] = ()


def page_of[T](items: Sequence[T], limit: int, offset: int) -> ResultPage[T]:
    return ResultPage(total=len(items), items=tuple(items[offset : offset + limit]))


async def find_services(
    tenant: Tenant, words: str, team: str, limit: int, offset: int
) -> ResultPage[Listed]:
    catalogue, wanted = await tenant.catalogue(), normalise_name(words)
    names = [
        service.name
        for service in catalogue.services.values()
        if any(wanted in normalise_name(name) for name in (service.name, *service.aliases))
        if not team or catalogue.team_of(service.name) == team
    ]
    names.sort(key=lambda name: (normalise_name(name) != wanted, name))
    shown = page_of(names, limit, offset).items
    items = tuple(Listed(name=name, team=catalogue.team_of(name)) for name in shown)
    return ResultPage(total=len(names), items=items)


async def service_map(context: ToolContext, service: str, team: str) -> Map:
    """Return the map with its health. Raises BadInput for an unknown service or team."""
    catalogue = await context.catalogue()
    chosen = [service_in(catalogue, service)] if service else []
    alerting = [n for n in await firing_by_service(context.store) if n in catalogue.services]
    if team:
        drawn = await _team_map(context, catalogue, team, chosen, alerting)
    else:
        drawn = await with_health(context, _part_to_draw(catalogue, chosen, alerting))
    links = await _links(context, catalogue, chosen[0]) if chosen else None
    return drawn.model_copy(update={"links": links})


def neighbourhood(catalogue: Catalogue, names: Sequence[str]) -> list[str]:
    """List these services, then by turns what they need and what needs them, nearest first."""
    topology = catalogue.topology
    near = [
        (turn, name)
        for hops in (topology.below(*names), topology.above(*names))
        for turn, name in enumerate(islice(hops, NEIGHBOURHOOD))
        if hops[name] <= 2
    ]
    found = dict.fromkeys([*names, *(name for _, name in sorted(near))])
    return list(found)[: max(NEIGHBOURHOOD, len(names))]


def map_of(catalogue: Catalogue, names: Collection[str], graph: Catalogue | None = None) -> Map:
    """Return the map of these services, with the links of an earlier `graph` if one is given."""
    graph = graph or catalogue
    links, shown = graph.topology.links, dict.fromkeys(sorted(names))
    return Map(
        total=len(graph.services),
        nodes=tuple(_node(name, catalogue, graph) for name in shown),
        edges=tuple(
            MapEdge(caller=caller, callee=callee, optional=links[caller, callee].optional)
            for caller in shown
            for callee in graph.topology.callees.get(caller, ())
            if callee in shown
        ),
    )


def landed_on(target: Target, catalogue: Catalogue) -> tuple[str, ...]:
    """Return the services that a change to this target reaches."""
    if target.kind == "service":
        return (target.name,)
    return catalogue.flags[target.name].affects if target.name in catalogue.flags else ()


async def with_health(context: ToolContext, drawn: Map, cited: Sequence[Observation] = ()) -> Map:
    """Add each service's present health, alert, failed check and recent changes to a map.

    A check's last result counts until it expires, or for as long as a card has `cited` it.
    """
    catalogue, now = await context.catalogue(), context.clock()
    names = [n.name for n in (*drawn.nodes, *drawn.others) if n.name in catalogue.services]
    services = [catalogue.services[name] for name in names[:MOST_MEASURED]]
    readings = await gather(context.telemetry, services, now - SERIES_BEFORE, now, HEALTH_TIMEOUT)
    measured = await asyncio.to_thread(
        lambda: {service.name: latest_health(context, readings, service) for service in services}
    )
    firing = await firing_by_service(context.store)
    failing = await _failed_checks(context, names, {one.check for one in cited})
    changed = await _recent_changes(context, catalogue, names)

    def now_of(node: MapNode) -> MapNode:
        health, failed = measured.get(node.name), failing.get(node.name)
        alert, incident = firing.get(node.name, (None, None))
        detail = [alert and f"{shorten(alert, 150)} is firing", failed, health and health.detail]
        values = {
            "state": "sick" if alert or failed else health.state if health else "unknown",
            "detail": "; ".join(map(str, filter(None, detail))),
            "incident": incident,
            "changes": tuple(change_line(one, catalogue) for one in changed.get(node.name, ())),
        }
        return node.model_copy(update=values)

    nodes, others = (tuple(map(now_of, some)) for some in (drawn.nodes, drawn.others))
    return drawn.model_copy(update={"nodes": nodes, "others": others, "gaps": readings.gaps})


async def source_views(tenant: Tenant) -> list[SourceView]:
    """List the catalogue's sources, failing ones first."""
    catalogue = await tenant.catalogue()
    fed = {
        name: SourceView(name=name, kind=entry.type, read_at=None, refreshed=True)
        for name, entry in tenant.settings.sources.items()
    }
    for feed in catalogue.feeds:
        fed[feed.name] = SourceView(
            name=feed.name,
            kind=feed.type,
            read_at=feed.good_at,
            refreshed=True,
            error=feed.error,
            warnings=feed.warnings,
        )
    by_hand = [
        SourceView(name=one.places[0], kind=one.kind, read_at=one.seen_at, refreshed=False)
        for one in catalogue.sources
        if one.feed not in fed and one.places != ("directory",)
    ]
    return sorted([*fed.values(), *by_hand], key=lambda one: (not one.error, one.name))


async def on_call_page(context: ToolContext, limit: int, offset: int) -> ResultPage[OnCallView]:
    teams = page_of(sorted((await context.catalogue()).teams), limit, offset)
    found = [await _on_call(context, t, await get_owner(context, team=t)) for t in teams.items]
    return ResultPage(total=teams.total, items=tuple(found))


async def _on_call(context: ToolContext, team: str, owner: Owner) -> OnCallView:
    trusted = frozenset(context.settings.actions.trusted_sources)
    paged: list[str] = []
    for name, holders in ((team, owner.on_call), (owner.escalates_to, owner.escalation_on_call)):
        if name and not paged and (rota := await authority.rota(context.store, name, owner.at)):
            people = reachable(rota, context.fixes.platforms, trusted)
            reached = [one for one in holders if one.id in people]
            said = "" if name == team else f" of team {name}"
            paged = [one.name + said for one in reached if one.level == reached[0].level]
    return OnCallView(
        team=team,
        on_call=tuple(map(str, owner.on_call)),
        escalates_to=owner.escalates_to,
        escalation_on_call=tuple(map(str, owner.escalation_on_call)),
        unread_levels=owner.unread_levels,
        problems=owner.rota_problems,
        paged_first=tuple(paged),
    )


async def _links(context: ToolContext, catalogue: Catalogue, name: str) -> Links:
    def whole(names: Sequence[str]) -> ResultPage[str]:
        return page_of(names, len(names), 0)

    topology, owner = catalogue.topology, await get_owner(context, service=name)
    radius = [one for one in topology.above(name) if one != name and one in catalogue.services]
    return Links(
        service=name,
        depends_on=whole(topology.callees[name]),
        needed_by=whole(topology.callers[name]),
        blast_radius=tuple(radius),
        user_facing=tuple(one for one in radius if catalogue.services[one].user_facing),
        teams=tuple(sorted(filter(None, set(map(catalogue.team_of, radius))))),
        on_call=await _on_call(context, owner.team, owner) if owner.team else None,
        unowned=None if owner.team else owner.summary,
    )


def _node(name: str, catalogue: Catalogue, graph: Catalogue) -> MapNode:
    kind = graph.services[name].kind if name in graph.services else "service"
    return MapNode(name=name, kind=kind, team=catalogue.team_of(name))


async def _team_map(
    context: ToolContext, catalogue: Catalogue, team: str, chosen: list[str], alerting: list[str]
) -> Map:
    """Judge all of a team's services, and then draw as many as fit, the sick first."""
    if team not in catalogue.teams:
        raise BadInput(f"There is no team called {shorten(team, 80)}.")
    own = [name for name in (*alerting, *catalogue.services) if catalogue.team_of(name) == team]
    every = tuple(_node(name, catalogue, catalogue) for name in dict.fromkeys([*chosen, *own]))
    judged = await with_health(context, Map(total=len(catalogue.services), nodes=every, edges=()))
    first = sorted(judged.nodes, key=lambda node: (node.name not in chosen, node.state != "sick"))
    nodes = tuple(sorted(first[:WHOLE_UP_TO], key=lambda node: node.name))
    edges = map_of(catalogue, [node.name for node in nodes]).edges
    others = tuple(first[WHOLE_UP_TO:])
    return judged.model_copy(update={"nodes": nodes, "edges": edges, "others": others})


def _part_to_draw(catalogue: Catalogue, chosen: list[str], alerting: list[str]) -> Map:
    if len(catalogue.services) <= WHOLE_UP_TO:
        return map_of(catalogue, list(catalogue.services))
    callers = catalogue.topology.callers
    around = chosen or alerting[: NEIGHBOURHOOD // 2]
    around = around or [max(catalogue.services, key=lambda name: len(callers[name]))]
    near = neighbourhood(catalogue, around)
    others = tuple(_node(name, catalogue, catalogue) for name in alerting if name not in near)
    return map_of(catalogue, near).model_copy(update={"around": tuple(around), "others": others})


async def _failed_checks(
    context: ToolContext, services: Sequence[str], cited: Collection[str]
) -> dict[str, str]:
    """Word a check that each service fails, as the card does."""
    checker, now = context.fixes.checker, context.clock()
    if not (names := await checker.on(services)):
        return {}
    last = await checks.latest(context.store, names)
    return {
        one.service: str(one)
        for one in await checker.as_of_now(list(last.values()))
        if one.outcome == "failed" and not one.stale
        if one.check in cited or (one.expires_at and now < one.expires_at)
    }


async def _recent_changes(
    tenant: Tenant, catalogue: Catalogue, services: Sequence[str]
) -> dict[str, list[Change]]:
    """Return the changes by service, newest first. A fix and its report are one change."""
    now = tenant.clock()
    start = now - CHANGES_BEFORE
    found = await changes.between(tenant.store, start, now, MOST_CHANGES)
    if len(found) == MOST_CHANGES:  # Other services' changes must not crowd out those of these.
        targets = [Target(kind="service", name=name) for name in services]
        targets += [Target(kind="flag", name=name) for name in catalogue.flags]
        theirs = await changes.changes_on(tenant.store, targets, start, now, 5 * MOST_CHANGES)
        found = theirs[::-1]
    known = [with_catalogue_target(change, catalogue) for change in found]
    once = [*candidate_changes(known, start), *(change for change in known if change.proposal)]
    changed: dict[str, list[Change]] = {}
    for change in sorted(once, key=lambda change: change.at, reverse=True):
        for name in landed_on(change.target, catalogue):
            changed.setdefault(name, []).append(change)
    return changed
