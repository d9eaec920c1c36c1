"""The Kubernetes faults that are staged, and the harmless things that happen around them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

from demo.bench.staged.control_plane import Manifest
from demo.bench.staged.kubelet import Ailment, Kubelet
from demo.bench.staged.scene import Phase, Scene, http_probe, resources
from graph.records.diagnosis import Mechanism

_ROLLED_BACK = ("crash_loop", "image_pull", "probe_failing", "missing_config", "out_of_memory")
_REFUSED = 'Get "http://{ip}:8081/ready": dial tcp {ip}:8081: connect: connection refused'
_TIMED_OUT = (
    'Get "http://{ip}:{port}/healthz": context deadline exceeded '
    "(Client.Timeout exceeded while awaiting headers)"
)
_STATUS = "HTTP probe failed with statuscode: "
_OOM = Ailment(exit=(137, "OOMKilled", ""), lives=25)


@dataclass(frozen=True)
class ClusterFault:
    story: str
    shows: str
    """Text that the case's objects must hold once it is staged."""
    plan: Callable[[Scene], object]
    on: Literal["service", "caller", "datastore"] = "service"
    """A `caller` is a service with a dependency."""
    also: tuple[Mechanism, ...] = ()
    """Other mechanisms that describe it as well."""


def plan(seed: int) -> list[tuple[Scene, Mechanism | None, ClusterFault]]:
    """Plan every fault once, each in a system of its own."""
    faults = [(mechanism, fault) for mechanism, found in FAULTS.items() for fault in found]
    Random(seed).shuffle(faults)
    planned = []
    for number, (mechanism, fault) in enumerate(faults):
        s = Scene(f"cluster-{seed}-{number:03}", Random(f"cluster {seed} {number}"), number)
        if fault.on == "datastore":
            s.target = s.rng.choice(list(s.system.stores))
        elif fault.on == "caller":
            s.target = s.rng.choice([n for n in s.system.services[1:] if s.system.callees(n)])
        _chronic(s)
        fault.plan(s)
        _nearby(s, mechanism)
        planned.append((s, mechanism, fault))
    return planned


def playbook_for(s: Scene, mechanism: Mechanism | None) -> str | None:
    """Return the playbook that treats the fault, or None where only manual steps do."""
    if s.rolled and mechanism in _ROLLED_BACK:
        return "rollback"
    if s.target in s.system.stores:
        return None
    return {"out_of_memory": "restart", "unavailable": "scale"}.get(mechanism or "")


def _chronic(s: Scene) -> None:
    """Break things hours before, in ways that trouble no user."""
    rng, then = s.rng, Phase.CHRONIC
    others = [name for name in s.system.services if name != s.target]
    kinds = ("crashing", "pending", "idle", "stuck", "killed", "dangling")
    for kind in rng.sample(kinds, rng.choice((0, 1, 1, 2, 2))):
        if kind in kinds[:3]:  # A workload that the front end does not need, or does without.
            s.add(name := s.system.spare.pop())
            needed = rng.random() < 0.4
            s.system.edges.append((rng.choice(others), name) if needed else (name, s.target))
        else:
            name = others.pop(rng.randrange(len(others)))
        if kind == "crashing":
            s.afflict(rng.choice((_exits(1), _OOM)), name=name, phase=then)
        elif kind == "pending":
            s.pod(name)["containers"][0]["resources"] = resources(memory="900Gi")
        elif kind == "idle":
            s.edit(name, then, replicas=0)
        elif kind == "stuck":  # Its old pods go on serving.
            s.afflict(_unpulled("not found"), "new", name, then)
            s.release(name, then)
        elif kind == "killed":
            s.afflict(replace(_OOM, once=True), "old", name, then)
        else:
            tracing = {"name": "TRACING_ENDPOINT", "value": "http://zipkin:9411/api/v2/spans"}
            s.pod(name)["containers"][0]["env"].append(tracing)
        s.notes.append(f"{name} long {kind}")
    if s.target in s.system.services and rng.random() < 0.3:
        s.release(s.target, then)
        s.notes.append("its own last good release was hours before")


