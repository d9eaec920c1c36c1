"""The other names that a workload goes by, and the names of the ways into a cluster."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from graph.records.services import Service
from integrations.importers.cluster_objects import ClusterObjects, workload_role
from integrations.importers.kubernetes_objects import RELEASE, KubernetesObject, reference
from integrations.importers.routes import IngressRoute

_REPORTED_KEYS = (
    "resource.opentelemetry.io/service.name",
    "tags.datadoghq.com/service",
    "backstage.io/kubernetes-id",
)
_APP_LABELS = ("app.kubernetes.io/name", "app")
_ANYONES = re.compile(
    r"app|main|server|service|controller|operator|manager|agent|worker|webhook|proxy|exporter|job"
    r"|master|primary|replicas?|chart|deployment|default|prod(?:uction)?|v?\d+"
)
_CONTROLLER = re.compile(
    r"(?:^|/)(?:ingress-(nginx)(?:/controller(?:-chroot)?)?|(nginx)-(?:plus-)?ingress(?:-controller)?"
    r"|(traefik)|(kong)|(haproxy)(?:tech/kubernetes)?-ingress)$"
)
_GATEWAY_LABELS = (
    "gateway.networking.k8s.io/gateway-name",
    "gateway.envoyproxy.io/owning-gateway-name",
)


def image_of(workload: KubernetesObject) -> str:
    return next((container.product for container in workload.pod[1].containers), "")


def reported_names(workload: KubernetesObject, variables: Mapping[str, str]) -> set[str]:
    """Return the names that its telemetry and Backstage know a workload by."""
    own, pod = workload.metadata, workload.pod[0]
    marks = {**own.annotations, **own.labels, **pod.annotations, **pod.labels}
    pairs = (
        pair.partition("=") for pair in variables.get("OTEL_RESOURCE_ATTRIBUTES", "").split(",")
    )
    attributes = {key.strip(): value.strip() for key, _, value in pairs}
    traced = variables.get("OTEL_SERVICE_NAME") or attributes.get("service.name", "")
    group = attributes.get("service.namespace")
    names = {traced, variables.get("DD_SERVICE", ""), *(marks.get(k, "") for k in _REPORTED_KEYS)}
    names |= {f"{group}/{traced}"} if group and traced else set()
    return {name for name in names if name and "$" not in name}


def short_names(cluster: ClusterObjects) -> dict[str, list[str]]:
    """Return each workload's names without its release or prefix, where no other could be meant."""
    wanted: defaultdict[str, dict[str, KubernetesObject]] = defaultdict(dict)
    for workload in cluster.all_workloads:
        for name in _shortened(workload):
            wanted[name][reference(workload)] = workload
    found = defaultdict(list)
    for name, holders in wanted.items():
        (key, workload), *others = holders.items()
        # One that has the short name and the same image is this workload, deployed another way.
        twins = cluster.workloads.everywhere(name)
        same = bool(twins) and all(_is_twin(workload, twin) for twin in twins)
        stock = workload_role(workload) in ("datastore", "queue") and "-" not in name
        generic = stock or _ANYONES.fullmatch(name)
        if not others and (same or not (generic or cluster.has_name(name))):
            found[key].append(name)
    return found


def _shortened(workload: KubernetesObject) -> set[str]:
    name, labels = workload.metadata.name, {**workload.pod[0].labels, **workload.metadata.labels}
    release = workload.metadata.annotations.get(RELEASE) or labels.get("app.kubernetes.io/instance")
    names = {app for key in _APP_LABELS if name.endswith(f"-{(app := labels.get(key, ''))}")}
    if release and name.startswith(f"{release}-"):
        names.add(name.removeprefix(f"{release}-"))
    elif release and f"-{release}-" in f"{name}-":
        names.add(f"{name}-".partition(f"-{release}-")[0])
    return names - {"", name}


def _is_twin(one: KubernetesObject, other: KubernetesObject) -> bool:
    first, second = (each.metadata for each in (one, other))
    images = {image_of(each).rpartition("/")[2] for each in (one, other)}
    together = None in (first.namespace, second.namespace)
    released = RELEASE in first.annotations and RELEASE not in second.annotations
    return released and together and len(images) == 1 and one.kind == other.kind


def entrances(
    route: IngressRoute, namespace: str | None, cluster: ClusterObjects
) -> Iterator[KubernetesObject | Service]:
    """Yield the workloads that serve a route, or else an external service for each way in."""
    for gateway in route.gateways:
        home = gateway.namespace or namespace
        labelled = [
            one for label in _GATEWAY_LABELS for one in cluster.labelled(label, gateway.name)
        ]
        key = "gateway.envoyproxy.io/owning-gateway-namespace"
        found = [w for w in labelled if w.pod[0].labels.get(key, w.metadata.namespace) == home]
        name = gateway.name if "gateway" in gateway.name else f"{gateway.name}-gateway"
        yield from found if found else (_external(name, home, cluster),)
    if (wanted := route.ingress_class) is not None:
        found = _serving(wanted, cluster)
        name = wanted if "ingress" in wanted else f"ingress-{wanted}".rstrip("-")
        yield found[0] if len({*map(reference, found)}) == 1 else _external(name, None, cluster)


def _serving(ingress_class: str, cluster: ClusterObjects) -> list[KubernetesObject]:
    """Return the controllers that serve an ingress class, by their arguments or their product."""
    found = []
    for workload, product in cluster.derived(_controllers):
        arguments = " ".join(cluster.settings(workload).arguments)
        stated = re.findall(r"(?i)ingress[-.]?class[= ](\S+)", arguments)
        if not ingress_class or ingress_class in (stated or [product]):
            found.append(workload)
    return found


def _controllers(cluster: ClusterObjects) -> list[tuple[KubernetesObject, str]]:
    return [
        (workload, "".join(filter(None, found.groups())))
        for workload in cluster.all_workloads
        if workload.kind != "Job" and (found := _CONTROLLER.search(image_of(workload)))
    ]


def _external(name: str, namespace: str | None, cluster: ClusterObjects) -> Service:
    # A workload of the same name is more likely behind the way in than the way in itself.
    claims = {"name": f"{name}-entrance" if cluster.has_name(name) else name, "kind": "external"}
    return Service.model_validate(claims | ({"namespace": namespace} if namespace else {}))
