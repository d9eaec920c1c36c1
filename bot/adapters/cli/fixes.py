"""Commands that check and dry-run playbooks, and export the record of fixes."""

import csv
import io
import os
import sys
from pathlib import Path
from typing import Annotated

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
from graph.queries.catalogue import CatalogueCache
from graph.queries.proposals import audit_entries
from graph.records.base import BadInput
from graph.records.proposals import AuditEntry
from graph.records.time import Instant, parse_duration, parse_instant, system_clock
from graph.text import count
from integrations.executors.interface import NoAnswer, Refused
from playbooks.approval import is_frozen
from playbooks.definitions import LIBRARY, in_words, read_playbooks

# A spreadsheet runs a cell that starts with one of these, in their full-width forms too.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def check(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Files or folders, besides those in the settings.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Validate playbooks against the settings, the catalogue and the runbooks that name them."""
    from playbooks.validation import playbook_problems, runbook_problems

    async def work() -> None:
        settings = settings_from(config)
        extra = tuple(path.absolute() for path in paths or ())
        policy = settings.actions
        policy = policy.model_copy(update={"playbooks": (*policy.playbooks, *extra)})
        playbooks = policy.load_playbooks(settings.folder)
        found = read_playbooks(policy.folders(settings.folder))
        async with store_for(settings) as store:
            catalogue = await CatalogueCache(store)()
        wrong = [
            f"{path}: {why}"
            for path, one in found
            for why in playbook_problems(one, policy, catalogue)
        ]
        if wrong := [*wrong, *runbook_problems(playbooks, catalogue)]:
            raise BadInput("\n".join(wrong))
        if not catalogue.services:
            warn("Nothing is imported yet, so services, owners and runbooks were not checked.")
        if as_json:
            listing = [{"name": one.name, "file": path, "hash": one.hash} for path, one in found]
            print_json({"playbooks": listing})
            return
        for path, one in found:
            tell(f"{one.name}: {one.summary} ({'shipped' if path.parent == LIBRARY else path})")
        tell(f"{count(len(found), 'playbook')}, no faults.")

    run(work())


def try_out(
    name: Annotated[str, typer.Argument(metavar="PLAYBOOK")],
    target: Annotated[str, typer.Argument(help="A service or flag.")],
    values: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Dry-run a playbook on a target. Nothing is changed or proposed. Exits 1 if it would fail."""
    from playbooks.planning import permitted
    from playbooks.requests import find_playbook, find_target, parameters_in
    from playbooks.steps import IntendedFix, NoSuchValue, bind_steps

    async def work() -> dict[str, object] | str:
        settings = settings_from(config)
        # A playbook is worth trying before actions are turned on, and this only reads.
        actions = settings.actions.model_copy(update={"enabled": True})
        trying = settings.model_copy(update={"actions": actions, "shadow": False})
        async with open_bot(trying, os.environ) as bot:
            try:
                playbook = find_playbook(bot.fixes, name)
                aim = find_target(playbook, target, await bot.catalogue())
                fix = IntendedFix(playbook, aim, given=parameters_in(values or (), playbook))
            except Refused as refusal:
                raise BadInput(str(refusal)) from None
            try:
                team = (await permitted(bot.fixes, fix, "")).standing.owners[0].team
                bound, steps = await bind_steps(bot.fixes, fix)
            except NoSuchValue as refusal:
                raise BadInput(f"{playbook.name}: {refusal}") from None
            except (Refused, NoAnswer) as error:
                return f"{playbook.name} would get no buttons, because {error}."
            freezes = [
                f for f in await bot.fixes.freezes() if is_frozen(f, playbook.grants, bot.clock())
            ]
        for freeze in freezes:
            warn(f"Nobody could approve it now: {freeze.by} has frozen changes. {freeze.reason}")
        summary = playbook.describe(aim, bound)
        second = actions.takes_two(playbook, aim, bot.fixes.playbooks.values())
        if not as_json:
            tell(f"Would {summary}:")
            for number, step in enumerate(steps, 1):
                tell(f"{number}. {in_words(step.action)}, by {step.executor}: {step.preview}")
            tell(f"Team {team} would decide" + (", with a second approver." if second else "."))
            tell("Nothing was changed.")
        return {"summary": summary, "team": team, "second_approver": second, "steps": steps}

    outcome = run(work())
    if isinstance(outcome, str):
        warn(outcome)
        raise typer.Exit(1)
    if as_json:
        print_json(outcome)


def audit(
    since: Annotated[
        str | None, typer.Option(help="A date or time (UTC unless it says), or a span like 30d.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Export every proposal, refusal, decision and outcome, with the authority for it."""

    async def work() -> list[AuditEntry]:
        if as_csv and as_json:
            raise BadInput("Choose --csv or --json, not both.")
        start = None if since is None else _start(since)
        async with store_for(settings_from(config)) as store:
            return await audit_entries(store, start)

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
