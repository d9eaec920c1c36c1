"""A fix carried out by a GitHub Actions workflow of your own."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Annotated, Any, Self
from urllib.parse import quote

import httpx
from pydantic import AfterValidator, Field

from graph.records.actions import Action, TargetState
from graph.records.base import BadInput, digest
from graph.records.services import Target
from graph.records.time import Clock
from graph.text import format_list
from integrations.credentials import secret_from
from integrations.executors.interface import (
    NoAnswer,
    Refused,
    translate_read_errors,
    write_error_for,
)
from integrations.github import PAGE, GitHub, GitHubOptions
from integrations.http import JsonObject, RequestFailed
from integrations.kubernetes.versions import Release, ReleaseHistory, is_moving
from integrations.parsing import parse_yaml, validate

DEPLOYMENTS = 20
RUN_PAGES = 5
_BLANK = re.compile(r"\{(\w+)\}")
_BLANKS = ("service", "verb", "to", "sha")
# A workflow may paste an input into a shell script, and a branch's name can hold `$(...)`.
_HARMLESS = re.compile(r"(\w[\w./+-]*)?", re.ASCII)
_RUN = re.compile(r"/actions/runs/(\d+)")
# GitHub does not tell a run's inputs, so the key in its name says what the run left running.
FIX_KEY = re.compile(r"[0-9a-f]{8}-(?:to-([\w./+-]*\w)|as-is)", re.ASCII)
_MAY_BE_LIVE = {"in_progress", "failure", "error"}


def _fillable(template: str) -> str:
    if set(_BLANK.findall(template)) - set(_BLANKS):
        raise ValueError(f"can use only {format_list([f'{{{name}}}' for name in _BLANKS])}")
    return template


class WorkflowOptions(GitHubOptions):
    workflow: str = Field(pattern=r"^[\w.-]+\.ya?ml$")
    environment: str
    verbs: tuple[str, ...] = ("rollback",)
    inputs: Mapping[str, Annotated[str, AfterValidator(_fillable)]] = Field(
        default={"service": "{service}", "version": "{to}"}, max_length=24
    )


class WorkflowExecutor:
    """Runs a GitHub workflow, found again by the key in its name. Deployments give versions."""

    def __init__(self, options: WorkflowOptions, github: GitHub) -> None:
        self._options = options
        self._github = github
        self._path = f"/actions/workflows/{options.workflow}"
        self._tags: dict[str, bool] = {}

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
        checked = validate(WorkflowOptions, dict(options), where)
        token = secret_from(environ, checked.token_env, f"{where}.token_env")
        return cls(checked, GitHub(http, checked.api_url, checked.repository, token))

    async def read(self, target: Target) -> TargetState:
        with translate_read_errors():
            return (await self._deployed(target))[1]

    async def dry_run(self, action: Action, state: TargetState) -> str:
        with translate_read_errors():
            inputs, branch = await self._inputs(action, state), await self._branch()
            workflow = await self._github.get(self._path)
            if workflow["state"] != "active":
                raise Refused(f"{self._options.workflow} is disabled: enable it on GitHub")
            text, _ = await self._github.file(workflow["path"], branch)
        _check_definition(text, self._options.workflow, {*inputs, "key"})
        return self._in_words(inputs, branch)

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        with translate_read_errors(Refused):
            if run := await self._run(key):
                return f"started {run['html_url']}"
            inputs, branch = await self._inputs(action, state), await self._branch()
        leaves = f"to-{action.parameters['to']}" if action.verb == "rollback" else "as-is"
        keyed = inputs | {"key": f"{digest(key)}-{leaves}"}
        try:
            await self._github.write("POST", f"{self._path}/dispatches", ref=branch, inputs=keyed)
        except RequestFailed as error:
            raise write_error_for(error) from None
        return self._in_words(inputs, branch)

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        with translate_read_errors(NoAnswer):
            # GitHub lists a run only some time after it was asked for, so absence proves nothing.
            return True if await self._run(key) else None

    async def pending(self, action: Action, state: TargetState, key: str) -> str | None:
        with translate_read_errors(NoAnswer):
            run = await self._run(key)
        if not run:
            return f"waiting for GitHub to start {self._options.workflow}"
        if run["status"] != "completed":
            return f"waiting for workflow run {run['html_url']} to finish"
        if run["conclusion"] != "success":
            ending = str(run["conclusion"]).replace("_", " ")
            raise Refused(f"workflow run {run['html_url']} ended as {ending}: see what it changed")
        return None

    async def _branch(self) -> str:
        return self._options.branch or await self._github.default_branch()

    def _in_words(self, inputs: Mapping[str, str], branch: str) -> str:
        given = ", ".join(f"{name}={value}" for name, value in inputs.items())
        return f"run {self._options.workflow} on {self._github.repository}@{branch} with {given}"

    async def _run(self, key: str) -> JsonObject | None:
        for page in range(1, RUN_PAGES + 1):
            listing = await self._github.get(
                f"{self._path}/runs", event="workflow_dispatch", per_page=PAGE, page=page
            )
            runs = listing["workflow_runs"]
            found = next((run for run in runs if digest(key) in run["display_title"]), None)
            if found or len(runs) < PAGE:
                return found
        return None

    async def _deployed(self, target: Target) -> tuple[ReleaseHistory[JsonObject], TargetState]:
        if target.kind != "service":
            raise Refused(f"a workflow cannot change {target}: give flags an executor of their own")
        environment = self._options.environment.replace("{service}", target.name)
        found = await self._github.get(
            "/deployments", environment=environment, per_page=DEPLOYMENTS
        )
        found.sort(key=lambda deployment: deployment["id"])
        statuses = await asyncio.gather(
            *(self._github.get(f"/deployments/{each['id']}/statuses") for each in found)
        )
        history = ReleaseHistory(await self._releases(found, statuses))
        if not history.releases:
            raise Refused(
                f"GitHub lists no successful deployment to {environment}: have your pipeline "
                "record its deployments, or check `environment`"
            )
        # One that is still under way, or has failed midway, is a change too.
        state = history.state(f"{self._github.repository} {environment}", str(found[-1]["id"]))
        return history, state.model_copy(update={"commits": (history.releases[-1].source["sha"],)})

    async def _releases(
        self, deployments: Sequence[JsonObject], statuses: Sequence[Sequence[JsonObject]]
    ) -> list[Release[JsonObject]]:
        """List the deployments that succeeded, and then the last if it may be live all the same."""
        tags = await self._fixed_tags(deployments)
        releases: list[Release[JsonObject]] = []
        unproven: list[Release[JsonObject]] = []
        fixes = await self._fix_runs() if _RUN.search(str(statuses)) else {}
        for deployment, past in zip(deployments, statuses, strict=True):
            states = {status["state"] for status in past}
            release = _release(deployment, tags)
            # What GitHub records for a fix's own job names the branch's head, whatever it deployed.
            run = next((run for run in _RUN.findall(str(past)) if run in fixes), None)
            if run and not _stated(deployment):
                if not (to := fixes[run]) or "success" not in states:
                    continue
                unlisted = Release(to, to, deployment | {"sha": to})
                release = ReleaseHistory(releases).named(to) or unlisted
            if "success" in states:
                releases.append(release)
                unproven = []
            elif states & _MAY_BE_LIVE:
                unproven = [release]
        return releases and releases + unproven

    async def _fix_runs(self) -> dict[str, str | None]:
        """Return the version that each of the bot's recent runs restored, by the run's id."""
        listing = await self._github.get(
            f"{self._path}/runs", event="workflow_dispatch", per_page=PAGE
        )
        keys = {run["id"]: FIX_KEY.search(run["display_title"]) for run in listing["workflow_runs"]}
        return {str(run): key[1] for run, key in keys.items() if key}

    async def _fixed_tags(self, deployments: Sequence[JsonObject]) -> set[str]:
        """Return the refs that are tags, and were not seen to move."""
        commits: dict[str, set[str]] = {}
        for one in deployments:
            commits.setdefault(one["ref"], set()).add(one["sha"])
        branch = await self._branch()
        refs = [r for r, shas in commits.items() if len(shas) == 1 and r not in (branch, *shas)]
        are_tags = await asyncio.gather(*map(self._is_tag, refs))
        return {ref for ref, is_tag in zip(refs, are_tags, strict=True) if is_tag}

    async def _is_tag(self, ref: str) -> bool:
        if ref not in self._tags:
            try:
                await self._github.get(f"/git/ref/tags/{quote(ref.removeprefix('refs/tags/'))}")
                self._tags[ref] = not is_moving(ref)
            except RequestFailed as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                self._tags[ref] = False
        return self._tags[ref]

    async def _inputs(self, action: Action, state: TargetState) -> dict[str, str]:
        if action.verb not in self._options.verbs:
            raise Refused(f"{self._options.workflow} is not set up to {action.verb}: see `verbs`")
        history, now = await self._deployed(action.target)
        if (now.identity, now.revision, now.value) != (state.identity, state.revision, state.value):
            raise Refused(f"{action.target} was deployed since it was read: ask for the fix again")
        to = action.parameters.get("to", "")
        release = history.named(to) if action.verb == "rollback" else history.releases[-1]
        if not release:
            raise Refused(f"GitHub lists no recent deployment of {to}: deploy it by hand")
        values = {
            "service": action.target.name,
            "verb": action.verb,
            "to": release.tag if action.verb == "rollback" else to,
            "sha": release.source["sha"],
        }
        if odd := [name for name, value in values.items() if not _HARMLESS.fullmatch(value)]:
            raise Refused(
                f"`{odd[0]}` holds characters that are unsafe in a workflow: do it by hand"
            )
        return {
            name: _BLANK.sub(lambda blank: values[blank[1]], template)
            for name, template in self._options.inputs.items()
        }


def _stated(deployment: JsonObject) -> object:
    payload = deployment.get("payload")
    return isinstance(payload, dict) and payload.get("version")


def _release(deployment: JsonObject, tags: set[str]) -> Release[JsonObject]:
    ref, sha = deployment["ref"], deployment["sha"]
    # A workflow is told only this name, so two deployments of one name are the same release.
    version = str(_stated(deployment) or (ref if ref in tags else sha[:7]))
    return Release(version, version, deployment)


def _check_definition(text: str, name: str, given: set[str]) -> None:
    """Check that GitHub would run the workflow, and that the run could be found again."""
    try:
        definition: Any = parse_yaml(text, name)
        declared = dict(definition["on"]["workflow_dispatch"]["inputs"])
        needed = {k for k, v in declared.items() if v and v.get("required") and "default" not in v}
    except (BadInput, AttributeError, KeyError, TypeError, ValueError):
        raise Refused(f"{name} needs `on: workflow_dispatch` with inputs: add them") from None
    if unknown := sorted(given - set(declared)):
        raise Refused(
            f"{name} has no input {format_list(unknown, last='or')}: add it to the workflow"
        )
    if missing := sorted(needed - given):
        raise Refused(f"{name} requires {format_list(missing)}: add it to this executor's `inputs`")
    if "inputs.key" not in str(definition.get("run-name")):
        raise Refused(f"put ${{{{ inputs.key }}}} in the `run-name` of {name}, to find its run by")
