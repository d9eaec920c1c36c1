"""Checks that the models and the issue tracker answer, and accept their keys."""

import asyncio
from collections.abc import AsyncIterator

from bot.app.context import Bot
from bot.assistant.models import ModelError, endpoints, request
from bot.reports.publication import issue_tracker
from bot.settings import IssueSettings
from bot.setup.findings import DoctorFinding, fault, ok, warning
from graph.records.base import BadInput
from integrations.github import is_refusal
from integrations.http import RequestFailed

MODEL_SECONDS = 60
_MODEL_FIXES = {
    "key": "Correct ANTHROPIC_API_KEY, or the variable in the model's key_env.",
    "workspace": "Set ANTHROPIC_WORKSPACE_ID, or the model's `workspace`, to the workspace's id.",
    "billing": "Raise the account's credit or spending limit.",
    "unreachable": "Check the network, and the model's base_url.",
}


async def check_models(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Send each model one request of a few tokens, with nothing from the graph in it."""
    if not (models := endpoints(bot.settings.assistant, bot.environ)):
        yield ok("assistant", "No model is in use, so questions get plain answers from the graph.")
    setup = {"system": "Answer in one word.", "tools": []}
    ready = [{"role": "user", "content": "Ready?"}]
    for endpoint in models:
        try:
            async with asyncio.timeout(MODEL_SECONDS):
                await request(endpoint, bot.environ, setup, ready, last=True)
        except TimeoutError:
            text = f"{endpoint.model.name} did not answer within {MODEL_SECONDS} s."
            yield fault("assistant", text, _MODEL_FIXES["unreachable"])
        except ModelError as error:
            text = f"{endpoint.model.name} does not answer: {error}"
            if error.kind in ("rate_limit", "overloaded"):
                yield warning("assistant", text, "It is busy. Try again later.")
            else:
                fix = _MODEL_FIXES.get(error.kind, "Check assistant.models in the settings.")
                yield fault("assistant", text, fix)
        else:
            yield ok("assistant", f"{endpoint.model.name} answers.")


async def check_issues(bot: Bot, github: IssueSettings | None) -> AsyncIterator[DoctorFinding]:
    if not github:
        return
    fix = f"Set {github.token_env} to a token that may write issues in {github.repository}."
    try:
        await issue_tracker(bot.http, bot.environ, github).find("", bot.clock())
    except (BadInput, RequestFailed) as error:
        if isinstance(error, RequestFailed) and not is_refusal(error):
            fix = "Check the network, and memory.github.api_url."
        yield fault("postmortems", str(error), fix)
    else:
        yield ok("postmortems", f"The token can read the issues of {github.repository}.")
