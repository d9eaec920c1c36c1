"""A case's objects, indexed: which workload owns each pod, and which each Service selects."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from graph.ranking.kubernetes import weights as k
from graph.records.diagnosis import KubernetesObject
from graph.records.manifests import DEFAULT_CONTAINER, REVISION, Fields

NAME_LABELS = (
    "app.kubernetes.io/component",
    "app.kubernetes.io/name",
    "app",
    "service",
    "k8s-app",
    "name",
)
_CONTROLLERS = ("Deployment", "StatefulSet", "DaemonSet", "Rollout")
_FINITE = ("Job", "CronJob", "Workflow", "TaskRun", "Node")
"""Owners whose pods are no service's: they run to an end, or are the control plane's."""
_SIDECAR = re.compile(r"proxy|envoy|sidecar|agent|exporter|fluent|otel")


class ClusterEvent(NamedTuple):
    reason: str
    message: str
    first: float | None
    last: float | None
    container: str


class TemplateRevision(NamedTuple):
    """A ReplicaSet or a ControllerRevision."""

    body: Fields
    number: int
    template: Fields


@dataclass(eq=False)
class Controller:
    """A workload. Its `body` is empty if only its pods or ReplicaSets were listed."""

    kind: str
    namespace: str
    name: str
    body: Fields = field(default_factory=Fields)
    pods: list[Fields] = field(default_factory=list)
    revisions: list[TemplateRevision] = field(default_factory=list)
    """Oldest first."""
    pods_listed: bool = False

    @cached_property
    def template(self) -> Fields:
        known = (*(one.template for one in self.revisions[-1:]), *self.pods[:1])
        return self.body.part("spec", "template") or next(iter(known), Fields())

    @cached_property
    def labels(self) -> dict[str, str]:
        return self.template.labels("metadata", "labels")

    @cached_property
    def live(self) -> list[Fields]:
        """The pods that are neither finished nor being deleted."""
        return [
            pod
            for pod in self.pods
            if pod.text("status", "phase") not in ("Succeeded", "Failed")
            if not pod.get("metadata", "deletionTimestamp")
        ]

    @cached_property
    def wanted(self) -> int:
        if self.kind == "DaemonSet":
            return self.body.number("status", "desiredNumberScheduled", default=len(self.live))
        if self.body:
            return self.body.number("spec", "replicas", default=1)
        return max(len(self.live), 1 if self.pods else 0)

    @cached_property
    def ready(self) -> int:
        if self.pods:
            return sum(map(is_ready, self.live))
        if not self.body.get("status"):
            return 0 if self.pods_listed else self.wanted  # A manifest says nothing of what runs.
        status = self.body.part("status")
        return max(map(status.number, ("readyReplicas", "availableReplicas", "numberReady")))

    def runs(self, pod: Fields, revision: TemplateRevision) -> bool:
        """Tell whether a pod was made from a revision."""
        name = revision.body.name
        stamp = pod.text("metadata", "labels", "controller-revision-hash")
        return name.endswith(stamp) if stamp else pod.name.startswith(f"{name}-"[:58])

    def is_selected_by(self, selector: Mapping[str, str]) -> bool:
        labels = (self.labels, *(pod.labels("metadata", "labels") for pod in self.live))
        return any(selector.items() <= each.items() for each in labels)


class Cluster:
    def __init__(self, objects: Sequence[KubernetesObject]) -> None:
        self._kinds: defaultdict[str, list[Fields]] = defaultdict(list)
        for one in map(Fields, objects):
            if (kind := one.kind) == "Event" or one.name:
                self._kinds[kind].append(one)
        self.nodes = {node.name: node for node in self._kinds["Node"]}
        self.services = self._by_name("Service")
        self.claims = self._by_name("PersistentVolumeClaim")
        self.quotas = self._kinds["ResourceQuota"]
        self.with_services = {namespace for namespace, _ in self.services}
        """The namespaces whose Services were listed. Elsewhere, none can be called missing."""
        self.with_deployments = {one.namespace for one in self._kinds["Deployment"]}
        self._controllers = {
            (kind, one.namespace, one.name): Controller(kind, one.namespace, one.name, one)
            for kind in _CONTROLLERS
            for one in self._kinds[kind]
        }
        self._adopt()
        self.with_pods = {one.namespace for one in self._controllers.values() if one.pods}
        self.workloads = [self._controllers[key] for key in sorted(self._controllers)]
        for workload in self.workloads:
            workload.pods_listed = workload.namespace in self.with_pods

    def events_of(self, one: Fields, *reasons: str) -> list[ClusterEvent]:
        """Return an object's Events, oldest first, without those of an earlier one of its name."""
        key = one.kind, "" if one.kind == "Node" else one.namespace, one.name
        return [
            event
            for event in self._events.get(key, ())
            if not reasons or event.reason in reasons
            if not (event.last and one.created) or event.last >= one.created - 1
        ]

    def endpoints_of(self, service: Fields) -> Sequence[Fields]:
        """Return a Service's Endpoints and EndpointSlices."""
        return self._endpoints.get((service.namespace, service.name), ())

    @cached_property
    def selected(self) -> Mapping[tuple[str, str], Sequence[Controller]]:
        """The workloads that each Service with a selector selects."""
        labelled = defaultdict(list)
        for workload in self.workloads:
            pods = (pod.labels("metadata", "labels").items() for pod in workload.live)
            for pair in set(workload.labels.items()).union(*pods):
                labelled[workload.namespace, pair].append(workload)
        found = {}
        for key, service in self.services.items():
            selector = service.labels("spec", "selector")
            if selector and service.text("spec", "type") != "ExternalName":
                fewest = min((labelled[key[0], pair] for pair in selector.items()), key=len)
                found[key] = [one for one in fewest if one.is_selected_by(selector)]
        return found

    @cached_property
    def meant(self) -> Mapping[tuple[str, str], Controller]:
        """For a Service that selects nothing that runs, the workload that it seems meant for."""
        taken = {one for selected in self.selected.values() for one in selected}
        running = defaultdict(list)
        for workload in self.workloads:
            if workload.wanted:
                running[workload.namespace].append(workload)
        found = {}
        for key, selected in self.selected.items():
            if any(one.wanted for one in selected):
                continue
            fits = [(_fit(self.services[key], one, one in taken), one) for one in running[key[0]]]
            best = max((fit for fit, _ in fits), default=0)
            likeliest = [one for fit, one in fits if fit == best]
            if best > len(selected) * 2 and len(likeliest) == 1:
                found[key] = likeliest[0]
        return found

    @cached_property
    def latest(self) -> float | None:
        """The last time that any object states, which is about when they were listed."""
        return max(filter(None, self._times()), default=None)

    @cached_property
    def has_heartbeat(self) -> bool:
        ready = (node.condition("Ready") for node in self.nodes.values())
        return any(one.text("status") == "True" and one.time("lastHeartbeatTime") for one in ready)

    @cached_property
    def has_routine_events(self) -> bool:
        """Whether the Events are more than warnings, so that one's absence means something."""
        return any(
            event.reason == "ScalingReplicaSet" for some in self._events.values() for event in some
        )

    def _by_name(self, kind: str) -> dict[tuple[str, str], Fields]:
        return {(one.namespace, one.name): one for one in self._kinds[kind]}

    def _adopt(self) -> None:
        """Give each revision and pod to its workload."""
        sets = {}
        for one in self._kinds["ReplicaSet"]:
            owner = sets[one.namespace, one.name] = self._owner(one) or self._standing_for(one)
            number = one.number("metadata", "annotations", REVISION)
            owner.revisions.append(TemplateRevision(one, number, one.part("spec", "template")))
        for one in self._kinds["ControllerRevision"]:
            if holder := self._owner(one):
                template = one.part("data", "spec", "template")
                holder.revisions.append(TemplateRevision(one, one.number("revision"), template))
        for pod in self._kinds["Pod"]:
            kind, name = _owner_of(pod)
            if kind == "ReplicaSet":
                parent = name.rpartition("-")[0] or name
                workload = sets.get((pod.namespace, name)) or self._named("Deployment", pod, parent)
                workload.pods.append(pod)
            elif kind not in _FINITE and pod.text("spec", "restartPolicy") in ("", "Always"):
                (self._owner(pod) or self._standing_for(pod)).pods.append(pod)
        for workload in self._controllers.values():
            workload.revisions.sort(key=lambda one: (one.number, one.body.created or 0.0))
            workload.pods.sort(key=lambda pod: pod.name)

    def _owner(self, one: Fields) -> Controller | None:
        """Return what controls an object: by its reference, or else by its generated name."""
        kind, name = _owner_of(one)
        if kind:
            return self._named(kind, one, name)
        stems = (one.name.rsplit("-", cuts)[0] for cuts in (1, 2))
        keys = ((kind, one.namespace, stem) for stem in stems for kind in _CONTROLLERS)
        return next((self._controllers[key] for key in keys if key in self._controllers), None)

    def _standing_for(self, one: Fields) -> Controller:
        return self._named(one.kind, one, one.name)

    def _named(self, kind: str, beside: Fields, name: str) -> Controller:
        key = kind, beside.namespace, name
        if key not in self._controllers:
            self._controllers[key] = Controller(*key)
        return self._controllers[key]

    @cached_property
    def _events(self) -> Mapping[tuple[str, str, str], Sequence[ClusterEvent]]:
        found = defaultdict(list)
        for one in self._kinds["Event"]:
            about = one.part("involvedObject") or one.part("regarding")
            namespace = "" if about.kind == "Node" else about.text("namespace") or one.namespace
            found[about.kind, namespace, about.text("name")].append(_event(one, about))
        return {key: sorted(some, key=lambda one: one.last or 0.0) for key, some in found.items()}

    @cached_property
    def _endpoints(self) -> Mapping[tuple[str, str], Sequence[Fields]]:
        found = defaultdict(list)
        for one in (*self._kinds["Endpoints"], *self._kinds["EndpointSlice"]):
            name = one.text("metadata", "labels", "kubernetes.io/service-name") or one.name
            found[one.namespace, name].append(one)
        return dict(found)

    def _times(self) -> Iterator[float | None]:
        yield from (some[-1].last for some in self._events.values())
        yield from (n.condition("Ready").time("lastHeartbeatTime") for n in self.nodes.values())
        yield from (one.created for one in self._kinds["ReplicaSet"])
        for pod in self._kinds["Pod"]:
            yield pod.condition("Ready").time("lastTransitionTime") or pod.created
            for status in pod.parts("status", "containerStatuses"):
                yield status.time("lastState", "terminated", "finishedAt")


