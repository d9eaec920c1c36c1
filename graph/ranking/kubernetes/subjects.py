"""Which of the graph's services each workload and Service is, and what time it is among them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from graph.ranking.kubernetes import weights as k
from graph.ranking.kubernetes.cluster import NAME_LABELS, Cluster, Controller
from graph.ranking.timing import by_service
from graph.records.diagnosis import Case
from graph.records.manifests import Fields
from graph.records.places import is_production, is_rehearsal
from graph.records.signals import Change

_NAMESPACE_LABELS = ("exported_namespace", "namespace", "k8s_namespace_name", "kube_namespace")


class Subjects:
    """A case's cluster, in the graph's names. A copy in another namespace has no name here."""

    def __init__(self, case: Case) -> None:
        self.case, self.cluster = case, Cluster(case.kubernetes)
        self._alerting = {alert.service for alert in case.alerts}
        self.of: Mapping[Controller, str] = self._name_workloads()
        workloads = defaultdict(list)
        for workload, name in self.of.items():
            workloads[name].append(workload)
        self.workloads: Mapping[str, Sequence[Controller]] = dict(workloads)
        self.namespaces = {workload.namespace for workload in self.of}

    def behind(self, service: Fields) -> str | None:
        """Return the one service that a Kubernetes Service stands for."""
        key, cluster = (service.namespace, service.name), self.cluster
        own = self._known(*key)
        if own and any(one.namespace == key[0] for one in self.workloads.get(own, ())):
            return own
        backends = [cluster.meant[key]] if key in cluster.meant else cluster.selected.get(key, ())
        if names := {self.of[one] for one in backends if one in self.of}:
            return names.pop() if len(names) == 1 else None
        return own if key[0] in self.namespaces and own not in self.workloads else None

    @cached_property
    def alerted(self) -> float:
        """When the first alert fired, by the objects' clock."""
        starts = (alert.started_at for alert in self.case.alerts if not alert.inert)
        return min(starts, default=self.case.now).timestamp() if self.same_clock else self.now

    @cached_property
    def now(self) -> float:
        """When the objects were listed, by their clock."""
        latest = self.cluster.latest or 0.0
        return max(latest, self.case.now.timestamp()) if self.same_clock else latest

    @cached_property
    def same_clock(self) -> bool:
        """False if the objects were listed at some other time than the case says."""
        latest, now = self.cluster.latest, self.case.now.timestamp()
        if latest is None:
            return True
        return latest - now < k.OLD and (now - latest < k.OLD or not self.cluster.has_heartbeat)

    @cached_property
    def changes(self) -> Mapping[str, Sequence[Change]]:
        """The case's changes, by service."""
        return by_service(self.case.changes, self.case.catalogue)

    def is_old(self, at: float | None) -> bool:
        return at is not None and at < self.alerted - k.OLD

    def is_current(self, at: float | None) -> bool:
        """Tell whether what was last seen at this time may still hold. An unknown time may."""
        return at is None or at >= self.alerted - k.CURRENT

    def is_linked(self, name: str) -> bool:
        """Tell whether the graph or an alert knows more of a service than its name."""
        topology = self.case.catalogue.topology
        return name in self._alerting or any(
            links.get(name) for links in (topology.callers, topology.callees)
        )

    def _known(self, namespace: str, name: str) -> str | None:
        catalogue = self.case.catalogue
        found = catalogue.service_named(name, namespace) if name else None
        return found if found and catalogue.services[found].namespace in (None, namespace) else None

    def _name_workloads(self) -> dict[Controller, str]:
        fronts = defaultdict(list)
        for key, selected in self.cluster.selected.items():
            for workload in (*selected, *filter(None, [self.cluster.meant.get(key)])):
                fronts[workload].append(key[1])
        namesakes = {(one.namespace, one.name): one for one in self.cluster.workloads if one.wanted}
        guesses = {
            one: min(self._names_for(one, fronts[one], namesakes)) for one in self.cluster.workloads
        }
        # A service's cache or worker shares its labels, so they name only what nothing else is.
        sure = {
            (w.namespace, name) for w, (doubt, name) in guesses.items() if w.wanted and doubt < 2
        }
        named = {
            one: one.name if doubt == 2 and (one.namespace, name) in sure else name
            for one, (doubt, name) in guesses.items()
        }
        return self._without_twins(named)

    def _names_for(
        self,
        workload: Controller,
        fronts: Sequence[str],
        namesakes: Mapping[tuple[str, str], Controller],
    ) -> Iterator[tuple[int, str]]:
        """Yield each name that it may have in the graph, with how doubtful that is."""
        namespace = workload.namespace
        fronts = [n for n in fronts if namesakes.get((namespace, n), workload) is workload]
        labels = (workload.labels.get(key, "") for key in NAME_LABELS)
        for doubt, names in enumerate(([workload.name], sorted(fronts, key=len), labels)):
            known = filter(None, (self._known(namespace, name) for name in names))
            if linked := next(filter(self.is_linked, known), None):
                yield doubt, linked
        taken = workload.name in self.case.catalogue.services
        unknown = f"{namespace}/{workload.name}" if taken else workload.name
        known = filter(None, (self._known(namespace, name) for name in (workload.name, *fronts)))
        yield 3, next(known, unknown)

    def _without_twins(self, named: Mapping[Controller, str]) -> dict[Controller, str]:
        """Keep, of the workloads with one name, those in the namespace that the case is about."""
        held: defaultdict[str, set[str]] = defaultdict(set)
        for workload, name in named.items():
            held[workload.namespace].add(name)
        told = {
            next(filter(None, map(alert.labels.get, _NAMESPACE_LABELS)), None)
            for alert in self.case.alerts
        }

        def doubt(namespace: str) -> tuple[object, ...]:
            linked = sum(map(self.is_linked, held[namespace]))
            stage = is_rehearsal(namespace), not is_production(namespace)
            return namespace not in told, *stage, -linked, len(namespace)

        doubts = {namespace: doubt(namespace) for namespace in held}
        homes = defaultdict(list)
        for namespace in sorted(held, key=doubts.__getitem__):
            for name in held[namespace]:
                homes[name].append(namespace)
        # Where two are as likely, neither is read: the wrong one's faults would be blamed.
        home = {
            name: first
            for name, (first, *others) in homes.items()
            if not others or doubts[others[0]] != doubts[first]
        }
        twins = {
            namespace
            for namespace, names in held.items()
            if sum(home.get(name) != namespace for name in names) > k.TWIN * len(names)
        }
        return {
            one: name
            for one, name in named.items()
            if home.get(name) == one.namespace and one.namespace not in twins
        }
