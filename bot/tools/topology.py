"""Finding a service, and walking the dependencies around it."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from bot.cards.phrases import arrows
from bot.context import Bot
from bot.tools.arguments import ServiceName, service_in, target_in
from bot.tools.tool import Result, lines, nodes
from graph.records.base import Record
from graph.records.catalogue import Catalogue, spelling
from graph.records.text import count, listed, shorten

MOST_NAMED = 15


class ServiceView(Record):
    name: str
    kind: str
    team: str | None
    tier: int | None
    user_facing: bool
    aliases: tuple[str, ...]


class Found(Result):
    service: str | None
    """Set only when the name or an alias matches exactly."""
    matches: tuple[ServiceView, ...]


class Neighbour(Record):
    service: str
    hops: int
    team: str | None
    kind: str | None = None
    """How it is used, for a direct link."""
    basis: str | None = None
    """Whether a direct link is declared, observed or both."""
    optional: bool = False
    """Every path between the two has a link that is marked optional."""


class Dependencies(Result):
    service: str
    depends_on: tuple[Neighbour, ...]
    dependents: tuple[Neighbour, ...]


class BlastRadius(Result):
    service: str
    total: int
    affected: tuple[Neighbour, ...]
    user_facing: tuple[str, ...]
    teams: tuple[str, ...]


class Trace(Result):
    source: str
    target: str
    path: tuple[str, ...]
    reverse_path: tuple[str, ...]
    """From the target to the source, when only that way has a path."""


async def find_service(
    bot: Bot,
    name: Annotated[
        str, Field(max_length=300, description="A name, an alias, part of one, or a team's name.")
    ] = "",
) -> Found:
    """Look a service up, with its kind and team. Without an exact match it gives near ones, which
    may be other services. Given a team it lists that team's services, and given nothing, all."""
    catalogue = await bot.catalogue()
    exact = catalogue.service_named(name)
    team = next((team for team in catalogue.teams if spelling(team) == spelling(name)), None)
    if exact:
        names, view = [exact], _view(catalogue, exact)
        also = f" Also called {listed(view.aliases)}." if view.aliases else ""
        owner = f"owned by team {view.team}" if view.team else "with no known owner"
        summary = f"{exact} ({view.kind}), {owner}.{also}"
    elif team:
        names = [service for service in catalogue.services if catalogue.team_of(service) == team]
        summary = f"Team {team} owns {listed(names, 30) or 'no service'}."
    elif not name:
        names = list(catalogue.services)
        summary = f"The graph holds {count(len(names), 'service')}: {listed(names, 30)}."
        summary = summary if names else "The graph is empty. Fill it with: firstcause import PATH"
    else:
        partly = [service for service in catalogue.services if spelling(name) in spelling(service)]
        names = list(dict.fromkeys([*catalogue.services_like(name), *partly]))
        near = f" Near matches: {listed(names, MOST_NAMED)}." if names else ""
        summary = f"I know no service called {shorten(name, 80)}.{near}"
    matches = tuple(_view(catalogue, service) for service in names)
    return Found(
        summary=summary,
        service=exact,
        matches=matches,
        touched=nodes(service=names, team=[team, *(match.team for match in matches)]),
    )


async def get_dependencies(
    bot: Bot,
    service: ServiceName,
    depth: Annotated[int, Field(ge=1, le=100, description="How many hops to follow.")] = 1,
) -> Dependencies:
    """What a service depends on, and what depends on it. Telemetry links are left out."""
    catalogue = await bot.catalogue()
    name = service_in(catalogue, service)
    below = [n for n in _reached(catalogue, [name], up=False) if 0 < n.hops <= depth]
    above = [n for n in _reached(catalogue, [name], up=True) if 0 < n.hops <= depth]
    return Dependencies(
        summary=lines(
            f"{name} depends on {_named(below) or 'nothing in the graph'}.",
            f"It is needed by {_named(above)}." if above else "Nothing in the graph depends on it.",
        ),
        service=name,
        depends_on=tuple(below),
        dependents=tuple(above),
        touched=nodes(service=[name, *(n.service for n in (*below, *above))]),
    )


