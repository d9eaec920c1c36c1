"""Rollback, restart and scale for Deployments and StatefulSets."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Self

import httpx
from pydantic import Field

from graph.records.actions import Action, TargetState
from graph.records.base import digest
from graph.records.services import Target
from graph.records.time import Clock
from graph.text import count, format_list
from integrations.executors.interface import (
    NoAnswer,
    Refused,
    Rehearsal,
    translate_read_errors,
    write_error_for,
)
from integrations.http import JsonObject, RequestFailed
from integrations.kubernetes.client import ClusterOptions, KubernetesClient, path_of
from integrations.kubernetes.versions import ReleaseHistory, is_same_version
from integrations.kubernetes.workloads import (
    PLURALS,
    RESTARTED_AT,
    Revision,
    Workload,
    autoscaler,
    canary_controller,
    containers_of,
    differences,
    edit_times,
    fields_handed_back,
    read_history,
    reverter,
    why_code_stays,
)
from integrations.parsing import validate

APPLIED = "firstcause/applied"
CANCELLED = "firstcause/cancelled"
KEYS_KEPT = 10
ATTEMPTS = 6

_Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]*$")]
_Place = Annotated[str, Field(pattern=r"^([a-z0-9][a-z0-9-]*/)?[a-z0-9][a-z0-9.-]*$")]
_MAP_IT = "name its workload in this executor's `workloads`, as NAMESPACE/NAME"
_NAMELESS = ("", "default", "kubernetes", "local", "cluster.local")
"""What installers call every cluster."""


class KubernetesOptions(ClusterOptions):
    cluster: str | None = None
    """What alerts call the cluster. By default, the kubeconfig's name for it."""
    namespaces: tuple[_Name, ...] = ()
    workloads: Mapping[str, _Place] = Field(default_factory=dict)
    argocd_namespace: _Name = "argocd"
    despite_gitops: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkloadReading:
    workload: Workload
    history: ReleaseHistory[Revision]
    autoscaler: str | None
    cluster: str

    @property
    def state(self) -> TargetState:
        """Return the state, without `resourceVersion`, which moves with every pod's readiness."""
        workload = self.workload
        revision = str(workload.body["metadata"]["generation"])
        if self.autoscaler:  # It edits the count all through an incident, which is no news.
            numbers = [release.source.number for release in self.history.releases[-1:]]
            revision = "spec-" + digest(workload.spec | {"replicas": None}, numbers)
        state = self.history.state(workload.uid, revision)
        place = {"cluster": self.cluster, "namespace": workload.namespace}
        return state.model_copy(update={"replicas": workload.replicas, **place})

    def is_in(self, state: TargetState) -> bool:
        now = self.state
        return (now.identity, now.revision, now.value) == (
            state.identity,
            state.revision,
            state.value,
        )

    def expect(self, state: TargetState) -> None:
        if state.cluster not in ("", self.cluster):
            raise Refused(f"it was proposed for cluster {state.cluster}, and I now reach another")
        if not self.is_in(state):
            raise Refused(f"{self.workload} has changed since it was read: ask for the fix again")

    def expect_pods(self) -> None:
        if not self.workload.replicas:
            raise Refused(
                f"{self.workload} has no replicas, so this would change nothing that runs: "
                "scale it up, or change the Rollout or Canary that runs its pods"
            )

    def earlier(self, version: str) -> Revision:
        release = self.history.named(version)
        if not release or version not in self.state.choices:
            raise Refused(f"{self.workload} keeps no earlier revision {version}: deploy it anew")
        return release.source

    def progress(self, since: datetime | None, *, updating: bool = True) -> str | None:
        """Say how far the rollout begun at `since` is. Raises Refused if it will not finish."""
        workload = self.workload
        words = workload.unfinished(updating=updating)
        if words and workload.spec.get("paused"):
            raise Refused(f"it was paused midway: run `kubectl rollout resume {workload.kubectl}`")
        if words and workload.timed_out(since):
            raise Refused(
                f"the change was made, but its rollout passed its deadline ({words}): "
                f"see `kubectl describe {workload.kubectl}`"
            )
        return words and words + _stuck_pods(workload)


