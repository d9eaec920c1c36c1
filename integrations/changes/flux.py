"""Flux's events. Only a Kustomization or HelmRelease that changed something counts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from graph.records.places import Location, is_rehearsal
from graph.records.signals import Change
from integrations.changes.reports import reported_change
from integrations.webhooks import Delivery, part_at, required_at, text_at, time_at

_WHERE = "Flux body"
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Rollout")
_CHANGED = re.compile(r"(?m)^(\w+)/(?:([^\s/]+)/)?([^\s/]+) (?:created|configured)$")
# Older controllers give every event the reason `info` or `error`, so only the message tells.
_HELM_OUTCOME = re.compile(r"Helm (?:install|upgrade|rollback) (succeeded|failed)")
_HELM_REASON = re.compile(r"(?:Install|Upgrade|Rollback)(Succeeded|Failed)")
_RELEASE = re.compile(r"release ([a-z0-9-]+)/[a-z0-9.-]+?(?:\.v(\d+))? with chart")
_AFTER_APPLYING = re.compile(r"timed out|timeout|deadline exceeded|not ready|stalled|: post-")
_BEFORE_APPLYING = re.compile(r"pre-(?:install|upgrade|rollback)|failed pre-|unreachable")


@dataclass(frozen=True)
class _Applied:
    name: str
    namespace: str
    kind: Literal["deploy", "config"] = "deploy"
    summary: str = ""
    failed: bool = False


def recognises(body: object) -> bool:
    return bool(text_at(body, "involvedObject", "kind"))


def read(body: object, delivery: Delivery) -> list[Change]:
    metadata = part_at(body, "metadata")
    # Keys may carry their controller's group: kustomize.toolkit.fluxcd.io/revision.
    said = (
        {k.rpartition("/")[2]: v for k, v in metadata.items()} if isinstance(metadata, dict) else {}
    )
    reader = _READERS.get(text_at(body, "involvedObject", "kind"))
    if not reader or text_at(said, "commit_status") == "update":
        return []
    name = required_at(body, "involvedObject", "name", where=_WHERE)
    home = text_at(body, "involvedObject", "namespace").replace("flux-system", "")
    revision = text_at(said, "revision").rpartition(":")[2].rpartition("/")[2]
    at = time_at(body, "timestamp", where=_WHERE) or delivery.received_at
    environment = text_at(said, "env") or text_at(said, "environment")
    place = Location(environment, text_at(said, "cluster"), region=text_at(said, "region"))
    found = {}
    for applied in reader(body, name, home):
        service = text_at(said, "service") or applied.name
        # An object in `staging`, or named `payment-staging`, may apply to a cluster of its own.
        hints = (home, name.replace(applied.name, "").strip("-"))
        hint = next((h for h in hints if is_rehearsal(h) and h != applied.namespace), "")
        found[service, applied.namespace] = reported_change(
            "flux",
            applied.kind,
            service,
            key=f"{revision} {at} {applied.namespace} {place.cluster}{place.region}",
            at=at,
            version=revision,
            summary=applied.summary,
            place=replace(place, cluster=place.cluster or hint, namespace=applied.namespace),
            applied_by=name if name != service == applied.name else "",
            failed=applied.failed,
        )
    return list(found.values())


def _kustomized(body: object, name: str, home: str) -> Iterator[_Applied]:
    """Read the objects that the event lists. A reconcile that changed nothing lists none."""
    changed = _CHANGED.findall(text_at(body, "message"))
    failed = text_at(body, "severity") == "error"
    workloads = [(found, within) for kind, within, found in changed if kind in _WORKLOADS]
    for found, within in workloads:
        yield _Applied(found, within or home, failed=failed)
    # Flux's own objects send events of their own when they take effect.
    others = [one for one in changed if not re.search("^Helm|^Kustomization|Repository$", one[0])]
    if others and not workloads:
        for within in dict.fromkeys(within or home for _, within, _ in others):
            yield _Applied(name, within, "config", "applied by Flux")


def _released(body: object, name: str, home: str) -> Iterator[_Applied]:
    """Read a Helm release that went live, even if Helm then gave up waiting for it."""
    message = text_at(body, "message")
    outcome = _HELM_REASON.fullmatch(text_at(body, "reason")) or _HELM_OUTCOME.match(message)
    if not outcome:
        return
    failed = outcome[1].lower() == "failed"
    cause = message.partition("\n")[0]
    if failed and (_BEFORE_APPLYING.search(cause) or not _AFTER_APPLYING.search(cause)):
        return
    release = _RELEASE.search(message)
    # New values make a new release of the same chart version, which only its number shows.
    summary = f"Helm release {release[2]}" if release and release[2] else ""
    yield _Applied(name, release[1] if release else home, summary=summary, failed=failed)


_READERS = {"Kustomization": _kustomized, "HelmRelease": _released}
