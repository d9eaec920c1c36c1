"""`doctor`'s checks, in the order in which things are set up. One fault never hides another."""

import asyncio
import errno
import json
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path

import httpx

from bot.adapters.http.server import bind
from bot.app.bootstrap import executor_named, open_bot, without_fixes
from bot.app.context import Bot
from bot.assistant.models import ModelError, endpoints, request
from bot.catalogue.current import edited_files, with_fetched
from bot.catalogue.gaps import catalogue_lines, find_gaps, fixable_targets
from bot.catalogue.rotas import check_rotas, refresh_rota
from bot.catalogue.sources import SourceRefresher, find_accounts
from bot.reports.publication import issue_tracker
from bot.settings import IssueSettings, Settings
from bot.setup.chats import check_chats
from bot.setup.findings import DoctorFinding, fault, ok, warning
from bot.setup.reach import check_reach
from bot.setup.rules import check_rules
from bot.setup.scratch import scratch_bot
from bot.setup.signals import check_telemetry
from graph.catalogue.merge import merge_facts
from graph.queries import changes, incidents, tasks
from graph.queries.authority import authority_facts
from graph.queries.imports import feeds, stored_claims
from graph.queries.leadership import has_leader
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.facts import Facts, Feed
from graph.records.places import environments_of
from graph.records.services import Target
from graph.records.time import ago, format_duration
from graph.store.connection import ServerInfo
from graph.store.errors import StoreDown
from graph.text import count, format_list, redact
from integrations.executors.interface import NoAnswer, Refused
from integrations.github import is_refusal
from integrations.http import RequestFailed
from integrations.logs.interface import LogsDown
from integrations.pollers.interface import SourceFailed
from integrations.traces.names import names_in_store
from playbooks.approval import Authority
from playbooks.policy import Policy

SOURCE_TIMEOUT = timedelta(seconds=30)
MODEL_SECONDS = 60
MOST_WARNINGS = 5
INCIDENTS_READ = 50
ENVIRONMENTS_BACK = timedelta(days=7)

_FORGET = "To drop what came from there: firstcause import --forget PATH"
_IMPORT = "Import each again, or list it under `sources` to have that done for you."
_UNDECLARED = re.compile(r" depends on (\S+), which no file declares$")
TARGETS_TRIED = 5
SERVICES_TRIED = 20
_MODEL_FIXES = {
    "key": "Correct ANTHROPIC_API_KEY, or the variable in the model's key_env.",
    "workspace": "Set ANTHROPIC_WORKSPACE_ID, or the model's `workspace`, to the workspace's id.",
    "billing": "Raise the account's credit or spending limit.",
    "unreachable": "Check the network, and the model's base_url.",
}
OLDEST_ENGINE = (4, 22, 0)
MOST_TASKS = 10
SHORTEST_SECRET = 16


async def run_checks(
    settings: Settings, environ: Mapping[str, str], *, test_card: bool = False, workspace: str = ""
) -> AsyncIterator[DoctorFinding]:
    """Run every check. `workspace` is the Slack workspace that this tenant is tied to."""
    catalogue = Catalogue()
    off = without_fixes(settings)
    try:
        # Executors are built one by one below, so that each can fail alone.
        async with open_bot(off, environ) as real:
            fetched: dict[str, Sequence[Facts]] = {}
            for check in (check_store(real), check_tasks(real), check_sources(real, fetched)):
                async for finding in check:
                    yield finding
            async with _up_to_date(real, fetched, workspace) as bot:
                for check in (
                    check_graph(bot),
                    check_on_call(bot),
                    check_metrics(bot),
                    check_executors(bot, (off if settings.shadow else settings).actions),
                    check_logs(bot),
                    check_traces(bot),
                    check_clusters(bot),
                    check_models(bot),
                    check_issues(bot, settings.memory.github),
                    check_gaps(bot, real),
                    check_environments(real),
                    check_approvers(bot),
                ):
                    async for finding in check:
                        yield finding
                catalogue = await bot.catalogue()
    except StoreDown as down:
        fix = "Start it, or correct FIRSTCAUSE_GRAPH_URL."
        fix = fix if settings.graph_url else "Check that folder's disk space and its server.log."
        yield fault("store", str(down), f"{fix} The checks that need it were left out.")
    except BadInput as error:
        yield fault("settings", str(error), "The checks that need the store wait for this.")
    yield await check_listener(settings)
    for finding in check_webhooks(settings):
        yield finding
    async for finding in check_chats(settings, environ, catalogue, test_card, workspace):
        yield finding


