"""The shop's receiver for the signed HTTP executor."""

import hmac
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from demo.shop.operations import Operations
from graph.records.actions import Action
from graph.records.base import BadInput
from graph.records.services import Target
from graph.records.time import Clock
from integrations.executors.http import SIGNATURE_HEADER, TIMESTAMP_HEADER, sign

OLDEST_SIGNATURE_SECONDS = 300


class _Expected(BaseModel):
    identity: str
    revision: str


class _Request(BaseModel):
    operation: Literal["read", "dry_run", "apply", "applied"]
    target: Target
    verb: str = ""
    parameters: dict[str, str] = Field(default_factory=dict)
    expect: _Expected | None = None
    key: str = ""


class Control:
    def __init__(self, operations: Operations, secret: str, clock: Clock) -> None:
        self.executions: list[Action] = []
        self._operations = operations
        self._secret = secret
        self._clock = clock
        self._done: dict[str, tuple[Action, str]] = {}
        self._cancelled: set[str] = set()

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_post("/", self._receive)
        return app

    async def _receive(self, request: web.Request) -> web.Response:
        body = await request.read()
        if not self._signed(request, body):
            return _say(401, "the signature is wrong or too old")
        try:
            return self._answer(_Request.model_validate_json(body))
        except ValidationError:
            return _say(400, "the body is not an executor's request")
        except BadInput as error:
            return _say(422, str(error))

    def _signed(self, request: web.Request, body: bytes) -> bool:
        timestamp = request.headers.get(TIMESTAMP_HEADER, "")
        signature = request.headers.get(SIGNATURE_HEADER, "")
        return (
            (timestamp + signature).isascii()
            and hmac.compare_digest(signature, sign(self._secret, timestamp, body))
            and timestamp.isdigit()
            and abs(self._clock().timestamp() - int(timestamp)) <= OLDEST_SIGNATURE_SECONDS
        )

    def _answer(self, asked: _Request) -> web.Response:
        """Never awaits, so nothing comes between checking the target and changing it."""
        if asked.operation == "read":
            return web.json_response(self._operations.state(asked.target).model_dump())
        if asked.operation != "dry_run" and not asked.key:
            return _say(400, "the request has no key")
        if asked.operation == "applied":
            # An apply that is still on its way must not make this "no" untrue.
            if asked.key not in self._done:
                self._cancelled.add(asked.key)
            return web.json_response({"applied": asked.key in self._done})
        action = Action(verb=asked.verb, target=asked.target, parameters=asked.parameters)
        if asked.key in self._done:
            done, message = self._done[asked.key]
            return _say(200, message) if done == action else _say(422, "that key is already used")
        if asked.key in self._cancelled:
            return _say(409, "that fix was already reported as not applied")
        state = self._operations.state(asked.target)
        if asked.expect != _Expected(identity=state.identity, revision=state.revision):
            return _say(409, f"{asked.target} has changed since it was read")
        plan = self._operations.plan(action)
        if asked.operation == "apply":
            plan.run()
            self._done[asked.key] = action, plan.description
            self.executions.append(action)
        return _say(200, plan.description)


def _say(status: int, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status)