def _nearby(s: Scene, mechanism: Mechanism | None) -> None:
    """Add harmless rollouts near the onset, and callers that fail their probes for the target."""
    rng = s.rng
    well = [n for n in s.system.services if n != s.target and f"{n} long stuck" not in s.notes]
    blameless = mechanism in ("unavailable", "routing", "node", None) and not s.rolled
    own = [s.target] * (blameless and s.target in s.system.services)
    for phase, names, chance in ((Phase.BEFORE, well + own, 0.7), (Phase.AFTER, well, 0.25)):
        if rng.random() < chance and not (s.frozen and phase == Phase.AFTER):
            name = rng.choice(names)
            tuned: Manifest = {"env": [{"name": "CACHE_SECONDS", "value": str(phase * 30)}]}
            s.release(name, phase, rng.choice(({}, tuned, {"resources": resources("150m", "2Gi")})))
            s.notes.append(f"harmless rollout of {name} {phase.name.lower()} the onset")
    name, delay = s.target, 0
    while mechanism and s.outage and rng.random() < 0.5:
        if not (callers := [caller for caller in s.system.callers(name) if caller in well]):
            break
        name, delay = rng.choice(callers), delay + rng.randint(25, 45)
        ailment = rng.choice((*[_unready(_STATUS + "503")] * 3, _killed("Liveness"), _exits(1)))
        s.afflict(replace(ailment, delay=delay), name=name)
        s.notes.append(f"{name} {'restarts' if ailment.exit else 'goes unready'} as a victim")


def _exits(code: int, message: str = "") -> Ailment:
    return Ailment(exit=(code, "Error" if code else "Completed", message))


def _unstartable(why: str) -> Ailment:
    message = (
        "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
        f"runc create failed: unable to start container process: {why}: unknown"
    )
    return Ailment(exit=(128, "StartError", message), events=(("Failed", f"Error: {message}"),))


def _unpulled(why: str, reason: str = "ImagePullBackOff") -> Ailment:
    error = f'failed to pull and unpack image "{{image}}": {why}'
    backing_off = 'Back-off pulling image "{image}"'
    events = (
        ("Pulling", 'Pulling image "{image}"'),
        ("Failed", f'Failed to pull image "{{image}}": {error}'),
        ("Failed", "Error: ErrImagePull"),
        ("BackOff", backing_off),
        ("Failed", "Error: ImagePullBackOff"),
    )
    return Ailment((reason, error if reason == "ErrImagePull" else backing_off), events=events)


def _waits(reason: str, message: str, event: str = "Failed") -> Ailment:
    said = f"Error: {message}" if event == "Failed" else message
    return Ailment((reason, message), events=((event, said),))


def _unconfigured(message: str) -> Ailment:
    return _waits("CreateContainerConfigError", message)


def _unmounted(why: str) -> Ailment:
    event = ("FailedMount", f'MountVolume.SetUp failed for volume "settings" : {why}')
    return Ailment(("ContainerCreating", ""), events=(event,))


def _unready(why: str) -> Ailment:
    return Ailment(events=(("Unhealthy", f"Readiness probe failed: {why}"),))


def _killed(probe: str, why: str = _STATUS + "503", code: int = 137) -> Ailment:
    killing = f"Container {{container}} failed {probe.lower()} probe, will be restarted"
    events = (("Unhealthy", f"{probe} probe failed: {why}"), ("Killing", killing))
    return Ailment(exit=(code, "Error", ""), events=events, lives=35)


def _init(s: Scene, ailment: Ailment) -> None:
    init = {"name": "migrate", "image": s.image("migrations"), "resources": resources()}
    s.roll(replace(ailment, container="init"), {"initContainers": [init]})


def _sidecar_crash(s: Scene) -> None:
    s.add_sidecar(s.target)
    proxy = {"name": "proxy", "image": "envoyproxy/envoy:v1.33.0"}
    s.roll(replace(_exits(1), container="sidecar"), {"containers": [proxy]})
    s.deploys = [one for one in s.deploys if one[0] != Phase.FAULT]  # Its own image is the same.


