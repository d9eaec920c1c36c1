"""Reads the objects and Events around an incident, within a budget. Secrets are never asked for."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from graph.records.diagnosis import KubernetesObject
from graph.records.manifests import REVISION, Fields, without_secrets
from graph.text import format_list
from integrations.http import JsonObject, RequestFailed
from integrations.kubernetes.client import KubernetesClient, TooMany, path_of

MOST_NAMESPACES = 8
MOST_LISTED = 3000
"""Objects of one kind in one namespace."""
SECONDS = 8.0
_AT_ONCE = 6
_REVISIONS_KEPT = 4
_KINDS = {
    "Deployment": ("apps/v1", "deployments"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "DaemonSet": ("apps/v1", "daemonsets"),
    "Pod": ("v1", "pods"),
    "Service": ("v1", "services"),
    "Event": ("v1", "events"),
    "ReplicaSet": ("apps/v1", "replicasets"),
    "ControllerRevision": ("apps/v1", "controllerrevisions"),
    "EndpointSlice": ("discovery.k8s.io/v1", "endpointslices"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "ResourceQuota": ("v1", "resourcequotas"),
}
_NODES = ("v1", "nodes")
_ENDPOINTS = ("v1", "endpoints")


class ObjectListing(NamedTuple):
    objects: tuple[KubernetesObject, ...]
    gaps: tuple[str, ...]
    """What could not be read and why, as a card says it."""


async def read_objects(
    cluster: KubernetesClient, namespaces: Sequence[str], seconds: float = SECONDS
) -> ObjectListing:
    """List the nodes, and what runs in the first few namespaces, without its secrets.

    A kind is given whole for a namespace or not at all, since half of its Services would make the
    others look deleted. Only Events are given in part: with too many, the warnings are read.
    Whatever fails or runs out of time is a gap, and the rest is still given.
    """
    wanted = list(dict.fromkeys(namespaces))
    asked = [("Node", ""), *((kind, n) for n in wanted[:MOST_NAMESPACES] for kind in _KINDS)]
    deadline, turns = asyncio.get_running_loop().time() + seconds, asyncio.Semaphore(_AT_ONCE)
    missed: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    crowded: defaultdict[str, list[str]] = defaultdict(list)

    async def read(kind: str, namespace: str) -> list[JsonObject]:
        try:
            async with asyncio.timeout_at(deadline), turns:
                try:
                    return await _list(cluster, kind, namespace)
                except TooMany:
                    if kind != "Event":
                        raise
                found, which = await _warnings(cluster, namespace)
                crowded[which].append(namespace)
                return found
        except TimeoutError:
            why = f"Kubernetes took over {seconds:g} s"
        except RequestFailed as error:
            forbidden = error.status == HTTPStatus.FORBIDDEN
            why = "grant `list` in the bot's Role" if forbidden else str(error)
        missed[why].append((kind, namespace))
        return []

    lists = await asyncio.gather(*(read(*one) for one in asked))
    gaps = sorted(_gap(why, places, len(asked)) for why, places in missed.items())
    gaps += sorted(
        f"read {which} in {format_list(sorted(where), 3)}: there are over {MOST_LISTED:,} Events"
        for which, where in crowded.items()
    )
    if left_out := wanted[MOST_NAMESPACES:]:
        gaps.append(
            f"did not read {format_list(left_out, 3)}: the limit is {MOST_NAMESPACES} namespaces"
        )
    objects = await asyncio.to_thread(_evidence, [item for found in lists for item in found])
    return ObjectListing(objects, tuple(gaps))


async def _list(cluster: KubernetesClient, kind: str, namespace: str) -> list[JsonObject]:
    group, plural = _KINDS.get(kind, _NODES)
    try:
        items = await cluster.list(path_of(group, plural, namespace), most=MOST_LISTED)
    except RequestFailed as error:
        absent = error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        if kind != "EndpointSlice" or not absent:
            raise
        kind, (group, plural) = "Endpoints", _ENDPOINTS
        items = await cluster.list(path_of(group, plural, namespace), most=MOST_LISTED)
    return [{"apiVersion": group, "kind": kind, **item} for item in items]


async def _warnings(cluster: KubernetesClient, namespace: str) -> tuple[list[JsonObject], str]:
    """Return a namespace's warning Events, and say whether those are all of them."""
    path, which = path_of(*_KINDS["Event"], namespace), "only the warnings"
    try:
        items = await cluster.list(path, fields="type=Warning", most=MOST_LISTED)
    except TooMany as error:
        items, which = error.items, "only some of the warnings"
    return [{"apiVersion": "v1", "kind": "Event", **item} for item in items], which


def _gap(why: str, places: Sequence[tuple[str, str]], asked: int) -> str:
    if len(places) == asked:
        return f"could not read the cluster's objects: {why}"
    kinds = sorted({_KINDS.get(kind, _NODES)[1] for kind, _ in places})
    namespaces = sorted({namespace for _, namespace in places if namespace})
    where = f" in {format_list(namespaces, 3)}" if namespaces else ""
    return f"could not read {format_list(kinds, 4)}{where}: {why}"


def _evidence(items: Sequence[JsonObject]) -> tuple[KubernetesObject, ...]:
    """Leave out what is bulky and tells nothing: nodes' images, and idle ReplicaSets of old."""
    idle = defaultdict(list)
    for item in items:
        fields = Fields(item)
        if fields.kind == "Node":
            item.get("status", {}).pop("images", None)
        elif fields.kind == "ReplicaSet" and not fields.number("spec", "replicas"):
            for owner in fields.parts("metadata", "ownerReferences"):
                number = fields.number("metadata", "annotations", REVISION)
                idle[owner.text("uid")].append((number, id(item)))
    old = {key for sets in idle.values() for _, key in sorted(sets)[:-_REVISIONS_KEPT]}
    return tuple(without_secrets(item for item in items if id(item) not in old))
