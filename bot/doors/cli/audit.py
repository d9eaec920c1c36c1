"""The record of fixes, for an auditor."""

import csv
import io
import sys
from typing import Annotated

import typer

from bot.context import store_for
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell
from graph.queries.audit import entries
from graph.records.base import BadInput
from graph.records.proposals import AuditEntry
from graph.records.time import Instant, parse_duration, parse_instant, system_clock

# A spreadsheet runs a cell that starts with one of these, in their full-width forms too.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def register(app: typer.Typer) -> None:
    app.command()(audit)


def audit(
    since: Annotated[
        str | None, typer.Option(help="A date or time (UTC unless it says), or a span like 30d.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Export every proposal, refusal, decision and outcome, with the authority for it."""

    async def work() -> list[AuditEntry]:
        if as_csv and as_json:
            raise BadInput("Choose --csv or --json, not both.")
        start = None if since is None else _start(since)
        async with store_for(settings_from(config)) as store:
            return await entries(store, start)

    found = run(work())
    if as_json:
        print_json(found)
    elif as_csv:
        table = io.StringIO()
        writer = csv.writer(table, quoting=csv.QUOTE_ALL)
        writer.writerow(AuditEntry.model_fields)
        writer.writerows(map(_cell, entry.model_dump(mode="json").values()) for entry in found)
        # Without the mark, Excel does not read the file as UTF-8.
        sys.stdout.buffer.write(table.getvalue().encode("utf-8-sig"))
    else:
        for entry in found:
            tell(f"{entry.at:%Y-%m-%d %H:%M:%S} UTC  {entry.incident}  {entry.kind}  {entry.text}")
            if entry.authority:
                tell(f"    {entry.authority}")
        if not found:
            tell("Nothing is recorded" + (f" since {since}." if since else " yet."))


def _start(since: str) -> Instant:
    try:
        if since.strip()[-1:].lower() in tuple("smhdw"):
            return system_clock() - parse_duration(since)
        return parse_instant(since)
    except ValueError as error:
        raise BadInput(f"--since: {error}") from None


def _cell(text: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text).strip()
    return f"'{text}" if text.startswith(_FORMULA) else text
