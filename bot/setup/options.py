"""Checking the parts that the bot works without: logs, models, and postmortems on GitHub."""

from collections.abc import AsyncIterator
from datetime import timedelta

from bot.assistant.endpoints import Fault, endpoints, request
from bot.context import Bot
from bot.memory.filing import issues_in
from bot.setup.findings import Finding, fault, ok, warning
from graph.records.base import BadInput
from integrations.exchanges import RequestFailed
from integrations.github.issues import is_refusal
from integrations.logs.interface import LogsDown

SERVICES_TRIED = 20

_MODEL_FIXES = {
    "key": "Correct ANTHROPIC_API_KEY, or the variable in the model's key_env.",
    "billing": "Raise the account's credit or spending limit.",
    "unreachable": "Check the network, and the model's base_url.",
}


async def check_logs(bot: Bot) -> AsyncIterator[Finding]:
    """A source is sound once it has given lines of any service."""
    services = list((await bot.catalogue()).services.values())
    services = services[:: max(len(services) // SERVICES_TRIED, 1)]
    for source in bot.logs:
        failure = None
        for service in services:
            try:
                if await source.read(service, bot.clock() - timedelta(hours=1)):
                    yield ok("logs", f"Read {service.name}'s logs from {source.name}.")
                    break
            except LogsDown as down:
                failure = failure or f"{source.name}, for {service.name}: {down}"
        else:
            if failure:
                yield fault("logs", failure, "Check `logs` in the settings.")
            elif services and source.name == "Loki":
                text = "Loki answers, but has no lines of the last hour for the services tried."
                yield warning("logs", text, "Check logs.loki.label and logs.loki.match.")


async def check_models(bot: Bot) -> AsyncIterator[Finding]:
    """Each gets one request of a few tokens, with nothing from the graph in it."""
    if not (chain := endpoints(bot)):
        yield ok("assistant", "No model is in use, so questions get plain answers from the graph.")
    setup = {"system": "Answer in one word.", "tools": []}
    for endpoint in chain:
        try:
            await request(bot, endpoint, setup, [{"role": "user", "content": "Ready?"}], last=True)
        except Fault as error:
            text = f"{endpoint.model.name} does not answer: {error}"
            if error.kind in ("rate_limit", "overloaded"):
                yield warning("assistant", text, "It is busy. Try again later.")
            else:
                fix = _MODEL_FIXES.get(error.kind, "Check assistant.models in the settings.")
                yield fault("assistant", text, fix)
        else:
            yield ok("assistant", f"{endpoint.model.name} answers.")


async def check_issues(bot: Bot) -> AsyncIterator[Finding]:
    if not (github := bot.settings.memory.github):
        return
    fix = f"Set {github.token_env} to a token that may write issues in {github.repository}."
    try:
        await issues_in(bot, github).find("", bot.clock())
    except (BadInput, RequestFailed) as error:
        if isinstance(error, RequestFailed) and not is_refusal(error):
            fix = "Check the network, and memory.github.api_url."
        yield fault("postmortems", str(error), fix)
    else:
        yield ok("postmortems", f"The token can read the issues of {github.repository}.")
