"""Logs from the Kubernetes API: those of a service's containers, and of the ones before them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from graph.records.base import BadInput
from graph.records.catalogue import normalise_name
from graph.records.places import Location, is_production, is_rehearsal, place_in
from graph.records.services import Service
from graph.records.time import Clock
from integrations.alerts.matching import owner_names
from integrations.http import JsonObject, RequestFailed
from integrations.kubernetes.client import KubernetesClient, path_of
from integrations.logs.interface import (
    NEWEST,
    LogLine,
    LogQuery,
    LogsDown,
    Tail,
    names_of,
    varied_trouble,
    within_limit,
)
from integrations.logs.lines import Written, only_trouble, read_events
from integrations.logs.namesakes import foreign_labels, is_foreign, refuse_mixture
from integrations.logs.plain import time_in

MOST_PODS = 3
MOST_CONTAINERS = 6
SLICE_BYTES = 256 * 1024
"""Shared among the containers, for one read from a period's start."""
LAST_WORDS = 20
"""This many last lines of a container that ended are kept, however much the others wrote."""
RELIST = timedelta(seconds=20)
DOWNLOADS_AT_ONCE = 12
_SIDECARS = ("istio-", "linkerd-", "envoy", "cloud-sql-proxy", "vault-agent", "daprd")
_NAME_LABELS = ("app.kubernetes.io/name", "app", "backstage.io/kubernetes-id")
_GONE = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)
"""The pod was deleted, or its container has not started or has been cleared away."""


@dataclass(frozen=True)
class LoggedCluster:
    connect: Callable[[], KubernetesClient]
    """Raises BadInput."""
    namespaces: Sequence[str] = ()
    """With none, all."""


@dataclass(frozen=True)
class _Pod:
    client: KubernetesClient
    body: JsonObject
    places: dict[str, str]


@dataclass(frozen=True)
class _Run:
    """One run of one container."""

    pod: _Pod
    container: str
    previous: bool
    started: datetime
    finished: datetime | None


class PodLogs:
    """Reads a few of a service's pods: any that is unwell, then the newest and the oldest."""

    name = "Kubernetes"

    def __init__(
        self, clusters: Sequence[LoggedCluster], clock: Clock, environments: Sequence[str] = ()
    ) -> None:
        self._clusters, self._clock, self._environments = clusters, clock, environments
        self._clients: dict[int, KubernetesClient] = {}
        self._listed: dict[tuple[int, str], tuple[datetime, list[JsonObject] | str]] = {}
        """The pods of each cluster and namespace, or why they could not be listed."""
        self._listing, self._downloads = asyncio.Lock(), asyncio.Semaphore(DOWNLOADS_AT_ONCE)

    async def read(
        self,
        service: Service,
        start: datetime,
        end: datetime | None = None,
        query: LogQuery = NEWEST,
    ) -> Tail | None:
        end = end or self._clock()
        pods, gaps = await self._pods_of(service, query.places)
        if not pods:
            return None
        runs = [run for pod in _chosen(pods) for run in _runs(pod)][:MOST_CONTAINERS]
        runs = [run for run in runs if run.started < end and (run.finished or end) >= start]

        async def download(run: _Run) -> tuple[list[LogLine], datetime, datetime]:
            async with self._downloads:
                return await _download(run, start, end, query, len(runs))

        results = await asyncio.gather(*map(download, runs), return_exceptions=True)
        lines: list[LogLine] = []
        last_words: list[LogLine] = []
        first, last, cut, beginnings = start, end, False, []
        for run, result in zip(runs, results, strict=True):
            if isinstance(result, RequestFailed):
                gaps += [] if result.status in _GONE else [str(result)]
                continue
            if isinstance(result, BaseException):
                raise result
            found, since, until = result
            lines += found
            beginnings.append(run.started)
            first, last = max(first, since), min(last, until)
            cut |= (since, until) != (start, end)
            if run.finished and run.finished < end and not query.oldest:
                last_words += found[-LAST_WORDS:]
        if gaps and not beginnings:
            raise LogsDown(gaps[0])
        # What pods that are gone had logged is lost, and that is no silence.
        first = max(first, min(beginnings, default=end))
        kept, whole = within_limit(lines, (first, last) if first < last else None, query)
        kept += {id(line): line for line in last_words if line not in kept}.values()
        places = frozenset(place_in(pod.places) for pod in pods)
        return Tail(kept, cut or len(kept) < len(lines), [*dict.fromkeys(gaps)], whole, places)

    async def _pods_of(
        self, service: Service, wanted: Sequence[Location]
    ) -> tuple[list[_Pod], list[str]]:
        pods, gaps = [], []
        for index, cluster in enumerate(self._clusters):
            home = service.namespace if service.namespace != "default" else None
            if home and cluster.namespaces and home not in cluster.namespaces:
                continue
            try:
                for namespace in [home] if home else cluster.namespaces or [""]:
                    client, listed = await self._list(index, namespace)
                    pods += [self._pod(client, body) for body in _named(listed, service)]
            except (BadInput, RequestFailed) as failure:
                gaps.append(str(failure))
        if gaps and not pods:
            raise LogsDown(gaps[0])
        foreign = foreign_labels(service, [pod.places for pod in pods], self._environments, wanted)
        # A cluster that the settings name is watched, unless the alerts are another's.
        if not any(place.cluster for place in wanted) and len(self._clusters) == 1:
            foreign.pop("cluster", None)
        own = [pod for pod in pods if not is_foreign(pod.places, foreign)]
        refuse_mixture(service, {place_in(pod.places) for pod in own}, wanted, "`sources`")
        return own, gaps

    def _pod(self, client: KubernetesClient, body: JsonObject) -> _Pod:
        places = {"namespace": body["metadata"]["namespace"]}
        # A kubeconfig may call its one cluster `kubernetes`, whatever the alerts call it.
        if len(self._clusters) > 1 or is_production(client.name) or is_rehearsal(client.name):
            places["cluster"] = client.name
        return _Pod(client, body, places)

    async def _list(self, index: int, namespace: str) -> tuple[KubernetesClient, list[JsonObject]]:
        async with self._listing:
            if index not in self._clients:
                self._clients[index] = await asyncio.to_thread(self._clusters[index].connect)
            client, now = self._clients[index], self._clock()
            self._listed = {k: v for k, v in self._listed.items() if now - v[0] < RELIST}
            if (index, namespace) not in self._listed:
                self._listed[index, namespace] = now, await _pods_in(client, namespace)
            if isinstance(pods := self._listed[index, namespace][1], str):
                raise RequestFailed(pods)
            return client, pods


