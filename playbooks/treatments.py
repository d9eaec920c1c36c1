"""Which fixes treat a suspect's mechanism, and the manual advice when none does."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case, Diagnosis, Mechanism, Suspect
from graph.records.memory import RecalledIncident, track_record
from graph.records.proposals import Advice, Proposal
from graph.records.services import Target
from graph.records.signals import Alert, Change
from integrations.kubernetes.versions import are_revisions
from playbooks.definitions import Playbook
from playbooks.steps import IntendedFix

CLOSE = timedelta(minutes=5)
"""A suspect with no mechanism may hold a change that is merely recent. One this close is blamed."""

MANUAL: frozenset[Mechanism] = frozenset(
    {"disk_full", "node", "unschedulable", "admission", "routing", "external", "credentials"}
)
"""Undoing a release or a flag treats none of these."""
UNSPECIFIC: frozenset[Mechanism | None] = frozenset({"network", "slow", "errors", None})
"""Only the symptom is known."""
TREATS: Mapping[str, frozenset[Mechanism]] = {
    "restart": frozenset({"memory_leak", "out_of_memory", "contention"}),
    "scale": frozenset({"cpu_saturation", "overload", "unavailable"}),
}
"""By verb. What any other verb treats is for a playbook's author to say."""
_HOLD_DATA = ("datastore", "queue")


def first_fix(
    diagnosis: Diagnosis, case: Case, playbooks: Mapping[str, Playbook]
) -> IntendedFix | None:
    """Return the fix that a new incident with this diagnosis would be offered first."""
    fixes = (
        fix
        for suspect in diagnosis.suspects
        if suspect.cause
        for fix in fixes_for(suspect, diagnosis.onset, case.alerts, case.catalogue, playbooks)
    )
    return next(fixes, None)


def fixes_for(
    suspect: Suspect,
    onset: datetime,
    alerts: Sequence[Alert],
    catalogue: Catalogue,
    playbooks: Mapping[str, Playbook],
    recalled: Sequence[RecalledIncident] = (),
) -> Iterator[IntendedFix]:
    """Yield fixes, best first: undo the change, follow the runbook, treat the fault, recall."""
    # One that names its targets was written for them, so it goes before one for any target.
    ordered = sorted(playbooks.values(), key=lambda playbook: not playbook.patterns)
    undoings = [
        (_is_blamed(change, suspect, onset), _undoing(playbook, change, suspect))
        for change in _to_undo(suspect)
        for playbook in ordered
        if reverts(playbook, change)
        if change.kind != "scale" or _suits(playbook, change.target.name, catalogue)
    ]
    yield from (fix for sure, fix in undoings if sure)
    own = Target(kind="service", name=suspect.service)
    ordered = [playbook for playbook in ordered if playbook.fits(own)]
    # Its owners wrote the runbook, so it may name what the playbook would not offer for a queue.
    named = [
        playbook
        for name in _named_by_runbooks(suspect, alerts, catalogue)
        for playbook in ordered
        if playbook.name == name and _could_treat(playbook, suspect)
    ]
    yield from (_treating(playbook, suspect) for playbook in named)
    yield from (fix for sure, fix in undoings if not sure)
    if beyond_playbooks(suspect, onset, playbooks) and suspect.mechanism != "overload":
        # Restarting changes nothing while the setting stands. A team's own playbook may help.
        ordered = [playbook for playbook in ordered if playbook.patterns]
    alike = [past for past in recalled if past.mechanism == suspect.mechanism]
    record = {p.name: track_record(recalled, p.name, suspect.service) for p in ordered}
    # One for the mechanism goes before one for any like symptom. Among equals, memory chooses.
    ordered.sort(key=lambda p: (-record[p.name], not p.patterns, not p.when.mechanism))
    for playbook in ordered:
        worked = track_record(alike, playbook.name, suspect.service) > 0
        worked = worked and suspect.mechanism in UNSPECIFIC
        fits = _applies(playbook, suspect) or (worked and _could_treat(playbook, suspect))
        if fits and playbook not in named and _suits(playbook, suspect.service, catalogue):
            yield _treating(playbook, suspect)


def reverts(playbook: Playbook, change: Change) -> bool:
    """Tell whether the playbook undoes the change.

    A rollout that changed only settings is also a deploy: its revision can be rolled back.
    """
    if change.kind == "scale" and not _replicas_before(change):
        return False
    rollout = change.kind == "config" and are_revisions(change.before, change.after)
    kinds = (change.kind, "deploy") if rollout else (change.kind,)
    return playbook.when.change in kinds and playbook.fits(change.target)


