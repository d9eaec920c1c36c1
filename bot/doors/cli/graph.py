"""Commands that fill the graph and show it."""

import os
from pathlib import Path
from typing import Annotated

import typer

from bot.context import store_for
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell, warn
from bot.incidents.listing import topology_view
from bot.sources.importing import ImportReport, forget_paths, import_paths
from graph.queries.catalogue import CatalogueCache
from graph.records.catalogue import Catalogue
from graph.records.text import count, listed
from graph.records.time import system_clock

MOST_LINES = 20


def register(app: typer.Typer) -> None:
    app.command("import")(import_)
    app.command()(topology)


def import_(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders.", show_default=False)],
    forget: Annotated[
        bool, typer.Option("--forget", help="Drop what was imported from them.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Read catalogues, Compose, flagd and CODEOWNERS files into the graph."""

    async def work() -> ImportReport:
        async with store_for(settings_from(config)) as store:
            return await (forget_paths if forget else import_paths)(store, paths, system_clock())

    report = run(work())
    if as_json:
        print_json(report)
        return
    for verb, sources in (("Read", report.sources), ("Dropped", report.dropped)):
        for source in sources:
            tell(f"{verb} {source.kind}: {listed([_near(place) for place in source.places])}")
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
        needs = ", ".join(catalogue.topology.callees[name])
        rows.append((name, service.kind, catalogue.team_of(name) or "-", needs))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for row in rows:
        tell("  ".join([*map(str.ljust, row, widths), row[3]]).rstrip())
    if telemetry := sum(link.kind == "telemetry" for link in catalogue.dependencies):
        tell(
            f"\nNot shown: {count(telemetry, 'telemetry edge')}, which are never evidence of cause."
        )


def _near(place: str) -> str:
    """The shorter of a path and its form from here."""
    return min(place, os.path.relpath(place), key=len) if place.startswith("/") else place