class KubernetesExecutor:
    """Makes each fix as one patch, which holds its precondition and writes its key."""

    def __init__(self, options: KubernetesOptions, cluster: KubernetesClient, clock: Clock) -> None:
        self._options = options
        self._cluster = cluster
        self._clock = clock
        self._name = options.cluster or ("" if cluster.name in _NAMELESS else cluster.name)

    def describe(self, workload: Workload) -> str:
        """Name a workload with its cluster, for the card."""
        unnamed = f"at {self._cluster.host}" if self._cluster.name else "where the bot runs"
        return f"{workload} in " + (
            f"cluster {self._name}" if self._name else f"the cluster {unnamed}"
        )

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
        checked = validate(KubernetesOptions, dict(options), where).relative_to(folder)
        return cls(checked, KubernetesClient(checked, environ, clock, where), clock)

    async def look(self, target: Target, failure: type[Exception] | None = None) -> WorkloadReading:
        with translate_read_errors(failure):
            workload = await self._find(target)
            history = await read_history(self._cluster, workload)
            scaler = await autoscaler(self._cluster, workload)
            return WorkloadReading(workload, history, scaler, self._name)

    async def read(self, target: Target) -> TargetState:
        return (await self.look(target)).state

    async def dry_run(self, action: Action, state: TargetState) -> str:
        return Rehearsal(await self._change(action, state, "dry-run", dry_run=True))

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        return await self._change(action, state, key, dry_run=False)

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        for _ in range(ATTEMPTS):
            reading = await self.look(action.target, NoAnswer)
            workload, now = reading.workload, reading.state
            if _marked(workload, APPLIED, key):
                return True
            if _marked(workload, CANCELLED, key):
                return False
            if not reading.is_in(state):
                # After two edits, the second may have wiped the key that the first wrote.
                one_edit = state.revision.isdecimal() and now.revision == str(
                    int(state.revision) + 1
                )
                return False if one_edit and now.identity == state.identity else None
            try:  # The patch may still be on its way. After this write, its precondition fails.
                await self._cluster.patch(workload.path, _marking(workload, CANCELLED, key))
                return False
            except RequestFailed as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise NoAnswer(str(error)) from None
        return None

    async def pending(self, action: Action, state: TargetState, key: str) -> str | None:
        reading = await self.look(action.target, NoAnswer)
        workload, to = reading.workload, action.parameters.get("to")
        if workload.uid != state.identity:
            raise Refused(f"{workload} was replaced during the rollout")
        await self._hand_back(action, workload)
        now = {"rollback": reading.state.value, "scale": str(workload.replicas)}.get(action.verb)
        if workload.observed and now and not is_same_version(now, to):
            raise Refused(f"the change was made, but {workload} was then changed again, to {now}")
        since = max(edit_times(workload.body, "firstcause"), default=None)
        return reading.progress(since, updating=action.verb != "scale")

    async def _find(self, target: Target) -> Workload:
        if target.kind != "service":
            raise Refused(f"Kubernetes cannot change {target}: give flags an executor of their own")
        namespaces = self._options.namespaces or (self._cluster.namespace,)
        home, _, name = self._options.workloads.get(target.name, target.name).rpartition("/")
        if home and home not in namespaces and target.name not in self._options.workloads:
            raise Refused(f"{target} is outside this executor's `namespaces`: add {home} to them")
        found, forbidden = [], None
        for namespace in [home] if home else namespaces:
            for kind, plural in PLURALS.items():
                try:
                    body = await self._cluster.get(path_of("apps/v1", plural, namespace, name))
                    found.append(Workload(kind, body))
                except RequestFailed as error:
                    if error.status == HTTPStatus.FORBIDDEN:  # A Role may leave out a kind.
                        forbidden = forbidden or error
                    elif error.status != HTTPStatus.NOT_FOUND:
                        raise
        if len(found) == 1:
            return found[0]
        if found:
            raise Refused(
                f"{target} could be {format_list([*map(str, found)], last='or')}: {_MAP_IT}"
            )
        places = format_list([home] if home else namespaces, last="or")
        raise forbidden or Refused(f"no Deployment or StatefulSet {name} is in {places}: {_MAP_IT}")

    async def _change(self, action: Action, state: TargetState, key: str, *, dry_run: bool) -> str:
        # Whatever fails before the patch has changed nothing.
        failure = None if dry_run else Refused
        for _ in range(ATTEMPTS):
            reading = await self.look(action.target, failure)
            workload = reading.workload
            if _marked(workload, APPLIED, key):
                return f"{workload}: already applied"
            if _marked(workload, CANCELLED, key):
                raise Refused("it came too late, and was called off")
            reading.expect(state)
            path, value, said = self._edit(action, reading)
            with translate_read_errors(failure):
                doubts = await self._check_controllers(action, reading)
            patch = [*_marking(workload, APPLIED, key), {"op": "add", "path": path, "value": value}]
            try:
                patched = await self._cluster.patch(workload.path, patch, dry_run=dry_run)
            except RequestFailed as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise write_error_for(error) from None
                continue
            if not dry_run:
                await self._hand_back(action, Workload(workload.kind, patched))
            return ". ".join([f"{self.describe(workload)}: {said}", *(doubts if dry_run else ())])
        raise Refused(f"{workload} keeps changing: try again in a moment")

    async def _hand_back(self, action: Action, workload: Workload) -> None:
        """Give up the fields that a fix wrote. The fix stands anyway, and `pending` tries again."""
        if action.verb == "restart":  # No release sets its annotation.
            return
        for _ in range(ATTEMPTS):
            if not (entries := fields_handed_back(workload)):
                return
            version = workload.body["metadata"]["resourceVersion"]
            patch = {"metadata": {"resourceVersion": version, "managedFields": entries}}
            with suppress(RequestFailed):
                await self._cluster.patch(workload.path, patch, "merge")
                return
            try:
                workload = Workload(workload.kind, await self._cluster.get(workload.path))
            except RequestFailed:
                return

    def _edit(self, action: Action, reading: WorkloadReading) -> tuple[str, object, str]:
        """Return the field to set, its value, and that in words."""
        workload, to = reading.workload, action.parameters.get("to", "")
        if workload.spec.get("paused"):
            resume = f"kubectl rollout resume {workload.kubectl}"
            raise Refused(f"{workload} is paused, so nothing would roll out: first run `{resume}`")
        if action.verb == "scale":
            if not (to.isascii() and to.isdecimal() and len(to) < 7):
                raise Refused("scale needs a whole number as its parameter `to`")
            if int(to) == workload.replicas:
                raise Refused(f"{workload} already has {count(int(to), 'replica')}")
            return "/spec/replicas", int(to), f"{workload.replicas} → {count(int(to), 'replica')}"
        if action.verb not in ("rollback", "restart"):
            raise Refused(f"Kubernetes can do rollback, restart and scale, but not {action.verb}")
        reading.expect_pods()
        partition = workload.spec.get("updateStrategy", {}).get("rollingUpdate", {})
        if workload.updates_by_hand or partition.get("partition"):
            raise Refused(
                f"{workload} does not update all its pods by itself (OnDelete, or a partition): "
                "make the change by hand, and delete its pods one at a time"
            )
        template = workload.spec["template"]
        if action.verb == "restart":
            notes = template["metadata"].get("annotations") or {}
            notes = notes | {RESTARTED_AT: self._clock().isoformat()}
            said = f"restart {count(workload.replicas, 'pod')}{_stuck_pods(workload)}"
            return "/spec/template/metadata/annotations", notes, said
        earlier = reading.earlier(to)
        running = reading.history.releases[-1].source
        if why := why_code_stays(running, earlier):
            raise Refused(why)
        others = differences(running.template, earlier.template) + [
            f"{new['name']} image"
            for new in containers_of(earlier.template)
            for old in containers_of(running.template)
            if old["name"] == new["name"] and new["image"] not in (old["image"], earlier.image)
        ]
        said = f"{reading.state.value} → {to} (revision {earlier.number})"
        said += f", which also restores {format_list(others)}" if others else ""
        return "/spec/template", earlier.template, said + _stuck_pods(workload)

    async def _check_controllers(self, action: Action, reading: WorkloadReading) -> list[str]:
        """Refuse what a controller would undo, and return what could not be checked."""
        # An autoscaler leaves a workload with no replicas alone, until someone gives it one.
        if action.verb == "scale" and reading.autoscaler and reading.workload.replicas:
            raise Refused(
                f"the autoscaler {reading.autoscaler} sets the replicas of {reading.workload} "
                "and would revert this: change its minReplicas or maxReplicas instead"
            )
        workload = reading.workload
        found = [await canary_controller(self._cluster, workload)]
        # A restart only adds an annotation that Git does not hold, so a sync leaves it be.
        if action.verb != "restart" and action.target.name not in self._options.despite_gitops:
            found.append(await reverter(self._cluster, workload, self._options.argocd_namespace))
        if why := next((one.words for one in found if one and one.certain), None):
            raise Refused(why)
        return [one.words for one in found if one]


def _stuck_pods(workload: Workload) -> str:
    waits = workload.kind == "StatefulSet" and workload.spec["podManagementPolicy"] != "Parallel"
    unready = workload.status.get("readyReplicas", 0) < workload.status.get("replicas", 0)
    return "; a pod that stays unready holds it up until you delete it" if waits and unready else ""


def _marked(workload: Workload, annotation: str, key: str) -> bool:
    return digest(key) in workload.annotations.get(annotation, "").split()


def _marking(workload: Workload, annotation: str, key: str) -> list[JsonObject]:
    """Return a patch that notes the key, and is refused with 409 if anything was written since."""
    keys = [*workload.annotations.get(annotation, "").split(), digest(key)][-KEYS_KEPT:]
    version = workload.body["metadata"]["resourceVersion"]
    notes = workload.annotations | {annotation: " ".join(keys)}
    return [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/metadata/annotations", "value": notes},
    ]