def beyond_playbooks(
    suspect: Suspect, onset: datetime, playbooks: Mapping[str, Playbook]
) -> Change | None:
    """Return a blamed change of settings which only a person can undo."""
    for change in suspect.changes:
        edit = change.kind == "config" and not change.proposal
        undoable = any(reverts(playbook, change) for playbook in playbooks.values())
        if edit and not undoable and _is_blamed(change, suspect, onset):
            return change
    return None


def caveat(fix: IntendedFix, suspects: Sequence[Suspect], catalogue: Catalogue) -> str:
    """Say what the approver should know of a restart: that it can lose data, or only buys time."""
    restarted = [step.target or fix.target for step in fix.script.steps if step.verb == "restart"]
    risks = [
        f"{service.name} is a {service.kind}: restarting it can lose data."
        for target in dict.fromkeys(restarted)
        if (service := catalogue.services.get(target.name)) and service.kind in _HOLD_DATA
    ]
    return " ".join(filter(None, [*risks, _buys_time(fix, suspects)]))


def treats(fix: Proposal, cause: str | None, mechanism: Mechanism | None) -> bool:
    """Tell whether a fix that ran was a treatment for this cause, and not merely near it."""
    on_it = fix.suspect == cause or (fix.target.kind, fix.target.name) == ("service", cause)
    if not cause or not on_it or fix.undoes:
        return False
    return bool(fix.reverts) or any(v not in TREATS or mechanism in TREATS[v] for v in fix.verbs)


def _buys_time(fix: IntendedFix, suspects: Sequence[Suspect]) -> str:
    mechanism = next((one.mechanism for one in suspects if one.service == fix.suspect), None)
    restarts = all(step.verb == "restart" for step in fix.script.steps)
    if not restarts or mechanism not in TREATS["restart"]:
        return ""
    if mechanism == "contention":
        return "This is temporary: it frees what is held, but does not cure what exhausts it."
    return "This is temporary: it frees the memory, but does not cure what uses it up."


def _is_blamed(change: Change, suspect: Suspect, onset: datetime) -> bool:
    return suspect.mechanism is not None or onset - change.at <= CLOSE


def _to_undo(suspect: Suspect) -> list[Change]:
    if suspect.mechanism in MANUAL or (suspect.mechanism == "unavailable" and suspect.replicas):
        return []
    return sorted(suspect.changes, key=lambda change: _built_on(change, suspect.changes))


def _built_on(change: Change, others: Sequence[Change]) -> bool:
    """Tell whether a later release replaced this one, and so must be undone first."""
    return any(
        (later.target, later.before) == (change.target, change.after)
        for later in others
        if later.at > change.at and later.before and later.after != change.before
        if change.target.kind == "service"
    )


def _replicas_before(change: Change) -> int | None:
    before = change.before or ""
    return int(before) if change.kind == "scale" and before.isdecimal() else None


def _undoing(playbook: Playbook, change: Change, suspect: Suspect) -> IntendedFix:
    return IntendedFix(
        playbook, change.target, suspect.service, change, replicas=_replicas_before(change)
    )


def _treating(playbook: Playbook, suspect: Suspect) -> IntendedFix:
    own = Target(kind="service", name=suspect.service)
    return IntendedFix(playbook, own, suspect.service, replicas=suspect.replicas)


def _named_by_runbooks(
    suspect: Suspect, alerts: Sequence[Alert], catalogue: Catalogue
) -> list[str]:
    names = {alert.name for alert in alerts}
    named = (
        runbook.playbook
        for runbook in catalogue.documents_about(suspect.service, "runbook", mainly=True)
        if not runbook.retired and (not runbook.alerts or names & set(runbook.alerts))
    )
    return list(dict.fromkeys(filter(None, named)))


def _suits(playbook: Playbook, name: str, catalogue: Catalogue) -> bool:
    service = catalogue.services.get(name)
    return service is not None and service.kind in (playbook.when.kinds or [service.kind])


def _applies(playbook: Playbook, suspect: Suspect) -> bool:
    """Tell whether `when` asks for this suspect. A mechanism and symptoms must both hold."""
    when = playbook.when
    if when.mechanism and not (
        suspect.mechanism in when.mechanism and _has_size(playbook, suspect)
    ):
        return False
    if when.symptoms:
        return bool(set(when.symptoms) & set(suspect.symptoms))
    return bool(when.mechanism)


