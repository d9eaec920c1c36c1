"""Commands that fill the graph and show it."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from bot.context import store_for
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell, warn
from bot.incidents.listing import topology_view
from graph.queries.catalogue import CatalogueCache
from graph.records.catalogue import Catalogue
from graph.records.text import count, listed
from graph.records.time import system_clock

MOST_LINES = 20
MOST_DIFFERENCES = 100
PROGRESS_SECONDS = 1.5
_BASIS = {"declared": "", "observed": " (observed)", "both": " (declared and observed)"}


def register(app: typer.Typer) -> None:
    app.command("import")(import_)
    app.command()(topology)


def import_(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders.", show_default=False)],
    forget: Annotated[
        bool, typer.Option("--forget", help="Drop what was imported from them.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Read catalogues, Compose, Kubernetes, Backstage, flagd, CODEOWNERS, traces and Markdown."""
    # Imported here, so that the other commands start without the importers.
    from bot.sources.importing import ImportReport, forget_paths, import_paths

    async def work() -> ImportReport:
        async with store_for(settings_from(config)) as store:
            act = forget_paths if forget else import_paths
            return await act(store, paths, system_clock(), dry_run=dry_run, progress=_progress())

    report = run(work())
    if as_json:
        print_json(report)
        return
    dropped = "Would drop" if dry_run else "Dropped"
    for verb, sources in (("Read", report.sources), (dropped, report.dropped)):
        for kind in dict.fromkeys(source.kind for source in sources):
            places = [place for one in sources if one.kind == kind for place in one.places]
            tell(f"{verb} {kind}: {listed([_near(place) for place in places])}")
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
        tell(f"Dry run: {would}, none written. The graph would hold {listed(holds, 10)}.")
        return
    changed = count(report.changed, "change") if report.changed else "Nothing changed"
    tell(f"{changed}. The graph holds {listed(holds, 10)}.")


def topology(as_json: Json = False, config: Config = None) -> None:
    """Show the services, their owners and what each depends on."""

    async def work() -> Catalogue:
        async with store_for(settings_from(config)) as store:
            return await CatalogueCache(store)()

    catalogue = run(work())
    if as_json:
        print_json(topology_view(catalogue))
        return
    if not catalogue.services:
        tell("The graph is empty. Fill it with: firstcause import PATH")
        return
    rows = [("SERVICE", "KIND", "TEAM", "DEPENDS ON")]
    for name, service in catalogue.services.items():
        links = (catalogue.topology.links[name, to] for to in catalogue.topology.callees[name])
        needs = ", ".join(link.callee + _BASIS[link.basis] for link in links)
        rows.append((name, service.kind, catalogue.team_of(name) or "-", needs))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for row in rows:
        tell("  ".join([*map(str.ljust, row, widths), row[3]]).rstrip())
    if telemetry := sum(link.kind == "telemetry" for link in catalogue.dependencies):
        tell(
            f"\nNot shown: {count(telemetry, 'telemetry edge')}, which are never evidence of cause."
        )


def _progress() -> Callable[[str], None]:
    """Says what is being done every so often, on standard error. A short import says nothing."""
    last = time.monotonic()

    def say(step: str) -> None:
        nonlocal last
        if time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            warn(f"{step}…")

    return say


def _near(place: str) -> str:
    """The shorter of a path and its form from here."""
    return min(place, os.path.relpath(place), key=len) if place.startswith("/") else place