def _from(kind: str, name: str, key: str) -> list[Manifest]:
    return [{"name": key.upper(), "valueFrom": {f"{kind}KeyRef": {"name": name, "key": key}}}]


def _mount(s: Scene, ailment: Ailment | None, rollout: bool = True, **source: object) -> None:
    volumes = [{"name": "settings", **source}]
    mounts = [{"name": "settings", "mountPath": "/etc/app"}]
    if rollout:
        s.roll(ailment, {"volumes": volumes}, volumeMounts=mounts)
    else:
        s.pod()["volumes"], s.pod()["containers"][0]["volumeMounts"] = volumes, mounts
        s.replace_pods(ailment)


def _secret_deleted(s: Scene) -> None:
    s.pod()["containers"][0]["env"] += _from("secret", f"{s.target}-keys", "token")
    s.replace_pods(_unconfigured(f'secret "{s.target}-keys" not found'))


def _claim_lost(s: Scene) -> None:
    s.delete(Phase.FAULT, s.path("PersistentVolumeClaim", f"data-{s.target}-0"))
    s.replace_pods()


def _evictions(s: Scene, message: str) -> None:
    s.lag, s.outage = s.rng.randint(200, 300), False
    s.pod()["containers"][0]["resources"]["limits"]["ephemeral-storage"] = "1Gi"
    s.pod()["volumes"] = [{"name": "scratch", "emptyDir": {"sizeLimit": "500Mi"}}]
    for phase in (Phase.FAULT, Phase.AFTER):
        s.afflict(Ailment(evicted=message), "old", phase=phase)


def _requires(key: str, value: str) -> Manifest:
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def _nodes_edited(s: Scene, **body: object) -> None:
    s.own_nodes()
    s.frozen = True
    for node in s.nodes:
        s.patch(Phase.ARM, f"/api/v1/nodes/{node}", **body)
    s.replace_pods()


def _under(s: Scene, kind: str, spec: Manifest, **container: Manifest) -> None:
    """Set a namespace's rule long before a rollout that breaks it, or else just before pods go."""
    s.create(Phase.CHRONIC if container else Phase.ARM, kind, "defaults", spec=spec)
    s.frozen = not container
    if container:
        s.roll(None, None, None, **container)
    else:
        s.replace_pods()


def _pod_security(s: Scene, level: str) -> None:
    metadata = {"labels": {"pod-security.kubernetes.io/enforce": level}}
    s.frozen = level == "restricted"
    phase = Phase.ARM if s.frozen else Phase.CHRONIC
    s.patch(phase, f"/api/v1/namespaces/{s.namespace}", metadata=metadata)
    if s.frozen:
        s.replace_pods()
    else:
        s.roll(securityContext={"capabilities": {"add": ["NET_ADMIN"]}})


def _account_deleted(s: Scene) -> None:
    s.pod()["serviceAccountName"] = s.target
    s.delete(Phase.ARM, s.path("ServiceAccount", s.target))
    s.replace_pods()


def _policy(s: Scene) -> None:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    check = {"expression": "'owner' in object.metadata.labels", "message": "pods need an owner"}
    match = {"resourceRules": [rule | {"resources": ["pods"]}]}
    name, here = f"owners-{s.namespace}", {"kubernetes.io/metadata.name": s.namespace}
    policy = {"matchConstraints": match, "validations": [check]}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    scope = {"matchResources": {"namespaceSelector": {"matchLabels": here}}}
    s.create(Phase.BEFORE, "ValidatingAdmissionPolicy", name, spec=policy)
    s.create(Phase.ARM, "ValidatingAdmissionPolicyBinding", name, spec=binding | scope)
    s.frozen = True
    s.replace_pods()


def _service_edited(s: Scene, **spec: object) -> None:
    s.steps[Phase.FAULT].append(lambda k: k.api.patch(s.path("Service", s.target), {"spec": spec}))


def _ports(s: Scene, port: int = 0, target: int | str = 0) -> None:
    own = s.ports[s.target]
    _service_edited(s, ports=[{"name": "main", "port": port or own, "targetPort": target or own}])


