"""Resolves names among Kubernetes objects as a cluster would: Services, ConfigMaps and routes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from integrations.importers.containers import (
    ContainerRole,
    Host,
    addresses_in,
    hosts_in,
    role_by_protocol,
    role_of,
)
from integrations.importers.kubernetes_objects import KubernetesObject, PodContainer, reference
from integrations.parsing import as_text

_EXPANSION = re.compile(r"\$[({]([\w.-]+)[)}]")
_LONGEST_VALUE = 20_000
_SETTING = re.compile(r"""[\s-]*["']?([\w.-]+)["']?\s*[:=]\s+(.*)|\s*([\w.-]+)=(.*)""")
_PART_OF_CHART = re.compile(
    r"(?:-(?:master|primary|leader|replicas?|read|secondary|headless|hl|svc|client|server|cluster)){1,2}$"
)
_DOMAIN = re.compile(
    r"\w{1,3}|local|localdomain|internal|intranet|corp|home|test|example|invalid|consul|cloud|tech"
    r"|info|site|online|store|shop|services|systems|tools|network|company|live|link|email|space"
)
_CALLS_PUBLIC = re.compile(r"(?i)api|endpoint|addr|upstream|backend")
_FOR_BROWSERS = re.compile(r"(?i)public|external|browser|callback|vite|react|vue|doc|mail")


@dataclass
class WorkloadSettings:
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    addresses: list[tuple[str, Host]] = field(default_factory=list)
    """Each host, with the variable or key that holds it."""
    missing: set[str] = field(default_factory=set)
    """The ConfigMaps that it takes variables from, but that were not read."""


class _Named[T]:
    """An index by name and namespace. What states no namespace may be applied to any."""

    def __init__(self) -> None:
        self._things: defaultdict[str, dict[str | None, list[T]]] = defaultdict(dict)

    def add(self, name: str, namespace: str | None, thing: T) -> None:
        self._things[name].setdefault(namespace, []).append(thing)

    def find(self, name: str, namespace: str | None) -> Sequence[T]:
        found = self._things.get(name, {})
        if namespace is None and len(found) == 1:
            return next(iter(found.values()))
        return found.get(namespace) or found.get(None if namespace else "default", [])

    def everywhere(self, name: str) -> list[T]:
        return [thing for things in self._things.get(name, {}).values() for thing in things]

    def __contains__(self, name: str) -> bool:
        return name in self._things


class ClusterObjects:
    """Objects that are deployed together. What they lack is looked for in those `around` them."""

    def __init__(
        self, objects: Sequence[KubernetesObject], around: "ClusterObjects | None" = None
    ) -> None:
        self._around = around
        self._derived: dict[object, object] = {}
        self.everything: ClusterObjects = around or self
        self.all_workloads = [one for one in objects if one.is_named and one.is_workload]
        self._public: defaultdict[str, set[tuple[str, str | None]]] = defaultdict(set)
        self._settings: dict[int, WorkloadSettings] = {}
        self.workloads: _Named[KubernetesObject] = _Named()
        self._by_label: _Named[KubernetesObject] = _Named()
        self._others: _Named[KubernetesObject] = _Named()
        self._mounted: dict[tuple[int, str], list[tuple[str, Host]]] = {}
        for one in (one for one in objects if one.is_named):
            name, namespace = one.metadata.name, one.metadata.namespace
            if one.is_workload:
                self.workloads.add(name, namespace, one)
                for label, value in one.pod[0].labels.items():
                    self._by_label.add(f"{label}={value}", namespace, one)
            elif one.route:
                for public, backend in one.route.hosts:
                    self._public[public].add((backend.name, backend.namespace or namespace))
            else:
                self._others.add(f"{one.kind} {name}", namespace, one)

    def derived[T](self, derive: Callable[["ClusterObjects"], T]) -> T:
        """Return what a function makes of all these objects, working it out only once."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return cast(T, self._derived[derive])

    def selected_by(self, service: KubernetesObject) -> list[KubernetesObject]:
        wanted = {key: as_text(value) for key, value in service.spec.selector.items()}
        namespace = service.metadata.namespace
        groups = (self._by_label.find(f"{k}={v}", namespace) for k, v in wanted.items())
        nobody: Sequence[KubernetesObject] = ()
        fewest = min(groups, key=len, default=nobody)
        return [one for one in fewest if wanted.items() <= one.pod[0].labels.items()]

    def behind(
        self, host: Host, namespace: str | None, hops: int = 5
    ) -> Sequence[KubernetesObject]:
        """Return the workloads at a host, or the Service that stands for something outside."""
        *before, last = host.name.split(".")
        # `db`; `db-0.db`, a pod behind a headless Service; `db.shop`; and `db-0.db.shop`.
        places = [(last, host.namespace or namespace)]
        if before and not host.namespace:
            places = [*(places if re.search(r"-\d+$", before[-1]) else ()), (before[-1], last)]
        for name, within in places if len(before) < 3 else ():
            # `stripe.com` is not the Service `stripe` of a manifest that states no namespace.
            sure = within != last or not before or (host.certain and not _DOMAIN.fullmatch(last))
            services = self._others.find(f"Service {name}", within)
            found: list[KubernetesObject] = []
            for service in services:
                if not sure and service.metadata.namespace != within and within != namespace:
                    continue
                found += self.selected_by(service) or self.pointed_at(service, hops)
            workloads = self.workloads.find(name, within)
            if found := found or [w for w in workloads if sure or w.metadata.namespace == within]:
                return found
            chart = _PART_OF_CHART.sub("", name)
            if sure and (found := [w for w in self.workloads.find(chart, within) if w.is_stand_in]):
                return found
        return self._around.behind(host, namespace, hops) if self._around else ()

    def called_at(
        self, variable: str, host: Host, namespace: str | None
    ) -> Sequence[KubernetesObject]:
        """Return the workloads that an address reaches, in the cluster or through a route."""
        if found := self.behind(host, namespace):
            return found
        backends = self.everything._public.get(host.name, ())
        # A public address is more often for links and browsers than for calls.
        if (
            len(backends) != 1
            or not _CALLS_PUBLIC.search(variable)
            or _FOR_BROWSERS.search(variable)
        ):
            return ()
        [(name, within)] = backends
        return self.behind(Host(name, False), within)

    def role(self, workload: KubernetesObject) -> ContainerRole | None:
        """Tell a workload's role by its image or name, or else by how the others call it."""
        callers_say = self.derived(_called_as).get(reference(workload), ())
        return workload_role(workload) or role_by_protocol(callers_say)

    def labelled(self, label: str, value: str) -> list[KubernetesObject]:
        """Return the workloads in any namespace whose pods have a label."""
        return self._by_label.everywhere(f"{label}={value}")

    def has_name(self, name: str) -> bool:
        return name in self.workloads or f"Service {name}" in self._others

    def pointed_at(self, service: KubernetesObject, hops: int = 5) -> Sequence[KubernetesObject]:
        """Return what an ExternalName leads to in the cluster, or else the Service itself."""
        if not service.spec.external_name:
            return ()
        with suppress(StopIteration):
            host = next(hosts_in("host", service.spec.external_name))
            if hops and host.namespace and (found := self.behind(host, None, hops - 1)):
                return found
        return [service]

    def labels_of_namespace(self, name: str | None) -> Mapping[str, str]:
        found = self.everything._others.find(f"Namespace {name}", None)
        return {**found[0].metadata.annotations, **found[0].metadata.labels} if found else {}

    def settings(self, workload: KubernetesObject) -> WorkloadSettings:
        """Return a workload's variables and arguments, and the addresses in them and its files."""
        if id(workload) not in self._settings:
            found = WorkloadSettings(addresses=list(self._mounted_by(workload)))
            pod = workload.pod[1]
            for container in (*pod.init, *pod.containers):
                environment = self._environment(container, workload, found.missing)
                words = [expanded(word, environment) for word in container.command + container.args]
                found.addresses += addresses_in(environment, words)
                found.variables |= environment
                found.arguments += words
            self._settings[id(workload)] = found
        return self._settings[id(workload)]

    def _config_maps(self, name: str, namespace: str | None) -> Sequence[KubernetesObject]:
        key = f"ConfigMap {name}"
        return self._others.find(key, namespace) or self.everything._others.find(key, namespace)

    def _environment(
        self, container: PodContainer, workload: KubernetesObject, missing: set[str]
    ) -> dict[str, str]:
        """Return a container's variables, expanded. ConfigMaps that nobody gave go in `missing`."""

        def data(name: str, optional: bool) -> dict[str, str]:
            found = self._config_maps(name, workload.metadata.namespace)
            if not found and not optional:
                missing.add(name)
            return {key: value for one in found for key, value in one.data.items()}

        variables: dict[str, str] = {}
        for origin in container.env_from:
            if config := origin.config:
                given = data(config.name, config.optional)
                variables |= {origin.prefix + key: value for key, value in given.items()}
        for variable in container.env:
            if config := variable.origin.config:
                variables[variable.name] = data(config.name, config.optional).get(config.key, "")
            elif own := variable.origin.own:
                variables[variable.name] = workload.own_field(own.path)
            else:
                variables[variable.name] = expanded(variable.value, variables)
        return variables

    def _mounted_by(self, workload: KubernetesObject) -> Iterator[tuple[str, Host]]:
        """Yield the hosts in the files that a workload mounts from ConfigMaps."""
        for name, keys in workload.mounted_configs:
            for one in self._config_maps(name, workload.metadata.namespace):
                for file in sorted(keys & one.data.keys()) or one.data:
                    if (id(one), file) not in self._mounted:
                        hosts = _hosts_in_file(file, one.data[file])
                        self._mounted[id(one), file] = list(dict.fromkeys(hosts))
                    yield from self._mounted[id(one), file]


def _called_as(cluster: ClusterObjects) -> dict[str, set[Host]]:
    """Return the hosts of the URLs that lead to each workload."""
    used = {
        (host, workload.metadata.namespace)
        for workload in cluster.all_workloads
        for _, host in cluster.settings(workload).addresses
        if host.scheme
    }
    found = defaultdict(set)
    for host, namespace in used:
        for callee in cluster.behind(host, namespace):
            found[reference(callee)].add(host)
    return found


def expanded(text: str, variables: Mapping[str, str]) -> str:
    if "$" not in text or len(text) > _LONGEST_VALUE:
        return text
    return _EXPANSION.sub(lambda found: variables.get(found[1], found[0])[:1000], text)


def _hosts_in_file(name: str, text: str) -> Iterator[tuple[str, Host]]:
    for line in text.split("\n"):
        if not line.lstrip().startswith(("#", "//")):
            setting = _SETTING.fullmatch(line[:_LONGEST_VALUE])
            key = (setting[1] or setting[3]) if setting else name if line == text else ""
            value = (setting[2] or setting[4] or "") if setting else line
            yield from ((key or name, host.doubted()) for host in hosts_in(key, value))


def workload_role(workload: KubernetesObject) -> ContainerRole | None:
    """Tell a workload's role by its main container, since a sidecar's image says nothing of it."""
    name, containers = workload.metadata.name, workload.pod[1].containers
    roles = [role_of(container.image, "") for container in containers]
    named = [role for c, role in zip(containers, roles, strict=True) if c.name == name]
    plain = [role for c, role in zip(containers, roles, strict=True) if "exporter" not in c.image]
    return (named[0] if named else plain[0] if plain and all(plain) else None) or role_of("", name)
