"""`firstcause demo`, from start to end."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.doors.cli.shell import print_json, warn
from bot.logs import configure_logs
from demo.company import company
from demo.play import play
from demo.scenarios.scenario import load_scenarios
from demo.slack.stage import SlackStage
from demo.stage import Stage
from demo.terminal import Terminal
from graph.records.base import BadInput
from graph.records.text import listed


@asynccontextmanager
async def open_stage(platform: str) -> AsyncIterator[Stage]:
    if platform == "discord":
        from demo.discord.stage import DiscordStage

        async with DiscordStage() as discord:
            yield discord
    else:
        async with SlackStage() as slack:
            yield slack


async def show(name: str, platform: str, rounds: int, *, as_json: bool) -> bool:
    """False if the incident stalled, or a fix ran and the shop did not recover."""
    scenarios = load_scenarios()
    if name not in scenarios:
        raise BadInput(
            f"--scenario: there is no {name!r}. Use {listed(list(scenarios), 20, 'or')}."
        )
    configure_logs({}, logging.WARNING)
    terminal, went_well = Terminal(stderr=as_json), True
    terminal.step(
        f"Starting a shop of nine services, the bot, and a stand-in for {platform.title()}."
    )
    with TemporaryDirectory(prefix="firstcause-demo-") as folder:
        async with open_stage(platform) as stage, company([stage], Path(folder)) as running:
            for _ in range(rounds):
                try:
                    result = await play(running, scenarios[name], terminal)
                except TimeoutError as stall:
                    warn(f"firstcause: the demo stalled: {stall}")
                    return False
                went_well &= result.recovered or not result.executions
                if as_json:
                    print_json(result)
    return went_well