def _relabelled(s: Scene) -> None:
    s.workloads[s.target]["spec"]["template"]["metadata"]["labels"]["tier"] = "backend"
    s.services[s.target]["spec"]["selector"] = {s.label: s.target, "tier": "backend"}
    s.roll(labels={"tier": "internal"})


def _port_renamed(s: Scene) -> None:
    s.services[s.target]["spec"]["ports"][0]["targetPort"] = "main"
    s.roll(ports=[{"name": "web", "containerPort": s.ports[s.target]}])


def _misaddressed(s: Scene, host: str = "{}", port: int = 0, unready: bool = False) -> None:
    callee = s.system.callees(s.target)[0]
    wrong = s.address(callee, host.format(callee), port)
    s.roll(_unready(_STATUS + "503") if unready else None, env=[wrong])


def _on_node(s: Scene, strike: Callable[[Kubelet, str], object], lasting: bool = False) -> None:
    """Strike the node that runs the target. Unless that is lasting, alert before pods move."""
    s.own_nodes()
    s.frozen, s.workloads[s.target]["spec"]["replicas"] = True, 1
    s.lag = s.rng.randint(600, 1000) if lasting else s.rng.randint(150, 220)

    def step(kubelet: Kubelet) -> None:
        s.place = node = kubelet.pods_of(s.namespace, s.target)[0]["spec"]["nodeName"]
        strike(kubelet, node)

    s.steps[Phase.FAULT].append(step)


def _node_lost(s: Scene, lasting: bool = False) -> None:
    def is_marked(kubelet: Kubelet) -> bool:
        taints = kubelet.api.get(f"/api/v1/nodes/{s.place}")["spec"].get("taints", ())
        return any(taint["effect"] == "NoExecute" for taint in taints)

    def evict(kubelet: Kubelet) -> None:
        """Delete its pods, as the control plane does once they have tolerated it for 5 minutes."""
        kubelet.api.call("DELETE", f"{s.path('Pod')}?fieldSelector=spec.nodeName%3D{s.place}")

    _on_node(s, lambda kubelet, node: kubelet.alive.remove(node), lasting)
    s.awaited.append(is_marked)
    s.steps[Phase.AFTER] += [evict] * lasting


def _node_sick(s: Scene, condition: tuple[str, str, str, str], ailment: Ailment) -> None:
    def strike(kubelet: Kubelet, node: str) -> None:
        kubelet.afflict_node(node, *condition)
        if ailment.evicted:  # Or the replacements would land on it again.
            path = f"/api/v1/nodes/{node}"
            kubelet.api.wait(lambda: kubelet.api.get(path)["spec"].get("taints"), "a node's taint")
        for pod in kubelet.pods_of(s.namespace, node=node):
            kubelet.report(pod, ailment, kubelet.clocks[s.namespace].told(time.time()))

    _on_node(s, strike, lasting="nodeSelector" in s.pod())
    s.outage = not ailment.evicted


def _node_disk(s: Scene) -> None:
    s.pod()["nodeSelector"] = {}
    full = ("KubeletHasDiskPressure", "kubelet has disk pressure", "NodeHasDiskPressure")
    low = "The node was low on resource: ephemeral-storage. Threshold quantity: 2146223340. "
    _node_sick(s, ("DiskPressure", *full), Ailment(evicted=low))
    s.pod()["nodeSelector"]["kubernetes.io/hostname"] = s.nodes[0]


def _node_memory(s: Scene) -> None:
    short = ("KubeletHasInsufficientMemory", "kubelet has insufficient memory available")
    low = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 61204Ki. "
    _node_sick(s, ("MemoryPressure", *short, "NodeHasInsufficientMemory"), Ailment(evicted=low))


def _node_runtime(s: Scene) -> None:
    why = "PLEG is not healthy: pleg was last seen active 3m4.1s ago; threshold is 3m0s"
    _node_sick(s, ("Ready", "KubeletNotReady", why, "NodeNotReady"), _unready(_TIMED_OUT))


