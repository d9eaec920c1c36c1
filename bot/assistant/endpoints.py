"""One request to one model, and the kinds of way in which it fails."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from bot.context import Bot
from bot.settings.assistant import ModelSettings
from graph.records.base import digest
from graph.records.text import hide, secrets_in, shorten

if TYPE_CHECKING:
    from anthropic import APIStatusError, AsyncAnthropic

type Json = dict[str, Any]
type FaultKind = Literal[
    "rate_limit", "overloaded", "unreachable", "key", "billing", "no_model", "rejected"
]

ANTHROPIC = "https://api.anthropic.com"
# Given no key at all, the SDK would look for one in the process's variables and on disk.
_NO_KEY = "no-key-needed"
_BY_STATUS: Mapping[int, FaultKind] = {
    401: "key",
    402: "billing",
    403: "key",
    404: "no_model",
    408: "overloaded",
    409: "overloaded",
    429: "rate_limit",
}


@dataclass(frozen=True)
class Endpoint:
    model: ModelSettings
    url: str
    key: str = field(repr=False)

    @property
    def id(self) -> str:
        """It changes with the key, so a corrected key is tried at once."""
        return digest(self.model.name, self.url, self.key)


class Fault(Exception):
    def __init__(self, kind: FaultKind, detail: str, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.kind, self.retry_after = kind, retry_after


class Block(BaseModel):
    """What the bot reads of a block. The block itself goes back to the model untouched."""

    model_config = ConfigDict(frozen=True)

    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class Usage(BaseModel):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class Reply(BaseModel):
    content: list[Json]
    stop_reason: str | None = None
    usage: Usage = Usage()

    @model_validator(mode="after")
    def _has_blocks(self) -> Self:
        for block in self.content:
            Block.model_validate(block)
        return self


def endpoints(bot: Bot) -> list[Endpoint]:
    """The chain, less the models whose key is not set. Empty when the assistant is off."""
    settings, found = bot.settings.assistant, []
    usual = bot.environ.get("ANTHROPIC_BASE_URL", "").strip() or ANTHROPIC
    for model in settings.models if settings.enabled else ():
        variable = model.key_env or (None if model.base_url else "ANTHROPIC_API_KEY")
        if key := bot.environ.get(variable, "").strip() if variable else _NO_KEY:
            found.append(Endpoint(model, model.base_url or usual, key))
    return found


async def request(
    bot: Bot, endpoint: Endpoint, setup: Json, messages: Sequence[Json], *, last: bool
) -> Reply:
    """With `last`, the model may call no tool. Raises Fault."""
    model = endpoint.model
    body: Json = {"system": setup["system"], "messages": messages}
    if setup["tools"]:  # They stay in the last round too: dropping them would void the history.
        body |= {"tools": setup["tools"]} | ({"tool_choice": {"type": "none"}} if last else {})
    if model.effort:
        body["output_config"] = {"effort": model.effort}
    if model.cache:
        # One mark for what all runs share, and one that moves along with this run.
        mark = {"cache_control": {"type": "ephemeral"}}
        body |= {"system": [{"type": "text", "text": setup["system"], **mark}], **mark}
    try:
        client = await asyncio.to_thread(_client, endpoint)
    except Exception as error:
        raise Fault("no_model", f"its address cannot be used ({type(error).__name__})") from None
    from anthropic import APIError, APIStatusError

    try:
        async with client, asyncio.timeout(model.timeout.total_seconds()):
            raw = await client.messages.with_raw_response.create(
                model=model.name, max_tokens=model.max_tokens, **body
            )
            return Reply.model_validate(raw.http_response.json())
    except APIStatusError as error:
        said = hide(str(error.api_message or ""), [endpoint.key, *secrets_in(bot.environ)])
        detail = shorten(f"HTTP {error.status_code} {said}".strip(), 300)
        raise Fault(_kind(error), detail, _retry_after(error)) from None
    except (APIError, TimeoutError) as error:
        raise Fault("unreachable", type(error).__name__) from None
    except ValueError:
        raise Fault("unreachable", "it does not speak the Messages protocol") from None


def _client(endpoint: Endpoint) -> "AsyncAnthropic":
    """Loading the SDK takes seconds, so it is done off the event loop, and only when needed."""
    from anthropic import AsyncAnthropic

    # The SDK's own retries would wait unseen, where a restart forgets them.
    return AsyncAnthropic(
        api_key=endpoint.key, base_url=endpoint.url, max_retries=0, open_telemetry=False
    )


def _kind(error: "APIStatusError") -> FaultKind:
    if any(word in (error.error_code or "") for word in ("spend_limit", "billing")):
        return "billing"
    otherwise: FaultKind = "overloaded" if error.status_code >= 500 else "rejected"
    return _BY_STATUS.get(error.status_code, otherwise)


def _retry_after(error: "APIStatusError") -> float | None:
    try:
        seconds = float(error.response.headers.get("retry-after", ""))
    except ValueError:
        return None
    return min(max(seconds, 1), 3600) if math.isfinite(seconds) else None
