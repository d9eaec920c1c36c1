"""The first settings for a cluster, from what a kubeconfig that only reads can see."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx
import yaml

from bot.setup.findings import DoctorFinding, ok, warning
from bot.setup.init import catalogue_text, create_files, filled
from bot.setup.reach import ways_in
from bot.setup.snippets import alertmanager_receiver
from graph.catalogue.merge import merge_facts
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.time import system_clock
from graph.text import count, format_list
from integrations.http import JsonObject, RequestFailed, json_in, send_request, shared_client
from integrations.kubernetes.client import ClusterOptions, KubernetesClient, find_access, path_of
from integrations.kubernetes.monitoring import Monitor, MonitorRole, monitors_among
from integrations.kubernetes.proxy import ProxyForbidden, proxy_mounts
from integrations.pollers.interface import PollContext, SourceFailed
from integrations.pollers.registry import POLLERS

VALUES_FILE = "firstcause-values.yaml"
IN_CLUSTER_URL = "http://firstcause.firstcause.svc:8400"
TOKEN_IN_ALERTMANAGER = "/etc/alertmanager/secrets/firstcause-webhook/token"
"""Where the Prometheus Operator mounts that Secret."""
MOST_TRIED = 6
PROBE_SECONDS = 10

_PROBES = {
    "Alertmanager": "/api/v2/status",
    "Loki": "/loki/api/v1/labels",
    "Tempo": "/api/search/tags",
    "Jaeger": "/api/services",
}
_WORKLOADS_SEEN = "/api/v1/query?query=count(kube_pod_info) or vector(0)"
_LOKI_LABELS = ("service_name", "app", "app_kubernetes_io_name", "k8s_deployment_name", "container")
_ABSENT: Mapping[MonitorRole, tuple[str, str]] = {
    "metrics": (
        "No Prometheus is among the Services, so cards rest on alerts and changes alone.",
        "If it runs elsewhere, add to the settings: telemetry: {prometheus: {url: ADDRESS}}",
    ),
    "alerts": (
        "No Alertmanager is among the Services.",
        "Paste the receiver wherever yours runs, or use another sender: docs/alerts.md.",
    ),
    "logs": ("No Loki is among the Services, so logs are read from the pods.", ""),
    "traces": ("No Tempo or Jaeger is among the Services, so cards use no traces.", ""),
}


@dataclass(frozen=True)
class ClusterSetup:
    findings: Sequence[DoctorFinding]
    written: Sequence[Path]
    alertmanager: str
    """The receiver, for a bot that the chart has installed."""
    alertmanager_namespace: str


@dataclass(frozen=True)
class _Probe:
    monitor: Monitor
    reply: Any = None
    failure: RequestFailed | None = None
    others: tuple[Monitor, ...] = ()
    """Those elsewhere that might have been meant."""

    @property
    def standing(self) -> tuple[bool, bool, bool]:
        """A key that sorts first what answers, and then what knows the cluster's pods."""
        forbidden = isinstance(self.failure, ProxyForbidden)
        return bool(self.failure), not forbidden, not self._knows_pods()

    def _knows_pods(self) -> bool:
        try:
            return float(self.reply["data"]["result"][0]["value"][1]) > 0
        except (LookupError, TypeError, ValueError):
            return False


