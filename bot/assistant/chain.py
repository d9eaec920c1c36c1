"""Which model to ask next. Cooldowns are in the store, so every process and run heeds them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import structlog

from bot.assistant.endpoints import Endpoint, Fault, endpoints
from bot.context import Bot
from graph.queries import runs
from graph.records.runs import Cooldown, Step

COOLDOWNS: Mapping[str, timedelta] = {
    "rate_limit": timedelta(seconds=20),
    "overloaded": timedelta(seconds=5),
    "unreachable": timedelta(seconds=30),
    "key": timedelta(minutes=10),
    "no_model": timedelta(minutes=10),
    "billing": timedelta(minutes=30),
}
"""Doubled for each fault in a row, up to eight times. `Retry-After` wins."""
WORTH_WAITING = ("rate_limit", "overloaded")
_WORDS = {
    "rate_limit": "the model is rate limited",
    "overloaded": "the model is overloaded",
    "unreachable": "the model cannot be reached",
    "key": "the model's key was refused",
    "no_model": "the model was not found at its address",
    "billing": "the model's account is out of credit or at its spend limit",
    "rejected": "the model rejected the request",
}

log = structlog.get_logger()


class Paused(Exception):
    """Every model is busy. The run is stored, and goes on from its last step."""

    def __init__(self, until: datetime) -> None:
        super().__init__(until)
        self.until = until


class Unanswered(Exception):
    """The model's words cannot be had or used. The message says why, as part of a sentence."""


async def choose(bot: Bot, steps: Sequence[Step]) -> Endpoint:
    """Raises Paused or Unanswered."""
    now, cooldowns = bot.clock(), await runs.cooldowns(bot.store)
    faults = [step for step in steps if step.kind == "fault"]
    # A request that one model rejects says nothing about other runs.
    rejecting = {step.endpoint for step in faults if step.reason == "rejected"}
    resting = []
    for endpoint in endpoints(bot):
        if endpoint.id not in rejecting:
            cooldown = cooldowns.get(endpoint.id)
            if not cooldown or cooldown.until <= now:
                return endpoint
            resting.append(cooldown)
    if busy := [cooldown.until for cooldown in resting if cooldown.kind in WORTH_WAITING]:
        first = faults[0] if faults else steps[0]
        worked = timedelta(seconds=sum(step.seconds for step in steps[first.number + 1 :]))
        if min(busy) - first.at - worked <= bot.settings.assistant.patience:
            raise Paused(min(busy))
    if not resting and not rejecting:
        raise Unanswered("no model is set up")
    raise Unanswered(_WORDS[resting[0].kind if resting else "rejected"])


async def rest(bot: Bot, endpoint: Endpoint, fault: Fault) -> None:
    log.warning("a model failed", model=endpoint.model.name, kind=fault.kind, reason=str(fault))
    if not (usual := COOLDOWNS.get(fault.kind)):
        return
    now, last = bot.clock(), (await runs.cooldowns(bot.store)).get(endpoint.id)
    strikes = 1
    if last and last.kind == fault.kind:
        # While it rests, a fault is from a request that was already on its way.
        strikes = last.strikes if now < last.until else last.strikes + 1
    asked = timedelta(seconds=fault.retry_after or 0)
    until = now + (asked or usual * 2 ** min(strikes - 1, 3))
    if not last or last.until < until:
        await runs.cool(
            bot.store, Cooldown(endpoint=endpoint.id, kind=fault.kind, until=until, strikes=strikes)
        )
