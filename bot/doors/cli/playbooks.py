"""Checking playbooks, and trying one without changing anything."""

import os
from pathlib import Path
from typing import Annotated

import typer

from bot.context import open_bot, store_for
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell, warn
from graph.queries.catalogue import CatalogueCache
from graph.records.base import BadInput
from graph.records.text import count
from integrations.executors.interface import NoAnswer, Refused
from playbooks.approval import frozen
from playbooks.binding import permitted
from playbooks.definitions import LIBRARY, in_words, read_playbooks
from playbooks.requests import find_playbook, find_target, parameters_in
from playbooks.steps import Fix, NoSuchValue, bind_steps


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Check and try playbooks.")
    group.command()(check)
    group.command("try")(try_out)
    app.add_typer(group, name="playbook")


def check(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Files or folders, besides those in the settings.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Validate playbooks against the settings, the catalogue and the runbooks that name them."""
    from playbooks.review import faults, runbook_faults  # It loads every executor.

    async def work() -> None:
        settings = settings_from(config)
        extra = tuple(path.absolute() for path in paths or ())
        policy = settings.actions
        policy = policy.model_copy(update={"playbooks": (*policy.playbooks, *extra)})
        playbooks = policy.load_playbooks(settings.folder)
        found = read_playbooks(policy.folders(settings.folder))
        async with store_for(settings) as store:
            catalogue = await CatalogueCache(store)()
        wrong = [f"{path}: {why}" for path, one in found for why in faults(one, policy, catalogue)]
        if wrong := [*wrong, *runbook_faults(playbooks, catalogue)]:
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
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Dry-run a playbook on a target. Nothing is changed or proposed. Exits 1 if it would fail."""

    async def work() -> dict[str, object] | str:
        settings = settings_from(config)
        # A playbook is worth trying before actions are turned on, and this only reads.
        actions = settings.actions.model_copy(update={"enabled": True})
        trying = settings.model_copy(update={"actions": actions, "shadow": False})
        async with open_bot(trying, os.environ) as bot:
            try:
                playbook = find_playbook(bot.kit, name)
                aim = find_target(playbook, target, await bot.catalogue())
                fix = Fix(playbook, aim, given=parameters_in(values or (), playbook))
            except Refused as refusal:
                raise BadInput(str(refusal)) from None
            try:
                team = (await permitted(bot.kit, fix, "")).standing.owners[0].team
                bound, steps = await bind_steps(bot.kit, fix)
            except NoSuchValue as refusal:
                raise BadInput(f"{playbook.name}: {refusal}") from None
            except (Refused, NoAnswer) as error:
                return f"{playbook.name} would get no buttons, because {error}."
            freezes = [f for f in await bot.kit.freezes() if frozen(f, playbook.name, bot.clock())]
        for freeze in freezes:
            warn(f"Nobody could approve it now: {freeze.by} has frozen changes. {freeze.reason}")
        summary, second = playbook.describe(aim, bound), actions.needs_second(playbook.name)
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