async def write_cluster_files(
    options: ClusterOptions,
    namespaces: Sequence[str],
    settings_file: Path,
    environ: Mapping[str, str],
) -> ClusterSetup:
    """Write the settings, the chart's values and a catalogue. Raises BadInput, writing nothing."""
    access = find_access(options, environ, "--cluster")
    pinned = _pinned(options, access.context, environ)
    cluster = KubernetesClient(options, environ, system_clock, "--cluster")
    try:
        services, namespaces, findings = await _services(cluster, namespaces)
    except RequestFailed as error:
        raise BadInput(f"--cluster: {error}") from None
    scope = {"namespaces": list(namespaces)} if namespaces else {}
    mounts = proxy_mounts(options if pinned else None, Path(), environ, system_clock)
    async with shared_client(mounts) as http:
        run = PollContext("cluster", http, system_clock, environ)
        try:
            catalogue = await _read("kubernetes", pinned | scope, run)
        except SourceFailed as error:
            raise BadInput(
                f"--cluster: {error}. deploy/kubernetes/reader.yaml has it all"
            ) from None
        if not catalogue.services:
            raise BadInput(f"--cluster: found no workloads at {cluster.host}: check the context")
        monitors = monitors_among(services)
        best = await asyncio.gather(*(_best(http, role, monitors) for role in _ABSENT))
        probes = {probe.monitor.role: probe for probe in best if probe}
        calls = await _sources_of_calls(probes, run)
    findings.insert(0, _described(catalogue, access.context or cluster.host))
    for role, (text, fix) in _ABSENT.items():
        absent = warning(role, text, fix) if fix else ok(role, text)
        findings.append(
            _finding(probes[role], ClusterOptions(**pinned)) if role in probes else absent
        )
    here = _settings(pinned | scope, probes, calls) | ({"service_proxy": pinned} if pinned else {})
    values = {"settings": _settings(scope, probes, calls)} | ({"rbac": scope} if scope else {})
    written = _write(settings_file, here, values, catalogue)
    receiver = alertmanager_receiver(IN_CLUSTER_URL, TOKEN_IN_ALERTMANAGER)
    where = probes["alerts"].monitor.namespace if "alerts" in probes else "monitoring"
    return ClusterSetup(findings, written, receiver, where)


def _write(
    file: Path, settings: Mapping[str, Any], values: Mapping[str, Any], catalogue: Catalogue
) -> list[Path]:
    """Write the settings file, and beside it whichever of the other two is not there."""
    beside = {
        file.with_name("catalogue.yaml"): catalogue_text(catalogue),
        file.with_name(VALUES_FILE): filled("values.yaml.in", values=_dumped(values)),
    }
    texts = {file: filled("cluster.yaml.in", settings=_dumped(settings))}
    texts |= {path: text for path, text in beside.items() if not os.path.lexists(path)}
    create_files(texts)
    return list(texts)


