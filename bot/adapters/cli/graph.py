"""Commands that fill the graph, show it, back it up and restore it."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import httpx
import typer

from bot.adapters.cli.shell import (
    ConfigOption,
    JsonOption,
    print_json,
    run,
    settings_from,
    tell,
    warn,
)
from bot.app.bootstrap import open_bot, store_for
from graph.queries.leadership import has_leader
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.facts import OBSERVING_SOURCES
from graph.records.services import Dependency
from graph.records.time import system_clock
from graph.store import backups
from graph.store.damage import restoring
from graph.store.errors import StoreDown
from graph.text import count, format_list
from integrations.http import NoReply, send_request
from integrations.webhooks import Delivery

MOST_LINES = 20
MOST_DIFFERENCES = 100
PROGRESS_SECONDS = 1.5
_AUTHORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME")
_JOB_URLS = ("CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")
File = Annotated[Path, typer.Argument(show_default=False)]

EnvironmentOption = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="Whose Helm values and overlays to render.", show_default="production"
    ),
]


def import_(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders.", show_default=False)],
    forget: Annotated[
        bool, typer.Option("--forget", help="Drop what was imported from them.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")
    ] = False,
    environment: EnvironmentOption = "",
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Read catalogues, Compose, Kubernetes, Backstage, flagd, CODEOWNERS, traces and Markdown."""
    from bot.catalogue.imports import ImportReport, forget_paths, import_paths

    async def work() -> ImportReport:
        async with store_for(settings_from(config)) as store:
            act = forget_paths if forget else partial(import_paths, environment=environment)
            return await act(store, paths, system_clock(), dry_run=dry_run, progress=_progress())

    report = run(work())
    if as_json:
        print_json(report)
        return
    dropped = "Would drop" if dry_run else "Dropped"
    for verb, sources in (("Read", report.sources), (dropped, report.dropped)):
        for kind in dict.fromkeys(source.kind for source in sources):
            places = [place for one in sources if one.kind == kind for place in one.places]
            tell(f"{verb} {kind}: {format_list([_near(place) for place in places])}")
    for line in report.rendered:
        tell(f"Rendered {line}")
    for lines in (
        [f"Skipped {_near(item['path'])}: {item['why']}" for item in report.skipped],
        [f"Warning: {warning}" for warning in report.warnings],
    ):
        for line in lines[:MOST_LINES]:
            warn(line)
        if len(lines) > MOST_LINES:
            warn(f"…and {len(lines) - MOST_LINES:,} more; --json lists them all.")
    singular = {"dependencies": "dependency", "people": "person"}
    holds = [
        count(number, singular.get(name, name[:-1]).replace("_", " "), name.replace("_", " "))
        for name, number in report.counts.items()
    ]
    if report.would_change is not None:
        for line in report.would_change[:MOST_DIFFERENCES]:
            tell(line)
        if (more := report.changed - MOST_DIFFERENCES) > 0:
            tell(f"…and {more:,} more; --json lists them all.")
        would = count(report.changed, "change")
        tell(f"Dry run: {would}, none written. The graph would hold {format_list(holds, 10)}.")
        return
    changed = count(report.changed, "change") if report.changed else "Nothing changed"
    tell(f"{changed}. The graph holds {format_list(holds, 10)}.")


