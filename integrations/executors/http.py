"""Fixes carried out by a receiver of your own, over signed HTTP. See docs/executors.md."""

import hmac
import json
from collections.abc import Mapping
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated, Literal, Self

import httpx
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    StrictBool,
    ValidationError,
    field_validator,
)

from graph.records.actions import Action, TargetState
from graph.records.base import Record
from graph.records.services import Target
from graph.records.time import Clock, Duration
from graph.text import clean, one_line
from integrations.credentials import secret_from
from integrations.executors.interface import NoAnswer, Refused, Rehearsal
from integrations.http import HttpReply, NoReply, send_request
from integrations.parsing import validate

type Operation = Literal["read", "dry_run", "apply", "applied"]

TIMESTAMP_HEADER = "X-Firstcause-Timestamp"
SIGNATURE_HEADER = "X-Firstcause-Signature"
LARGEST_REPLY = 256 * 1024
LONGEST_MESSAGE = 300

# Not every 3xx and 4xx: a 302 or 303 can follow work that was done, and proxies answer 408, 460
# and 499 when they give up on a request that they have already passed on.
REFUSALS = frozenset({307, 308, 400, 401, 403, 404, 405, 409, 410, 412, 413, 415, 422, 423, 429})


def sign(secret: str, timestamp: str, body: bytes) -> str:
    """Return the value of the signature header."""
    signed = timestamp.encode() + b"." + body
    return "sha256=" + hmac.new(secret.encode(), signed, "sha256").hexdigest()


def _bounded(timeout: timedelta) -> timedelta:
    if not timedelta(0) < timeout <= timedelta(minutes=10):
        raise ValueError("must be above zero and at most 10m")
    return timeout


def _as_text(value: object) -> object:
    """Spell a value as text, since receivers send revisions as numbers and flags as booleans."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int | float):
        return str(value)
    return clean(value) if isinstance(value, str) else value


_Text = Annotated[str, Field(max_length=500), BeforeValidator(_as_text)]


class HttpOptions(Record):
    url: HttpUrl
    secret_env: str
    timeout: Annotated[Duration, AfterValidator(_bounded)] = timedelta(seconds=30)


class ReportedState(BaseModel):
    identity: Annotated[_Text, Field(min_length=1)]
    revision: Annotated[_Text, Field(min_length=1)]
    value: _Text | None = None
    choices: tuple[_Text, ...] | None = None
    rolled_back: tuple[_Text, ...] | None = None
    replicas: int | None = None

    @field_validator("replicas", mode="before")
    @classmethod
    def _is_a_count(cls, given: object) -> int | None:
        """Ignore anything but a count, since a receiver may use this key for something else."""
        return given if type(given) is int and given >= 0 else None


class _Done(BaseModel):
    message: str


class _Applied(BaseModel):
    applied: StrictBool | None


class HttpExecutor:
    """Sends each request to a receiver once. The caller, who holds the key, may ask again."""

    def __init__(
        self, options: HttpOptions, secret: str, http: httpx.AsyncClient, clock: Clock
    ) -> None:
        self._url = str(options.url)
        self._timeout = options.timeout.total_seconds()
        # A path or query can hold a token, so messages name only the host.
        self._receiver = f"the receiver at {options.url.host}"
        self._secret = secret
        self._http = http
        self._clock = clock

    @classmethod
    def from_options(
        cls,
        options: Mapping[str, object],
        *,
        where: str,
        http: httpx.AsyncClient,
        clock: Clock,
        environ: Mapping[str, str],
        **_: object,
    ) -> Self:
        checked = validate(HttpOptions, dict(options), where)
        secret = secret_from(environ, checked.secret_env, f"{where}.secret_env", in_header=False)
        return cls(checked, secret, http, clock)

    async def read(self, target: Target) -> TargetState:
        state = await self._ask("read", {"target": target.model_dump()}, ReportedState)
        return TargetState(**state.model_dump(exclude_none=True))

    async def dry_run(self, action: Action, state: TargetState) -> str:
        done = await self._ask("dry_run", _request(action, state), _Done)
        return Rehearsal(self._for_a_card(done.message))

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        done = await self._ask("apply", _request(action, state) | {"key": key}, _Done)
        return self._for_a_card(done.message)

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        try:
            reply = await self._ask("applied", _request(action, state) | {"key": key}, _Applied)
        except Refused as refusal:
            # That the question was refused says nothing about the fix.
            raise NoAnswer(str(refusal)) from None
        return reply.applied

    async def _ask[Reply: BaseModel](
        self, operation: Operation, request: Mapping[str, object], reply: type[Reply]
    ) -> Reply:
        try:
            status, _, body = await self._post(operation, request)
        except NoReply as error:
            unsent = error.changed_nothing and operation == "apply"
            raise (Refused if unsent else NoAnswer)(str(error)) from None
        if status != HTTPStatus.OK:
            failure = Refused if status in REFUSALS else NoAnswer
            raise failure(self._explain(status, body))
        try:
            return reply.model_validate_json(body)
        except ValidationError as error:
            place = error.errors()[0]["loc"]
            fault = f"without a usable `{place[0]}`" if place else "that is not a JSON object"
            raise NoAnswer(f"{self._receiver} sent a reply {fault}") from None

    async def _post(self, operation: Operation, request: Mapping[str, object]) -> HttpReply:
        # The operation is in the signed body, so a captured dry run cannot be sent as an apply.
        body = json.dumps({"operation": operation, **request}).encode()
        timestamp = str(int(self._clock().timestamp()))
        headers = {
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
            TIMESTAMP_HEADER: timestamp,
            SIGNATURE_HEADER: sign(self._secret, timestamp, body),
        }
        if operation == "apply":
            headers["Idempotency-Key"] = str(request["key"])
        return await send_request(
            self._http,
            "POST",
            self._url,
            server=self._receiver,
            seconds=self._timeout,
            headers=headers,
            keep_alive=False,
            largest=LARGEST_REPLY,
            content=body,
        )

    def _explain(self, status: int, body: bytes) -> str:
        answered = f"{self._receiver} answered {status}"
        if 300 <= status < 400:
            return f"{answered}, and redirects are not followed: set its final address as `url`"
        try:
            said = _Done.model_validate_json(body).message
        except ValidationError:
            # Anything else is a proxy's error page or a stack trace: no use on a card.
            if status == HTTPStatus.UNAUTHORIZED:
                return f"{answered}: check that both sides have the same secret and time"
            return answered
        return f"{self._for_a_card(said)} ({answered})"

    def _for_a_card(self, text: str) -> str:
        return one_line(text, LONGEST_MESSAGE, [self._secret])


def _request(action: Action, state: TargetState) -> dict[str, object]:
    return {
        "verb": action.verb,
        "target": action.target.model_dump(),
        "parameters": dict(action.parameters),
        "expect": {"identity": state.identity, "revision": state.revision},
    }
