"""Matches an alert to the service that it is about. No answer is better than a wrong one."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from graph.records.alert_rules import (
    CLAIM_LABELS,
    POD_LABELS,
    WORKLOAD_LABELS,
    is_about_node,
    is_about_pod,
    label_values,
    node_of,
    subject_labels,
)
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.places import is_rehearsal, lives_elsewhere, place_of
from graph.records.signals import Alert
from integrations.alerts.reporters import ReportedSubject, exporter_in, is_intermediary, reported_in

# Most specific first, each with what AWS or habit adds to the name. Spelt as `_key` gives them.
_DIMENSIONS = {
    "servicename": r"-(?:service|svc)$",
    "consumergroup": "",
    "functionname": "",
    "taskdefinitionfamily": "",
    "dbinstanceidentifier": r"(?:-(?:instance|writer|reader|replica))?(?:-\d+)?$",
    "dbclusteridentifier": r"-cluster$",
    "cacheclusterid": r"(?:-\d{4})?-\d{3}$",
    "replicationgroupid": "",
    "queuename": r"\.fifo$",
    "tablename": "",
    "streamname": "",
    "apiname": "",
    "apiid": "",
    "domainname": "",
    "broker": r"-\d$",
    "autoscalinggroupname": r"-asg$",
    "instanceid": "",
}
_AWS_JOB = re.compile(r"^aws_|cloudwatch")
_BALANCED = re.compile(r"(?:targetgroup|app|net)/([^/]+)/\w+")
_BALANCER_WORDS = re.compile(r"^(?:tg|alb|nlb)-|-(?:tg|target-?group|[aen]?lb|blue|green)\b")
# The AWS Load Balancer Controller keeps eight letters of the namespace and of the Service.
_FROM_KUBERNETES = re.compile(r"k8s-([a-z0-9]{1,8})-([a-z0-9]{1,8})-[0-9a-f]{10}")
_STORAGE = r"(?:data(?:dir)?|storage|store|volumes?|vol|pvc?|claim|disk|wal|logs?|persistence)"
_AROUND_A_NAME = re.compile(rf"^(?:{_STORAGE}-)+|(?:-{_STORAGE})+$")
_SERVICE_LABELS = (
    *("service_name", "sloth_service", "service", "app_kubernetes_io_name"),
    *("label_app_kubernetes_io_name", "app", "label_app", "application", "k8s_app"),
)
_CONTAINER_LABELS = ("container", "container_name", "name")
_HOST_LABELS = ("node", "nodename", "host", "hostname")
_NAMESPACE_LABELS = ("namespace", "k8s_namespace_name", "kubernetes_namespace", "kube_namespace")
_SHARED_NAMESPACES = ("monitoring", "observability", "kube-system", "istio-system")
_CONSUMER_LABELS = ("consumergroup", "consumer_group", "group_id")
_QUEUE_LABELS = ("queue", "topic")
_STORE_LABELS = ("rabbitmq_cluster", "strimzi_io_cluster", "es_cluster", "cluster", "datname")
_STORES = ("datastore", "queue")

# Kubernetes draws its random suffixes from this alphabet, so that they never spell a word.
_RANDOM = "[bcdfghjklmnpqrstvwxz0-9]"
_HASH = rf"(?:{_RANDOM}{{6,10}}|[0-9a-f]{{8,10}})"
_GENERATED_SUFFIXES = (
    re.compile(r"-\d+$"),  # a StatefulSet's pod, or a CronJob's Job
    re.compile(rf"-{_RANDOM}{{5}}$"),  # a DaemonSet's or a Job's pod
    re.compile(rf"-{_HASH}-[a-z0-9]{{5}}$"),  # a Deployment's or a CronJob's pod
    re.compile(rf"-{_HASH}$"),  # a ReplicaSet
)
_SCALER_WORDS = re.compile(r"^keda-hpa-|-(?:hpa|autoscaler|pdb)$")
_CONSUMER_WORDS = re.compile(r"(?:[-_.](?:consumers?|group|cg))+$")
_PRODUCT = (
    r"(postgres|mysql|mariadb|mongo|redis|memcached|elasticsearch|kafka|rabbitmq)(?:ql|d|db)?"
)
_STORE_EXPORTER = re.compile(rf"(?:(.+?)-)??(?:prometheus-)?(?:{_PRODUCT}-)?(?:lag-)?exporter")
_SCRAPE_FAILED = re.compile(r"(?i)(?:target|instance|exporter|job)[ _-]?(?:down|missing)$")
_REPORTS_ON_PODS = ("kube-state-metrics", "kubelet", "cadvisor")
# Rules that bear one of these names are about what it measures: `BlackboxProbeFailed`.
_LENDS_ITS_NAME = ("blackbox", "cadvisor", "kubelet")
_INTERNAL_HOST = re.compile(r"\.(?:svc|local|internal|consul)(?:\.|$)")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MANAGED_STORE = re.compile(r"\.(?:rds|cache)\.amazonaws\.com$")


def service_by_dimensions(alert: Alert, catalogue: Catalogue) -> str | None:
    """Return the service that an alarm's dimensions, or an exporter's copy of them, name."""
    from_aws = alert.source == "cloudwatch" or _AWS_JOB.search(alert.labels.get("job", ""))
    # Any database has a `table_name`, but only CloudWatch spells it `TableName`.
    given = {
        _key(key): value
        for key, value in alert.labels.items()
        if from_aws or key[:1].isupper() or key.startswith("dimension_")
    }
    for dimension, added in _DIMENSIONS.items():
        if name := given.get(dimension):
            stem = re.sub(added, "", name, count=1)
            if found := catalogue.service_named(name) or catalogue.service_named(stem):
                return found
    # A balancer serves many target groups, so it stands in only for an alarm on all of them.
    balancer = given.get("loadbalancer") or given.get("loadbalancername")
    if not (resource := given.get("targetgroup") or balancer):
        return None
    name = parts[1] if (parts := _BALANCED.fullmatch(resource)) else resource
    return (
        catalogue.service_named(name)
        or catalogue.service_named(_BALANCER_WORDS.sub("", name))
        or (_behind_target_group(name, catalogue) if "targetgroup" in given else None)
    )


def _key(label: str) -> str:
    """Spell `QueueName`, `queue_name` and `dimension_QueueName` alike."""
    return label.lower().removeprefix("dimension_").replace("_", "").replace(" ", "")


def _behind_target_group(name: str, catalogue: Catalogue) -> str | None:
    if not (parts := _FROM_KUBERNETES.fullmatch(name)):
        return None

    def cut(whole: str) -> str:
        return whole.rpartition("/")[2].replace("-", "")[:8]

    found = [
        service.name
        for service in catalogue.services.values()
        if parts[2] in map(cut, (service.name, *service.aliases))
        if not service.namespace or cut(service.namespace) == parts[1]
    ]
    return found[0] if len(found) == 1 else None


def claim_owner(claim: str, namespace: str | None, catalogue: Catalogue) -> str | None:
    """Return the one workload that mounts a claim, or else the one that it is named after."""

    def is_near(name: str) -> bool:
        return not namespace or catalogue.services[name].namespace in (None, namespace)

    spellings = {claim, re.sub(r"-\d+$", "-*", claim)}
    mounting = [
        name
        for name, service in catalogue.services.items()
        if service.volume_claims and not spellings.isdisjoint(service.volume_claims)
        if is_near(name)
    ]
    if mounting:
        return mounting[0] if len(mounting) == 1 else None
    for name in _named_after(claim):
        if found := catalogue.service_named(name, namespace):
            # A workload whose claims are known does not have this one.
            return found if is_near(found) and not catalogue.services[found].volume_claims else None
    return None


def _named_after(claim: str) -> Iterator[str]:
    """Yield the workloads that a claim's name could mean, longest first."""
    numbered = re.fullmatch(rf"(.+)-\d+(?:-{_STORAGE})?", claim)
    stem = numbered[1] if numbered else claim
    yield stem
    words = stem.split("-")
    # A StatefulSet's is `template-name-0`. `data-orders-db-0` is not `db`'s: `data-orders` does
    # not read as a template, as `data` and `redis-data` do.
    for cut in range(1, len(words) if numbered else 0):
        template, name = "-".join(words[:cut]), "-".join(words[cut:])
        if cut == 1 or template == name or re.fullmatch(rf"{_STORAGE}|db", words[cut - 1]):
            yield name
    yield _AROUND_A_NAME.sub("", stem)


