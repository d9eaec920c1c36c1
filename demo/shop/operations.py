"""Everything that can be done to the shop, and the receiver through which a fix does it."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from demo.shop.catalogue import FLAG_OWNERS, OWNERS
from demo.shop.deployments import REPLICAS, Crowd, Deployment, FeatureFlag, Meter, Pool
from demo.shop.hooks import Hooks
from demo.shop.services import CONSUMERS, PRICES, QUEUE, SCORING
from graph.records.actions import Action, TargetState
from graph.records.base import BadInput
from graph.records.services import Target
from graph.records.time import Clock
from graph.text import format_list
from integrations.executors.http import SIGNATURE_HEADER, TIMESTAMP_HEADER, sign

MOST_REPLICAS = 20
_AUTOMATION = "firstcause"
_NOW = timedelta(0)
OLDEST_SIGNATURE_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    description: str
    run: Callable[[], object]


class Operations:
    """Changes the shop, and reports each deploy and flag change. Raises BadInput."""

    def __init__(self, hooks: Hooks, clock: Clock) -> None:
        self.deployments = {
            name: Deployment(name, Meter(consumer=name in CONSUMERS)) for name in OWNERS
        }
        self.flags = {name: FeatureFlag() for name in FLAG_OWNERS}
        pool, meter = Pool(), self.deployments["inventory"].meter
        meter.watch("go_sql_in_use_connections", lambda: pool.in_use)
        meter.watch("go_sql_max_open_connections", lambda: pool.SIZE)
        self.pools = {"inventory": pool}
        self.crowd = Crowd()
        self._hooks = hooks
        self._clock = clock

    def deploy(
        self,
        service: str,
        *,
        broken: bool = False,
        miscounts: bool = False,
        leaks: bool = False,
        author: str | None = None,
        ago: timedelta = _NOW,
    ) -> str:
        """Release the next version, and return its number. It is reported as made `ago`."""
        deployment = _find("service", service, self.deployments)
        deployment.release(broken=broken)
        if miscounts:
            deployment.miscounting.add(deployment.version)
        if leaks:
            deployment.leaking.add(deployment.version)
        self._report_rollout(deployment, author, ago)
        return deployment.version

    def set_flag(self, name: str, *, on: bool, author: str | None = None) -> None:
        flag = _find("flag", name, self.flags)
        before = flag.value
        if flag.on != on:
            flag.set(on=on)
            self._report({"kind": "flag", "flag": name, "from": before, "to": flag.value}, author)

    def exhaust_pool(self, service: str) -> None:
        _find("service with a pool", service, self.pools).leaked = Pool.SIZE

    def stall_queue(self) -> None:
        self.deployments[QUEUE].stalled = True

    def corrupt_prices(self) -> None:
        self.deployments[PRICES].corrupt = True

    def fail_vendor(self) -> None:
        self.deployments[SCORING].vendor_down = True

    def send_crowd(self, per_second: int) -> None:
        self.crowd.per_second = per_second

    def undo_faults(self) -> None:
        self.send_crowd(0)
        for name in self.flags:
            self.set_flag(name, on=False)
        for pool in self.pools.values():
            pool.leaked = 0
        for deployment in self.deployments.values():
            deployment.stalled = deployment.corrupt = deployment.vendor_down = False
            if deployment.replicas != REPLICAS:
                deployment.scale(REPLICAS)
            if deployment.version in deployment.faulty:
                bad = deployment.faulty.union(deployment.rolled_back)
                good = [version for version in deployment.history if version not in bad]
                self._roll_back(deployment, good[-1], None)

    def state(self, target: Target) -> TargetState:
        if target.kind == "flag":
            return _find("flag", target.name, self.flags).state()
        return _find("service", target.name, self.deployments).state()

    def plan(self, action: Action) -> Plan:
        """Check a fix, and return it ready to run."""
        name, to = action.target.name, action.parameters.get("to", "")
        state = self.state(action.target)
        match action.target.kind, action.verb:
            case "flag", "set-flag":
                if to not in state.choices:
                    raise BadInput(f"flag {name} can only be on or off")
                return Plan(
                    f"{name}: {state.value} → {to}",
                    partial(self.set_flag, name, on=to == "on", author=_AUTOMATION),
                )
            case "service", "rollback":
                if to not in state.choices or to in state.rolled_back:
                    raise BadInput(f"{to!r} is not an earlier good version of {name}")
                return Plan(
                    f"{name}: {state.value} → {to}",
                    partial(self._roll_back, self.deployments[name], to, _AUTOMATION),
                )
            case "service", "restart":
                return Plan(f"{name}: rolling restart", partial(self._restart, name))
            case "service", "scale":
                if to not in map(str, range(1, MOST_REPLICAS + 1)):
                    raise BadInput(f"{name} runs 1 to {MOST_REPLICAS} replicas")
                deployment = self.deployments[name]
                return Plan(
                    f"{name}: {deployment.replicas} → {to} replicas",
                    partial(deployment.scale, int(to)),
                )
        raise BadInput(f"the shop cannot {action.verb} {action.target}")

    def _restart(self, service: str) -> None:
        self.deployments[service].restart()
        # Only a restart mends these, so that no other fix passes for the right one.
        self.deployments[service].stalled = False
        if service in self.pools:
            self.pools[service].leaked = 0

    def _roll_back(self, deployment: Deployment, version: str, author: str | None) -> None:
        deployment.roll_back(version)
        self._report_rollout(deployment, author)

    def _report_rollout(
        self, deployment: Deployment, author: str | None, ago: timedelta = _NOW
    ) -> None:
        versions = {"version": deployment.version, "previous": deployment.history[-2]}
        self._report({"kind": "deploy", "service": deployment.name, **versions}, author, ago)

    def _report(self, change: Mapping[str, str], author: str | None, ago: timedelta = _NOW) -> None:
        body = {**change, "at": (self._clock() - ago).isoformat()}
        self._hooks.send("/hooks/changes", body | {"author": author} if author else body)


def _find[T](kind: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise BadInput(
            f"the shop has no {kind} named {name!r}: it has {format_list(list(known), 10)}"
        )
    return known[name]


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
        """Answer a request without awaiting, so that nothing comes between check and change."""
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