def _has_size(playbook: Playbook, suspect: Suspect) -> bool:
    """Tell whether a number of replicas is known to help. In an outage, only the old one is."""
    sized = any(parameter.type == "replicas" for parameter in playbook.parameters.values())
    return not sized or suspect.mechanism != "unavailable" or bool(suspect.replicas)


def _could_treat(playbook: Playbook, suspect: Suspect) -> bool:
    """Tell whether a playbook named by a runbook or memory is not plainly for other faults."""
    when, mechanism = playbook.when, suspect.mechanism
    if when.change and not when.mechanism:
        return False
    if mechanism in UNSPECIFIC or mechanism == "bad_change":
        return True
    if when.mechanism:
        return mechanism in when.mechanism and _has_size(playbook, suspect)
    return any(step.verb not in TREATS or mechanism in TREATS[step.verb] for step in playbook.steps)


_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_WORKLOAD_KINDS = ("deployment", "statefulset", "daemonset")

# Each only reads. One that needs a name which is not known is left out.
_PODS = "kubectl -n {namespace} describe pods {pods}"
_LOGS = "kubectl -n {namespace} logs {logs} --tail=100"
_LAST_LOGS = f"{_LOGS} --previous"
_WORKLOAD = "kubectl -n {namespace} describe {workload}"
_WARNINGS = "kubectl -n {namespace} get events --field-selector type=Warning"
_USAGE = "kubectl -n {namespace} top pods --containers"
_ENDPOINTS = "kubectl -n {namespace} get services,endpointslices"
_NODE = (
    "kubectl describe node {node}",
    "kubectl get pods --all-namespaces --field-selector spec.nodeName={node}",
)


class _Guide(NamedTuple):
    task: str
    why: str
    commands: tuple[str, ...]


_NO_RELEASE = "I can see no release to blame, and new pods would fail in the same way"
_NO_CHANGE = "no playbook undoes what was changed"
_GUESS = "only the symptom is known, so any fix would be a guess"
_NO_PLAYBOOK = "no playbook for it may be used here"
_MEMORY = _Guide("find what uses the memory of {name}", _NO_PLAYBOOK, (_PODS, _USAGE, _LAST_LOGS))
_GUIDES: Mapping[Mechanism | None, _Guide] = {
    "bad_change": _Guide("undo the change to {name}", _NO_CHANGE, (_WORKLOAD, _LOGS)),
    "crash_loop": _Guide("find why {name} exits", _NO_RELEASE, (_LAST_LOGS, _PODS)),
    "image_pull": _Guide(
        "check the image name and registry credentials of {name}", _NO_RELEASE, (_PODS, _WARNINGS)
    ),
    "probe_failing": _Guide("find why the probes of {name} fail", _NO_RELEASE, (_PODS, _LOGS)),
    "missing_config": _Guide(
        "restore the Secret, ConfigMap or volume that {name} needs", _NO_RELEASE, (_PODS, _WARNINGS)
    ),
    "memory_leak": _MEMORY,
    "out_of_memory": _MEMORY,
    "cpu_saturation": _Guide(
        "give {name} more CPU, or find what uses it", _NO_PLAYBOOK, (_USAGE, _WORKLOAD)
    ),
    "overload": _Guide(
        "limit the traffic to {name}, or add capacity",
        _NO_PLAYBOOK,
        (_USAGE, "kubectl -n {namespace} get hpa"),
    ),
    "traffic_drop": _Guide(
        "find why the traffic stopped at {name}", "no change is to blame", (_LOGS, _ENDPOINTS)
    ),
    "contention": _Guide(
        "find what holds the connections or locks of {name}", _NO_PLAYBOOK, (_LOGS,)
    ),
    "unavailable": _Guide(
        "find why {name} has no working replica",
        "no earlier number of replicas is known to go back to",
        (_WORKLOAD, _PODS, _WARNINGS),
    ),
    "disk_full": _Guide(
        "make the volume of {name} writable: free space, enlarge or remount it",
        "no restart or rollback frees a disk",
        ("kubectl -n {namespace} describe pvc {claim}", "kubectl -n {namespace} get pvc"),
    ),
    "node": _Guide(
        "repair {name}, or move its work elsewhere", "the fault is in the host", (_PODS,)
    ),
    "unschedulable": _Guide(
        "make room for the pods of {name}, or correct what they ask of a node",
        "no node fits its pods",
        (_PODS, "kubectl describe nodes"),
    ),
    "admission": _Guide(
        "find the quota, policy or account that refuses the pods of {name}",
        "the cluster refuses its pods",
        (_WARNINGS, "kubectl -n {namespace} describe resourcequota,limitrange"),
    ),
    "routing": _Guide(
        "correct the wrong selector, port or address of {name}",
        "requests do not reach the pods that they are meant for",
        (_ENDPOINTS, "kubectl -n {namespace} get pods --show-labels"),
    ),
    "external": _Guide(
        "check the vendor's status page, and contact them", "the fault is a vendor's", (_LOGS,)
    ),
    "credentials": _Guide(
        "renew or correct the key or certificate of {name}",
        "no restart or rollback renews a key or certificate",
        (_LOGS,),
    ),
    "network": _Guide(
        "find where time is lost on the way to {name}",
        _GUESS,
        ("kubectl -n {namespace} get pods -o wide", "kubectl -n {namespace} get networkpolicies"),
    ),
    "slow": _Guide("find why {name} is slow", _GUESS, (_LOGS, _USAGE)),
    "errors": _Guide("find why {name} fails", _GUESS, (_LOGS, _PODS)),
    None: _Guide("find what is wrong with {name}", _GUESS, (_LOGS, _PODS)),
}


