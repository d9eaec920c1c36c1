"""Who owns a thing and is on call for it, and who has worked on it."""

import asyncio
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from bot.catalogue.rotas import OnCallRoster, on_call_at
from bot.tenant import Tenant
from bot.tools.changes import SKEW, change_targets
from bot.tools.context import ToolContext
from bot.tools.documents import DocumentView
from bot.tools.tool import (
    InstantArgument,
    Limit,
    Result,
    ServiceName,
    Since,
    lines,
    nodes,
    target_in,
)
from graph.queries import authority, incidents
from graph.queries.catalogue import owner_at
from graph.queries.changes import changes_on
from graph.records.base import BadInput, Record
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.services import Target
from graph.records.time import ago, format_duration
from graph.text import count, format_list
from playbooks.approval import holder_of

MOST_CHANGES = 2000


class OnCall(Record):
    id: str
    name: str
    email: str | None
    level: int
    covering_for: str | None = None

    def __str__(self) -> str:
        covering = f", covering for {self.covering_for}" if self.covering_for else ""
        return f"{self.name} (level {self.level}{covering})"


class Owner(Result):
    target: Target | None
    team: str | None
    on_call: tuple[OnCall, ...] = ()
    at: datetime
    channel: str | None = None
    escalates_to: str | None = None
    escalation_on_call: tuple[OnCall, ...] = ()
    unread_levels: tuple[int, ...] = ()
    """Levels whose rota could not be read. They are not known to be empty."""
    rota_problems: tuple[str, ...] = ()
    disputed_by: tuple[str, ...] = ()
    runbooks: tuple[DocumentView, ...] = ()


class Expert(Record):
    id: str
    name: str
    changes: int
    fixed: tuple[str, ...]
    """Incidents in which they approved a fix for it, or confirmed it as the cause."""
    last_at: datetime
    in_owning_team: bool


class Experts(Result):
    service: str
    team: str | None
    people: tuple[Expert, ...]


async def get_owner(
    context: ToolContext,
    service: Annotated[str | None, Field(max_length=300, description="A service.")] = None,
    flag: Annotated[str | None, Field(max_length=300, description="Or a flag.")] = None,
    team: Annotated[str | None, Field(max_length=300, description="Or a team.")] = None,
    at: Annotated[
        InstantArgument | None, Field(description="An ISO 8601 time. Now, if left out.")
    ] = None,
) -> Owner:
    """The team that owns a service or flag, who is on call for it at any instant, its escalation
    and its runbooks. The owner is not whoever made the last change: for that, use who_knows."""
    if sum(map(bool, (service, flag, team))) != 1:
        raise BadInput("get_owner: give exactly one of service, flag and team.")
    catalogue, instant = await context.catalogue(), at or context.clock()
    target = None if team else target_in(catalogue, service or flag or "", only_flag=bool(flag))
    owner = catalogue.owner(target) if target else _team_in(catalogue, team or "")
    if target and at:
        owner = await owner_at(context.store, catalogue, target, at)
    claims = [] if owner else [claim.team for claim in catalogue.owners if claim.target == target]
    details = catalogue.teams.get(owner or "")
    above = details.escalates_to if details else None
    own, higher = await asyncio.gather(
        *(on_call_at(context, context.rotas, t or "", instant) for t in (owner, above))
    )
    holders = await _on_call(context, catalogue, own, instant)
    escalation = await _on_call(context, catalogue, higher, instant)
    about = target.name if target and target.kind == "service" else ""
    written = catalogue.documents_about(about, "runbook", mainly=True)
    runbooks = tuple(DocumentView.of(one) for one in written if not one.retired)
    channel, unread = details.channel if details else None, own.unread_levels

    when = f"at {instant:%Y-%m-%d %H:%M} UTC" if at else "now"
    where = f" ({channel})" if channel else ""
    if owner:
        nobody = "nobody is known to be" if unread else "nobody"
        said = [
            f"Team {owner}{where} owns {target}." if target else f"Team {owner}{where}.",
            f"On call {when}: {', '.join(map(str, holders)) or nobody}.",
        ]
    elif claims:
        said = [f"Teams {format_list(claims)} each claim {target}, so it has no settled owner."]
    else:
        said = [f"{target} has no owner in the graph."]
    if target and (today := catalogue.owner(target)) and today != owner:
        said.append(f"That is the record for that time. Team {today} owns it now.")
    if unread:
        said.append(f"The rota for level {format_list(list(map(str, unread)))} could not be read.")
    said += [f"Rota, {problem}" for problem in (*own.problems, *higher.problems)]
    if above:
        said.append(f"Escalates to team {above}: {', '.join(map(str, escalation)) or 'nobody'}.")
    said += [f"Runbook: {runbook}" for runbook in runbooks[:3]]
    return Owner(
        summary=lines(*said),
        target=target,
        team=owner,
        on_call=holders,
        at=instant,
        channel=channel,
        escalates_to=above,
        escalation_on_call=escalation,
        unread_levels=unread,
        rota_problems=(*own.problems, *higher.problems),
        disputed_by=tuple(claims),
        runbooks=runbooks,
        touched=nodes(
            **({target.kind: [target.name]} if target else {}),
            team=[owner, above, *claims],
            person=[holder.id for holder in (*holders, *escalation)],
            document=[runbook.id for runbook in runbooks],
        ),
    )