@asynccontextmanager
async def _up_to_date(
    bot: Bot, fetched: Mapping[str, Sequence[Facts]], workspace: str
) -> AsyncIterator[Bot]:
    """Yield a bot whose graph is as `serve` would have it: on a copy, if the store is behind."""
    catalogue, fared = await bot.catalogue(), await feeds(bot.store)
    saved = await asyncio.to_thread(edited_files, catalogue.sources, fared)
    edited = any(source.feed for source, _ in saved)
    unread = fetched.keys() - {source.feed for source in catalogue.sources}
    slack = bot.environ.get("SLACK_BOT_TOKEN", "").strip()
    by_email = slack and any(
        person.email and "slack" not in catalogue.accounts_of(person.id)
        for person in catalogue.people.values()
    )
    to_fetch = by_email or any(team.rotas for team in catalogue.teams.values())
    if not (edited or unread or (to_fetch and not await has_leader(bot.store))):
        yield bot
        return
    claims = with_fetched(await stored_claims(bot.store), fetched)
    async with scratch_bot(bot.settings, bot.environ, claims, bot.clock) as copy:
        await refresh_rota(copy, copy.rotas)
        if slack:
            from bot.adapters.slack.checks import SlackChecks

            url, channel = bot.environ.get("SLACK_API_URL") or None, bot.settings.slack.channel
            with suppress(TimeoutError):  # With very many people, those last found still count.
                async with asyncio.timeout(SOURCE_TIMEOUT.total_seconds()):
                    await find_accounts(
                        copy, [SlackChecks(slack, "", url, channel, workspace).chat]
                    )
        yield copy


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


