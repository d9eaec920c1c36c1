"""Fixes carried out by fixed commands, which covers Docker Compose and systemd."""

import re
from collections.abc import Mapping
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from shlex import join
from shutil import which
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from graph.records.actions import Action, TargetState
from graph.records.base import BadInput, Record, digest
from graph.records.services import Target
from graph.records.time import Duration
from graph.text import format_list, hide, secrets_in, shorten
from integrations.executors.http import ReportedState
from integrations.executors.interface import NoAnswer, Refused, Rehearsal
from integrations.parsing import parse_json, validate
from integrations.programs import CutOff, NotStarted, ProgramResult, run_program

# Docker's {{.State}}, a script's ${HOME} and curl's %{http_code} are left alone.
_PLACEHOLDER = re.compile(r"(?<![{$%])\{([A-Za-z_]\w*)\}")
_SAFE_VALUE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/@+-]{0,200}")
_SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh", "fish", "ash"))


def _fixed(arguments: tuple[str, ...]) -> tuple[str, ...]:
    if _PLACEHOLDER.search(arguments[0]) or " " in Path(arguments[0]).name:
        raise ValueError("the first item must be a program alone, with no placeholder")
    scripted = Path(arguments[0]).name in _SHELLS and any(
        re.fullmatch(r"-\w*c", flag) and _PLACEHOLDER.search(script)
        for flag, script in pairwise(arguments)
    )
    if scripted:
        raise ValueError("a placeholder cannot go inside a shell script: pass it as an argument")
    return arguments


_Command = Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_fixed)]


class CommandOptions(Record):
    state: _Command
    """Prints the target's state as JSON, or any text that changes when the target does."""
    commands: Mapping[str, _Command] = Field(min_length=1)
    """By verb."""
    dry_runs: Mapping[str, _Command] = Field(default_factory=dict)
    folder: Path = Path()
    pass_env: tuple[str, ...] = ()
    timeout: Duration = Field(timedelta(minutes=2), gt=timedelta(0), le=timedelta(minutes=10))


class CommandExecutor:
    def __init__(self, options: CommandOptions, environ: Mapping[str, str]) -> None:
        self._options = options
        self._environ = {
            name: environ[name] for name in ("PATH", *options.pass_env) if name in environ
        }
        self._secrets = secrets_in(environ)
        # In every identity, so that a card never runs another command than the one it showed.
        self._setup = digest(options.commands, options.folder)[:8]

    @classmethod
    def from_options(
        cls,
        options: Mapping[str, object],
        *,
        where: str,
        environ: Mapping[str, str],
        folder: Path,
        **_: object,
    ) -> Self:
        checked = validate(CommandOptions, dict(options), where)
        if unused := sorted(set(checked.dry_runs) - set(checked.commands)):
            raise BadInput(f"{where}: dry_runs: there is no command for {format_list(unused)}")
        within = (folder / checked.folder.expanduser()).absolute()
        return cls(checked.model_copy(update={"folder": within}), environ)

    async def read(self, target: Target) -> TargetState:
        done = await self._ask(_filled(self._options.state, target, {}))
        if done.code or not (text := done.output.strip()):
            raise NoAnswer(f"the state command failed: {done.last_words(self._secrets)}")
        if not text.startswith("{"):
            return TargetState(identity=f"{target.name}@{self._setup}", revision=digest(text))
        try:
            state = validate(ReportedState, parse_json(text, "its output"), "its output")
        except BadInput as error:
            raise NoAnswer(f"the state command: {shorten(str(error), 300)}") from None
        identity = {"identity": f"{state.identity}@{self._setup}"}
        return TargetState(**state.model_dump(exclude_none=True) | identity)

    async def dry_run(self, action: Action, state: TargetState) -> str:
        command = self._command(action)
        program = str(self._options.folder / command[0]) if "/" in command[0] else command[0]
        if not which(program, path=self._environ.get("PATH")):
            raise Refused(f"{command[0]} is not installed, or may not be run")
        if trial := self._options.dry_runs.get(action.verb):
            done = await self._ask(_filled(trial, action.target, action.parameters))
            if done.code:
                raise Refused(done.last_words(self._secrets))
            return Rehearsal(f"run {self._shown(command)}")
        return f"run {self._shown(command)} (it has no dry run, so only the program was checked)"

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        command = self._command(action)
        try:
            if await self.read(action.target) != state:
                raise Refused(f"{action.target} has changed since it was read")
        except NoAnswer as error:
            raise Refused(str(error)) from None
        try:
            done = await self._run(command, key)
        except CutOff as error:
            raise NoAnswer(str(error)) from None
        if done.code:
            why = f"{Path(command[0]).name} exited {done.code}: {done.last_words(self._secrets)}"
            # A command can fail halfway. Only an unchanged state shows that it did nothing.
            try:
                unchanged = await self.read(action.target) == state
            except (Refused, NoAnswer):
                unchanged = False
            raise Refused(why) if unchanged else NoAnswer(why)
        return f"ran {self._shown(command)}"

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        """Tell whether the fix took effect. No change proves nothing: a command outlives a bot."""
        wanted = action.parameters.get("to")
        reached = (
            wanted and wanted != state.value and (await self.read(action.target)).value == wanted
        )
        return True if reached else None

    def _command(self, action: Action) -> list[str]:
        if action.verb not in self._options.commands:
            known = format_list(list(self._options.commands))
            raise Refused(f"no command is set up for {action.verb}, only for {known}")
        return _filled(self._options.commands[action.verb], action.target, action.parameters)

    def _shown(self, command: list[str]) -> str:
        return shorten(hide(join(command), self._secrets), 300)

    async def _ask(self, command: list[str]) -> ProgramResult:
        try:
            return await self._run(command)
        except CutOff as error:
            raise NoAnswer(str(error)) from None

    async def _run(self, command: list[str], key: str | None = None) -> ProgramResult:
        """Run a command. Only the fix itself gets `key`, and may leave something running."""
        options = self._options
        try:
            return await run_program(
                command,
                environ=self._environ | ({"FIRSTCAUSE_KEY": key} if key else {}),
                timeout=options.timeout,
                folder=options.folder,
                keep_children=key is not None,
            )
        except NotStarted as error:
            raise Refused(str(error)) from None


def _filled(command: tuple[str, ...], target: Target, parameters: Mapping[str, str]) -> list[str]:
    values = {**parameters, "target": target.name}

    def value(found: re.Match[str]) -> str:
        if found[1] not in values:
            raise Refused(f"the command needs {{{found[1]}}}, which this step does not give")
        if not _SAFE_VALUE.fullmatch(values[found[1]]) or ".." in values[found[1]]:
            raise Refused(f"the value for {{{found[1]}}} is not safe as a command's argument")
        return values[found[1]]

    return [_PLACEHOLDER.sub(value, argument) for argument in command]