async def _pods_in(client: KubernetesClient, namespace: str) -> list[JsonObject] | str:
    """List the pods, or return why not, so that a server in trouble is not asked per service."""
    try:
        pods = await client.list(path_of("v1", "pods", namespace))
    except RequestFailed as failure:
        return str(failure)
    # A pod's spec can hold secrets, and is most of its size.
    return [{key: pod.get(key) or {} for key in ("metadata", "status")} for pod in pods]


def _named(pods: Sequence[JsonObject], service: Service) -> list[JsonObject]:
    """Find pods by their workload's name, or else by a label, which a chart's parts may share."""
    names = set(map(normalise_name, names_of(service)))

    def workload(metadata: JsonObject) -> str:
        owner = (metadata.get("ownerReferences") or [{"kind": "Pod", **metadata}])[0]
        if owner["kind"] == "ReplicaSet":
            return str(owner["name"]).rpartition("-")[0]
        return owner_names(owner["name"])[1] if owner["kind"] == "Job" else str(owner["name"])

    return [pod for pod in pods if workload(pod["metadata"]) in names] or [
        pod
        for pod in pods
        if not names.isdisjoint(map((pod["metadata"].get("labels") or {}).get, _NAME_LABELS))
    ]


def _statuses(pod: _Pod) -> list[JsonObject]:
    """List the containers' statuses, without sidecars and the init containers that succeeded."""
    status = pod.body["status"]
    stuck = [one for one in status.get("initContainerStatuses") or () if not one.get("ready")]
    every = [*stuck, *(status.get("containerStatuses") or ())]
    return [one for one in every if not one["name"].startswith(_SIDECARS)] or every


def _chosen(pods: Sequence[_Pod]) -> list[_Pod]:
    by_age = sorted(
        (pod for pod in pods if any(_runs(pod))),
        key=lambda pod: str(pod.body["metadata"].get("creationTimestamp")),
    )
    unwell = [
        pod
        for pod in reversed(by_age)
        if any(not one.get("ready") or one.get("restartCount") for one in _statuses(pod))
    ]
    # The oldest has the longest past to compare with.
    order = [*unwell[:1], *by_age[-1:], *by_age[:1], *unwell, *by_age]
    return list({id(pod): pod for pod in order}.values())[:MOST_PODS]


def _runs(pod: _Pod) -> Iterator[_Run]:
    for status in _statuses(pod):
        for key in ("state", "lastState"):
            state = status.get(key) or {}
            times = state.get("running") or state.get("terminated") or {}
            if started := time_in(times.get("startedAt")):
                finished = time_in(times.get("finishedAt"))
                # These times are in whole seconds.
                finished = finished and finished + timedelta(seconds=1)
                yield _Run(pod, status["name"], key == "lastState", started, finished)


async def _download(
    run: _Run, start: datetime, end: datetime, query: LogQuery, among: int
) -> tuple[list[LogLine], datetime, datetime]:
    """Return a run's lines, and the part of the period in which none is missing."""
    size = SLICE_BYTES // among
    fields = {
        "container": run.container,
        "previous": str(run.previous).lower(),
        "timestamps": "true",
        "sinceTime": f"{start.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
        **({"limitBytes": str(size)} if query.oldest else {"tailLines": str(query.limit)}),
    }
    metadata = run.pod.body["metadata"]
    path = path_of("v1", "pods", metadata["namespace"], metadata["name"])
    body = await run.pod.client.download(f"{path}/log", fields)
    texts = body.decode(errors="replace").split("\n")
    full = len(body) >= size if query.oldest else len(texts) > query.limit
    return await asyncio.to_thread(_parsed, texts[:-1] if full else texts, full, start, end, query)


def _parsed(
    texts: Sequence[str], full: bool, start: datetime, end: datetime, query: LogQuery
) -> tuple[list[LogLine], datetime, datetime]:
    parts = (text.rstrip("\r").partition(" ") for text in texts)
    stamped = [(at, text) for stamp, _, text in parts if (at := time_in(stamp))]
    inside = [(at, text) for at, text in stamped if start <= at < end]
    written: list[Written] = [(text, LogLine("", at)) for at, text in inside]
    # The node serves only its current file, so a busy container's log may begin late.
    since = max(start, stamped[0][0]) if full and stamped else start
    until = min(end, stamped[-1][0]) if full and stamped and query.oldest else end
    if not query.oldest or len(inside) <= query.limit:
        return read_events(written), since, until
    trouble = varied_trouble(read_events(only_trouble(written[query.limit :])), query.trouble)
    return read_events(written[: query.limit]) + trouble, since, inside[query.limit - 1][0]
