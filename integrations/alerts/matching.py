"""Which service an alert is about. No answer is better than a wrong one."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import urlsplit

from graph.records.catalogue import Catalogue, spelling
from graph.records.signals import Alert

_WORKLOAD_LABELS = (
    "deployment",
    "statefulset",
    "daemonset",
    "cronjob",
    "rollout",
    "workload",
    "k8s_deployment_name",
    "k8s_statefulset_name",
    "k8s_daemonset_name",
    "container_label_com_docker_compose_service",
    "compose_service",
    "job_name",
    "replicaset",
    "horizontalpodautoscaler",
)
_POD_LABELS = ("pod", "pod_name", "kubernetes_pod_name", "k8s_pod_name")
_SERVICE_LABELS = (
    "destination_workload",
    "destination_service_name",
    "service_name",
    "service",
    "app_kubernetes_io_name",
    "label_app_kubernetes_io_name",
    "app",
    "label_app",
    "application",
    "k8s_app",
)
_CONTAINER_LABELS = ("container", "container_name", "name")
_NODE_LABELS = ("node", "nodename", "host", "hostname")

# Kubernetes draws its random suffixes from this alphabet, so that they never spell a word.
_RANDOM = "[bcdfghjklmnpqrstvwxz0-9]"
_HASH = rf"(?:{_RANDOM}{{6,10}}|[0-9a-f]{{8,10}})"
_GENERATED_SUFFIXES = (
    re.compile(r"-\d+$"),  # a StatefulSet's pod, or a CronJob's Job
    re.compile(rf"-{_RANDOM}{{5}}$"),  # a DaemonSet's or a Job's pod
    re.compile(rf"-{_HASH}-[a-z0-9]{{5}}$"),  # a Deployment's or a CronJob's pod
    re.compile(rf"-{_HASH}$"),  # a ReplicaSet
)
_EXPORTER = re.compile(
    r"(?:^|[-/])(?:exporter|kube-state-metrics|kubelet|cadvisor|blackbox|pushgateway|telegraf"
    r"|prometheus|vmagent|grafana-agent|alloy|otel-collector|opentelemetry-collector)(?:-|$)"
)
_SCRAPE_FAILED = re.compile(r"(?i)(?:target|instance|exporter|job)[ _-]?(?:down|missing)$")
_INTERNAL_HOST = re.compile(r"\.(?:svc|local|internal|consul)(?:\.|$)")


def match_service(alert: Alert, catalogue: Catalogue) -> str | None:
    """The service that the most specific label names, by its name or an alias."""
    labels = _subject_labels(alert.labels)
    workloads = _values(labels, _WORKLOAD_LABELS)
    reporters = {
        _first_known([name], catalogue, labels) for name in _values(labels, ("service", "job"))
    }

    def only_reports(service: str) -> bool:
        if _SCRAPE_FAILED.search(alert.name) or _named_after(alert, service):
            return False
        return catalogue.services[service].collector or bool(_EXPORTER.search(spelling(service)))

    for name in [*workloads, *_values(labels, _POD_LABELS)]:
        service = _first_known(owner_names(name), catalogue, labels)
        # A scrape stamps the exporter's own pod on metrics that have none.
        if service and (name in workloads or service not in reporters or not only_reports(service)):
            return service

    found = [
        service
        for names in _other_clues(labels)
        if (service := _first_known(names, catalogue, labels)) and not only_reports(service)
    ]
    if workloads:
        # The alert is about a workload that is not known. `checkout-v2` may be part of the
        # `checkout` that another label names, but not of whatever else reported it.
        found = [s for s in found if f"-{spelling(s)}-" in f"-{spelling(workloads[0])}-"]
    return min(found, key=lambda name: catalogue.services[name].kind == "host", default=None)


def _named_after(alert: Alert, service: str) -> bool:
    return spelling(alert.name).replace("-", "").startswith(spelling(service).replace("-", ""))


def _subject_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Prometheus renames a metric's own label to `exported_*` when its scrape target has one."""
    plain = {re.sub(r"[./-]", "_", key.lower()): value for key, value in labels.items() if value}
    return plain | {
        key.removeprefix("exported_"): value
        for key, value in plain.items()
        if key.startswith("exported_")
    }


def _other_clues(labels: Mapping[str, str]) -> Iterator[Iterable[str]]:
    """For each label that may name the service, most telling first, the names it could mean."""
    for name in _values(labels, _SERVICE_LABELS):
        yield [name]
    # In a pod, a container's name (`redis`, `istio-proxy`) does not say whose it is.
    if not _values(labels, _POD_LABELS):
        project = labels.get("container_label_com_docker_compose_project")
        for name in _values(labels, _CONTAINER_LABELS):
            yield _compose_services(name, project)
    for address in _values(labels, ("target", "instance")):
        yield _host_names(address, labels.get("namespace"))
    for job in _values(labels, ("job",)):
        yield [job, job.rpartition("/")[2]]  # OpenTelemetry writes `namespace/service`
    for name in _values(labels, _NODE_LABELS):
        yield [name]


def owner_names(name: str) -> list[str]:
    """A workload's or pod's name, then the names that it may have been generated from."""
    return [name, *(suffix.sub("", name) for suffix in _GENERATED_SUFFIXES)]


def _compose_services(container: str, project: str | None) -> Iterator[str]:
    """Compose names a container `project-service-1`. The longest service name is tried first."""
    container = spelling(container).removeprefix("/")
    yield container
    stem, _, replica = container.rpartition("-")
    if replica.isdecimal():
        if project:
            yield stem.removeprefix(f"{spelling(project)}-")
        else:
            words = stem.split("-")
            yield from ("-".join(words[start:]) for start in range(len(words)))


def _host_names(address: str, namespace: str | None) -> list[str]:
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return []
    first, _, domain = host.partition(".")
    # `payment.shop.svc` is our payment service; `payment.example.com` could be anybody's.
    if not domain or domain == namespace or _INTERNAL_HOST.search(host):
        within = domain.partition(".")[0]
        return [host, *(f"{within}/{name}" for name in owner_names(first)), *owner_names(first)]
    return [host]


def _values(labels: Mapping[str, str], keys: Iterable[str]) -> list[str]:
    return [labels[key] for key in keys if key in labels]


def _first_known(
    names: Iterable[str], catalogue: Catalogue, labels: Mapping[str, str]
) -> str | None:
    keys = ("destination_workload_namespace", "namespace", "k8s_namespace_name")
    within = next(iter(_values(labels, keys)), None)
    return next(filter(None, (catalogue.service_named(name, within) for name in names)), None)
