"""A live cluster's workloads, read as their manifests would be. Secrets are never asked for."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus

from graph.records.facts import Facts, Source
from integrations.http import RequestFailed
from integrations.importers.cluster_objects import ClusterObjects
from integrations.importers.entries import Names
from integrations.importers.kubernetes import facts_of, names_of
from integrations.importers.kubernetes_objects import objects_in
from integrations.kubernetes.client import ClusterOptions, KubernetesClient, path_of
from integrations.pollers.interface import PollContext, Poller, PollResult, SourceFailed

_SYSTEM = ("kube-system", "kube-public", "kube-node-lease")
_NEEDED = (
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "CronJob"),
    ("v1", "Service"),
)
# A cluster may have no Argo Rollouts or Gateway API, and its owners may not let the rest be read.
_WANTED = (
    ("v1", "ConfigMap"),
    ("argoproj.io/v1alpha1", "Rollout"),
    ("v1", "Namespace"),
    ("networking.k8s.io/v1", "Ingress"),
    ("gateway.networking.k8s.io/v1", "HTTPRoute"),
    ("gateway.networking.k8s.io/v1", "GRPCRoute"),
)
_ABSENT = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class KubernetesPollerOptions(ClusterOptions):
    namespaces: Names = ()
    """With none, all but Kubernetes' own."""


async def _fetch(options: KubernetesPollerOptions, run: PollContext) -> PollResult:
    options = options.relative_to(run.folder)
    cluster = await asyncio.to_thread(KubernetesClient, options, run.environ, run.clock, run.where)
    items: list[dict[str, object]] = []
    for group, kind in (*_NEEDED, *_WANTED):
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        everywhere = kind == "Namespace" or not options.namespaces
        for namespace in [None] if everywhere else options.namespaces:
            try:
                found = await cluster.list(path_of(group, plural, namespace))
            except RequestFailed as error:
                if (group, kind) in _NEEDED or error.status not in _ABSENT:
                    raise SourceFailed(str(error)) from None
                continue
            items += [
                {**item, "kind": kind}
                for item in found
                if namespace or item["metadata"].get("namespace") not in _SYSTEM
            ]
    return PollResult(facts=(await asyncio.to_thread(_facts, items, run),))


def _facts(items: Sequence[dict[str, object]], run: PollContext) -> Facts:
    objects = list(objects_in(items, run.where))
    source = Source(kind="kubernetes", places=(run.where,))
    known = names_of(run.catalogue.services.values())
    return facts_of(source, objects, ClusterObjects(objects), known)


SOURCE = Poller(KubernetesPollerOptions, _fetch)
