"""Checks of the catalogue: its sources, its rotas, and what it lacks."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path

from bot.app.context import Bot
from bot.catalogue.current import edited_files
from bot.catalogue.gaps import catalogue_lines, find_gaps
from bot.catalogue.rotas import check_rotas
from bot.catalogue.sources import SourceRefresher
from bot.setup.findings import DoctorFinding, fault, ok, warning
from graph.catalogue.merge import merge_facts
from graph.queries import changes, incidents
from graph.queries.imports import feeds, stored_claims
from graph.records.catalogue import Catalogue
from graph.records.facts import Facts, Feed
from graph.records.places import environments_of
from graph.records.time import ago, format_duration
from graph.text import count, format_list, redact
from integrations.pollers.interface import SourceFailed

SOURCE_TIMEOUT = timedelta(seconds=30)
MOST_WARNINGS = 5
INCIDENTS_READ = 50
ENVIRONMENTS_BACK = timedelta(days=7)
_FORGET = "To drop what came from there: firstcause import --forget PATH"
_IMPORT = "Import each again, or list it under `sources` to have that done for you."
_UNDECLARED = re.compile(r" depends on (\S+), which no file declares$")


async def check_sources(
    bot: Bot, fetched: dict[str, Sequence[Facts]]
) -> AsyncIterator[DoctorFinding]:
    """Read each source from the start, and store nothing. What they give goes in `fetched`."""
    catalogue, fared = await bot.catalogue(), await feeds(bot.store)
    names = bot.settings.sources
    read = await asyncio.gather(*(_source(bot, n, fared.get(n), fetched) for n in names))
    for finding in chain(*read, await asyncio.to_thread(list, _stale(catalogue, fared))):
        yield finding


async def check_graph(bot: Bot) -> AsyncIterator[DoctorFinding]:
    catalogue = await bot.catalogue()
    if catalogue.services:
        edges = sum(link.kind != "telemetry" for link in catalogue.dependencies)
        holds = count(len(catalogue.services), "service")
        text = f"The graph holds {holds} and {count(edges, 'dependency', 'dependencies')}."
        more = "Without them no cause can be followed. Add a source of calls: docs/sources.md."
        yield ok("graph", text) if edges else warning("graph", text, more)
    else:
        fix = (
            "Run `firstcause init --cluster`, `firstcause init FOLDER` or `firstcause import PATH`."
        )
        yield warning("graph", "The graph holds no services.", fix)
    claims, trusted = await stored_claims(bot.store), bot.settings.actions.trusted_sources
    _, conflicts = await asyncio.to_thread(merge_facts, claims, trusted)
    for finding in (*unread_queues(catalogue), *_loose_ends(conflicts)):
        yield finding


def unread_queues(catalogue: Catalogue) -> Iterator[DoctorFinding]:
    """Warn of each queue with no consumer, since a backlog there would be blamed on the queue."""
    topology = catalogue.topology
    for name in (name for name, one in catalogue.services.items() if one.kind == "queue"):
        links = [topology.links[caller, name] for caller in topology.callers[name]]
        if all(link.kind != "consumes" for link in links):
            users = [link.caller for link in links] or ["CONSUMER"]
            entries = [
                {"name": u, "depends_on": [{"name": name, "kind": "consumes"}]} for u in users
            ]
            yield warning(
                "queue",
                f"Nothing consumes {name}, so a backlog there cannot be traced to its consumer.",
                "In the catalogue file, keep the line of each service that reads from it.",
                (name,),
                catalogue_lines("services", entries),
            )


async def check_on_call(bot: Bot) -> AsyncIterator[DoctorFinding]:
    teams = (await bot.catalogue()).teams.values()
    problems = await check_rotas(bot, bot.rotas)
    for problem in problems:
        yield fault("rota", problem, "Check the team's `oncall` and its people: docs/approval.md.")
    if not problems and (linked := sum(len(team.rotas) for team in teams)):
        yield ok("rota", f"Read {count(linked, 'rota')} from calendars and PagerDuty.")
    for team in teams:
        if team.routing_key_env and not bot.environ.get(team.routing_key_env, "").strip():
            yield fault(
                "rota",
                f"The variable in team {team.name}'s routing_key_env is not set, so PagerDuty "
                "wakes nobody.",
                "Set it to the integration key of the team's PagerDuty service.",
            )


async def check_gaps(bot: Bot, real: Bot) -> AsyncIterator[DoctorFinding]:
    """Warn of the gaps in `bot`'s graph. Only the `real` store has the alerts that came."""
    gaps = await find_gaps(bot, bot.fixes.platforms)
    if bot is not real:
        heard = replace(real, catalogue=bot.catalogue)
        gaps += [gap for gap in await find_gaps(heard, bot.fixes.platforms) if gap.kind == "alerts"]
    for gap in sorted(gaps, key=lambda gap: gap.kind == "owner" and gap.team is not None):
        yield warning(gap.kind, f"{gap.text}.", gap.fix, gap.names, gap.lines)