async def check_metrics(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Check the signals and the alert rules, unless the way to Prometheus is barred."""
    if barred := await check_reach(bot, "telemetry.prometheus", bot.settings.telemetry.prometheus):
        yield barred
        return
    for check in (check_telemetry(bot), check_rules(bot)):
        async for finding in check:
            yield finding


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


async def check_executors(bot: Bot, policy: Policy) -> AsyncIterator[DoctorFinding]:
    """Ask each executor to read a target, which changes nothing."""
    if not policy.enabled:
        yield ok("fixes", "Fixes are off, so cards show the steps to take by hand.")
        return
    catalogue = await bot.catalogue()
    served: defaultdict[str | None, list[Target]] = defaultdict(list)
    for target in fixable_targets(catalogue):
        served[policy.executor_for(target)].append(target)
    if not policy.executors:
        fix = "Add one under actions.executors: docs/executors.md."
        yield fault("fixes", "Fixes are on, but there is no executor.", fix)
    elif names := tuple(map(str, served[None])):
        fix = "Widen an executor's `services` or `flags`, unless these are to be fixed by hand."
        yield warning("fixes", f"No executor acts on {format_list(names)}.", fix, names)
    for name in policy.executors:
        yield await _executor(bot, name, served[name])
    if unknown := [person for person in policy.freezers if person not in catalogue.people]:
        text = f"actions.freezers names {format_list(unknown)}, whom the graph does not know."
        yield warning("fixes", text, "Use ids from the catalogue file's `people`.")


async def _executor(bot: Bot, name: str, targets: Sequence[Target]) -> DoctorFinding:
    check, where = f"executor {name}", f"actions.executors.{name}"
    try:
        executor = executor_named(name, bot.settings, bot.http, bot.environ, bot.clock)
    except BadInput as error:
        return fault(check, str(error))
    refusal = None
    # One refusal proves little: a receiver need not know every service that it is given.
    spread = targets[:: max(len(targets) // TARGETS_TRIED, 1)]
    for target in spread:
        try:
            await executor.read(target)
        except Refused as error:
            refusal = refusal or f"It refused to read {target}: {error}"
        except NoAnswer as error:
            return fault(check, f"It gave no answer: {error}", f"Check {where}, and that it is up.")
        else:
            return ok(check, f"It can read {target}.")
    if refusal:
        return fault(check, refusal, f"Check the secret, `services` and `flags` of {where}.")
    return warning(check, "It serves nothing in the graph.", f"Check the patterns of {where}.")


async def unapprovable(bot: Bot) -> list[Target]:
    """Return what nobody could approve a fix for now, by the rules that a click meets."""
    catalogue, now = await bot.catalogue(), bot.clock()
    claims: defaultdict[Target, list[tuple[str, str]]] = defaultdict(list)
    for owner in catalogue.owners:
        claims[owner.target].append((owner.team, owner.source))
    trusted = frozenset(bot.fixes.policy.trusted_sources)
    decidable: dict[tuple[tuple[str, str], ...], bool] = {}
    for target in (targets := fixable_targets(catalogue)):
        if (owners := tuple(claims[target])) not in decidable:
            found = await authority_facts(bot.store, target, now)
            ladder = Authority(found, target, "", now, trusted, bot.fixes.platforms).ladder
            decidable[owners] = any(level.may_decide for level in ladder)
    return [target for target in targets if not decidable[tuple(claims[target])]]


async def check_approvers(bot: Bot) -> AsyncIterator[DoctorFinding]:
    if names := tuple(map(str, await unapprovable(bot))):
        yield warning(
            "approval",
            f"Nobody could approve a fix now for {format_list(names, 10)}.",
            "Each needs one trusted owner, with someone on call who has a chat account. The "
            "`owner`, `rota` and `account` findings have the lines.",
            names,
        )
    elif (await bot.catalogue()).services:
        yield ok("approval", "Someone could approve a fix for every service and flag.")


async def check_logs(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Try each log source until it has given lines of some service."""
    services = list((await bot.catalogue()).services.values())
    services = services[:: max(len(services) // SERVICES_TRIED, 1)]
    barred = await check_reach(bot, "logs.loki", bot.settings.logs.loki)
    for source in bot.logs:
        if barred and source.name == "Loki":
            yield barred
            continue
        failure = None
        for service in services:
            try:
                if await source.read(service, bot.clock() - timedelta(hours=1)):
                    yield ok("logs", f"Read {service.name}'s logs from {source.name}.")
                    break
            except LogsDown as down:
                failure = failure or f"{source.name}, for {service.name}: {down}"
        else:
            if failure and source.name == "Kubernetes":  # Nobody set it up, so it is no fault.
                fix = "Grant `list` on pods and `get` on pods/log, or put in the settings:"
                yield warning("logs", failure, fix, lines=("logs: {kubernetes: false}",))
            elif failure:
                yield fault("logs", failure, "Check `logs` in the settings.")
            elif services and source.name == "Loki":
                text = "Loki answers, but has no lines of the last hour for the services tried."
                yield warning("logs", text, "Check logs.loki.label and logs.loki.match.")


async def check_traces(bot: Bot) -> AsyncIterator[DoctorFinding]:
    if not (store := bot.traces):
        return
    setting, given = f"traces.{store.name.lower()}", bot.settings.traces
    if barred := await check_reach(bot, setting, given.tempo or given.jaeger):
        yield barred
        return
    try:
        names = await store.service_names(bot.clock())
    except RequestFailed as error:
        yield fault("traces", f"{store.name} {error}.", f"Check {setting} in the settings.")
        return
    catalogue = await bot.catalogue()
    known = names_in_store(names, list(catalogue.services.values()), catalogue)
    if known:
        yield ok("traces", f"{store.name} has spans of {count(len(known), 'service')}.")
    elif not names:
        yield warning("traces", f"{store.name} has no spans.", f"Check {setting} and its tenant.")
    if strangers := sorted(set(names).difference(*known.values())):
        yield warning(
            "traces",
            f"{store.name} has spans of {format_list(strangers)}, which the graph does not know.",
            "For each that is another name of a service, write in the catalogue file:",
            tuple(strangers),
            catalogue_lines("services", [{"name": "SERVICE", "aliases": [n]} for n in strangers]),
        )


async def check_clusters(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """List pods and Events as an incident would, in the namespace with the most services."""
    homes = Counter(service.namespace for service in (await bot.catalogue()).services.values())
    for cluster in bot.clusters:
        mine = (n for n, _ in homes.most_common() if n and n in (cluster.namespaces or homes))
        listing = await cluster.read(list(islice(mine, 1)))
        for gap in listing.gaps:
            fix = "Cards then say less about why pods fail. To grant all that is read:"
            lines = ("kubectl apply -f deploy/kubernetes/reader.yaml",)
            advice = (fix, (), lines) if "Role" in gap else ("", (), ())
            yield warning("cluster", f"Source {cluster.name} {gap}.", *advice)
        if not listing.gaps:
            yield ok("cluster", f"The pods, Events and nodes of source {cluster.name} can be read.")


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


async def check_models(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Send each model one request of a few tokens, with nothing from the graph in it."""
    if not (models := endpoints(bot.settings.assistant, bot.environ)):
        yield ok("assistant", "No model is in use, so questions get plain answers from the graph.")
    setup = {"system": "Answer in one word.", "tools": []}
    ready = [{"role": "user", "content": "Ready?"}]
    for endpoint in models:
        try:
            async with asyncio.timeout(MODEL_SECONDS):
                await request(endpoint, bot.environ, setup, ready, last=True)
        except TimeoutError:
            text = f"{endpoint.model.name} did not answer within {MODEL_SECONDS} s."
            yield fault("assistant", text, _MODEL_FIXES["unreachable"])
        except ModelError as error:
            text = f"{endpoint.model.name} does not answer: {error}"
            if error.kind in ("rate_limit", "overloaded"):
                yield warning("assistant", text, "It is busy. Try again later.")
            else:
                fix = _MODEL_FIXES.get(error.kind, "Check assistant.models in the settings.")
                yield fault("assistant", text, fix)
        else:
            yield ok("assistant", f"{endpoint.model.name} answers.")


async def check_issues(bot: Bot, github: IssueSettings | None) -> AsyncIterator[DoctorFinding]:
    if not github:
        return
    fix = f"Set {github.token_env} to a token that may write issues in {github.repository}."
    try:
        await issue_tracker(bot.http, bot.environ, github).find("", bot.clock())
    except (BadInput, RequestFailed) as error:
        if isinstance(error, RequestFailed) and not is_refusal(error):
            fix = "Check the network, and memory.github.api_url."
        yield fault("postmortems", str(error), fix)
    else:
        yield ok("postmortems", f"The token can read the issues of {github.repository}.")


async def check_store(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Check that the store answers and is safely set up. Raises StoreDown."""
    await bot.store.check()
    yield ok("store", f"The store at {bot.store.place} answers.")
    if not bot.store.server:
        for finding in engine_risks(await bot.store.engine()):
            yield finding


def engine_risks(engine: ServerInfo | None) -> Iterator[DoctorFinding]:
    if not engine or not engine.version:
        yield warning(
            "store",
            "The server does not say which version it is.",
            "Ask its host for FalkorDB 4.22 or later, with an append-only log.",
        )
    elif engine.version < OLDEST_ENGINE:
        yield warning(
            "store",
            f"FalkorDB {'.'.join(map(str, engine.version))} can write a log that crashes it at "
            "every start.",
            "Upgrade it to 4.22 or later.",
        )
    if engine and not engine.keeps_log:
        yield warning(
            "store",
            "The server keeps no log, so a crash loses alerts and approvals that were accepted.",
            "Start it with appendonly yes and appendfsync always, and load FalkorDB with "
            "EFFECTS_THRESHOLD 0.",
        )
    if engine and engine.evicts:
        yield warning(
            "store",
            "The server may drop the whole graph when its memory is full.",
            "Set its maxmemory-policy to noeviction.",
        )
    if engine and engine.most_rows is not None:
        yield warning(
            "store",
            f"The server cuts replies off at {engine.most_rows:,} rows, so a large graph is read "
            "only in part.",
            "Load FalkorDB without RESULTSET_SIZE. Its image sets that, unless you set "
            "FALKORDB_ARGS to EFFECTS_THRESHOLD 0.",
        )


async def check_tasks(bot: Bot) -> AsyncIterator[DoctorFinding]:
    failing = sorted((await tasks.failing(bot.store)).items())
    for key, error in failing[:MOST_TASKS]:
        yield fault(
            "tasks",
            f"The task {key.rstrip(':')} fails: {error}",
            "Look for `a task failed` in the bot's log. After 12 tries a task waits until "
            "something asks for it again.",
        )
    if rest := [key for key, _ in failing[MOST_TASKS:]]:
        yield fault("tasks", f"{len(rest):,} more fail.", "--json names them.", tuple(rest))
    if not failing:
        yield ok("tasks", "No task is failing.")


async def check_listener(settings: Settings) -> DoctorFinding:
    try:
        bind(settings).close()
    except BadInput as error:
        if getattr(error.__cause__, "errno", None) != errno.EADDRINUSE:
            return fault("http", str(error))
        return await _ask_the_bot(settings)
    return ok("http", f"{settings.listen} is free for `firstcause serve`, which is not running.")


async def _ask_the_bot(settings: Settings) -> DoctorFinding:
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=5) as http:
            parts = (await http.get(f"{own_url(settings)}/readyz")).json()
    except (httpx.HTTPError, ValueError):
        parts = None
    if not isinstance(parts, dict) or "store" not in parts:
        return fault(
            "http",
            f"Another program is using {settings.listen}.",
            "Stop it, or set `listen` to another host:port.",
        )
    if down := [name for name, state in parts.items() if state == "down" and name != "status"]:
        text = f"The bot is running, but is not connected to: {', '.join(down)}."
        return fault("http", text, "Its log says why.")
    return ok("http", f"The bot is running and ready on {settings.listen}.")


def check_webhooks(settings: Settings) -> Iterator[DoctorFinding]:
    """Check the tokens and secrets. Only a delivery shows whether a sender has the same one."""
    api, reads, hooks = (
        token.get_secret_value().strip() if token else ""
        for token in (settings.api_token, settings.read_token, settings.webhooks.token)
    )
    signed = settings.webhooks.secrets
    local = not (api or reads or hooks)
    ways = ["from this machine"] if local else ["with a token"] if api or hooks else []
    ways += [f"signed by {sender}" for sender in signed]
    if ways:
        yield ok("webhooks", f"Alerts and changes are taken {format_list(ways, 10, 'or')}.")
    else:
        text = "The only token is one that reads, so no alert can arrive."
        yield fault("webhooks", text, "Set FIRSTCAUSE_WEBHOOKS__TOKEN, and give it to the senders.")
    if signed and local:
        yield warning(
            "webhooks",
            "With no token, unsigned local posts are taken too, and a proxy's can look local.",
            "Set FIRSTCAUSE_API_TOKEN.",
        )
    if api and api in (hooks, *signed.values()):
        text = "A webhook secret is also the API token, so that sender can read everything."
        yield warning("webhooks", text, "Give it one of its own.")
    if reads and reads in (api, hooks, *signed.values()):
        text = "The reading token is also another token or secret, so it does more than read."
        yield warning("webhooks", text, "Give it one of its own.")
    named = {"api_token": api, "read_token": reads, "webhooks.token": hooks}
    named |= {f"webhooks.{sender}_secret": secret for sender, secret in signed.items()}
    if short := [name for name, secret in named.items() if 0 < len(secret) < SHORTEST_SECRET]:
        text = f"Short enough to guess: {format_list(short, 10)}."
        yield warning("webhooks", text, "Make one with: openssl rand -hex 32")


def own_url(settings: Settings) -> str:
    """Return the bot's address from this machine."""
    host, port = settings.address
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
