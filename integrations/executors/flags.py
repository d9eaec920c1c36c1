"""The executor that sets a feature flag, over any flag system."""

from typing import Protocol

from graph.records.actions import Action, TargetState
from graph.records.services import Target
from integrations.executors.interface import NoAnswer, Refused, Rehearsal


class FlagSystem(Protocol):
    async def read(self, flag: str) -> TargetState: ...

    async def check(self, flag: str, to: str) -> str:
        """Check a change and say where it would be made: "in Unleash's production environment"."""

    async def set(self, flag: str, to: str, key: str) -> None: ...


class FlagExecutor:
    """Sets a flag, reading it again just before, since no flag system takes a precondition."""

    def __init__(self, system: FlagSystem) -> None:
        self._system = system

    async def read(self, target: Target) -> TargetState:
        if target.kind != "flag":
            raise Refused("its executor sets only flags. Give that one a `flags` list")
        return await self._system.read(target.name)

    async def dry_run(self, action: Action, state: TargetState) -> str:
        to = _wanted(action, state)
        where = await self._system.check(action.target.name, to)
        said = f"set {action.target.name} from {state.value} to {to} {where}"
        if to == state.value:
            said = f"change nothing: {action.target.name} is already {to} {where}"
        return Rehearsal(said) if isinstance(where, Rehearsal) else said

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        to = _wanted(action, state)
        try:
            now = await self.read(action.target)
        except NoAnswer as error:
            raise Refused(str(error)) from None
        if now != state:
            raise Refused(f"{action.target} has changed since it was read")
        await self._system.set(action.target.name, to, key)
        return f"{action.target.name} is now {to}"

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        now = await self.read(action.target)
        if now.value == action.parameters.get("to") and now.identity == state.identity:
            return True
        return False if now == state else None


def _wanted(action: Action, state: TargetState) -> str:
    if action.verb != "set-flag":
        raise Refused(f"a flag can be set, but {action.verb} means nothing for it")
    to = action.parameters.get("to", "")
    if to not in state.choices:
        raise Refused(f"{action.target} has no value {to}")
    return to