def topology(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the services, their owners, and each dependency with its kind and its source."""
    from bot.catalogue.current import current_claims
    from graph.catalogue.merge import merge_facts
    from graph.queries.imports import stored_claims, trusted_sources

    async def work() -> Catalogue:
        settings = settings_from(config)
        async with store_for(settings) as store:
            try:  # Only the claims say where each edge came from.
                claims = await current_claims(store, settings)
            except BadInput as error:
                warn(f"Warning: this is the graph as it was last read, since {error}")
                claims = await stored_claims(store)
            return merge_facts(claims, await trusted_sources(store))[0]

    catalogue = run(work())
    if as_json:
        from bot.views.incident import topology_view

        view = topology_view(catalogue)
        for edge, link in zip(view["edges"], catalogue.dependencies, strict=True):
            edge |= {"sources": link.sources, "where": link.where, "guessed": link.guessed}
        print_json(view)
        return
    if not catalogue.services:
        tell("The graph is empty. Fill it with: firstcause import PATH")
        return
    rows = [("SERVICE", "KIND", "TEAM", "DEPENDS ON", "HOW", "SOURCE")]
    for name, service in catalogue.services.items():
        own = (name, service.kind, catalogue.team_of(name) or "-")
        links = [catalogue.topology.links[name, to] for to in catalogue.topology.callees[name]]
        for number, edge_cells in enumerate(list(map(_edge_cells, links)) or [("", "", "")]):
            rows.append((*(("", "", "") if number else own), *edge_cells))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        tell("  ".join(map(str.ljust, row, widths)).rstrip())
    if guess := next((link for link in catalogue.dependencies if link.guessed), None):
        tell(
            "\nA guess is an edge to a queue whose direction no source states. To settle one, "
            "write in the catalogue file, with `consumes` or `publishes`:\nservices:\n"
            f"  - {{name: {guess.caller}, depends_on: [{{name: {guess.callee}, kind: consumes}}]}}"
        )
    if telemetry := sum(link.kind == "telemetry" for link in catalogue.dependencies):
        tell(
            f"\nNot shown: {count(telemetry, 'telemetry edge')}, which are never evidence of cause."
        )


def _edge_cells(link: Dependency) -> tuple[str, str, str]:
    sources = [f"{kind} (observed)" if kind in OBSERVING_SOURCES else kind for kind in link.sources]
    place, _, variable = link.where.rpartition(": ")
    return (
        link.callee,
        link.kind + " (a guess)" * link.guessed,
        ", ".join(sources) + (f": {variable}" if place else ""),
    )


def _progress() -> Callable[[str], None]:
    """Return a function that shows a step on standard error, if the import is taking long."""
    last = time.monotonic()

    def say(step: str) -> None:
        nonlocal last
        if time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            warn(f"{step}…")

    return say


def _near(place: str) -> str:
    """Return the shorter of a path and its form from here."""
    return min(place, os.path.relpath(place), key=len) if place.startswith("/") else place


def change(
    kind: Annotated[Literal["deploy", "flag", "config"], typer.Argument(show_default=False)],
    name: Annotated[str, typer.Argument(help="The service, or the flag.", show_default=False)],
    value: Annotated[str | None, typer.Argument(help="The new version or value.")] = None,
    previous: Annotated[str | None, typer.Option("--previous", "--from")] = None,
    author: Annotated[str | None, typer.Option(help="By default, the CI job's user.")] = None,
    url: Annotated[str | None, typer.Option(help="By default, the CI job's page.")] = None,
    at: Annotated[str | None, typer.Option(help="ISO 8601 or Unix seconds.")] = None,
    summary: str | None = None,
    environment: str | None = None,
    server: Annotated[
        str | None,
        typer.Option(envvar="FIRSTCAUSE_URL", help="A running bot, instead of the local store."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Record a change, for instance from a CI job: firstcause change deploy payment v1.4.2"""
    keys = ("flag", "to", "from") if kind == "flag" else ("service", "version", "previous")
    body = {
        "kind": kind,
        **dict(zip(keys, (name, value, previous), strict=True)),
        "author": author or next(filter(None, map(os.environ.get, _AUTHORS)), None),
        "url": url or _job_url(),
        "at": at,
        "summary": summary,
        "environment": environment,
    }
    receipt = run(_send(json.dumps(body).encode(), server, config))
    if as_json:
        print_json(receipt)
        return
    for warning in receipt["warnings"]:
        warn(f"Warning: {warning}")
    tell("Recorded." if receipt["accepted"] else "Set aside: it names another environment.")


async def _send(body: bytes, server: str | None, config: Path | None) -> dict[str, Any]:
    settings = settings_from(config)
    if not server:
        from bot.incidents.changes import receive_changes
        from bot.incidents.pseudonyms import with_pseudonyms

        async with open_bot(settings, os.environ) as bot:
            delivery = with_pseudonyms(settings, os.environ, Delivery(body, {}, bot.clock()))
            return (await receive_changes(bot, delivery)).model_dump()
    token = settings.webhooks.token or settings.api_token
    headers = {"Authorization": f"Bearer {token.get_secret_value().strip()}"} if token else {}
    url = f"{server.rstrip('/')}/hooks/changes"
    try:
        async with httpx.AsyncClient() as http:
            reply = await send_request(http, "POST", url, seconds=30, headers=headers, content=body)
    except NoReply as error:
        raise StoreDown(f"--server {error}.") from None
    try:
        answer = json.loads(reply.body)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or (reply.is_success and "accepted" not in answer):
        raise StoreDown(f"--server answered {reply.status}, but not as Firstcause does.")
    if not reply.is_success:
        fault = BadInput if httpx.codes.is_client_error(reply.status) else StoreDown
        raise fault(f"--server answered {reply.status}: {answer.get('detail')}")
    return answer


def _job_url() -> str | None:
    github = [os.environ.get(f"GITHUB_{part}") for part in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    if all(github):
        return "{}/{}/actions/runs/{}".format(*github)
    return next(filter(None, map(os.environ.get, _JOB_URLS)), None)


def backup(
    file: File,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write the whole graph to a file. It works while the bot is serving."""
    exists = file.exists()

    async def work() -> backups.BackupHeader:
        if exists and not replace:
            raise BadInput(f"{file}: it exists. Choose another name, or add --replace.")
        async with store_for(settings_from(config)) as store:
            return await backups.back_up(store, file, system_clock())

    label = run(work())
    if as_json:
        print_json(label)
    else:
        tell(f"Wrote {file} ({label.size / 1e6:.1f} MB).")


def restore(
    file: File,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a graph that holds data, after saving it.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check a backup, and make it the graph. Stop the bot first."""

    async def work() -> tuple[backups.BackupHeader, Path | None]:
        settings, saved = settings_from(config), None
        label, dump = backups.read_backup(file)
        if (tenant := label.graph.removeprefix("firstcause-")) != settings.tenant:
            raise BadInput(f"{file}: it is tenant {tenant}'s. Set FIRSTCAUSE_TENANT={tenant}.")
        async with restoring(settings.data, settings.tenant), store_for(settings) as store:
            if await has_leader(store):
                raise BadInput("A bot is serving this graph. Stop it first. Nothing was changed.")
            if await backups.holds_data(store):
                if not replace:
                    raise BadInput(
                        f"The graph at {store.place} holds data. Nothing was changed. "
                        "Add --replace to save it and then replace it."
                    )
                now = system_clock()
                saved = settings.own_data / f"replaced-{now:%Y%m%dT%H%M%S%fZ}{backups.SUFFIX}"
                await backups.back_up(store, saved, now)
            await backups.restore(store, dump)
        return label, saved

    label, saved = run(work())
    if as_json:
        print_json({"restored": label, "saved": saved})
        return
    tell(f"Restored the graph as it was at {label.made_at:%Y-%m-%d %H:%M:%S} UTC.")
    if saved:
        tell(f"What it replaced is in {saved}.")
