"""Commands that print a report: `postmortem`, `retention` and `digest`."""

import os
from typing import Annotated

import typer

from bot.adapters.cli.shell import ConfigOption, JsonOption, print_json, run, settings_from, tell
from bot.app.bootstrap import open_bot, without_fixes
from graph.queries import incidents
from graph.records.base import BadInput
from graph.records.time import parse_duration
from graph.text import shorten

_NAMES = {
    "alerts": "Alerts that no incident holds",
    "runs": "Runs of the assistant, with their steps",
    "memories": "Memories that no card has cited",
    "messages": "Chat messages, which are deleted and not archived",
}


def postmortem(
    incident: Annotated[str, typer.Argument(help="Such as INC-7.", show_default=False)],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Print an incident's postmortem as Markdown."""
    from bot.cards.postmortem import markdown
    from bot.commands.call import incident_id
    from bot.reports.postmortem import PostmortemFacts, draft_postmortem, postmortem_facts

    async def work() -> PostmortemFacts:
        wanted = incident_id(incident) or incident_id(f"#{incident}") or incident
        async with open_bot(settings_from(config), os.environ) as bot:
            while state := await incidents.load_state(bot.store, wanted):
                if not state.incident.merged_into:
                    return await postmortem_facts(bot, state)
                wanted = state.incident.merged_into
        raise BadInput(
            f"There is no incident {shorten(wanted, 40)}. "
            "To see them: firstcause call list_incidents"
        )

    facts = run(work())
    text = markdown(draft_postmortem(facts))
    if not as_json:
        tell(text.rstrip())
        return
    print_json(
        {
            "incident": facts.state.id,
            "cause": facts.state.incident.cause,
            "lesson": facts.postmortem.lesson,
            "impact": facts.impact,
            "follow_ups": facts.follow_ups,
            "issue": facts.postmortem.issue_url,
            "markdown": text,
        }
    )


def retention(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show what is old enough to be archived, and when it will be. This changes nothing."""
    from bot.history.retention import RetentionPreview, preview

    async def work() -> RetentionPreview:
        async with open_bot(settings_from(config), os.environ) as bot:
            return await preview(bot)

    found = run(work())
    if as_json:
        print_json(found)
        return
    waiting = {str(marked.kind): marked for marked in found.waiting}
    for kind, count in found.aged.items():
        marked = waiting.get(kind)
        when = f"; {marked.count:,} marked, due {marked.due:%Y-%m-%d %H:%M} UTC" if marked else ""
        tell(f"{_NAMES[kind]}: {count:,} past their period{when}")
    tell(
        f"`firstcause serve` marks them, waits 24 hours, and moves them to {found.folder}."
        if found.enabled
        else "Retention is turned off, so nothing is archived."
    )


def digest(
    last: Annotated[str, typer.Option(help="How far back from now, like 24h or 30d.")] = "1w",
    team: Annotated[str | None, typer.Option(help="Only this team's part.")] = None,
    full: Annotated[bool, typer.Option("--all", help="In full, even if it was quiet.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the last week's incidents, times and gaps. Nothing is sent."""
    from bot.cards.digest import digest_card
    from bot.reports.digest import digest_up_to_now

    async def work() -> None:
        try:
            length = parse_duration(last)
        except ValueError as error:
            raise BadInput(f"--last: {error}") from None
        settings = settings_from(config)
        async with open_bot(without_fixes(settings), os.environ) as bot:
            found = await digest_up_to_now(bot, bot.fixes.platforms, length, team)
        if as_json:
            print_json(found)
        else:
            zone, slash = settings.digest.timezone, f"/{settings.command}"
            tell(str(digest_card(found, zone, slash, full=full)))

    run(work())