async def get_blast_radius(
    bot: Bot,
    service: Annotated[ServiceName, Field(description="A service's name or alias, or a flag.")],
) -> BlastRadius:
    """What can break if a service fails: all that depends on it, directly or not, nearest first,
    with the teams and the user-facing services among them."""
    catalogue = await bot.catalogue()
    target = target_in(catalogue, service)
    is_flag = target.kind == "flag"
    roots = catalogue.flags[target.name].affects if is_flag else (target.name,)
    reached = _reached(catalogue, [root for root in roots if root in catalogue.services], up=True)
    affected = [n for n in reached if is_flag or n.hops]
    teams = sorted({n.team for n in affected if n.team})
    facing = [n.service for n in affected if catalogue.services[n.service].user_facing]
    summary = f"Nothing in the graph depends on {target}."
    if affected:
        lead = f"{target} can affect" if is_flag else f"If {target} fails, it can affect"
        summary = lines(
            f"{lead} {count(len(affected), 'service')}: {_named(affected)}.",
            f"User-facing: {listed(facing, MOST_NAMED)}." if facing else None,
            f"Teams: {listed(teams, MOST_NAMED)}." if teams else None,
        )
    return BlastRadius(
        summary=summary,
        service=target.name,
        total=len(affected),
        affected=tuple(affected),
        user_facing=tuple(facing),
        teams=tuple(teams),
        touched=nodes(**{target.kind: [target.name]})
        + nodes(service=[n.service for n in affected], team=teams),
    )


async def trace_path(
    bot: Bot,
    source: Annotated[ServiceName, Field(description="The service to start from.")],
    target: Annotated[ServiceName, Field(description="The service to reach.")],
) -> Trace:
    """A shortest chain of dependencies from one service to another, or else the other way round."""
    catalogue = await bot.catalogue()
    start, end = service_in(catalogue, source), service_in(catalogue, target)
    path = catalogue.topology.path(start, end)
    back = () if path else catalogue.topology.path(end, start)
    if start == end:
        summary = f"Both names are {start}."
    elif path:
        summary = f"{start} reaches {end} in {count(len(path) - 1, 'hop')}: {arrows(path)}"
    elif back:
        summary = f"{start} does not depend on {end}. It is the other way round: {arrows(back)}"
    else:
        summary = f"No known path connects {start} and {end}, in either direction."
    return Trace(
        summary=summary,
        source=start,
        target=end,
        path=path,
        reverse_path=back,
        touched=nodes(service=[*path, *back, start, end]),
    )


def _view(catalogue: Catalogue, name: str) -> ServiceView:
    fields = catalogue.services[name].model_dump(include=set(ServiceView.model_fields))
    return ServiceView(**fields, team=catalogue.team_of(name))


def _reached(catalogue: Catalogue, roots: Sequence[str], *, up: bool) -> list[Neighbour]:
    """The roots and all that is above or below them, nearest first."""
    topology = catalogue.topology
    hops = topology.above(*roots) if up else topology.below(*roots)
    onward: Mapping[str, Sequence[str]] = topology.callers if up else topology.callees
    needed, waiting = set(roots), list(roots)
    kinds: dict[str, str] = {}
    bases: dict[str, str] = {}
    while waiting:
        here = waiting.pop()
        for other in onward[here]:
            link = topology.links[(other, here) if up else (here, other)]
            if hops[here] == 0:
                kinds[other], bases[other] = link.kind, link.basis
            if not link.optional and other not in needed:
                needed.add(other)
                waiting.append(other)
    return [
        Neighbour(
            service=name,
            hops=hops[name],
            team=catalogue.team_of(name),
            kind=kinds.get(name),
            basis=bases.get(name),
            optional=name not in needed,
        )
        for name in sorted(hops, key=lambda name: (hops[name], name))
    ]


def _named(neighbours: Sequence[Neighbour]) -> str:
    def words(one: Neighbour) -> str:
        notes = [f"{one.hops} hops"] * (one.hops > 1) + ["optional"] * one.optional
        return one.service + (f" ({', '.join(notes)})" if notes else "")

    return listed([words(one) for one in neighbours], MOST_NAMED)
