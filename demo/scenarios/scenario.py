"""Reading scenarios, and staging one in the shop."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from demo.shop.shop import Shop
from graph.records.base import BadInput, Record
from graph.records.diagnosis import Mechanism
from graph.records.time import Duration
from graph.text import format_list
from integrations.parsing import parse_yaml, read_text, validate

LAST_STEP = timedelta(seconds=10)


class ScenarioStep(Record):
    at: Duration = timedelta(0)
    """From the start of the scenario."""

    @field_validator("at")
    @classmethod
    def _soon(cls, at: timedelta) -> timedelta:
        if at > LAST_STEP:
            raise ValueError(f"must be at most {LAST_STEP.seconds}s")
        return at


class Deploy(ScenarioStep):
    do: Literal["deploy"]
    service: str
    broken: bool = False
    miscounts: bool = False
    leaks: bool = False
    ago: Duration = timedelta(0)
    """Reported as made this long ago, so that nobody waits minutes for the next step."""
    author: str | None = None

    def play(self, shop: Shop) -> None:
        shop.operations.deploy(
            self.service,
            broken=self.broken,
            miscounts=self.miscounts,
            leaks=self.leaks,
            author=self.author,
            ago=self.ago,
        )


class SetFlag(ScenarioStep):
    do: Literal["set-flag"]
    flag: str
    to: Literal["on", "off"]
    author: str | None = None

    def play(self, shop: Shop) -> None:
        shop.operations.set_flag(self.flag, on=self.to == "on", author=self.author)


class ExhaustPool(ScenarioStep):
    do: Literal["exhaust-pool"]
    service: str

    def play(self, shop: Shop) -> None:
        shop.operations.exhaust_pool(self.service)


class StallQueue(ScenarioStep):
    do: Literal["stall-queue"]

    def play(self, shop: Shop) -> None:
        shop.operations.stall_queue()


class CorruptPrices(ScenarioStep):
    do: Literal["corrupt-prices"]

    def play(self, shop: Shop) -> None:
        shop.operations.corrupt_prices()


class FailVendor(ScenarioStep):
    do: Literal["fail-vendor"]

    def play(self, shop: Shop) -> None:
        shop.operations.fail_vendor()


class SendCrowd(ScenarioStep):
    do: Literal["send-crowd"]
    per_second: int = Field(gt=0, le=200)

    def play(self, shop: Shop) -> None:
        shop.operations.send_crowd(self.per_second)


AnyStep = Deploy | SetFlag | ExhaustPool | StallQueue | CorruptPrices | FailVendor | SendCrowd


class ExpectedFix(Record):
    playbook: str
    target: str


class Expected(Record):
    """The right answer, for scoring and tests alone. None means that there should be none."""

    suspect: str | None = None
    mechanism: Mechanism | None = None
    fix: ExpectedFix | None = None


class Scenario(Record):
    title: str
    steps: tuple[Annotated[AnyStep, Field(discriminator="do")], ...]
    ticket: str | None = None
    """For a fault that raises no alert: the customer's words, which someone pastes."""
    expected: Expected

    def paced(self, factor: float) -> "Scenario":
        """Return a copy with every gap between its steps this many times as long."""
        steps = [
            step.model_copy(
                update={name: gap * factor for name, gap in step if isinstance(gap, timedelta)}
            )
            for step in self.steps
        ]
        return self.model_copy(update={"steps": tuple(steps)})


def load_scenarios(folder: Path = Path(__file__).parent) -> Mapping[str, Scenario]:
    """Load the scenarios, keyed by their files' names. Raises BadInput."""
    return {
        path.stem: validate(Scenario, parse_yaml(read_text(path), str(path)), str(path))
        for path in sorted(folder.glob("*.yaml"))
    }


def scenario_named(name: str) -> Scenario:
    """Return a scenario by name. Raises BadInput, listing those that there are."""
    scenarios = load_scenarios()
    if name not in scenarios:
        raise BadInput(
            f"--scenario: there is no {name!r}. Use {format_list(list(scenarios), 20, 'or')}."
        )
    return scenarios[name]


async def stage(scenario: Scenario, shop: Shop) -> None:
    """Play the steps, and return once they are reported. The symptoms and alerts come later."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    for step in sorted(scenario.steps, key=lambda step: step.at):
        await asyncio.sleep(began + step.at.total_seconds() - loop.time())
        step.play(shop)
    await shop.reported(within=0.5)