def is_ready(pod: Fields) -> bool:
    if stated := pod.condition("Ready"):
        return stated.text("status") == "True"
    containers = pod.parts("status", "containerStatuses")
    return pod.text("status", "phase") == "Running" and all(c.get("ready") for c in containers)


def containers_in(template: Fields) -> list[Fields]:
    """Return the containers of a pod or a template, with those that run first at the end."""
    return [*template.parts("spec", "containers"), *template.parts("spec", "initContainers")]


def main_container(template: Fields, workload: str) -> Fields:
    default = template.text("metadata", "annotations", DEFAULT_CONTAINER)

    def doubt(container: Fields) -> tuple[bool, ...]:
        name = container.text("name")
        return name != default, name != workload, _SIDECAR.search(name) is not None

    return min(template.parts("spec", "containers"), key=doubt, default=Fields())


def last_edit(one: Fields) -> float | None:
    """Return when more than an object's status was last written, if its writers were listed."""
    entries = one.parts("metadata", "managedFields")
    times = (entry.time("time") for entry in entries if entry.text("subresource") != "status")
    return max(filter(None, times), default=None)


def are_alike(one: str, other: str) -> bool:
    """Tell whether one name is the other misspelt, or with a word added."""
    short, long = sorted((one[:100], other[:100]), key=len)
    if long.startswith(f"{short}-") or long.endswith(f"-{short}"):
        return True
    matcher = SequenceMatcher(None, short, long)
    return matcher.quick_ratio() >= k.ALIKE and matcher.ratio() >= k.ALIKE


