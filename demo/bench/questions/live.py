"""Asking many questions during a real incident in the demo's shop, and printing the answers.

python -m demo.bench.questions.live SCENARIO FILE

Each line of the file is a question, or one of these steps:

    @PERSON TEXT     that person writes in the incident's channel
    /PERSON COMMAND  that person runs /incident COMMAND there
    !approve         whoever may approve the waiting fix does, and its outcome is awaited
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.assistant.answers import Question
from bot.assistant.questions import ask
from bot.logs import configure_logs
from demo.company import Company, company
from demo.scenarios.scenario import scenario_named, stage
from demo.slack.stage import SlackStage
from demo.stage import card_of, until
from graph.queries import incidents
from graph.records.incidents import IncidentState

INCIDENT = "INC-1"
BASELINE_SECONDS = 3
SETTLING_SECONDS = 6


async def ask_during(name: str, script: Iterable[str]) -> None:
    """Stage a scenario, and follow the script once its incident has been ranked."""
    scenario = scenario_named(name)
    with TemporaryDirectory(prefix="firstcause-bench-") as folder:
        async with SlackStage() as chat, company([chat], Path(folder)) as running:
            await asyncio.sleep(BASELINE_SECONDS)
            await stage(scenario, running.shop)
            if scenario.ticket:
                await chat.command(running.shop.people[0].id, f"open {scenario.ticket}")
            await _state(running, lambda state: bool(state.investigation))
            await asyncio.sleep(SETTLING_SECONDS)
            for line in filter(None, map(str.strip, script)):
                sys.stdout.write(f"\n> {line}\n{await _follow(running, line)}\n")


async def _follow(running: Company, line: str) -> str:
    chat = running.stages[0]
    card = await until(lambda: card_of(chat, INCIDENT), "the card")
    person, _, text = line[1:].partition(" ")
    if line.startswith("@"):
        await chat.write(person, text, card.channel)
        await asyncio.sleep(0.3)
        return ""
    if line.startswith("/"):
        return (await chat.command(person, text, card.channel)).text
    if line == "!approve":
        state = await _state(running, lambda state: bool(state.proposals_in("proposed")))
        fix = state.proposals_in("proposed")[0]
        await chat.click(fix.deciders[0], card, "Approve")
        state = await _state(running, lambda state: bool(state.proposal(fix.id).ended_at))
        return f"{fix.summary}: {state.proposal(fix.id).state}"
    question = Question(text=line, incident=INCIDENT)
    return (await ask(running.app.bot, question, may_write=False)).text


async def _state(running: Company, ready: Callable[[IncidentState], bool]) -> IncidentState:
    async with asyncio.timeout(60):
        while True:
            state = await incidents.load_state(running.app.bot.store, INCIDENT)
            if state and ready(state):
                return state
            await asyncio.sleep(0.2)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    configure_logs(os.environ)
    asyncio.run(ask_during(sys.argv[1], Path(sys.argv[2]).read_text().splitlines()))
