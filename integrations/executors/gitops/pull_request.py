"""A rollback as a pull request that pins the good image. See docs/kubernetes.md."""

import asyncio
import base64
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Self
from urllib.parse import quote

import httpx
from pydantic import Field

from graph.records.actions import Action, TargetState
from graph.records.base import digest
from graph.records.services import Target
from graph.records.time import Clock
from integrations.credentials import secret_from
from integrations.exchanges import Object, RequestFailed
from integrations.executors.gitops.pinning import pin
from integrations.executors.interface import NoAnswer, Refused
from integrations.executors.kubernetes import KubernetesExecutor, KubernetesOptions
from integrations.executors.outcomes import answering, outcome_of
from integrations.files import validate
from integrations.github.client import GitHub, GitHubOptions
from integrations.kubernetes.client import Cluster
from integrations.kubernetes.versions import tag_of
from integrations.kubernetes.workloads import differences


class GitOpsOptions(KubernetesOptions, GitHubOptions):
    files: Mapping[str, str] = Field(min_length=1)
    """The file that pins each service's image. `*` stands for the rest, with `{service}`."""


@dataclass(frozen=True)
class _Commit:
    base: str
    parent: str
    path: str
    replaces: str
    text: str
    said: str


class PullRequestExecutor:
    """Versions and progress come from the cluster. Anything but a rollback is made there."""

    def __init__(self, options: GitOpsOptions, kube: KubernetesExecutor, github: GitHub) -> None:
        self._files = options.files
        self._base = options.branch
        self._kube = kube
        self._github = github

    @classmethod
    def from_options(
        cls,
        options: Mapping[str, object],
        *,
        where: str,
        http: httpx.AsyncClient,
        clock: Clock,
        environ: Mapping[str, str],
        folder: Path = Path(),
    ) -> Self:
        checked = validate(GitOpsOptions, dict(options), where).relative_to(folder)
        kube = KubernetesExecutor(checked, Cluster(checked, environ, clock, where), clock)
        token = secret_from(environ, checked.token_env, f"{where}.token_env")
        return cls(checked, kube, GitHub(http, checked.api_url, checked.repository, token))

    async def read(self, target: Target) -> TargetState:
        reading = await self._kube.look(target)
        state, images = reading.state, [r.source.image for r in reading.history.releases]
        # Pinning the image that already runs would undo nothing.
        choices = [name for name in state.choices if reading.earlier(name).image != images[-1]]
        return state.model_copy(update={"choices": tuple(choices)})

    async def dry_run(self, action: Action, state: TargetState) -> str:
        if action.verb != "rollback":
            return await self._kube.dry_run(action, state)
        with answering():
            commit = await self._commit(action, state)
        return f"a pull request to {self._github.repository}, for you to merge: {commit.said}"

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        if action.verb != "rollback":
            return await self._kube.apply(action, state, key)
        # Until the pull request exists there is at most a branch, which deploys nothing.
        with answering(Refused):
            if opened := await self._opened(key):
                return f"opened {opened['html_url']}"
            try:
                commit = await self._commit(action, state)
            except NoAnswer as silence:
                raise Refused(str(silence)) from None
            title = f"Roll {action.target} back to {action.parameters['to']}"
            await self._push(commit, _branch(key), title)
        body = f"Approved in Firstcause, which verifies the fix once it rolls out.\n\n{commit.said}"
        try:
            opened = await self._github.write(
                "POST", "/pulls", title=title, body=body, head=_branch(key), base=commit.base
            )
        except RequestFailed as error:
            raise outcome_of(error) from None
        if not opened:
            raise NoAnswer("GitHub's reply named no pull request")
        return f"opened {opened['html_url']}"

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        if action.verb != "rollback":
            return await self._kube.applied(action, state, key)
        with answering(NoAnswer):
            if await self._opened(key):
                return True
            # The request may still be on its way. Without its branch it cannot succeed.
            await self._unless_moot("DELETE", f"/git/refs/heads/{_branch(key)}")
            return await self._opened(key) is not None

    async def pending(self, action: Action, state: TargetState, key: str) -> str | None:
        if action.verb != "rollback":
            return await self._kube.pending(action, state, key)
        with answering(NoAnswer):
            pull = await self._opened(key)
        if not pull:
            raise NoAnswer("GitHub does not list the pull request")
        if not pull.get("merged_at"):
            if pull["state"] == "closed":
                raise Refused(f"pull request {pull['html_url']} was closed without being merged")
            return f"waiting for pull request {pull['html_url']} to be merged"
        reading = await self._kube.look(action.target, NoAnswer)
        workload, to = reading.workload, action.parameters["to"]
        running = [release.source.image for release in reading.history.releases[-1:]]
        wanted = reading.history.named(to)
        # Its name changes if the old image now runs with newer settings.
        if running and (running[0] == wanted.source.image if wanted else tag_of(running[0]) == to):
            return reading.progress(datetime.fromisoformat(pull["merged_at"]))
        if running and tag_of(running[0]) != (state.value or "").partition("+")[0]:
            raise Refused(f"it was merged, but {workload} now runs {tag_of(running[0])}")
        return f"{pull['html_url']} is merged: waiting for it to be synced to {workload}"

    async def _commit(self, action: Action, state: TargetState) -> _Commit:
        reading = await self._kube.look(action.target)
        reading.expect(state)
        workload, earlier = reading.workload, reading.earlier(action.parameters.get("to", ""))
        running = reading.history.releases[-1].source
        if workload.spec.get("paused"):
            raise Refused(f"{workload} is paused, so nothing would roll out: resume it first")
        if running.image == earlier.image:
            raise Refused("that revision has the same image: revert its settings in Git by hand")
        if not (path := self._files.get(action.target.name) or self._files.get("*")):
            raise Refused(f"name the file that pins {action.target} in this executor's `files`")
        path = path.replace("{service}", workload.name).replace("{namespace}", workload.namespace)
        base = self._base or await self._github.default_branch()
        parent = (await self._github.get(f"/git/ref/heads/{quote(base)}"))["object"]["sha"]
        text, replaces = await self._github.file(path, parent)
        pinned = await asyncio.to_thread(
            pin, text, path, workload.name, running.image, earlier.image
        )
        said = f"{path}, line {pinned.line}: {state.value} → {action.parameters['to']}"
        if differences(running.template, earlier.template):
            said += " (only the image: other settings stay as they are now)"
        if "$imagepolicy" in text:
            said += "; suspend Flux's image automation first, or it will undo this"
        return _Commit(base, parent, path, replaces, pinned.text, said)

    async def _push(self, commit: _Commit, branch: str, message: str) -> None:
        """An earlier try with this key may have done either step."""
        await self._unless_moot("POST", "/git/refs", ref=f"refs/heads/{branch}", sha=commit.parent)
        if (await self._github.file(commit.path, branch))[0] != commit.text:
            await self._github.write(
                "PUT",
                f"/contents/{quote(commit.path)}",
                message=message,
                content=base64.b64encode(commit.text.encode()).decode(),
                sha=commit.replaces,
                branch=branch,
            )

    async def _unless_moot(self, method: str, path: str, **body: object) -> None:
        """GitHub answers 422 for a branch that is already there, or already gone."""
        try:
            await self._github.write(method, path, **body)
        except RequestFailed as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise

    async def _opened(self, key: str) -> Object | None:
        owner = self._github.repository.partition("/")[0]
        found = await self._github.get("/pulls", head=f"{owner}:{_branch(key)}", state="all")
        # GitHub ignores a filter that it cannot use, and then lists everyone's.
        return next((pull for pull in found if pull["head"]["ref"] == _branch(key)), None)


def _branch(key: str) -> str:
    return f"firstcause/rollback-{digest(key)}"