def match_service(alert: Alert, catalogue: Catalogue) -> str | None:
    """Return the service that the most specific label names, by its name or an alias."""
    if alert.maybe_rehearsal:
        return None
    clues = _Clues(alert, catalogue)
    service = _named_in(alert, clues, catalogue)
    return None if service and clues.is_namesake(service) else service


def _named_in(alert: Alert, clues: "_Clues", catalogue: Catalogue) -> str | None:
    if alert.source == "cloudwatch" and (named := catalogue.service_named(alert.name)):
        return named
    if is_about_node(alert):
        return clues.machine()
    if reported := None if is_about_pod(alert) else reported_in(alert.name, clues.labels):
        service = clues.reported(reported)
        if service or reported.exclusive:
            return service
    if claims := label_values(clues.labels, CLAIM_LABELS):
        # Otherwise a rule's own `service` label, or the pod that the rule joined in, may tell.
        return claim_owner(claims[0], clues.namespace, catalogue) or clues.likeliest()
    return clues.workload() or clues.consumer() or clues.likeliest(passing_on=bool(reported))


class _Clues:
    """The services that one alert's labels name."""

    def __init__(self, alert: Alert, catalogue: Catalogue) -> None:
        self._alert, self._catalogue = alert, catalogue
        self.labels = subject_labels(alert)
        self.namespace = next(iter(self._values(*_NAMESPACE_LABELS)), None)
        self._workloads = self._values(*WORKLOAD_LABELS)
        self._pods = self._values(*POD_LABELS)

    def is_namesake(self, service: str) -> bool:
        """Tell whether the alert is about something of the service's name in another namespace."""
        namespace = place_of(self._alert).namespace
        if not lives_elsewhere(service, namespace, self._catalogue):
            return False
        running = (name for one in (*self._workloads, *self._pods) for name in owner_names(one))
        if is_rehearsal(namespace) or namespace != self.namespace:
            return True
        if self._known(running) == service:
            return True
        # The namespace of an exporter, a proxy or the monitoring says nothing of their subject's.
        reporters = [namespace, *self._values("job", "service"), *self._pods]
        reported = "exported_namespace" not in self._alert.labels and (
            namespace in _SHARED_NAMESPACES
            or reported_in(self._alert.name, self.labels)
            or any(exporter_in(name) or is_intermediary(name) for name in reporters)
        )
        named = self._known(self._values(*_SERVICE_LABELS, "job", "container")) == service
        return named and not reported

    def machine(self) -> str | None:
        """Return the node if it is in the graph, or the service that a machine is labelled with."""
        if (node := node_of(self._alert)) and (host := self._known([node])):
            return host
        if self._alert.name.startswith("Kube"):
            return None
        named = [[name] for name in self._values(*_SERVICE_LABELS, "job") if name != "node"]
        found = map(self._known, [*self._addresses("instance"), *named])
        return next((name for name in found if name and not self._is_exporter(name)), None)

    def reported(self, reported: ReportedSubject) -> str | None:
        within = reported.namespace or self.namespace
        hosts = (name for host in reported.hosts for name in _host_names(host, within))
        return self._known([*reported.names, *hosts], within)

    def workload(self) -> str | None:
        names = (
            name
            for workload in self._workloads
            for name in (*owner_names(workload), _SCALER_WORDS.sub("", workload))
        )
        return self._known(names)

    def consumer(self) -> str | None:
        groups = self._values(*_CONSUMER_LABELS)
        return self._known([*groups, *(_CONSUMER_WORDS.sub("", group) for group in groups)])

    def likeliest(self, *, passing_on: bool = False) -> str | None:
        """Weigh the labels that a scrape may have added. `passing_on` says that a proxy spoke."""
        labels = self.labels
        pod = self._known(name for pod in self._pods for name in owner_names(pod))
        if pod and self._pod_is_subject():
            return pod
        claims = self._values(*CLAIM_LABELS)
        passing_on |= bool(claims or labels.keys() & {"exported_service", "exported_job"})
        found = [
            service
            for service in (pod, *map(self._known, self._other_names()))
            if service and not self._only_reports(service)
            if not (passing_on and is_intermediary(service))
        ]
        if self._workloads:
            # The alert is about a workload that is not known. `checkout-v2` may be part of the
            # `checkout` that another label names, but not of whatever else reported it.
            whole = f"-{normalise_name(self._workloads[0])}-"
            return next((s for s in found if s == pod or f"-{normalise_name(s)}-" in whole), None)
        if claims or self._pods:
            found = [service for service in found if self._kind(service) != "host"]
        best = min(found, key=lambda service: self._kind(service) == "host", default=None)
        if best and self._kind(best) not in ("queue", "host"):
            return best
        return (
            self._of_kind([self._values(*_QUEUE_LABELS)], ("queue",))
            or service_by_dimensions(self._alert, self._catalogue)
            or (None if best and self._kind(best) == "queue" else self._exported_store())
            or best
        )

    def _pod_is_subject(self) -> bool:
        """Tell whether the alert is about its `pod`, and not the exporter's own pod."""
        if "exported_pod" in self.labels or is_about_pod(self._alert):
            return True
        scraped = self._values("job", "service", "instance")
        on_pods = any(exporter_in(name) in _REPORTS_ON_PODS for name in scraped)
        return not scraped or (on_pods and exporter_in(self._pods[0]) not in _REPORTS_ON_PODS)

    def _other_names(self) -> Iterator[Iterable[str]]:
        """For each label that may name the service, most telling first, the names it could mean."""
        yield from ([name] for name in self._values(*_SERVICE_LABELS))
        # In a pod, a container's name (`redis`, `istio-proxy`) does not say whose it is.
        if not self._pods:
            project = self.labels.get("container_label_com_docker_compose_project")
            for name in self._values(*_CONTAINER_LABELS):
                yield _compose_services(name, project)
        yield from self._addresses("target", "instance")
        for job in self._values("job"):
            yield [job, job.rpartition("/")[2]]  # OpenTelemetry writes `namespace/service`
        if not self._values("ingress", "topic", "queue"):
            yield from ([name] for name in self._values(*_HOST_LABELS))

    def _exported_store(self) -> str | None:
        """Return the datastore or broker that an exporter is pointed at, or is named after."""
        if is_about_pod(self._alert) or self._values(*CLAIM_LABELS):
            return None
        addresses = self._values("server", "addr", "target", "instance")
        managed = [host for host in map(_host, addresses) if _MANAGED_STORE.search(host)]
        names = [
            *self._addresses("server", "addr"),
            [host.partition(".")[0] for host in managed],
            self._values(*_STORE_LABELS),
        ]
        if store := self._of_kind(names, _STORES):
            return store
        for name in self._values("job", "service"):
            if parts := _STORE_EXPORTER.fullmatch(normalise_name(name).rpartition("/")[2]):
                release, product = parts.groups()
                if release and release != "prometheus":
                    return self._of_kind([[f"{release}-{product}"], [release]], _STORES)
                # An exporter that says where it points, and points elsewhere, is not this one's.
                elsewhere = any(_host(a) not in _LOOPBACK for a in self._values("server", "addr"))
                return None if elsewhere or managed or not product else self._only_store(product)
        return None

    def _only_store(self, product: str) -> str | None:
        """Return the store called `redis` or the like, unless there is another of its kind."""
        stores = [s.name for s in self._catalogue.services.values() if s.kind in _STORES]
        alike = [name for name in stores if product in name.casefold()]
        return alike[0] if len(alike) == 1 and re.fullmatch(_PRODUCT, alike[0]) else None

    def _is_exporter(self, service: str) -> bool:
        return self._catalogue.services[service].collector or bool(exporter_in(service))

    def _only_reports(self, service: str) -> bool:
        """Tell whether a service is an exporter, and the alert is not about the exporter itself."""
        if not self._is_exporter(service):
            return False
        word = exporter_in(service)
        if "://" in self.labels.get("instance", ""):  # A probe's target.
            return True
        if _SCRAPE_FAILED.search(self._alert.name):
            return False
        rule = normalise_name(self._alert.name).replace("-", "")
        if normalise_name(service) in _LENDS_ITS_NAME:
            return True
        names = [normalise_name(service)]
        if "kube-state-metrics" in names[0]:
            names.append("kube-state-metrics")
        elif word == "prometheus":
            names.append(word)
        return not rule.startswith(tuple(name.replace("-", "") for name in names))

    def _addresses(self, *keys: str) -> list[list[str]]:
        return [_host_names(address, self.namespace) for address in self._values(*keys)]

    def _of_kind(self, clues: Iterable[Iterable[str]], kinds: tuple[str, ...]) -> str | None:
        found = (self._known([name]) for names in clues for name in names)
        return next((name for name in found if name and self._kind(name) in kinds), None)

    def _kind(self, service: str) -> str:
        return self._catalogue.services[service].kind

    def _values(self, *keys: str) -> list[str]:
        return label_values(self.labels, keys)

    def _known(self, names: Iterable[str], namespace: str | None = None) -> str | None:
        within = namespace or self.namespace
        return next(filter(None, (self._catalogue.service_named(n, within) for n in names)), None)


def owner_names(name: str) -> list[str]:
    """Return a workload's or pod's name, then the names that it may have been generated from."""
    return [name, *(suffix.sub("", name) for suffix in _GENERATED_SUFFIXES)]


def _compose_services(container: str, project: str | None) -> Iterator[str]:
    """Yield the services that a container `project-service-1` could be, longest first."""
    container = normalise_name(container).removeprefix("/")
    yield container
    stem, _, replica = container.rpartition("-")
    if replica.isdecimal():
        if project:
            yield stem.removeprefix(f"{normalise_name(project)}-")
        else:
            words = stem.split("-")
            yield from ("-".join(words[start:]) for start in range(len(words)))


def _host(address: str) -> str:
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _host_names(address: str, namespace: str | None) -> list[str]:
    host = _host(address)
    first, _, domain = host.partition(".")
    # `payment.shop.svc` is our payment service; `payment.example.com` could be anybody's.
    if not domain or domain == namespace or _INTERNAL_HOST.search(host):
        within = domain.partition(".")[0]
        return [host, *(f"{within}/{name}" for name in owner_names(first)), *owner_names(first)]
    return [host]
