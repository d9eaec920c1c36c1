"""Rollouts and scalings, read from ReplicaSets, ControllerRevisions and Events."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from graph.ranking import weights as w
from graph.ranking.kubernetes import weights as k
from graph.ranking.kubernetes.cluster import (
    Controller,
    TemplateRevision,
    containers_in,
    last_edit,
    main_container,
)
from graph.ranking.kubernetes.subjects import Subjects
from graph.ranking.kubernetes.templates import tag_in, template_differences
from graph.records.base import digest
from graph.records.diagnosis import Case
from graph.records.manifests import REVISION, SEEN_IN_CLUSTER, Fields
from graph.records.services import Target
from graph.records.signals import Change
from graph.text import format_list

_SCALED = re.compile(
    r"Scaled (up|down) replica set (\S+)(?: from (\d{1,6}))? to (\d{1,6})(?: from (\d{1,6}))?"
)
_ROLLOUT_KINDS = ("deploy", "config", "restart")
_AUTOSCALER = re.compile(r"controller-manager|autoscaler|keda")
_OWN_MANAGER = "firstcause"
_MOST_DIFFERENCES = 6


@dataclass(eq=False)
class Rollout:
    workload: Controller
    old: TemplateRevision
    new: TemplateRevision
    at: float | None

    @cached_property
    def differences(self) -> list[str]:
        return template_differences(self.old.template, self.new.template, self.workload.name)

    @cached_property
    def versions(self) -> tuple[str, str]:
        """What ran before and after. Revisions that share a tag each get a suffix."""
        old, new = (
            tag_in(main_container(one.template, self.workload.name).text("image"))
            for one in (self.old, self.new)
        )
        if old != new:
            return old, new
        return f"{old}+{digest(self.old.body.name)[:6]}", f"{new}+{digest(self.new.body.name)[:6]}"

    @property
    def kind(self) -> Literal["deploy", "config", "restart"]:
        old, new = (
            [container.text("image") for container in containers_in(one.template)]
            for one in (self.old, self.new)
        )
        return "deploy" if old != new else "config" if self.differences else "restart"

    def changed(self, *words: str) -> bool:
        """Tell whether it changed a setting with any of these words in its name."""
        return any(word in difference for difference in self.differences for word in words)


class ScaleDown(NamedTuple):
    at: float | None
    before: int | None


def rollouts_of(subjects: Subjects, workload: Controller) -> list[Rollout]:
    """Return a workload's rollouts, oldest first. Its first revision replaced nothing."""
    runs = sorted(
        (
            (number, one.body.created or 0.0, index)
            for index, one in enumerate(workload.revisions)
            for number in {one.number, *_earlier_numbers(one)}
        ),
    )
    found, seen = [], {index for _, _, index in runs[:1]}
    for position, ((_, _, before), (_, _, index)) in enumerate(pairwise(runs), 2):
        old, new = workload.revisions[before], workload.revisions[index]
        at = new.body.created
        if index in seen or (at and at < (old.body.created or 0.0) and position == len(runs)):
            at = _returned_at(subjects, workload, new) if position == len(runs) else None
        seen.add(index)
        if old is not new and old.template and new.template:
            found.append(Rollout(workload, old, new, at))
    return found


def last_rollout(subjects: Subjects, workload: Controller) -> Rollout | None:
    """Return the rollout that made what a workload is meant to run, unless that is old news."""
    rollouts = rollouts_of(subjects, workload)
    return next((one for one in rollouts[-1:] if not subjects.is_old(one.at)), None)


def scale_down(subjects: Subjects, workload: Controller) -> ScaleDown | None:
    """Return how a workload was scaled down to its present size, if its Events tell."""
    cluster = subjects.cluster
    if workload.kind == "StatefulSet":
        deleted = {
            int(found[1]): event.last
            for event in cluster.events_of(workload.body, "SuccessfulDelete")
            if (found := re.search(r"-(\d{1,6}) in StatefulSet", event.message))
            if int(found[1]) >= workload.wanted
        }
        at = min(filter(None, deleted.values()), default=None)
        return ScaleDown(at, max(deleted) + 1) if deleted else None
    current = [one.body.name for one in workload.revisions[-1:]]
    steps = [
        (event.last, found)
        for event in cluster.events_of(workload.body, "ScalingReplicaSet")
        if (found := _SCALED.search(event.message)) and found[2] in (current or [found[2]])
    ]
    # Within one second, the step that reached the present size was the last.
    steps.sort(key=lambda step: (step[0] or 0.0, int(step[1][4]) == workload.wanted))
    if not steps or (steps[-1][1][1], int(steps[-1][1][4])) != ("down", workload.wanted):
        return None
    at, last = steps[-1]
    before = last[3] or last[5] or (steps[-2][1][4] if len(steps) > 1 else None)
    return ScaleDown(at, int(before) if before else None)


def unreported_changes(subjects: Subjects) -> Iterator[Change]:
    """Yield the rollouts and scale-downs that the objects show and the case's changes lack."""
    if not subjects.same_clock:
        return
    for name, workloads in subjects.workloads.items():
        rollouts = _recent_rollouts(subjects, name)
        told = subjects.changes.get(name, ())
        known = {_rollout_behind(change, rollouts) for change in told}
        for rollout in rollouts:
            if (
                rollout.at
                and rollout not in known
                and not _is_own_fix(rollout.workload, rollout.at)
            ):
                yield _as_change(name, rollout, rollout.at)
        for workload in workloads:
            scaled = scale_down(subjects, workload)
            if not scaled or not scaled.at or _is_own_fix(workload, scaled.at):
                continue
            if workload.wanted and _is_autoscaled(subjects, workload):
                continue  # It does that all day, whenever load falls.
            if not any(c.kind == "scale" and _gap(c, scaled.at) <= k.SAME_ROLLOUT for c in told):
                yield Change(
                    id=digest(SEEN_IN_CLUSTER, workload.namespace, workload.name, scaled.at),
                    kind="scale",
                    target=Target(kind="service", name=name),
                    at=datetime.fromtimestamp(scaled.at, UTC),
                    before=str(scaled.before) if scaled.before else None,
                    after=str(workload.wanted),
                    namespace=workload.namespace,
                    source=SEEN_IN_CLUSTER,
                )


