"""Why one pod is pending, waiting, killed or unready."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graph.ranking import weights as w
from graph.ranking.kubernetes import weights as k
from graph.ranking.kubernetes.cluster import ClusterEvent, containers_in, is_ready
from graph.ranking.kubernetes.rollouts import Rollout
from graph.ranking.kubernetes.subjects import Subjects
from graph.records.diagnosis import Mechanism
from graph.records.manifests import Fields, without_secrets
from graph.text import count, format_list, one_line

_NO_IMAGE = (
    *("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"),
    *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
)
_NO_START = ("CreateContainerError", "RunContainerError", "StartError", "ContainerCannotRun")
_NO_VOLUME = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
_ABOUT_A_CLAIM = re.compile(r"(?i)persistentvolumeclaim|persistent volumes? to bind")
_TOO_LITTLE_MEMORY = re.compile(r"(?i)oom.?kill|memory limit.{0,20}too low|minimum memory limit")
_OUT_OF_MEMORY = re.compile(r"(?i)OutOfMemoryError|out of memory")
_NO_SPACE = re.compile(r"(?i)no space left on device|disk quota exceeded")
_OVER_ITS_STORAGE = re.compile(r"(?i)exceed\w* (?:the |its )?(?:total |local )?(?:ephemeral|limit)")
_EXITS = {126: "its command cannot be run", 127: "its command is not found", 139: "a segfault"}
_SIGNALLED = (137, 143)
_LONGEST_QUOTE = 200


class PodTrouble(NamedTuple):
    mechanism: Mechanism
    text: str
    """It follows "2 pods", so it has no verb that must agree."""
    since: float | None
    passing: bool = False
    """A sound pod may be in this state for a while, or has come out of it."""
    could_be_inherited: bool = False


def trouble_of(subjects: Subjects, pod: Fields, rollout: Rollout | None) -> PodTrouble | None:
    """Say what is wrong with a live pod. `rollout` is the recent one that made it, if any."""
    if not is_ready(pod) or any(
        s.get("lastState") for s in pod.parts("status", "containerStatuses")
    ):
        # Its last words may be quoted, and a case file may not have been redacted.
        pod = Fields(*without_secrets([pod.raw]))
    init, main = (pod.parts("status", f"{s}Statuses") for s in ("initContainer", "container"))
    specs = {spec.text("name"): spec for spec in containers_in(pod)}
    for status in sorted((*init, *main), key=lambda status: bool(status.get("ready"))):
        container = _Container(subjects, pod, specs.get(status.text("name"), Fields()), status)
        if found := container.unable_to_start() or container.killed(rollout):
            whose = "init container" if status in init else "container"
            named = f" ({whose} {status.text('name')})" if len(init) + len(main) > 1 else ""
            head, colon, rest = found.text.partition(": ")
            return found._replace(text=head + named + colon + rest)
    if is_ready(pod):
        return None
    if pod.text("status", "phase") == "Running":
        return _unready(subjects, pod, rollout)
    scheduled = pod.condition("PodScheduled").text("status")
    if scheduled == "False" or not (scheduled or pod.text("spec", "nodeName") or init or main):
        return _unscheduled(subjects, pod)
    return _not_started(subjects, pod, init)


def ended_badly(pod: Fields) -> PodTrouble | None:
    """Say why a kubelet turned a pod away, or evicted it for what the pod itself did."""
    reason, message = pod.text("status", "reason"), pod.text("status", "message")
    if reason == "Evicted" and _OVER_ITS_STORAGE.search(message):
        return PodTrouble("disk_full", f"evicted: {quoted(message)}", ended_at(pod))
    if reason.startswith("OutOf") or reason in ("NodeAffinity", "NodePorts"):
        return PodTrouble("unschedulable", f"refused by the node: {quoted(message)}", pod.created)
    return None


def ended_at(pod: Fields) -> float | None:
    times = (one.time("lastTransitionTime") for one in pod.parts("status", "conditions"))
    return max(filter(None, times), default=pod.created)


def scheduler_said(subjects: Subjects, pod: Fields) -> str:
    events = subjects.cluster.events_of(pod, "FailedScheduling")
    said = pod.condition("PodScheduled").text("message") or (events[-1].message if events else "")
    return re.split(r"[.,]? (?:no new claims to deallocate|preemption:)", said)[0]


def quoted(message: str) -> str:
    return one_line(message, _LONGEST_QUOTE).rstrip(".")


class _Container:
    def __init__(self, subjects: Subjects, pod: Fields, spec: Fields, status: Fields) -> None:
        self._subjects, self._pod, self._spec, self._status = subjects, pod, spec, status
        self._waiting = status.text("state", "waiting", "reason")
        self._ended = status.part("state", "terminated") or status.part("lastState", "terminated")
        self._restarts = status.number("restartCount")

    def unable_to_start(self) -> PodTrouble | None:
        said = self._status.text("state", "waiting", "message")
        since = _unready_since(self._pod)
        if self._waiting in _NO_IMAGE:
            image = self._spec.text("image") or self._status.text("image")
            failures = [e.message for e in self._events("Failed") if "pull image" in e.message]
            why = (failures[-1] if failures else said).rpartition(": ")[2]
            why = f": {quoted(why)}" if why and image not in why else ""
            return PodTrouble("image_pull", f"unable to pull {quoted(image)}{why}", since)
        if self._waiting == "CreateContainerConfigError" and "runAsNonRoot" not in said:
            why = quoted(said) or "a Secret, a ConfigMap or one of their keys is missing"
            return PodTrouble("missing_config", f"unable to start: {why}", since)
        reason = self._ended.text("reason") if not self._status.get("state", "running") else ""
        if self._waiting in (*_NO_START, "CreateContainerConfigError") or reason in _NO_START:
            said = self._ended.text("message") or said
            if _TOO_LITTLE_MEMORY.search(said):
                return PodTrouble("out_of_memory", f"unable to start {self._limit()}", since)
            why = re.sub(r"^.*(?:container process|container init): ", "", said[:2000])
            text = f"unable to start: {quoted(why) or reason or self._waiting}"
            return PodTrouble("disk_full" if _NO_SPACE.search(said) else "crash_loop", text, since)
        return None

    def killed(self, rollout: Rollout | None) -> PodTrouble | None:
        code, said = self._ended.number("exitCode"), self._ended.text("message")
        oom = self._ended.text("reason") == "OOMKilled" or _OUT_OF_MEMORY.search(said)
        looping = self._is_looping()
        finished = self._ended.time("finishedAt")
        if not looping and not (oom and finished and self._subjects.is_current(finished)):
            return None
        since = self._loop_start() if looping else finished
        restarts = f", with {count(self._restarts, 'restart')}" if self._restarts else ""
        if oom:
            text = f"killed for memory {self._limit()}{restarts}"
            return PodTrouble("out_of_memory", text, since, passing=not looping)
        if _NO_SPACE.search(said):
            return PodTrouble("disk_full", f"in a crash loop{restarts}: {quoted(said)}", since)
        if probed := self._killed_by_probe(code, rollout):
            probe, why, misdirected = probed
            text = f"killed for failing the {probe} probe{restarts}: {why}"
            return PodTrouble("probe_failing", text, since, could_be_inherited=not misdirected)
        last_words = quoted(said.strip().rpartition("\n")[2]) or _EXITS.get(code)
        exited = f"exit code {code}" if self._ended else None
        text = ": ".join(filter(None, [f"in a crash loop{restarts}", exited, last_words]))
        once = self._restarts < 2 and self._waiting != "CrashLoopBackOff"
        return PodTrouble("crash_loop", text, since, once, code not in (126, 127))

    def _events(self, *reasons: str) -> list[ClusterEvent]:
        events = self._subjects.cluster.events_of(self._pod, *reasons)
        return [one for one in events if one.container in ("", self._status.text("name"))]

    def _limit(self) -> str:
        limit = self._spec.text("resources", "limits", "memory")
        return f"at the limit of {limit}" if limit else "with no limit set"

    @property
    def _lifetime(self) -> float | None:
        started, finished = self._ended.time("startedAt"), self._ended.time("finishedAt")
        return finished - started if started and finished else None

    def _is_looping(self) -> bool:
        """Tell whether it keeps ending. Between two ends it runs, and may even be ready."""
        if self._waiting == "CrashLoopBackOff":
            return True
        ready, finished = self._status.get("ready"), self._ended.time("finishedAt")
        if self._status.get("state", "terminated"):
            done = self._ended.text("reason") == "Completed" or self._ended.get("exitCode") == 0
            return not done or (
                self._restarts > 1 and self._pod.text("status", "phase") == "Running"
            )
        if not self._ended or self._ended.text("reason") == "Unknown":
            return False  # The second is what a node's reboot leaves.
        if finished is None:
            return not ready and self._restarts > 1
        # One that has outlived its last run by far has come through, as after a slow start-up.
        lifetime, running = self._lifetime or 0.0, self._subjects.now - finished
        if lifetime > w.BACK_OFF or running > w.BACK_OFF:
            return False
        if not ready:
            return self._restarts > 0
        running = self._subjects.now - (
            self._status.time("state", "running", "startedAt") or finished
        )
        return self._restarts >= w.CRASHES - 1 and running <= 2 * lifetime + w.SETTLING / 3

    def _loop_start(self) -> float | None:
        """Date a crash loop. Its pod may turn ready at each try, so readiness alone misleads."""
        created, finished = self._pod.created, self._ended.time("finishedAt") or self._subjects.now
        tries, lifetime = self._restarts, min(self._lifetime or 0.0, w.BACK_OFF)
        doubling = [min(k.FIRST_BACK_OFF * 2**n, k.LONGEST_BACK_OFF) for n in range(min(tries, 6))]
        took = sum(doubling) + max(tries - 6, 0) * k.LONGEST_BACK_OFF + (tries + 1) * lifetime
        if tries >= k.MANY_RESTARTS:
            return max(finished - took, created or 0.0)
        times = [e.first - lifetime for e in self._events("BackOff", "Killing") if e.first]
        unready = None if is_ready(self._pod) else _unready_since(self._pod)
        if unready and unready < (self._ended.time("startedAt") or finished):
            times.append(unready)
        lifelong = created and took + w.SETTLING >= k.LIFELONG * (finished - created)
        # Events expire, so they cannot show that a loop of hours is that old.
        if lifelong and (not times or took > k.STALE):
            return created
        return max(min(times), created or 0.0) if times else None

    def _killed_by_probe(self, code: int, rollout: Rollout | None) -> tuple[str, str, bool] | None:
        """Return the probe that ends it, why, and whether the probe itself is wrong."""
        current = [
            e for e in self._events("Killing", "Unhealthy") if self._subjects.is_current(e.last)
        ]
        for probe in ("startup", "liveness"):
            spec = self._spec.part(f"{probe}Probe")
            events = [event for event in current if f"{probe} probe" in event.message.lower()]
            failed = [event.message for event in events if event.reason == "Unhealthy"]
            wrong = _is_misdirected(self._pod, self._spec, probe, failed, rollout)
            signalled = code in _SIGNALLED
            if (
                any(event.reason == "Killing" for event in events)
                or (failed and (signalled or code == 0))
                or (spec and wrong and (signalled or code in (0, 2)))
                or (spec and (signalled or code == 0) and self._ended_on_time(spec))
            ):
                why = _failure(failed[-1]) if failed else f"likely {_target(spec)}, by its timing"
                return probe, why, wrong
        return None

    def _ended_on_time(self, probe: Fields) -> bool:
        """Tell whether it ran for just as long as a probe that never passes would let it."""
        period = probe.number("periodSeconds", default=10)
        least = probe.number("initialDelaySeconds")
        least += period * (probe.number("failureThreshold", default=3) - 1)
        grace = self._pod.number("spec", "terminationGracePeriodSeconds", default=30)
        lifetime = self._lifetime
        return (
            lifetime is not None and least <= lifetime <= least + 2 * period + grace + k.KILL_DELAY
        )


def _unready_since(pod: Fields) -> float | None:
    return pod.condition("Ready").time("lastTransitionTime") or pod.created


def _unready(subjects: Subjects, pod: Fields, rollout: Rollout | None) -> PodTrouble | None:
    unready = {
        s.text("name") for s in pod.parts("status", "containerStatuses") if not s.get("ready")
    }
    specs = [one for one in containers_in(pod) if one.text("name") in unready or not unready]
    spec = next(
        (one for one in specs if one.get("readinessProbe") or one.get("startupProbe")), Fields()
    )
    failed = [event.message for event in subjects.cluster.events_of(pod, "Unhealthy")]
    probe = (
        "startup" if spec.get("startupProbe") and not spec.get("readinessProbe") else "readiness"
    )
    failed = [one for one in failed if probe in one.lower()] or failed
    since = _unready_since(pod)
    wrong = _is_misdirected(pod, spec, probe, failed, rollout)
    allowed = w.SETTLING + sum(
        spec.number(each, "initialDelaySeconds") for each in ("readinessProbe", "startupProbe")
    )
    allowed += spec.number("startupProbe", "failureThreshold") * spec.number(
        "startupProbe", "periodSeconds", default=10
    )
    starting = since is not None and subjects.now - since < allowed and not wrong
    why = _failure(failed[-1]) if failed else _target(spec.part(f"{probe}Probe"))
    text = f"failing the {probe} probe: {why}" if spec or failed else "running, but not ready"
    return PodTrouble("probe_failing", text, since, starting, could_be_inherited=not wrong)


def _is_misdirected(
    pod: Fields, container: Fields, probe: str, failed: Sequence[str], rollout: Rollout | None
) -> bool:
    """Tell whether a probe asks the wrong thing, so that no dependency can be why it fails."""
    if rollout and rollout.changed(
        f"{probe} probe path", f"{probe} probe port", f"{probe} probe exec"
    ):
        return True
    spec = container.part(f"{probe}Probe")
    port = next(
        filter(None, (spec.text(how, "port") for how in ("httpGet", "tcpSocket", "grpc"))), ""
    )
    ports = [one for each in containers_in(pod) for one in each.parts("ports")]
    declared = {one.text(key) for one in ports for key in ("name", "containerPort")}
    refused = all("statuscode" not in one for one in failed)
    if port and ports and port not in declared and refused and rollout and rollout.changed("port"):
        return True
    return any(re.search(r"statuscode: 40[45]|executable file not found", one) for one in failed)


def _failure(message: str) -> str:
    return quoted(message.partition(": ")[2] or message)


def _target(probe: Fields) -> str:
    if asked := probe.part("httpGet"):
        return f"GET {quoted(asked.text('path') or '/')} on port {asked.text('port')}"
    port = probe.text("tcpSocket", "port") or probe.text("grpc", "port")
    return f"port {port}" if port else "its command"


def _unscheduled(subjects: Subjects, pod: Fields) -> PodTrouble:
    said, since = scheduler_said(subjects, pod), pod.created
    young = since is not None and subjects.now - since < w.SETTLING
    claims = list(_unbound_claims(subjects, pod))
    if _ABOUT_A_CLAIM.search(said) or (claims and not said):
        why = claims[0] if claims else quoted(said)
        return PodTrouble("missing_config", f"pending without a volume: {why}", since, young)
    if said:
        return PodTrouble("unschedulable", f"pending with no node: {quoted(said)}", since, young)
    scheduler = pod.text("spec", "schedulerName")
    why = (
        ""
        if scheduler in ("", "default-scheduler")
        else f": it waits for the scheduler {scheduler}"
    )
    return PodTrouble("unschedulable", f"pending with no node{why}", since, young)


def _not_started(subjects: Subjects, pod: Fields, init: Sequence[Fields]) -> PodTrouble | None:
    """Say why a pod that has a node has no container running."""
    cluster, since = subjects.cluster, pod.created
    young = since is not None and subjects.now - since < w.SETTLING
    if running := [
        one.text("name") for one in init if one.get("state", "running") and not one.get("ready")
    ]:
        text = f"stuck in the init container {running[-1]}"
        return PodTrouble("crash_loop", text, since, young, could_be_inherited=True)
    if events := cluster.events_of(pod, *_NO_VOLUME):
        # The kubelet's summary of all that timed out says less than the first failure does.
        said = min(events, key=lambda event: "timed out" in event.message).message
        gone = "not found" in said or "non-existent" in said
        return PodTrouble(
            "missing_config", f"unable to mount: {quoted(said)}", since, young and not gone
        )
    if events := cluster.events_of(pod, "FailedCreatePodSandBox", "NetworkNotReady"):
        said = events[-1].message
        if _TOO_LITTLE_MEMORY.search(said):
            return PodTrouble("out_of_memory", "unable to start within the memory limit", since)
        return PodTrouble("unavailable", f"unable to start: {quoted(said)}", since, young)
    node = pod.text("spec", "nodeName")
    if cluster.nodes and node and node not in cluster.nodes:
        return PodTrouble("unschedulable", f"bound to {node}, which is no node", since, young)
    if claims := list(_unbound_claims(subjects, pod)):
        return PodTrouble("missing_config", f"waiting for a volume: {claims[0]}", since, young)
    if not young and (mounts := list(_mounted(pod))) and not cluster.events_of(pod, "Pulling"):
        text = f"never started, likely for want of {format_list(mounts, 3, 'or')}"
        return PodTrouble("missing_config", text, since)
    return PodTrouble("unavailable", "not started", since, young)


def _unbound_claims(subjects: Subjects, pod: Fields) -> Iterator[str]:
    for volume in pod.parts("spec", "volumes"):
        claim = subjects.cluster.claims.get(
            (pod.namespace, volume.text("persistentVolumeClaim", "claimName"))
        )
        if claim and claim.text("status", "phase") in ("Pending", "Lost"):
            events = subjects.cluster.events_of(
                claim, "ProvisioningFailed", "FailedBinding", "ClaimLost"
            )
            wanted = claim.text("spec", "storageClassName")
            why = quoted(events[-1].message) if events else wanted and f"storage class {wanted}"
            yield f"the claim {claim.name} is not bound" + (f" ({why})" if why else "")


def _mounted(pod: Fields) -> Iterator[str]:
    """Name the volumes without which a pod cannot start."""
    for volume in pod.parts("spec", "volumes"):
        for kind, source, key in (
            ("Secret", "secret", "secretName"),
            ("ConfigMap", "configMap", "name"),
            ("claim", "persistentVolumeClaim", "claimName"),
            ("host path", "hostPath", "path"),
        ):
            if volume.text(source, key) and not volume.get(source, "optional"):
                yield f"the {kind} {volume.text(source, key)}"