async def who_knows(
    tenant: Tenant, service: ServiceName, since: Since = timedelta(days=180), limit: Limit = 5
) -> Experts:
    """Who has changed a service or fixed it before, most experienced first. They need not be its
    owner or on call: for that, use get_owner."""
    catalogue, now = await tenant.catalogue(), tenant.clock()
    target = target_in(catalogue, service)
    targets, start = change_targets(catalogue, target), now - since
    changed: defaultdict[str, list[datetime]] = defaultdict(list)
    fixed: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
    for change in await changes_on(tenant.store, targets, start, now + SKEW, MOST_CHANGES):
        if change.author and not change.proposal:
            changed[catalogue.person_named(change.author) or change.author].append(change.at)
    for who, incident, at in await incidents.fixers(tenant.store, targets, start):
        fixed[catalogue.person_named(who) or who][incident] = at
    team = catalogue.owner(target)
    members = catalogue.teams[team].members if team and team in catalogue.teams else ()
    people = [
        Expert(
            id=who,
            name=catalogue.name_of(who),
            changes=len(changed[who]),
            fixed=tuple(fixed[who]),
            last_at=max([*changed[who], *fixed[who].values()]),
            in_owning_team=who in members,
        )
        for who in sorted({*changed, *fixed})
    ]
    # Fixing it under pressure teaches more than one routine change does.
    people.sort(key=lambda one: (one.changes + 3 * len(one.fixed), one.last_at), reverse=True)
    shown, period = people[:limit], f"in the last {format_duration(since)}"
    return Experts(
        summary=lines(
            f"Who has changed or fixed {target} {period}:"
            if people
            else f"Nobody is on record as having changed or fixed {target} {period}.",
            *(
                f"• {one.name} {_describe_experience(one)}, last {ago(one.last_at, now)}"
                for one in shown
            ),
            f"And {len(people) - limit:,} more." if len(people) > limit else None,
            f"Its owner is team {team}." if team else None,
        ),
        service=target.name,
        team=team,
        people=tuple(shown),
        cut=len(people) > limit,
        touched=nodes(
            **{target.kind: [target.name]},
            team=[team],
            person=[one.id for one in shown],
            incident=[incident for one in shown for incident in one.fixed],
        ),
    )


def _describe_experience(one: Expert) -> str:
    deeds = [f"made {count(one.changes, 'change')}"] if one.changes else []
    return format_list(deeds + [f"fixed it in {format_list(one.fixed)}"] * bool(one.fixed))


def _team_in(catalogue: Catalogue, name: str) -> str:
    alike = [team for team in catalogue.teams if normalise_name(team) == normalise_name(name)]
    if name not in catalogue.teams and len(alike) != 1:
        known = format_list(list(catalogue.teams), 20) or "none"
        raise BadInput(f"I know no team called {name}. The teams are: {known}.")
    return name if name in catalogue.teams else alike[0]


async def _on_call(
    tenant: Tenant, catalogue: Catalogue, roster: OnCallRoster, at: datetime
) -> tuple[OnCall, ...]:
    if not roster.shifts:
        return ()
    team = roster.shifts[0].team
    # A handover records when it ends but not when it began, so the past is the rota's alone.
    rota = await authority.rota(tenant.store, team, at) if at >= tenant.clock() - SKEW else None
    found = []
    for shift in roster.shifts:
        holder = holder_of(shift, rota, at).person if rota else shift.person
        found.append(
            OnCall(
                id=holder,
                name=catalogue.name_of(holder),
                email=catalogue.people[holder].email if holder in catalogue.people else None,
                level=shift.level,
                covering_for=catalogue.name_of(shift.person) if holder != shift.person else None,
            )
        )
    return tuple(dict.fromkeys(found))
