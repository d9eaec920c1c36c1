"""Adds to a case what its objects state and it lacks: changes, nodes and links."""

from collections.abc import Iterator
from dataclasses import replace

from graph.ranking.kubernetes.nodes import hosted
from graph.ranking.kubernetes.rollouts import unreported_changes
from graph.ranking.kubernetes.routes import address_uses
from graph.ranking.kubernetes.subjects import Subjects
from graph.records.diagnosis import Case
from graph.records.services import Dependency, Service


def with_cluster(case: Case) -> Case:
    """Return the case with the rollouts, scalings, nodes and links that its objects show."""
    if not case.kubernetes:
        return case
    subjects = Subjects(case)
    catalogue = case.catalogue
    if links := list(_missing_links(subjects)):
        names = {name for link in links for name in (link.caller, link.callee)}
        services = {name: Service(name=name) for name in sorted(names - catalogue.services.keys())}
        catalogue = replace(
            catalogue,
            services={**catalogue.services, **services},
            dependencies=[*catalogue.dependencies, *links],
        )
    nodes = dict.fromkeys(subjects.cluster.nodes, ()) | dict(case.nodes)
    for node, pods in hosted(subjects).items():
        names = {subjects.of[workload] for workload, _ in pods}
        nodes[node] = tuple(sorted(names.union(nodes.get(node, ()))))
    changes = [*case.changes, *unreported_changes(subjects)]
    return replace(case, catalogue=catalogue, nodes=nodes, changes=changes)


def _missing_links(subjects: Subjects) -> Iterator[Dependency]:
    catalogue = subjects.case.catalogue
    # A link that is known the other way round, or as telemetry, has been judged already.
    known = {frozenset((link.caller, link.callee)) for link in catalogue.dependencies}
    for key, uses in sorted(address_uses(subjects).items()):
        service = subjects.cluster.services.get(key)
        namesakes = (w for w in subjects.workloads.get(key[1], ()) if w.namespace == key[0])
        callee = subjects.behind(service) if service else key[1] if any(namesakes) else None
        if not callee or (callee in catalogue.services and catalogue.services[callee].collector):
            continue
        callers = {subjects.of[use.caller]: use.address.variable for use in uses}
        for caller, variable in callers.items():
            if caller != callee and frozenset((caller, callee)) not in known:
                yield Dependency(caller=caller, callee=callee, where=variable)