def change_of(subjects: Subjects, rollout: Rollout) -> Change | None:
    """Return the case's record of a rollout."""
    name = subjects.of[rollout.workload]
    rollouts = _recent_rollouts(subjects, name)
    for change in subjects.changes.get(name, ()):
        found = _rollout_behind(change, rollouts)
        if found and (found.workload, found.new, found.at) == (
            rollout.workload,
            rollout.new,
            rollout.at,
        ):
            return change
    return None


def differences(case: Case, change: Change) -> tuple[str, ...]:
    """Say how a change's pods differ from those before it, if it was a rollout."""
    if not case.kubernetes or change.kind not in _ROLLOUT_KINDS or change.target.kind != "service":
        return ()
    rollout = _rollout_behind(change, _recent_rollouts(Subjects(case), change.target.name))
    found = rollout.differences if rollout else []
    if len(found) > _MOST_DIFFERENCES:
        return *found[: _MOST_DIFFERENCES - 1], f"and {len(found) - _MOST_DIFFERENCES + 1} more"
    return tuple(found)


def _recent_rollouts(subjects: Subjects, name: str) -> list[Rollout]:
    return [
        rollout
        for workload in subjects.workloads.get(name, ())
        for rollout in rollouts_of(subjects, workload)
        if workload.wanted and rollout.at and rollout.at >= subjects.alerted - k.ROLLOUTS_KEPT
    ]


def _rollout_behind(change: Change, rollouts: Sequence[Rollout]) -> Rollout | None:
    """Return the rollout that a change reports: by its version, or else the nearest in time."""
    if change.kind not in _ROLLOUT_KINDS:
        return None

    def names(version: str) -> bool:
        ours, theirs = (
            re.sub(r"^.*:|\+.*$", "", v).lstrip("v") for v in (version, change.after or "")
        )
        return bool(theirs) and ours == theirs

    near = [
        (not names(one.versions[1]), _gap(change, one.at), index)
        for index, one in enumerate(rollouts)
        if one.at
        if _gap(change, one.at) <= (k.SAME_VERSION if names(one.versions[1]) else k.SAME_ROLLOUT)
        # A report of the version that it replaced is about an earlier rollout.
        if names(one.versions[1]) or not names(one.versions[0])
    ]
    return rollouts[min(near)[2]] if near else None


def _gap(change: Change, at: float) -> float:
    return abs(change.at.timestamp() - at)


def _as_change(name: str, rollout: Rollout, at: float) -> Change:
    workload, kind = rollout.workload, rollout.kind
    before, after = (None, None) if kind == "restart" else rollout.versions
    return Change(
        id=digest(SEEN_IN_CLUSTER, workload.namespace, rollout.new.body.name, at),
        kind=kind,
        target=Target(kind="service", name=name),
        at=datetime.fromtimestamp(at, UTC),
        before=before,
        after=after,
        summary=format_list(rollout.differences, 2) if kind == "config" else "",
        namespace=workload.namespace,
        source=SEEN_IN_CLUSTER,
    )


def _is_own_fix(workload: Controller, at: float) -> bool:
    writers = workload.body.parts("metadata", "managedFields")
    ours = (one.time("time") for one in writers if one.text("manager") == _OWN_MANAGER)
    return any(edited and abs(edited - at) <= w.ALERT_SLACK for edited in ours)


def _is_autoscaled(subjects: Subjects, workload: Controller) -> bool:
    writers = workload.body.parts("metadata", "managedFields")
    scalers = (one.text("manager") for one in writers if one.text("subresource") == "scale")
    own = {"name": workload.name, "namespace": workload.namespace}
    namesake = Fields({"kind": "HorizontalPodAutoscaler", "metadata": own})
    return any(map(_AUTOSCALER.search, scalers)) or bool(subjects.cluster.events_of(namesake))


def _earlier_numbers(revision: TemplateRevision) -> list[int]:
    history = revision.body.text("metadata", "annotations", f"{REVISION}-history")
    return [int(number) for number in re.findall(r"\d{1,9}", history)]


def _returned_at(
    subjects: Subjects, workload: Controller, revision: TemplateRevision
) -> float | None:
    """Date a rollback. It reuses an old revision, whose own age says nothing of that."""
    left = max(one.body.created or 0.0 for one in workload.revisions)
    scalings = (
        (event.last, _SCALED.search(event.message))
        for event in subjects.cluster.events_of(workload.body, "ScalingReplicaSet")
    )
    raised = [at for at, m in scalings if m and m.group(1, 2) == ("up", revision.body.name)]
    # A rollout that never finished leaves the old pods running, and then no pod is new.
    pods = [pod.created for pod in workload.live if workload.runs(pod, revision)]
    progress = workload.body.condition("Progressing")
    for times in (raised, [*pods, last_edit(revision.body), progress.time("lastUpdateTime")]):
        if later := [at for at in times if at and at > left]:
            return min(later)
    return None
