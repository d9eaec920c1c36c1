"""A live cluster's workloads, read as their manifests would be. Secrets are never asked for."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus

from graph.records.facts import Facts, Source
from integrations.catalogues.entries import Names
from integrations.catalogues.kubernetes import cluster as seen
from integrations.catalogues.kubernetes.importer import facts_of, names_of
from integrations.catalogues.kubernetes.objects import objects_in
from integrations.exchanges import RequestFailed
from integrations.kubernetes.client import Cluster, path_of
from integrations.kubernetes.kubeconfig import ClusterOptions
from integrations.sources.interface import Fetched, Run, SourceFailed, SourceType

_SYSTEM = ("kube-system", "kube-public", "kube-node-lease")
_NEEDED = (
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "CronJob"),
    ("v1", "Service"),
)
# A cluster may have no Argo Rollouts, and its owners may not let ConfigMaps be read.
_WANTED = (("v1", "ConfigMap"), ("argoproj.io/v1alpha1", "Rollout"), ("v1", "Namespace"))
_ABSENT = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class Options(ClusterOptions):
    namespaces: Names = ()
    """With none, all but Kubernetes' own."""


async def _fetch(options: Options, run: Run) -> Fetched:
    options = options.relative_to(run.folder)
    cluster = await asyncio.to_thread(Cluster, options, run.environ, run.clock, run.where)
    items: list[dict[str, object]] = []
    for group, kind in (*_NEEDED, *_WANTED):
        everywhere = kind == "Namespace" or not options.namespaces
        for namespace in [None] if everywhere else options.namespaces:
            try:
                found = await cluster.list(path_of(group, f"{kind.lower()}s", namespace))
            except RequestFailed as error:
                if (group, kind) in _NEEDED or error.status not in _ABSENT:
                    raise SourceFailed(str(error)) from None
                continue
            items += [
                {**item, "kind": kind}
                for item in found
                if namespace or item["metadata"].get("namespace") not in _SYSTEM
            ]
    return Fetched(facts=(await asyncio.to_thread(_facts, items, run),))


def _facts(items: Sequence[dict[str, object]], run: Run) -> Facts:
    objects = list(objects_in(items, run.where))
    source = Source(kind="kubernetes", places=(run.where,))
    known = names_of(run.catalogue.services.values())
    return facts_of(source, objects, seen.Cluster(objects), known)


SOURCE = SourceType(Options, _fetch)
