"""How often an incident ends in the right fix and no other, live and on replay."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Group
from rich.table import Table
from rich.text import Text

from bot.adapters.cli.shell import warn
from bot.app.context import Bot
from bot.incidents import evidence
from demo.bench import claude, otel
from demo.bench.replay import METHODS, Trial
from demo.company import Company, company
from demo.play import play
from demo.scenarios.scenario import ExpectedFix, Scenario, load_scenarios, scenario_named
from demo.slack.stage import SlackStage
from demo.stage import Post
from graph.queries import incidents
from graph.records.base import Record
from graph.records.diagnosis import Case
from graph.records.proposals import Proposal

PACES = (1.0, 0.5, 1.5, 2.5)
"""How much the gaps between a scenario's steps are stretched, in each round."""
SHOP = "shop"


class Played(Record):
    scenario: str
    pace: float
    offered: tuple[ExpectedFix, ...]
    """Every fix that got buttons, even if it was withdrawn before anyone acted."""
    ran: tuple[ExpectedFix, ...]
    clean: bool
    """The right fix alone ran, and the shop recovered. Where none is right, none was offered."""
    outcome: str | None = None
    """What the bot concluded of the last fix that ran."""
    stalled: str | None = None


class Score(Record):
    method: str
    suite: str
    cases: int
    clean: int
    missed: tuple[str, ...]


class ScenarioFigures(Record):
    live: tuple[Played, ...]
    replayed: tuple[Score, ...]
    by_model: tuple[claude.Choice, ...]
    skipped: tuple[str, ...]


async def measure(
    only: Sequence[str] = (),
    rounds: int = len(PACES),
    otel_demo: Path | None = None,
    environ: Mapping[str, str] = {},
) -> ScenarioFigures:
    """Play and replay the scenarios. With a key in `environ`, ask Claude too.

    Raises BadInput before anything is played.
    """
    scenarios = {name: scenario_named(name) for name in only} or load_scenarios()
    staged = otel.otel_trials(otel_demo, rounds) if otel_demo else {}
    skipped = [] if staged else ["The OpenTelemetry Demo: give a checkout of it with --otel-demo."]
    live, recorded = [], []
    for name, scenario in scenarios.items():
        warn(f"Playing {name}.")
        with TemporaryDirectory(prefix="firstcause-bench-") as folder:
            async with SlackStage() as stage, company([stage], Path(folder)) as running:
                for pace in PACES[:rounds]:
                    played, case = await _round(running, name, scenario, pace)
                    live.append(played)
                    recorded += [Trial(name, case, scenario.expected.fix)] if case else []
                    if played.stalled:  # Its incident is still open, and would spoil the next.
                        break
    scores = [
        score(method, suite, trials, [choose(trial.case) for trial in trials])
        for suite, trials in {SHOP: recorded, **staged}.items()
        for method, choose in METHODS.items()
    ]
    by_model = []
    if environ.get(claude.KEY, "").strip():
        for name, scenario in scenarios.items():
            warn(f"Asking Claude about {name}.")
            by_model += await claude.compare(name, scenario, environ)
    else:
        skipped.append(f"Claude with and without the graph's tools: set {claude.KEY}.")
    return ScenarioFigures(
        live=tuple(live), replayed=tuple(scores), by_model=tuple(by_model), skipped=tuple(skipped)
    )


def score(
    method: str, suite: str, trials: Sequence[Trial], chosen: Sequence[ExpectedFix | None]
) -> Score:
    missed = [trial.name for trial, fix in zip(trials, chosen, strict=True) if fix != trial.right]
    clean = len(trials) - len(missed)
    return Score(method=method, suite=suite, cases=len(trials), clean=clean, missed=tuple(missed))


def render(figures: ScenarioFigures) -> Group:
    live = Table("Scenario", "Clean", "Withdrawn offers", "Instead", title="Live (target: all)")
    for name in dict.fromkeys(played.scenario for played in figures.live):
        rounds = [played for played in figures.live if played.scenario == name]
        live.add_row(
            name,
            f"{sum(played.clean for played in rounds)} of {len(rounds)}",
            str(sum(fix not in played.ran for played in rounds for fix in played.offered)),
            Text("\n".join(_instead(played) for played in rounds if not played.clean)),
        )
    suites = list(dict.fromkeys(row.suite for row in figures.replayed))
    replayed = Table("Method", *suites, title="Replayed: the first fix is the right one")
    cells = {(row.method, row.suite): f"{row.clean} of {row.cases}" for row in figures.replayed}
    for method in dict.fromkeys(row.method for row in figures.replayed):
        replayed.add_row(method, *(cells.get((method, suite), "-") for suite in suites))
    notes = [f"Skipped: {why}" for why in figures.skipped]
    for tools, how in ((True, "with"), (False, "without")):
        if choices := [choice for choice in figures.by_model if choice.tools == tools]:
            right = sum(choice.right for choice in choices)
            notes.append(f"Claude {how} the graph's tools: {right} of {len(choices)} right.")
            notes += [
                f"  No answer for {c.scenario}: {c.unanswered}" for c in choices if c.unanswered
            ]
    return Group(live, replayed, *map(Text, notes))


class _Recorder:
    """A narrator that says nothing, and takes the case at the moment the card is first read."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self.taking: asyncio.Task[Case] | None = None

    def step(self, text: str) -> None:
        pass

    def reply(self, to: str, text: str) -> None:
        pass

    def card(self, post: Post) -> None:
        self.taking = self.taking or asyncio.create_task(self._take())

    async def _take(self) -> Case:
        [state] = await incidents.load_states(self._bot.store, ["open"], limit=1)
        readings = await evidence.read_telemetry(self._bot, self._bot.telemetry, state)
        recalled = state.investigation.recalled if state.investigation else ()
        precedents = (past.cause for past in recalled if past.cause and past.bearing == "reuse")
        case = await evidence.case_for(self._bot, self._bot.fixes.checker, state, readings)
        if state.investigation:
            lead, timeout = state.investigation.diagnosis, evidence.METRICS_TIMEOUT
            deep = await self._bot.deep_sources.read(self._bot, case, lead, timeout)
            case = deep.added_to(case)
        return replace(case, precedents=frozenset(precedents))


async def _round(
    running: Company, name: str, scenario: Scenario, pace: float
) -> tuple[Played, Case | None]:
    recorder = _Recorder(running.app.bot)
    try:
        result = await play(running, scenario.paced(pace), recorder)
    except TimeoutError as stall:
        played = Played(
            scenario=name, pace=pace, offered=(), ran=(), clean=False, stalled=str(stall)
        )
    else:
        state = await incidents.load_state(running.app.bot.store, result.incident)
        proposals = state.proposals if state else ()
        applied = [proposal for proposal in proposals if proposal.applied_at]
        right, ran = scenario.expected.fix, _fixes(applied)
        mended = ran == (right,) and result.executions == 1 and result.recovered
        played = Played(
            scenario=name,
            pace=pace,
            offered=_fixes(proposals),
            ran=ran,
            clean=mended if right else not proposals,
            outcome=applied[-1].outcome if applied else None,
        )
    return played, await recorder.taking if recorder.taking else None


def _fixes(proposals: Sequence[Proposal]) -> tuple[ExpectedFix, ...]:
    return tuple(ExpectedFix(playbook=p.playbook, target=p.target.name) for p in proposals)


def _instead(played: Played) -> str:
    fixes = ", ".join(f"{fix.playbook} {fix.target}" for fix in played.ran or played.offered)
    return played.stalled or ": ".join(filter(None, [fixes or "no fix", played.outcome]))
