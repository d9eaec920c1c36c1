"""What is missing from the graph now, and will hurt in the next incident."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby, zip_longest
from typing import Any

import yaml

from bot.tenant import Tenant
from graph.queries.alerts import unmatched_alerts
from graph.queries.rotas import statuses
from graph.records.catalogue import Catalogue
from graph.records.digest import Gap
from graph.records.people import Account, Ownership, RotaStatus, Shift, Team, TimeSpan
from graph.records.proposals import Rota
from graph.records.services import Target
from graph.records.signals import Alert
from graph.records.time import format_duration
from graph.text import format_list, shorten
from integrations.alerts.matching import match_service
from playbooks.approval import reachable

LOOK_AHEAD = timedelta(days=14)
ALERTS_BACK = timedelta(days=30)


async def find_gaps(tenant: Tenant, platforms: frozenset[str]) -> list[Gap]:
    """Return the gaps in rotas and accounts, then in owners, then in alerts."""
    catalogue, now = await tenant.catalogue(), tenant.clock()
    alerts = await unmatched_alerts(tenant.store, now - ALERTS_BACK)
    trusted = frozenset(tenant.settings.actions.trusted_sources)
    read = await statuses(tenant.store)
    return await asyncio.to_thread(
        lambda: [
            *_on_call(catalogue, read, now, trusted, platforms),
            *_owners(catalogue, trusted),
            *_alerts(catalogue, alerts),
        ]
    )


def fixable_targets(catalogue: Catalogue) -> list[Target]:
    """Return what should have an owner. Another company's service cannot be fixed from here."""
    services = [s.name for s in catalogue.services.values() if s.kind != "external"]
    return [
        *(Target(kind="service", name=name) for name in services),
        *(Target(kind="flag", name=name) for name in catalogue.flags),
    ]


def catalogue_lines(section: str, entries: Sequence[Mapping[str, object]]) -> tuple[str, ...]:
    """Return a section of the catalogue file, with one line for each entry."""
    style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True}
    lines = [f"  - {yaml.safe_dump(one, width=math.inf, **style).strip()}" for one in entries]
    return (f"{section}:", *lines) if lines else ()


def _on_call(
    catalogue: Catalogue,
    read: Mapping[str, RotaStatus],
    now: datetime,
    trusted: frozenset[str],
    platforms: frozenset[str],
) -> Iterator[Gap]:
    shifts: defaultdict[str, list[Shift]] = defaultdict(list)
    for shift in catalogue.shifts:
        coming = (shift.start or now) < now + LOOK_AHEAD and (not shift.end or shift.end > now)
        if coming and shift.source in trusted:
            shifts[shift.team].append(shift)
    claims: defaultdict[str, list[Account]] = defaultdict(list)
    for account in catalogue.accounts:
        claims[account.id].append(account)
    owning = {owner.team for owner in catalogue.owners if owner.source in trusted}
    above = {team.escalates_to for team in catalogue.teams.values() if team.name in owning}
    for name, team in sorted(catalogue.teams.items()):
        if name not in owning and name not in above:
            continue
        # Beyond what was fetched nothing is known, which is not the same as nobody on call.
        ends = [read[link.key].window.end for link in team.rotas if link.key in read]
        until = min([now + LOOK_AHEAD, *filter(None, ends)])
        turns = _turns(shifts[name], now, until)
        yield from _holes(team, turns, now, until)
        people = {person for _, on_call in turns for person in on_call}
        accounts = [c for p in people for i in catalogue.accounts_of(p).values() for c in claims[i]]
        rota = Rota(team=team, accounts=tuple(accounts))
        unreached = people - reachable(rota, platforms, trusted)
        if lost := sorted(map(catalogue.name_of, unreached)):
            platform = max(platforms, default="slack")
            where = format_list(sorted(map(str.title, platforms)), last="or")
            yield Gap(
                kind="account",
                text=f"On call for team {name} with no {where} account: {format_list(lost)}",
                fix="In the catalogue file, give each their own account id, or for Slack an email "
                "address, which the running bot looks up.",
                lines=catalogue_lines(
                    "people", [{"id": one, platform: "ACCOUNT_ID"} for one in sorted(unreached)]
                ),
                names=tuple(lost),
                team=name,
            )


