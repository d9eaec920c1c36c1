"""The parts of Kubernetes objects that the importer reads."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import Field

from integrations.importers.entries import ForeignEntry, Name, Text, Texts
from integrations.importers.routes import ROUTES, IngressRoute, route_in
from integrations.importers.stand_ins import STAND_IN, operated
from integrations.importers.trees import text_at
from integrations.parsing import validate

WORKLOADS = (
    *("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job", "Pod"),
    *("ReplicaSet", "ReplicationController", "Rollout", "DeploymentConfig"),
)
# What a controller made is part of that controller's workload.
_OFTEN_MADE = ("Job", "Pod", "ReplicaSet", "ReplicationController")
_PLACEHOLDER = re.compile(r"\{\{|\$")
_PRIMARY = "-primary"
ORIGIN = "config.kubernetes.io/origin"
"""The annotation that holds the path of the file or chart that a rendered object comes from."""
RELEASE = "meta.helm.sh/release-name"


class ObjectMetadata(ForeignEntry):
    name: str = ""
    namespace: Name | None = None
    labels: Texts = Field(default_factory=dict)
    annotations: Texts = Field(default_factory=dict)
    made_by: tuple[object, ...] = Field(default=(), alias="ownerReferences")


class _Reference(ForeignEntry):
    name: str = ""
    key: str = ""
    optional: bool = False
    items: tuple[Mapping[str, object], ...] = ()


class _OwnField(ForeignEntry):
    path: str = Field(default="", alias="fieldPath")


class _ValueFrom(ForeignEntry):
    own: _OwnField | None = Field(default=None, alias="fieldRef")
    config: _Reference | None = Field(default=None, alias="configMapKeyRef")


class _Variable(ForeignEntry):
    name: str
    value: Text = ""
    origin: _ValueFrom = Field(default=_ValueFrom(), alias="valueFrom")


class _EnvFrom(ForeignEntry):
    prefix: str = ""
    config: _Reference | None = Field(default=None, alias="configMapRef")


class _Mount(ForeignEntry):
    name: Text = ""
    file: Text = Field(default="", alias="subPath")


class PodContainer(ForeignEntry):
    name: str = ""
    image: str = ""
    command: tuple[Text, ...] = ()
    args: tuple[Text, ...] = ()
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_EnvFrom, ...] = Field(default=(), alias="envFrom")
    mounts: tuple[_Mount, ...] = Field(default=(), alias="volumeMounts")

    @property
    def product(self) -> str:
        """Return its image without the tag."""
        return re.sub(r"(?::[^/]*|@.*)$", "", self.image)


class _MountedClaim(ForeignEntry):
    name: Text = Field(default="", alias="claimName")


class _Projection(ForeignEntry):
    config: _Reference | None = Field(default=None, alias="configMap")


class _Projected(ForeignEntry):
    sources: tuple[_Projection, ...] = ()


class _Volume(ForeignEntry):
    name: Text = ""
    projected: _Projected = _Projected()
    config: _Reference | None = Field(default=None, alias="configMap")
    claim: _MountedClaim | None = Field(default=None, alias="persistentVolumeClaim")


class _ClaimTemplate(ForeignEntry):
    metadata: ObjectMetadata = ObjectMetadata()


class _Template(ForeignEntry):
    metadata: ObjectMetadata = ObjectMetadata()
    spec: "ObjectSpec | None" = None


class ObjectSpec(ForeignEntry):
    """The `spec` of a workload, a pod or a Service."""

    template: _Template | None = None
    job: _Template | None = Field(default=None, alias="jobTemplate")
    containers: tuple[PodContainer, ...] = ()
    init: tuple[PodContainer, ...] = Field(default=(), alias="initContainers")
    volumes: tuple[_Volume, ...] = ()
    claim_templates: tuple[_ClaimTemplate, ...] = Field(default=(), alias="volumeClaimTemplates")
    selector: Mapping[str, object] = Field(default_factory=dict)
    external_name: str = Field(default="", alias="externalName")


_Template.model_rebuild()


class KubernetesObject(ForeignEntry):
    kind: str
    metadata: ObjectMetadata
    spec: ObjectSpec = ObjectSpec()
    data: Texts = Field(default_factory=dict)
    route: IngressRoute | None = Field(default=None, alias="firstcause route")

    @property
    def is_named(self) -> bool:
        return bool(self.metadata.name) and not _PLACEHOLDER.search(self.metadata.name)

    @property
    def is_workload(self) -> bool:
        # Knative calls its workload a Service.
        return self.kind in WORKLOADS or self.spec.template is not None

    @property
    def is_stand_in(self) -> bool:
        return STAND_IN in self.metadata.annotations

    @property
    def is_primary(self) -> bool:
        """Tell whether this is the `NAME-primary` that Flagger runs in place of a workload."""
        makers = (
            text_at(one, "apiVersion") for one in self.metadata.made_by if isinstance(one, dict)
        )
        by_flagger = any(maker.startswith("flagger.app/") for maker in makers)
        return by_flagger and self.is_workload and self.metadata.name.endswith(_PRIMARY)

    @property
    def is_patch(self) -> bool:
        """Tell whether this is only part of a workload, as in a Kustomize overlay."""
        metadata, spec = self.pod
        selects = self.kind in ("Deployment", "StatefulSet", "DaemonSet")
        has_image = any(container.image for container in spec.containers)
        return self.is_workload and (not has_image or (selects and not metadata.labels))

    @property
    def volume_claims(self) -> list[str]:
        """List the claims that its pods mount, with `*` for the ordinal in a template's."""
        mounted = (volume.claim.name for volume in self.pod[1].volumes if volume.claim)
        templates = (template.metadata.name for template in self.spec.claim_templates)
        made = (f"{template}-{self.metadata.name}-*" for template in templates if template)
        return sorted(filter(None, {*mounted, *made}))

    @property
    def mounted_configs(self) -> Iterator[tuple[str, set[str]]]:
        """Yield each ConfigMap that it mounts, with the keys if it mounts only some."""
        pod = self.pod[1]
        mounts = [mount for container in (*pod.init, *pod.containers) for mount in container.mounts]
        for volume in pod.volumes:
            files = {mount.file for mount in mounts if mount.name == volume.name}
            for config in filter(
                None, (volume.config, *(s.config for s in volume.projected.sources))
            ):
                keys = {str(item.get("key")) for item in config.items}
                yield config.name, keys or (set() if "" in files else files)

    def own_field(self, path: str) -> str:
        """Return what the downward API gives its pods at a path, if the manifest says."""
        if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
            pod = self.pod[0]
            return (pod.labels if found[1] == "labels" else pod.annotations).get(found[2], "")
        return self.metadata.namespace or "default" if path == "metadata.namespace" else ""

    def within(self, namespace: str | None) -> "KubernetesObject":
        metadata = self.metadata.model_copy(update={"namespace": namespace})
        return self.model_copy(update={"metadata": metadata})

    @property
    def pod(self) -> tuple[ObjectMetadata, ObjectSpec]:
        metadata, spec = self.metadata, self.spec
        while inner := spec.job or spec.template:
            metadata, spec = inner.metadata, inner.spec or ObjectSpec()
        return metadata, spec