def _pinned(options: ClusterOptions, context: str, environ: Mapping[str, str]) -> dict[str, Any]:
    """Name the cluster for good, so that `kubectl config use-context` cannot swap the graph."""
    if not context:  # In a pod.
        return {}
    named = [Path(part) for part in environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    file = options.kubeconfig or (named[0] if len(named) == 1 else None)
    return ({"kubeconfig": str(file.expanduser().absolute())} if file else {}) | {
        "context": context
    }


async def _services(
    cluster: KubernetesClient, namespaces: Sequence[str]
) -> tuple[list[JsonObject], Sequence[str], list[DoctorFinding]]:
    """List every Service that may be listed. Also return the namespaces to read, and why."""
    try:
        return await cluster.list(path_of("v1", "services")), namespaces, []
    except RequestFailed as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    namespaces = namespaces or [cluster.namespace]
    found = [
        one for name in namespaces for one in await cluster.list(path_of("v1", "services", name))
    ]
    text = (
        f"The kubeconfig cannot list the whole cluster, so only {format_list(namespaces)} was read."
    )
    fix = "To read more, start again with --namespace for each, the monitoring's included."
    return found, namespaces, [warning("cluster", text, fix)]


async def _read(kind: str, options: Mapping[str, object], run: PollContext) -> Catalogue:
    """Return what one source says. Raises SourceFailed."""
    fetched = await POLLERS[kind].fetch(POLLERS[kind].options.model_validate(options), run)
    return merge_facts(fetched.facts or ())[0]


async def _best(
    http: httpx.AsyncClient, role: MonitorRole, monitors: Sequence[Monitor]
) -> _Probe | None:
    fitting = [monitor for monitor in monitors if monitor.role == role][:MOST_TRIED]
    if not (probes := await asyncio.gather(*(_probe(http, monitor) for monitor in fitting))):
        return None
    best = min(probes, key=lambda probe: probe.standing)
    # One install has several Services, so only another namespace or product is another choice.
    others = {(one.namespace, one.product): one for one in reversed(fitting)}
    del others[best.monitor.namespace, best.monitor.product]
    return replace(best, others=tuple(others.values()))


async def _probe(http: httpx.AsyncClient, monitor: Monitor) -> _Probe:
    url = monitor.url + _PROBES.get(monitor.product, _WORKLOADS_SEEN)
    try:
        reply = await send_request(http, "GET", url, seconds=PROBE_SECONDS)
    except RequestFailed as error:
        return _Probe(monitor, failure=error)
    if not reply.is_success:
        return _Probe(monitor, failure=RequestFailed(f"answered {reply.status}", reply.status))
    if not isinstance(said := json_in(reply.body), dict):
        return _Probe(monitor, failure=RequestFailed(f"does not answer as {monitor.product} does"))
    return _Probe(monitor, said)


async def _sources_of_calls(
    probes: Mapping[MonitorRole, _Probe], run: PollContext
) -> dict[str, dict[str, str]]:
    """Return the sources that have seen calls: a mesh's or a service graph's metrics, or Jaeger."""
    found = {}
    for probe in probes.values():
        monitor = probe.monitor
        kind = "prometheus" if monitor.role == "metrics" else monitor.product.lower()
        if kind in POLLERS and not probe.failure:
            try:
                fetched = await POLLERS[kind].fetch(POLLERS[kind].options(url=monitor.url), run)
            except (SourceFailed, BadInput):
                continue
            if any(facts.dependencies for facts in fetched.facts or ()):
                found[kind] = {"type": kind, "url": monitor.url}
    return found


def _described(catalogue: Catalogue, name: str) -> DoctorFinding:
    edges = sum(link.kind != "telemetry" for link in catalogue.dependencies)
    owned = sum(catalogue.team_of(service) is not None for service in catalogue.services)
    return ok(
        "cluster",
        f"{name} runs {count(len(catalogue.services), 'service')}, with "
        f"{count(edges, 'dependency', 'dependencies')}. Labels name an owner for {owned:,}.",
    )


def _key(monitor: Monitor) -> tuple[str, str]:
    """Return the section of the settings that holds a monitor's address, and its key there."""
    if monitor.role == "metrics":
        return "telemetry", "prometheus"
    return monitor.role, monitor.product.lower()


def _settings(
    cluster: Mapping[str, Any], probes: Mapping[MonitorRole, _Probe], calls: Mapping[str, Any]
) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "sources": {
            "cluster": {"type": "kubernetes", **cluster},
            "rollouts": {"type": "rollouts", **cluster},
            **calls,
            "catalogue": {"type": "files", "paths": ["catalogue.yaml"]},
        }
    }
    for probe in (probe for role, probe in probes.items() if role != "alerts"):
        section, key = _key(probe.monitor)
        entry = settings.setdefault(section, {})[key] = {"url": probe.monitor.url}
        if key == "loki" and probe.reply:
            labels = [label for label in _LOKI_LABELS if label in (probe.reply.get("data") or ())]
            entry |= {"label": labels[0]} if labels else {}
    return settings


def _finding(probe: _Probe, cluster: ClusterOptions) -> DoctorFinding:
    monitor, failure = probe.monitor, probe.failure
    found = f"{monitor.product} at {monitor}"
    also = f" Also there: {format_list(list(map(str, probe.others)))}." if probe.others else ""
    if monitor.role == "alerts":  # Nothing reads it, so it need not answer.
        sends = "/hooks/alerts" in str(probe.reply) or "name: firstcause" in str(probe.reply)
        return ok("alerts", f"{found}{' has a receiver for Firstcause' if sends else ''}.{also}")
    if not failure:
        return ok(monitor.role, f"{found} answers.{also}")
    text, setting = f"{found} {failure}.{also}", ".".join(_key(monitor))
    if isinstance(failure, ProxyForbidden):
        fix, lines = ways_in(httpx.URL(monitor.url), setting, cluster)
        return warning(monitor.role, text, fix, lines=lines)
    if failure.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return warning(monitor.role, text, f"Give {setting} its `tenant`, or its credentials.")
    return warning(monitor.role, text, f"Check that its pods are ready, or correct {setting}.url.")


def _dumped(settings: Mapping[str, Any]) -> str:
    """Write each section apart, and none as an alias of another."""
    plain = yaml.safe_load(json.dumps(settings))
    return "\n".join(yaml.safe_dump({key: plain[key]}, sort_keys=False) for key in plain)