def _turns(
    shifts: Sequence[Shift], now: datetime, until: datetime
) -> list[tuple[datetime, set[str]]]:
    """Return each coming moment at which the rota may change, with who is on call from then."""
    moments = {now, *(at for shift in shifts for at in (shift.start, shift.end) if at)}
    for shift in shifts:
        if shift.turn and shift.start:
            first, last = (shift.turn.number(shift.start, at) for at in (now, until))
            moments |= {shift.turn.handover(shift.start, n + 1) for n in range(first, last)}
    return [
        (at, {shift.person for shift in shifts if shift.covers(at)})
        for at in sorted(moments)
        if now <= at < until
    ]


def _holes(
    team: Team, turns: Sequence[tuple[datetime, set[str]]], now: datetime, until: datetime
) -> Iterator[Gap]:
    def gap(text: str, fix: str, lines: tuple[str, ...] = ()) -> Gap:
        return Gap(kind="rota", text=text, fix=fix, lines=lines, names=(team.name,), team=team.name)

    def words(start: datetime, end: datetime | None) -> str:
        since = "now" if start == now else f"{start:%a} {start.day} {start:%b %H:%M} UTC"
        return f"from {since} {f'for {format_duration(end - start)}' if end else 'onwards'}"

    flips = [(next(run)[0], staffed) for staffed, run in groupby(turns, lambda t: bool(t[1]))]
    ends = (at for at, _ in flips[1:])
    holes = [(at, end) for (at, staffed), end in zip_longest(flips, ends) if not staffed]
    if team.unread_levels:  # Someone may be on call there, so no hole is claimed.
        levels = format_list([str(level) for level in team.unread_levels])
        yield gap(
            f"Team {team.name}'s rota could not be read at level {levels}",
            "The running bot reads calendars and PagerDuty. If it cannot, doctor says why.",
        )
    elif not turns:
        yield gap(f"Team {team.name}'s rota was last fetched too long ago", "Start the bot.")
    elif not any(people for _, people in turns):
        yield gap(
            f"Team {team.name} has nobody on call in the next {format_duration(until - now)}",
            "Give the team an `oncall` entry in the catalogue file.",
            catalogue_lines("teams", [{"name": team.name, "oncall": [{"person": "PERSON_ID"}]}]),
        )
    elif holes:
        found = gap(
            f"Team {team.name} has nobody on call {format_list([words(*h) for h in holes], 3)}",
            f"Fill the hole{'s' if holes[1:] else ''} in its rota, or add a second level.",
        )
        spans = tuple(TimeSpan(start=start, end=end) for start, end in holes)
        yield found.model_copy(update={"holes": spans})


def _owners(catalogue: Catalogue, trusted: frozenset[str]) -> Iterator[Gap]:
    claims: defaultdict[Target, list[Ownership]] = defaultdict(list)
    for owner in catalogue.owners:
        claims[owner.target].append(owner)
    name_one = "Give each a `team` in the catalogue file."
    groups: defaultdict[tuple[str, str, str | None], list[Target]] = defaultdict(list)
    for target in fixable_targets(catalogue):
        owners = claims[target]
        if len(owners) != 1:
            groups["Disputed owner" if owners else "No owner", name_one, None].append(target)
        elif (source := owners[0].source) not in trusted:
            groups[
                f"Team {owners[0].team} cannot approve fixes for what only {source} says it owns",
                f"{name_one} Or add {source} to actions.trusted_sources.",
                owners[0].team,
            ].append(target)
    for (what, fix, team), targets in groups.items():
        names = tuple(map(str, targets))
        lines = tuple(
            line
            for kind in ("service", "flag")
            for line in catalogue_lines(
                f"{kind}s",
                [{"name": one.name, "team": team or "TEAM"} for one in targets if one.kind == kind],
            )
        )
        text = f"{what}: {format_list(names)}"
        yield Gap(kind="owner", text=text, fix=fix, lines=lines, names=names, team=team)


def _alerts(catalogue: Catalogue, alerts: Sequence[Alert]) -> Iterator[Gap]:
    """Yield a gap for alerts that match no service. It closes as soon as an alias is added."""
    unmatched = {shorten(a.name, 60) for a in alerts if not match_service(a, catalogue)}
    if names := sorted(unmatched):
        yield Gap(
            kind="alerts",
            text=f"Alerts that match no service: {format_list(names)}",
            fix="Give each a `service` label, or add the name it uses to a service's `aliases`.",
            names=tuple(names),
        )