async def check_environments(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Warn if the last week's alerts and changes come from several environments, unasked."""
    now = bot.clock()
    states = await incidents.load_states(bot.store, ["open", "resolved"], limit=INCIDENTS_READ)
    alerts = [a for state in states for a in state.alerts if now - a.started_at < ENVIRONMENTS_BACK]
    names = environments_of(
        [*alerts, *await changes.between(bot.store, now - ENVIRONMENTS_BACK, now)]
    )
    if len(names) > 1 and not bot.settings.environments:
        yield warning(
            "alerts",
            f"Alerts and changes come from {format_list(names)}. Each gets its own incidents, but "
            "they share one catalogue, telemetry and set of executors.",
            "Give each a tenant, or name in the settings the one that those belong to:",
            tuple(names),
            (f"environment: {json.dumps(names[0])}",),
        )


async def _source(
    bot: Bot, name: str, feed: Feed | None, read: dict[str, Sequence[Facts]]
) -> list[DoctorFinding]:
    check = f"source {name}"
    fix = f"Correct that, or sources.{name} in the settings."
    if feed and feed.good_at:
        fix += f" It last worked {ago(feed.good_at, bot.clock())}, and those facts are kept."
    try:
        async with asyncio.timeout(SOURCE_TIMEOUT.total_seconds()):
            fetched = await SourceRefresher(bot, bot.http, bot.environ).fetch(name)
    except SourceFailed as error:
        return [fault(check, str(error), fix)]
    except TimeoutError:
        text = f"It did not finish within {format_duration(SOURCE_TIMEOUT)}."
        return [warning(check, text, "Check its address, or narrow what it reads.")]
    if fetched.facts is not None and all(facts.is_empty for facts in fetched.facts):
        return [fault(check, "It came back empty.", fix)]
    if fetched.facts:
        read[name] = fetched.facts
    found = [ok(check, "It can be read.")]
    if feed and feed.error:
        text = f"Its last run in the bot failed: {feed.error}"
        found.append(warning(check, text, "If that lasts, restart the bot with these variables."))
    said = [*fetched.warnings, *(w for facts in fetched.facts or () for w in facts.warnings)]
    if feed and not feed.claims:  # Those of a source of facts may since have been mended.
        said += feed.warnings
    return [*found, *_first_few(check, list(dict.fromkeys(said)))]


def _stale(catalogue: Catalogue, fared: Mapping[str, Feed]) -> Iterator[DoctorFinding]:
    """Warn where the graph is behind files that were imported by hand, which nothing rereads."""
    by_hand = [source for source in catalogue.sources if not source.feed]
    paths = [path for one in by_hand for path in map(Path, one.places) if path.is_absolute()]
    if gone := tuple(str(path) for path in paths if not path.exists()):
        yield warning("graph", f"Imported, and now gone: {format_list(gone)}", _FORGET, gone)
    if edited := tuple(path for _, path in edited_files(by_hand, fared)):
        text = f"Edited since it was read into the graph: {format_list(edited)}"
        yield warning("graph", text, _IMPORT, edited)


def _loose_ends(conflicts: Sequence[str]) -> Iterator[DoctorFinding]:
    """Warn of where the sources disagree, and once of all the hosts that none declares."""
    hosts = {text: found[1] for text in conflicts if (found := _UNDECLARED.search(text))}
    if names := tuple(sorted(set(hosts.values()))):
        yield warning(
            "catalogue",
            f"Depended on, but declared nowhere, so never named as a cause: {format_list(names)}.",
            "In the catalogue file, keep the line of each that could cause an incident.",
            names,
            catalogue_lines("services", [{"name": name, "kind": "external"} for name in names]),
        )
    yield from _first_few("catalogue", [text for text in conflicts if text not in hosts])


def _first_few(check: str, texts: Sequence[str]) -> Iterator[DoctorFinding]:
    yield from (warning(check, text) for text in texts[:MOST_WARNINGS])
    if rest := tuple(map(redact, texts[MOST_WARNINGS:])):
        yield warning(check, f"And {len(rest):,} more.", "--json has them.", rest)