def _fit(service: Fields, workload: Controller, taken: bool) -> int:
    """Rate how plainly a Service is meant for a workload. `taken` if another Service selects it."""
    names = {workload.name, *(workload.labels.get(key, "") for key in NAME_LABELS)} - {""}
    if service.name == workload.name:
        return 5
    if service.name in names:
        return 2 if taken else 4
    selector = service.labels("spec", "selector")
    if names.intersection(selector.get(key) for key in NAME_LABELS) and not taken:
        return 2 + any(are_alike(service.name, name) for name in names)
    return int(not taken and any(are_alike(service.name, name) for name in names))


def _owner_of(one: Fields) -> tuple[str, str]:
    owners = one.parts("metadata", "ownerReferences")
    owner = min(owners, key=lambda each: not each.get("controller"), default=Fields())
    return owner.kind, owner.text("name")


def _event(one: Fields, about: Fields) -> ClusterEvent:
    """Read an Event of either API."""
    first = one.time("firstTimestamp") or one.time("deprecatedFirstTimestamp")
    first = first or one.time("eventTime") or one.created
    last = one.time("series", "lastObservedTime") or one.time("lastTimestamp")
    last = last or one.time("deprecatedLastTimestamp") or first
    container = about.text("fieldPath").partition("{")[2].removesuffix("}")
    message = one.text("message") or one.text("note")
    return ClusterEvent(one.text("reason"), message, first or last, last, container)