def manual_advice(
    suspect: Suspect, alerts: Sequence[Alert], catalogue: Catalogue, why: str | None = None
) -> Advice:
    """Return the advice for a cause with no fix on offer. `why` replaces the usual reason."""
    guide, service = _GUIDES[suspect.mechanism], catalogue.services.get(suspect.service)
    kind = suspect.place or (service.kind if service else "service")
    reason = guide.why
    if kind != "service" and (reason == _NO_PLAYBOOK or suspect.replicas):
        what = "outside service" if kind == "external" else kind
        reason = f"I restart or scale no {what} unless its runbook says to"
    elif suspect.changes and reason == _NO_RELEASE:
        reason = _NO_CHANGE
    return Advice(
        summary=guide.task.format(name=suspect.service),
        why=why or reason,
        untreated=suspect.service,
        commands=commands_for(suspect, alerts, catalogue),
    )


def commands_for(
    suspect: Suspect, alerts: Sequence[Alert], catalogue: Catalogue
) -> tuple[str, ...]:
    """Return read-only kubectl commands for the mechanism, if it is known to run there."""
    names = _kubernetes_names(suspect, alerts, catalogue)
    quoted = {key: shlex.quote(name) for key, name in names.items()}
    templates = _NODE if suspect.place else _GUIDES[suspect.mechanism].commands
    return tuple(
        template.format_map(quoted)
        for template in templates
        if quoted and set(re.findall(r"\{(\w+)\}", template)) <= quoted.keys()
    )


def _kubernetes_names(
    suspect: Suspect, alerts: Sequence[Alert], catalogue: Catalogue
) -> dict[str, str]:
    """Return the suspect's Kubernetes names, from labels that name it and not an exporter."""
    name = suspect.service.rpartition("/")[2]
    if not _OBJECT_NAME.fullmatch(name) or suspect.place == "zone":
        return {}
    if suspect.place:
        return {"node": name}
    labelled = [
        {key: value for key, value in alert.labels.items() if _OBJECT_NAME.fullmatch(value)}
        for alert in sorted(alerts, key=lambda alert: alert.status != "firing")
        if alert.service == suspect.service
    ]
    service, namespace = catalogue.services.get(suspect.service), None
    if service and any(source.kind.endswith("kubernetes") for source in catalogue.sources):
        namespace = service.namespace
    found: dict[str, str] = {}
    for labels in labelled:
        kind = next((kind for kind in _WORKLOAD_KINDS if kind in labels), None)
        own = {"workload": f"{kind}/{labels[kind]}"} if kind else {}
        if labels.get("pod", "").startswith(f"{name}-"):
            own["pod"] = labels["pod"]
        if "persistentvolumeclaim" in labels:
            own["claim"] = labels["persistentvolumeclaim"]
        place = labels.get("exported_namespace") or labels.get("namespace")
        if own and place and namespace in (None, place):
            namespace, found = place, own | found
    if not namespace or not _OBJECT_NAME.fullmatch(namespace):
        return {}
    if re.fullmatch(rf"{re.escape(name)}-\d{{1,3}}", found.get("pod", "")):
        found.setdefault("workload", f"statefulset/{name}")
    elif service and service.kind == "service":
        found.setdefault("workload", f"deployment/{name}")
    # `describe` takes the start of a name, and so finds every pod of the workload.
    found["pods"] = found.get("pod") or found.get("workload", name).rpartition("/")[2]
    if logs := found.get("pod") or found.get("workload"):
        found["logs"] = logs
    return found | {"namespace": namespace}