_F = ClusterFault
_UNRESOLVED = 'failed to resolve reference "{image}": '
_NEVER = 'Container image "{image}" is not present with pull policy of Never'
_INVALID = (
    'Failed to apply default image tag "{image}": couldn\'t parse image name "{image}": '
    "invalid reference format"
)
_NO_SPACE = "FATAL: could not write to file /data/journal.4411: No space left on device"
_GPU = {"limits": {"example.com/gpu": "1"}}
_HUGE = resources(memory="24Gi")
_CAPPED = {"limits": [{"type": "Container", "max": {"memory": "4Gi"}}]}
_MAINTENANCE = [{"key": "maintenance", "value": "true", "effect": "NoSchedule"}]

# fmt: off
FAULTS: dict[Mechanism | None, tuple[ClusterFault, ...]] = {
    "image_pull": (
        _F("a release's tag was never pushed", "ImagePullBackOff",
           lambda s: s.roll(_unpulled(_UNRESOLVED + "{image}: not found"))),
        _F("a rollout names a registry that it cannot log in to", "pull access denied",
           lambda s: s.roll(_unpulled(_UNRESOLVED + "pull access denied", "ErrImagePull"),
                            image=f"private.example.com/{s.target}:stable")),
        _F("a template leaves the tag unfilled", "InvalidImageName",
           lambda s: s.roll(_waits("InvalidImageName", _INVALID, "InspectFailed"),
                            image=f"cr.example.org/{s.target}:$TAG")),
        _F("a rollout forbids pulling", "ErrImageNeverPull",
           lambda s: s.roll(_waits("ErrImageNeverPull", _NEVER, "ErrImageNeverPull"),
                            imagePullPolicy="Never")),
        _F("a new init container's image is for another platform", "no match for platform",
           lambda s: _init(s, _unpulled("no match for platform in manifest: not found"))),
        _F("the running tag was pruned, and the pods were replaced", "ImagePullBackOff",
           lambda s: s.replace_pods(_unpulled(_UNRESOLVED + "{image}: not found"))),
        _F("the registry limits pulls, and the pod was replaced", "429 Too Many",
           lambda s: s.replace_pods(_unpulled("429 Too Many Requests")), "datastore"),
    ),
    "crash_loop": (
        _F("a release exits as it starts", "BackOff", lambda s: s.roll(_exits(1))),
        _F("a rollout names a command that is not there", "StartError",
           lambda s: s.roll(_unstartable('exec: "serve": executable file not found in $PATH'),
                            command=["serve"])),
        _F("a rollout passes an unknown option", "BackOff",
           lambda s: s.roll(_exits(2, "unknown flag: --workers"), args=["--workers=8"])),
        _F("a new init container fails", "PodInitializing", lambda s: _init(s, _exits(1))),
        _F("a rollout's command ends at once, with success", "BackOff",
           lambda s: s.roll(_exits(0), args=["--version"])),
        _F("a rollout sets a password that it cannot start with", "BackOff",
           lambda s: s.roll(_exits(1), env=[{"name": "DB_PASSWORD", "value": "tr0ub4dor-3"}])),
        _F("a sidecar's upgrade crashes", "container=proxy", _sidecar_crash),
        _F("running pods begin to segfault", "BackOff", lambda s: s.afflict(_exits(139))),
        _F("a datastore aborts on damaged data", "BackOff",
           lambda s: s.afflict(_exits(134)), "datastore"),
    ),
    "probe_failing": (
        _F("a rollout probes a path that is not served", "statuscode: 404",
           lambda s: s.roll(_unready(_STATUS + "404"),
                            readinessProbe=http_probe("/health/ready", s.ports[s.target]))),
        _F("a rollout probes the wrong port", ":8081",
           lambda s: s.roll(_unready(_REFUSED), readinessProbe=http_probe("/ready", 8081))),
        _F("a rollout's liveness probe kills it", "failed liveness",
           lambda s: s.roll(_killed("Liveness", _REFUSED, 143),
                            livenessProbe=http_probe("/ready", 8081))),
        _F("a new startup probe gives it too little time", "failed startup",
           lambda s: s.roll(_killed("Startup", _TIMED_OUT), startupProbe={
               **http_probe("/healthz", s.ports[s.target]), "failureThreshold": 1})),
        _F("a release never becomes ready", "statuscode: 500",
           lambda s: s.roll(_unready(_STATUS + "500"))),
        _F("running pods hang, and are killed for it", "failed liveness",
           lambda s: s.afflict(_killed("Liveness", _TIMED_OUT))),
        _F("a datastore stops answering its probe", "i/o timeout",
           lambda s: s.afflict(_unready("dial tcp {ip}:{port}: i/o timeout")), "datastore"),
    ),
    "missing_config": (
        _F("a rollout needs a Secret that is not there", "CreateContainerConfigError",
           lambda s: s.roll(_unconfigured('secret "signing" not found'),
                            env=_from("secret", "signing", "key"))),
        _F("a rollout needs a ConfigMap that is not there", "CreateContainerConfigError",
           lambda s: s.roll(_unconfigured('configmap "env-v2" not found'),
                            envFrom=[{"configMapRef": {"name": "env-v2"}}])),
        _F("a rollout needs a key that its ConfigMap lacks", "find key",
           lambda s: s.roll(_unconfigured("couldn't find key region in ConfigMap {namespace}/env"),
                            env=_from("configMap", "env", "region"))),
        _F("a rollout mounts a Secret that is not there", "FailedMount",
           lambda s: _mount(s, _unmounted('secret "tls" not found'), secret={"secretName": "tls"})),
        _F("a rollout mounts a claim that is not there", "persistentvolumeclaim",
           lambda s: _mount(s, None, persistentVolumeClaim={"claimName": "uploads"})),
        _F("a Secret was deleted, and the pods were replaced", "-keys", _secret_deleted),
        _F("a mounted ConfigMap was deleted, and the pods were replaced", "FailedMount",
           lambda s: _mount(s, _unmounted('configmap "conf" not found'), rollout=False,
                            configMap={"name": "conf"})),
        _F("a datastore's new claim cannot be bound", "unbound immediate", _claim_lost,
           "datastore", ("unschedulable",)),
    ),
    "out_of_memory": (
        _F("a rollout lowers the memory limit", "OOMKilled",
           lambda s: s.roll(_OOM, resources=resources(memory="64Mi"))),
        _F("a release needs more memory than its limit", "OOMKilled", lambda s: s.roll(_OOM)),
        _F("a rollout's limit is too low to start at all", "OOM-killed",
           lambda s: s.roll(_unstartable("container init was OOM-killed (memory limit too low?)"),
                            resources=resources(memory="4Mi"))),
        _F("running pods outgrow their limit", "OOMKilled",
           lambda s: s.afflict(replace(_OOM, lives=70))),
        _F("a datastore outgrows its limit", "OOMKilled", lambda s: s.afflict(_OOM), "datastore"),
    ),
    "unavailable": tuple(
        _F(f"a {on} is scaled to zero", '"replicas": 0', lambda s: s.edit(s.target, replicas=0), on)
        for on in ("service", "caller", "datastore")
    ),
    "disk_full": (
        _F("pods keep filling their local storage", "Evicted", lambda s: _evictions(
            s, "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ")),
        _F("pods keep filling a scratch volume", "Evicted", lambda s: _evictions(
            s, 'Usage of EmptyDir volume "scratch" exceeds the limit "500Mi". ')),
        _F("a datastore's volume is full", "No space left",
           lambda s: s.afflict(_exits(1, _NO_SPACE)), "datastore"),
    ),
    "unschedulable": (
        _F("a rollout asks for more CPU than a node has", "Insufficient cpu",
           lambda s: s.roll(resources=resources(cpu="250"))),
        _F("a rollout asks for more memory than a node has", "Insufficient memory",
           lambda s: s.roll(resources=resources(memory="512Gi"))),
        _F("a rollout asks for a device that no node has", "Insufficient example.com/gpu",
           lambda s: s.roll(resources=_GPU)),
        _F("a rollout selects nodes that do not exist", "node affinity/selector",
           lambda s: s.roll(pod={"nodeSelector": {"disktype": "nvme"}})),
        _F("a rollout requires a zone with no nodes", "node affinity/selector",
           lambda s: s.roll(pod=_requires("topology.kubernetes.io/zone", "zone-f"))),
        _F("every node is cordoned, and the pods were replaced", "were unschedulable",
           lambda s: _nodes_edited(s, spec={"unschedulable": True})),
        _F("every node is tainted, and the pods were replaced", "FailedScheduling",
           lambda s: _nodes_edited(s, spec={"taints": _MAINTENANCE})),
        _F("the nodes lost a label, and the pod was replaced", "node affinity/selector",
           lambda s: _nodes_edited(s, metadata={"labels": {"pool": None}}), "datastore"),
    ),
    "admission": (
        _F("a rollout asks for more than the quota", "exceeded quota", lambda s: _under(
            s, "ResourceQuota", {"hard": {"requests.memory": "22Gi"}}, resources=_HUGE)),
        _F("the quota of pods was lowered, and the pods were replaced", "exceeded quota",
           lambda s: _under(s, "ResourceQuota", {"hard": {"pods": "3"}})),
        _F("a new quota demands CPU limits, and the pod was replaced", "must specify",
           lambda s: _under(s, "ResourceQuota", {"hard": {"limits.cpu": "40"}}), "datastore"),
        _F("a rollout asks for more than a LimitRange allows", "maximum memory usage",
           lambda s: _under(s, "LimitRange", _CAPPED, resources=_HUGE)),
        _F("a rollout asks for privileges", "violates PodSecurity",
           lambda s: _pod_security(s, "baseline")),
        _F("pod security was tightened, and the pods were replaced", "violates PodSecurity",
           lambda s: _pod_security(s, "restricted")),
        _F("a rollout names an account that is not there", "looking up service account",
           lambda s: s.roll(pod={"serviceAccountName": "runner"})),
        _F("its account was deleted, and the pods were replaced", "looking up service account",
           _account_deleted),
        _F("a rollout names a priority class that is not there", "no PriorityClass",
           lambda s: s.roll(pod={"priorityClassName": "critical"})),
        _F("a new policy denies pods, and the pods were replaced", "denied request", _policy),
    ),
    "routing": (
        _F("a Service's selector is mistyped", "-main",
           lambda s: _service_edited(s, selector={s.label: f"{s.target}-main"})),
        _F("a datastore's Service selects a label that no pod has", "primary",
           lambda s: _service_edited(s, selector={"role": "primary"}), "datastore"),
        _F("a Service targets a port that nothing listens on", "8443",
           lambda s: _ports(s, target=8443)),
        _F("a Service's port is no longer the one that callers use", "7070",
           lambda s: _ports(s, port=7070)),
        _F("a Service is deleted", "",
           lambda s: s.delete(Phase.FAULT, s.path("Service", s.target))),
        _F("a rollout changes a label that its Service selects", '"internal"', _relabelled),
        _F("a rollout renames the port that its Service targets", '"web"', _port_renamed),
        _F("a rollout's address matches no Service", "-v2",
           lambda s: _misaddressed(s, "{}-v2"), "caller"),
        _F("a rollout's address matches no Service, so it is never ready", "new-",
           lambda s: _misaddressed(s, "new-{}", unready=True), "caller"),
        _F("a rollout's address has the wrong port", ":7443",
           lambda s: _misaddressed(s, port=7443), "caller"),
    ),
    "node": (
        _F("a node stops answering", "NodeStatusUnknown", _node_lost),
        _F("a node stops answering, and its datastore cannot move", "deletionTimestamp",
           lambda s: _node_lost(s, lasting=True), "datastore"),
        _F("a node's runtime hangs", "PLEG", _node_runtime),
        _F("a node's disk fills, under a pod that is tied to it", "KubeletHasDiskPressure",
           _node_disk, also=("disk_full",)),
        _F("a node runs out of memory", "KubeletHasInsufficientMemory", _node_memory),
    ),
    None: (_F("nothing in the cluster is newly wrong", "", lambda s: None),) * 5,
}
# fmt: on
