"""Checks that what an investigation reads can be read: metrics, logs, traces and clusters."""

from collections import Counter
from collections.abc import AsyncIterator
from datetime import timedelta
from itertools import islice

from bot.app.context import Bot
from bot.catalogue.gaps import catalogue_lines
from bot.setup.findings import DoctorFinding, fault, ok, warning
from bot.setup.reach import check_reach
from bot.setup.rules import check_rules
from bot.setup.signals import check_telemetry
from graph.text import count, format_list
from integrations.http import RequestFailed
from integrations.logs.interface import LogsDown
from integrations.traces.names import names_in_store

SERVICES_TRIED = 20


async def check_metrics(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Check the signals and the alert rules, unless the way to Prometheus is barred."""
    if barred := await check_reach(bot, "telemetry.prometheus", bot.settings.telemetry.prometheus):
        yield barred
        return
    for check in (check_telemetry(bot), check_rules(bot)):
        async for finding in check:
            yield finding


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
