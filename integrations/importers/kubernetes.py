"""Imports Kubernetes workloads, from manifests or a cluster, as services and dependencies."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from graph.records.base import BadInput
from graph.records.catalogue import normalise_name
from graph.records.facts import Facts, Source
from graph.records.people import Ownership
from graph.records.services import Dependency, Service, Target
from graph.text import format_list
from integrations.importers.cluster_objects import ClusterObjects, WorkloadSettings, workload_role
from integrations.importers.containers import (
    claims_of,
    claims_of_link,
    consumes,
    details_in,
    hosts_in,
)
from integrations.importers.interface import ImportContext, Importer, ImportFile, source_of
from integrations.importers.kubernetes_objects import (
    ORIGIN,
    KubernetesObject,
    objects_in,
    reference,
)
from integrations.importers.routes import IngressRoute
from integrations.importers.shared_addresses import shared_addresses
from integrations.importers.trees import text_at
from integrations.importers.workload_names import entrances, image_of, reported_names, short_names

_OURS = re.compile(r"""\bkind\W{1,5}(?:Deployment|\w+Set|CronJob|Service|ConfigMap|Rollout)\b""")
_VERSION = re.compile(r"(?:[a-z0-9.-]+/)?v\d\w*")
_WATCHER = re.compile(r"prometheus|vmagent|alertmanager|grafana|blackbox-exporter")


def _is_object(document: object) -> bool:
    if not isinstance(document, dict):
        return False
    # Any two of these, so that a misspelling of the third is reported.
    version = _VERSION.fullmatch(str(document.get("apiVersion")))
    return (
        sum(map(bool, (version, "kind" in document, document.keys() & {"metadata", "items"}))) > 1
    )


def _recognises(file: ImportFile) -> bool:
    objects = [one for one in file.documents if isinstance(one, dict) and _is_object(one)]
    return any(one.get("kind") not in ("Kustomization", "Component") for one in objects)


def _resembles(file: ImportFile) -> bool:
    plain = "apiVersion" in file.text and not re.search(r"\{[{%]", file.text)
    return bool(file.fault and plain and _OURS.search(file.text))


def _surely_ours(document: object) -> bool:
    """Tell a manifest with a mistake in it from other data that has a `kind`."""
    if not isinstance(document, dict):
        return False
    if isinstance(items := document.get("items"), list):
        return any(map(_surely_ours, items))
    return len(document.keys() & {"apiVersion", "metadata", "spec", "data"}) > 1


def _read(files: Sequence[ImportFile], context: ImportContext) -> Iterator[Facts]:
    found = []
    faults: dict[Path, list[str]] = defaultdict(list)
    for file in files:
        if file.rendered:
            found.append((file, _rendered_objects(file, faults[file.path])))
            continue
        try:
            objects = list(objects_in(filter(_is_object, file.documents), str(file.path)))
            found.append((file, objects))
        except BadInput:
            if file.named or any(map(_surely_ours, file.documents)):
                raise
            why = f"{file.path}: it only looks like a Kubernetes manifest, so it was left out"
            yield Facts(source=source_of("kubernetes", file), warnings=(why,))
    found = _with_default_namespaces(_with_patches_placed(found))
    cluster = ClusterObjects([one for _, objects in found for one in objects])
    known = names_of([*context.known, *(s for facts in context.facts for s in facts.services)])
    for file, objects in found:
        scope = ClusterObjects(objects, cluster) if file.project else cluster
        facts = facts_of(source_of("kubernetes", file), objects, scope, known, file.path)
        more: dict[str, object] = {"warnings": (*faults[file.path], *facts.warnings)}
        if file.project:
            # Two charts with a workload of one name can only be installed in two namespaces.
            unplaced = (one for one in scope.all_workloads if not one.metadata.namespace)
            origins = {one.metadata.name: image_of(one) for one in unplaced}
            more |= {"project": file.project, "origins": origins}
        yield facts.model_copy(update=more)


def _rendered_objects(file: ImportFile, faults: list[str]) -> list[KubernetesObject]:
    """Return the objects that a chart or overlay makes. One that is malformed spoils no other."""
    objects: list[KubernetesObject] = []
    for document in filter(_is_object, file.documents):
        what = f"{text_at(document, 'kind')} {text_at(document, 'metadata.name')}"
        try:
            objects += objects_in([document], f"{file.path}: {what} was left out; as rendered")
        except BadInput as error:
            faults.append(str(error))
    return objects


def _with_patches_placed(
    found: Sequence[tuple[ImportFile, list[KubernetesObject]]],
) -> list[tuple[ImportFile, list[KubernetesObject]]]:
    """Give each patch to the one whole workload of its name, whichever namespace it states."""
    homes = defaultdict(set)
    for one in (one for _, objects in found for one in objects):
        if one.is_workload and not one.is_patch:
            homes[one.metadata.name].add(one.metadata.namespace)

    def placed(one: KubernetesObject) -> KubernetesObject:
        home = homes[one.metadata.name]
        return one.within(*home) if one.is_patch and len(home) == 1 else one

    return [(file, list(map(placed, objects))) for file, objects in found]


def _with_default_namespaces(
    found: Sequence[tuple[ImportFile, list[KubernetesObject]]],
) -> list[tuple[ImportFile, list[KubernetesObject]]]:
    """Put a workload in `default` if it has no namespace and its folder has a twin with one."""
    stated = defaultdict(set)
    for file, objects in found:
        for one in objects:
            if one.is_workload:
                stated[file.path.parent, one.metadata.name].add(bool(one.metadata.namespace))
    mixed = {folder for (folder, _), both in stated.items() if len(both) > 1}

    def placed(one: KubernetesObject) -> KubernetesObject:
        return one if one.metadata.namespace else one.within("default")

    return [(f, list(map(placed, some)) if f.path.parent in mixed else some) for f, some in found]


def names_of(services: Iterable[Service]) -> set[str]:
    return {normalise_name(name) for one in services for name in (one.name, *one.aliases)}


def facts_of(
    source: Source,
    objects: Sequence[KubernetesObject],
    cluster: ClusterObjects,
    known: Collection[str],
    file: Path | None = None,
) -> Facts:
    """Return what `objects` claim, as part of `cluster`. `known` are names that others declare."""
    claims = _Claims(cluster, known, file, str(file or source.places[0]))
    for one in objects:
        if not one.is_named and not one.route:
            why = "a placeholder for a name" if one.metadata.name else "no metadata.name"
            claims.warnings.append(f"{file}: a {one.kind} has {why}, so it was left out")
        elif one.is_workload:
            claims.add_workload(one)
        elif one.kind == "Service":
            claims.add_service(one)
        elif one.route:
            claims.add_route(one, one.route)
    return Facts(
        source=source,
        services=tuple(claims.services),
        dependencies=tuple(claims.dependencies),
        owners=tuple(claims.owners),
        warnings=tuple(dict.fromkeys(claims.warnings)),
    )


def _identity(one: KubernetesObject) -> dict[str, object]:
    namespace = one.metadata.namespace
    return {"name": one.metadata.name} | ({"namespace": namespace} if namespace else {})


class _Claims:
    def __init__(
        self, cluster: ClusterObjects, known: Collection[str], file: Path | None, where: str
    ) -> None:
        self._cluster, self._known, self._file, self._where = cluster, known, file, where
        self.services: list[Service] = []
        self.dependencies: list[Dependency] = []
        self.owners: list[Ownership] = []
        self.warnings: list[str] = []

    def add_service(self, service: KubernetesObject) -> None:
        """Record a Service as another name for the one workload that it selects."""
        name, namespace = service.metadata.name, service.metadata.namespace
        behind = {reference(one): one for one in self._cluster.selected_by(service)}
        if service in self._cluster.pointed_at(service):
            self.services.append(Service.model_validate(_identity(service) | {"kind": "external"}))
        elif len(behind) == 1 and not self._cluster.workloads.find(name, namespace):
            taken = name in self._cluster.everything.workloads
            aliases = {reference(service), *([] if taken else [name])}
            [workload] = behind.values()
            claims = _identity(workload) | {"aliases": sorted(aliases)}
            self.services.append(Service.model_validate(claims))

    def add_workload(self, workload: KubernetesObject) -> None:
        settings = self._cluster.settings(workload)
        if settings.missing:
            self.warnings.append(
                f"{self._where}: {workload.metadata.name} takes variables from the ConfigMap "
                f"{format_list(sorted(settings.missing))}, which was not read, "
                "so a dependency may be missing"
            )
        self._declare(workload, settings.variables)
        self._link(workload, settings)

    def add_route(self, holder: KubernetesObject, route: IngressRoute) -> None:
        """Record that the route's controller or Gateway calls its backends."""
        namespace = holder.metadata.namespace
        callees = {
            reference(one)
            for backend in route.backends
            for host in hosts_in("host", backend.name)
            for one in self._cluster.behind(host, backend.namespace or namespace)
        }
        where = f"{self._where}: {holder.kind} {holder.metadata.name}"
        for entrance in entrances(route, namespace, self._cluster.everything) if callees else ():
            if isinstance(entrance, Service):
                self.services.append(entrance)
                caller = "/".join(filter(None, (entrance.namespace, entrance.name)))
            else:
                caller = reference(entrance)
            for callee in sorted(callees - {caller}):
                self.dependencies.append(Dependency(caller=caller, callee=callee, where=where))

    def _declare(self, workload: KubernetesObject, variables: Mapping[str, str]) -> None:
        name, own, pod = workload.metadata.name, workload.metadata, workload.pod[0]
        where = f"{self._where}: the firstcause.* labels of {name}"
        details = details_in(
            {**pod.annotations, **pod.labels, **own.annotations, **own.labels}, where
        )
        written = details.service(name, self._file or Path(self._where), self.warnings)
        origin = own.annotations.get(ORIGIN, "")
        claims = {"path": origin if origin.startswith("/") else str(self._file)} | claims_of(
            self._cluster.role(workload)
        )
        claims |= written.model_dump(exclude_unset=True) | _identity(workload)
        reported = reported_names(workload, variables)
        short = self._cluster.everything.derived(short_names).get(reference(workload), ())
        if aliases := {*written.aliases, *reported, *short} - {name}:
            claims["aliases"] = sorted(aliases)
        if volume_claims := workload.volume_claims:
            claims["volume_claims"] = volume_claims
        if not self._file:
            # Whoever can label a workload must not choose an address for the bot to call.
            claims = {k: v for k, v in claims.items() if k != "path" and not k.endswith("_url")}
        self.services.append(Service.model_validate(claims))
        around = self._cluster.labels_of_namespace(own.namespace)
        if team := details.team or details_in(around, where).team:
            target = Target(kind="service", name=reference(workload))
            self.owners.append(Ownership(team=team.removeprefix("@"), target=target))

    def _link(self, workload: KubernetesObject, settings: WorkloadSettings) -> None:
        namespace = workload.metadata.namespace
        consumer = consumes(workload.metadata.name, settings.variables, settings.arguments)
        shared = self._cluster.derived(shared_addresses)
        if doubt := shared.doubts.get(reference(workload)):
            self.warnings.append(f"{self._where}: {doubt}")
        through = defaultdict(list)
        roles = {}
        for variable, host in settings.addresses:
            if (reference(workload), variable, host) in shared.unused:
                continue
            found = self._cluster.called_at(variable, host, namespace)
            for one in found:
                through[reference(one)].append(variable)
                roles[reference(one)] = self._cluster.role(one)
            if not found and (host.certain or normalise_name(host.name) in self._known):
                within = host.namespace or (None if "." in host.name else namespace)
                through[f"{within}/{host.name}" if within else host.name].append(variable)
        images = (one.product.rpartition("/")[2] for one in workload.pod[1].containers)
        role = "tracing" if any(map(_WATCHER.fullmatch, images)) else workload_role(workload)
        for callee in sorted(through.keys() - {reference(workload)}):
            claims: dict[str, object] = {"caller": reference(workload), "callee": callee}
            claims["where"] = f"{self._where}: {min(through[callee])}"
            claims |= claims_of_link(role, roles.get(callee), through[callee], consumer=consumer)
            self.dependencies.append(Dependency.model_validate(claims))


IMPORTER = Importer("Kubernetes manifest", _recognises, _read, _resembles)
