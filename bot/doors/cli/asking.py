"""`firstcause ask`: what a mention does, from a terminal."""

import os
from typing import Annotated

import typer

from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell, warn


def register(app: typer.Typer) -> None:
    app.command()(ask)


def ask(
    question: Annotated[
        list[str], typer.Argument(help="In everyday words.", metavar="QUESTION", show_default=False)
    ],
    incident: Annotated[
        str | None, typer.Option(metavar="ID", help="Ask as if in this incident's channel.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Ask about services, owners, changes, incidents and runbooks."""
    # Imported here, so that the other commands start without the tools.
    from bot.assistant import asking
    from bot.assistant.answers import Answer, Question
    from bot.assistant.showing import answer_card
    from bot.context import open_bot
    from bot.logs import configure_logs
    from bot.tools.arguments import incident_in
    from bot.work.quotas import TERMINAL_QUESTIONS

    async def show(progress: str) -> None:
        warn(progress)

    async def work() -> Answer:
        async with open_bot(settings_from(config), os.environ) as bot:
            meant = (await incident_in(bot, incident)).id if incident else None
            asked = Question(text=" ".join(question), incident=meant)
            fresh = asking.run_for(bot, asked, may_write=True)
            admitted = await asking.asked_by(bot, fresh, "terminal", "anyone", TERMINAL_QUESTIONS)
            return await asking.ask_now(bot, admitted, None if as_json else show)

    configure_logs(os.environ)
    answer = run(work())
    if as_json:
        print_json(answer)
    else:
        tell(str(answer_card(answer, None)))
