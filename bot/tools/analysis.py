"""The shape of the whole graph: what matters most, and what is missing from it."""

from collections.abc import Awaitable, Sequence

from bot.context import Bot
from bot.tools.arguments import Limit
from bot.tools.tool import Result, lines, nodes
from graph.queries import analysis
from graph.records.base import Record
from graph.records.text import count, listed

MOST_SAID = 10
EMPTY = "The graph is empty. Fill it with: firstcause import PATH"


class Critical(Record):
    service: str
    team: str | None
    dependents: int
    """Direct or not."""
    page_rank: float | None
    betweenness: float | None


class CriticalServices(Result):
    services: tuple[Critical, ...]
    chokepoints: tuple[str, ...]
    """By betweenness, highest first."""
    unavailable: tuple[str, ...]


class TopologyHealth(Result):
    services: int
    islands: tuple[tuple[str, ...], ...] | None
    """Groups that nothing connects to the largest. None if unavailable."""
    communities: tuple[tuple[str, ...], ...] | None
    cycles: tuple[tuple[str, ...], ...]
    no_owner: tuple[str, ...]
    no_rota: tuple[str, ...]
    """They have an owner, with nobody on call now."""
    no_runbook: tuple[str, ...]
    unavailable: tuple[str, ...]


async def critical_services(bot: Bot, limit: Limit = 10) -> CriticalServices:
    """The services that most depends on (PageRank), and those that most paths pass through
    (betweenness, estimated from samples, where the highest is 1)."""
    catalogue = await bot.catalogue()
    missing: list[str] = []
    known = catalogue.services
    ranks = await _tried("PageRank", analysis.page_rank(bot.store), missing) or {}
    between = await _tried("Betweenness", analysis.betweenness(bot.store), missing) or {}
    chokepoints = [name for name in known if between.get(name)]
    chokepoints = sorted(chokepoints, key=lambda name: -between[name])[:limit]
    needed = [name for name in known if name in ranks and catalogue.topology.callers[name]]
    top = sorted(needed, key=lambda name: -round(ranks[name], 9))[:limit] or chokepoints
    found = [
        Critical(
            service=name,
            team=catalogue.team_of(name),
            dependents=len(catalogue.topology.above(name)) - 1,
            page_rank=round(ranks[name], 6) if name in ranks else None,
            betweenness=round(between[name], 2) if name in between else None,
        )
        for name in top
    ]
    summary = lines(
        f"Most critical, by {'PageRank' if ranks else 'betweenness'}:" if found else None,
        *(
            f"{place}. {one.service}, needed by {count(one.dependents, 'service')} "
            + (f"(team {one.team})" if one.team else "(no owner)")
            for place, one in enumerate(found[:MOST_SAID], 1)
        ),
        f"Most sampled paths pass through {listed(chokepoints[:5])}." if chokepoints else None,
        *missing,
    )
    return CriticalServices(
        summary=summary if known else EMPTY,
        services=tuple(found),
        chokepoints=tuple(chokepoints),
        unavailable=tuple(missing),
        touched=nodes(service=[*top, *chokepoints], team=[one.team for one in found]),
    )


async def topology_health(bot: Bot) -> TopologyHealth:
    """Gaps in the graph: islands, communities, dependency cycles, and services with no owner,
    nobody on call or no runbook."""
    catalogue, now = await bot.catalogue(), bot.clock()
    missing: list[str] = []
    parts = await _tried("Finding islands", analysis.islands(bot.store), missing)
    groups = await _tried("Finding communities", analysis.communities(bot.store), missing)
    # A collector has only telemetry links, so it stands apart by design.
    collectors = {name for name, service in catalogue.services.items() if service.collector}
    islands = [part for part in (parts or [])[1:] if not collectors.issuperset(part)]
    communities = [group for group in groups or [] if len(group) > 1]
    cycles = [sorted(part) for part in catalogue.topology.components if len(part) > 1]
    owners = {name: catalogue.team_of(name) for name in catalogue.services}
    staffed = {team for team in catalogue.teams if catalogue.on_call(team, now)}
    no_owner = [name for name, team in owners.items() if not team]
    no_rota = [name for name, team in owners.items() if team and team not in staffed]
    no_runbook = [
        name
        for name in owners
        if all(one.retired for one in catalogue.documents_about(name, "runbook", mainly=True))
    ]
    summary = lines(
        f"The graph holds {count(len(owners), 'service')} "
        f"and {count(len(catalogue.topology.links), 'dependency', 'dependencies')}.",
        None if parts is None else _said("Cut off from the rest", _joined(islands)),
        None if groups is None else _said("Communities", _joined(communities)),
        _said("Cycles", _joined(cycles)),
        _said("No owner", no_owner),
        _said("Owned, with nobody on call now", no_rota),
        _said("No runbook", no_runbook),
        *missing,
    )
    grouped = [name for group in (*cycles, *islands, *communities) for name in group]
    return TopologyHealth(
        summary=summary if owners else EMPTY,
        services=len(owners),
        islands=None if parts is None else tuple(map(tuple, islands)),
        communities=None if groups is None else tuple(map(tuple, communities)),
        cycles=tuple(map(tuple, cycles)),
        no_owner=tuple(no_owner),
        no_rota=tuple(no_rota),
        no_runbook=tuple(no_runbook),
        unavailable=tuple(missing),
        touched=nodes(service=[*no_owner, *no_rota, *no_runbook, *grouped]),
    )


async def _tried[T](name: str, work: Awaitable[T], missing: list[str]) -> T | None:
    try:
        return await work
    except analysis.Unavailable as why:
        missing.append(f"{name} is unavailable: {why}.")
        return None


def _joined(groups: Sequence[Sequence[str]]) -> list[str]:
    return [f"[{listed(group, 4)}]" if len(group) > 1 else group[0] for group in groups]


def _said(label: str, names: Sequence[str]) -> str:
    return f"{label}: {listed(names, 8) or 'none'}."