def objects_in(documents: Iterable[Any], where: str) -> Iterator[KubernetesObject]:
    """Yield the objects that matter here, opening lists and never Secrets. Raises BadInput."""
    for document in documents:
        if not isinstance(document, dict):
            continue
        kind = str(document.get("kind", "Deployment"))
        if kind.endswith("List") and isinstance(items := document.get("items"), list):
            # The API leaves the kind out of a list's items.
            inner = kind.removesuffix("List")
            listed = (item for item in items if isinstance(item, dict))
            yield from objects_in(({"kind": inner, **item} for item in listed), where)
        elif kind in (*WORKLOADS, *ROUTES, "Service", "ConfigMap", "Namespace"):
            if kind in ROUTES:
                head = {"kind": kind, "metadata": document.get("metadata") or {}}
                document = head | {"firstcause route": route_in(document)}
            found = validate(KubernetesObject, document, where)
            namespace = found.metadata.namespace
            if namespace and _PLACEHOLDER.search(namespace):
                found = found.within(None)
            if found.is_primary:  # Flagger's Service of that name keeps it as an alias.
                name = found.metadata.name.removesuffix(_PRIMARY)
                metadata = found.metadata.model_copy(update={"name": name})
                found = found.model_copy(update={"metadata": metadata})
            # `helm template` also prints the pods that only `helm test` runs.
            is_test = found.metadata.annotations.get("helm.sh/hook", "").startswith("test")
            if not (is_test or (found.metadata.made_by and kind in _OFTEN_MADE)):
                yield found
        else:
            yield from objects_in(operated(document), where)


def reference(one: KubernetesObject) -> str:
    namespace, name = one.metadata.namespace, one.metadata.name
    return f"{namespace}/{name}" if namespace else name
