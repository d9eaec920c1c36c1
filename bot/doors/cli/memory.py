"""Commands that export a postmortem, and preview what retention will archive."""

import os
from typing import Annotated

import typer

from bot.cards.postmortem import markdown
from bot.commands.call import incident_id
from bot.context import open_bot
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell
from bot.memory.drafting import Papers, draft, papers_of
from bot.memory.retention import Preview, preview
from graph.queries import incidents
from graph.records.base import BadInput
from graph.records.text import shorten

_NAMES = {
    "alerts": "Alerts that no incident holds",
    "runs": "Runs of the assistant, with their steps",
    "memories": "Memories that no card has cited",
}


def register(app: typer.Typer) -> None:
    app.command()(postmortem)
    app.command()(retention)


def postmortem(
    incident: Annotated[str, typer.Argument(help="Such as INC-7.", show_default=False)],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Print an incident's postmortem as Markdown."""

    async def work() -> Papers:
        wanted = incident_id(incident) or incident_id(f"#{incident}") or incident
        async with open_bot(settings_from(config), os.environ) as bot:
            while dossier := await incidents.dossier(bot.store, wanted):
                if not dossier.incident.merged_into:
                    return await papers_of(bot, dossier)
                wanted = dossier.incident.merged_into
        raise BadInput(
            f"There is no incident {shorten(wanted, 40)}. "
            "To see them: firstcause call list_incidents"
        )

    papers = run(work())
    text = markdown(draft(papers))
    if not as_json:
        tell(text.rstrip())
        return
    print_json(
        {
            "incident": papers.dossier.id,
            "cause": papers.dossier.incident.cause,
            "lesson": papers.postmortem.lesson,
            "follow_ups": papers.follow_ups,
            "issue": papers.postmortem.issue_url,
            "markdown": text,
        }
    )


def retention(as_json: Json = False, config: Config = None) -> None:
    """Show what is old enough to be archived, and when it will be. This changes nothing."""

    async def work() -> Preview:
        async with open_bot(settings_from(config), os.environ) as bot:
            return await preview(bot)

    found = run(work())
    if as_json:
        print_json(found)
        return
    waiting = {str(doomed.kind): doomed for doomed in found.waiting}
    for kind, count in found.aged.items():
        doomed = waiting.get(kind)
        when = f"; {doomed.count:,} marked, due {doomed.due:%Y-%m-%d %H:%M} UTC" if doomed else ""
        tell(f"{_NAMES[kind]}: {count:,} past their period{when}")
    tell(
        f"`firstcause serve` marks them, waits 24 hours, and moves them to {found.folder}."
        if found.enabled
        else "Retention is turned off, so nothing is archived."
    )
