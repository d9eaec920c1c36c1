"""Kubernetes objects seen together: which workloads a name reaches, and what each is given."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from integrations.catalogues.addresses import Host, hosts_in
from integrations.catalogues.kubernetes.objects import Container, Object
from integrations.files import as_text

_EXPANSION = re.compile(r"\$[({]([\w.-]+)[)}]")
_LONGEST_VALUE = 20_000
_SETTING = re.compile(r"""[\s-]*["']?([\w.-]+)["']?\s*[:=]\s+(.*)|\s*([\w.-]+)=(.*)""")


def reference(one: Object) -> str:
    namespace, name = one.metadata.namespace, one.metadata.name
    return f"{namespace}/{name}" if namespace else name


class _Named[T]:
    """Things by name and namespace. What states no namespace may be applied to any."""

    def __init__(self) -> None:
        self._things: defaultdict[str, dict[str | None, list[T]]] = defaultdict(dict)

    def add(self, name: str, namespace: str | None, thing: T) -> None:
        self._things[name].setdefault(namespace, []).append(thing)

    def find(self, name: str, namespace: str | None) -> Sequence[T]:
        found = self._things.get(name, {})
        if namespace is None and len(found) == 1:
            return next(iter(found.values()))
        return found.get(namespace) or found.get(None if namespace else "default", [])

    def __contains__(self, name: str) -> bool:
        return name in self._things


class Cluster:
    def __init__(self, objects: Sequence[Object]) -> None:
        self.workloads: _Named[Object] = _Named()
        self._by_label: _Named[Object] = _Named()
        self._others: _Named[Object] = _Named()
        self._mounted: dict[int, list[tuple[str, Host]]] = {}
        for one in (one for one in objects if one.is_named):
            name, namespace = one.metadata.name, one.metadata.namespace
            if one.is_workload:
                self.workloads.add(name, namespace, one)
                for label, value in one.pod[0].labels.items():
                    self._by_label.add(f"{label}={value}", namespace, one)
            else:
                self._others.add(f"{one.kind} {name}", namespace, one)

    def selected_by(self, service: Object) -> list[Object]:
        wanted = {key: as_text(value) for key, value in service.spec.selector.items()}
        namespace = service.metadata.namespace
        groups = (self._by_label.find(f"{k}={v}", namespace) for k, v in wanted.items())
        nobody: Sequence[Object] = ()
        fewest = min(groups, key=len, default=nobody)
        return [one for one in fewest if wanted.items() <= one.pod[0].labels.items()]

    def behind(self, host: Host, namespace: str | None, hops: int = 5) -> Sequence[Object]:
        """The workloads, or the Service that stands for something outside, at a host."""
        *before, last = host.name.split(".")
        # `db`; `db-0.db`, a pod behind a headless Service; `db.shop`; and `db-0.db.shop`.
        places = [(last, host.namespace or namespace)]
        if before and not host.namespace:
            places = [*(places if re.search(r"-\d+$", before[-1]) else ()), (before[-1], last)]
        for name, within in places if len(before) < 3 else ():
            # `stripe.com` is not the Service `stripe` of a manifest that states no namespace.
            sure = within != last or not before
            services = self._others.find(f"Service {name}", within)
            found: list[Object] = []
            for service in services:
                if not sure and service.metadata.namespace != within and within != namespace:
                    continue
                found += self.selected_by(service) or self.pointed_at(service, hops)
            workloads = self.workloads.find(name, within)
            if found := found or [w for w in workloads if sure or w.metadata.namespace == within]:
                return found
        return ()

    def pointed_at(self, service: Object, hops: int = 5) -> Sequence[Object]:
        """What an ExternalName leads to in the cluster, or else the Service itself."""
        if not service.spec.external_name:
            return ()
        with suppress(StopIteration):
            host = next(hosts_in("host", service.spec.external_name))
            if hops and host.namespace and (found := self.behind(host, None, hops - 1)):
                return found
        return [service]

    def labels_of_namespace(self, name: str | None) -> Mapping[str, str]:
        found = self._others.find(f"Namespace {name}", None)
        return {**found[0].metadata.annotations, **found[0].metadata.labels} if found else {}

    def environment(
        self, container: Container, namespace: str | None, missing: set[str]
    ) -> dict[str, str]:
        """Its variables, expanded. ConfigMaps that it needs and nobody gave go in `missing`."""

        def data(name: str, optional: bool) -> dict[str, str]:
            found = self._others.find(f"ConfigMap {name}", namespace)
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
            else:
                variables[variable.name] = expanded(variable.value, variables)
        return variables

    def mounted(self, workload: Object) -> Iterator[tuple[str, Host]]:
        """Hosts in the files that it mounts from ConfigMaps."""
        for config in filter(None, (volume.config for volume in workload.pod[1].volumes)):
            for one in self._others.find(f"ConfigMap {config.name}", workload.metadata.namespace):
                if id(one) not in self._mounted:
                    self._mounted[id(one)] = list(dict.fromkeys(_hosts_in_files(one.data)))
                yield from self._mounted[id(one)]


def expanded(text: str, variables: Mapping[str, str]) -> str:
    if "$" not in text or len(text) > _LONGEST_VALUE:
        return text
    return _EXPANSION.sub(lambda found: variables.get(found[1], found[0])[:1000], text)


def _hosts_in_files(files: Mapping[str, str]) -> Iterator[tuple[str, Host]]:
    for name, text in files.items():
        for line in text.split("\n"):
            if not line.lstrip().startswith(("#", "//")):
                setting = _SETTING.fullmatch(line[:_LONGEST_VALUE])
                key = (setting[1] or setting[3]) if setting else name if line == text else ""
                value = (setting[2] or setting[4] or "") if setting else line
                yield from ((key or name, host.doubted()) for host in hosts_in(key, value))
