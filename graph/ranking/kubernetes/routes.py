"""Selectors, ports and addresses that lead nowhere, and Services that are missing.

Real clusters are full of unused Services and variables, so each rule asks for a sign of use.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graph.ranking.kubernetes.addresses import Address, addresses_of
from graph.ranking.kubernetes.cluster import (
    Controller,
    are_alike,
    containers_in,
    last_edit,
    main_container,
)
from graph.ranking.kubernetes.faults import ClusterFault
from graph.ranking.kubernetes.rollouts import Rollout, change_of, last_rollout
from graph.ranking.kubernetes.subjects import Subjects
from graph.records.manifests import Fields
from graph.text import format_list, one_line

_SIDE_PORT = re.compile(r"metric|prom|admin|debug|pprof|jmx|health|manage|monitor")
_OWN_PORT = re.compile(
    r"(?i)(?:\w*(?:listen|http|server|app|grpc)_)?(?:port|addr)|.*(?:listen|bind).*"
)

type _Key = tuple[str, str]


class AddressUse(NamedTuple):
    caller: Controller
    address: Address


def address_uses(subjects: Subjects) -> Mapping[_Key, Sequence[AddressUse]]:
    """Return who is told to call each Service, whether or not it exists."""
    found = defaultdict(list)
    for workload in subjects.of:
        for address in addresses_of(workload.template) if workload.wanted else ():
            if key := address.key_in(subjects.cluster, workload.namespace):
                found[key].append(AddressUse(workload, address))
    return dict(found)


class Routes:
    def __init__(self, subjects: Subjects) -> None:
        self._subjects, self._cluster = subjects, subjects.cluster
        self._uses = address_uses(subjects)
        self._behind = {key: subjects.behind(one) for key, one in self._cluster.services.items()}
        self._fronts: defaultdict[str | None, list[_Key]] = defaultdict(list)
        for key, name in self._behind.items():
            self._fronts[name].append(key)
        self._topology = subjects.case.catalogue.topology
        self._reached = {
            (use.caller, self._behind.get(key)) for key, uses in self._uses.items() for use in uses
        }

    def faults(self) -> Iterator[ClusterFault]:
        for key in self._cluster.selected:
            if (name := self._behind[key]) and self._is_used(key, name):
                yield from (
                    self._selector(key, name)
                    or self._protocol(key, name)
                    or self._target_port(key, name)
                )
        for key, uses in self._uses.items():
            for use in uses:
                if key in self._cluster.services:
                    yield from self._wrong_port(key, use)
                else:
                    yield from self._wrong_host(key, use)
        yield from self._missing_services()

    def _is_used(self, key: _Key, name: str) -> bool:
        """Tell whether a Service is the way to a service, and not a spare such as a canary's."""
        return key in self._uses or self._fronts[name] == [key] or key[1] == name.rpartition("/")[2]

    def _running(self, name: str) -> list[Controller]:
        return [one for one in self._subjects.workloads.get(name, ()) if one.wanted]

    def _selector(self, key: _Key, name: str) -> list[ClusterFault]:
        service, selected = self._cluster.services[key], self._cluster.selected[key]
        running = self._running(name)
        if any(one in running for one in selected) or (
            not selected and self._has_endpoints(service)
        ):
            return []
        selector = service.labels("spec", "selector")
        if not running:
            if (
                name in self._subjects.workloads
                or selected
                or key[0] not in self._cluster.with_deployments
            ):
                return []
            text = f"the Service {key[1]} selects {_pairs(selector)}, and no workload has such pods"
            since = max(
                filter(None, map(last_edit, self._cluster.endpoints_of(service))), default=None
            )
            return [
                ClusterFault(
                    name, "unavailable", text, since, firm=key in self._uses or bool(since)
                )
            ]
        labels = running[0].labels
        wrong = {label: value for label, value in selector.items() if labels.get(label) != value}
        theirs = {label: labels[label] for label in wrong if label in labels}
        but = f"its pods have {_pairs(theirs)}" if theirs else "its pods have no such label"
        text = f"the Service {key[1]} selects {_pairs(wrong)}, but {but}"
        return [self._dated(name, text, service, running[0], "label", firm=True)]

    def _protocol(self, key: _Key, name: str) -> list[ClusterFault]:
        service = self._cluster.services[key]
        ports = service.parts("spec", "ports")
        for workload in self._cluster.selected[key] if not _is_headless(service) else ():
            for own in main_container(workload.template, workload.name).parts("ports"):
                names = own.text("name"), own.text("containerPort")
                sent = {_protocol_of(port) for port in ports if _target_of(port) in names}
                if sent and "TCP" not in sent and _takes_only_tcp(workload, names[1]):
                    text = f"the Service {key[1]} sends {min(sent)} to {names[1]}, a TCP port"
                    return [self._dated(name, text, service, workload, "port", firm=False)]
        return []

    def _target_port(self, key: _Key, name: str) -> list[ClusterFault]:
        service = self._cluster.services[key]
        backends = [one for one in self._cluster.selected[key] if one.wanted]
        if not backends or _is_headless(service):
            return []
        asked = {use.address.port for use in self._uses.get(key, ())}
        ports = service.parts("spec", "ports")
        main = [port for port in ports if not _SIDE_PORT.search(port.text("name"))]
        used = [port for port in ports if port.text("port") in asked]
        fresh = self._was_just_edited(service)
        dead = [
            port
            for port in used or main
            if not any(_may_listen(one, _target_of(port), fresh) for one in backends)
        ]
        # With several ports, an undeclared one may be real, or never called.
        if not dead or (not used and len(dead) < len(main) and not fresh):
            return []
        target, declared = _target_of(dead[0]), sorted(_declared(backends[0], probes=fresh))
        but = (
            f"its pods listen on {format_list(declared, 3)}"
            if declared
            else "its pods have no such port"
        )
        text = f"the Service {key[1]} sends port {dead[0].text('port')} to {target}, but {but}"
        # A container may listen on a number that it does not declare, but a name must be declared.
        return [self._dated(name, text, service, backends[0], "port", firm=not target.isdecimal())]

    def _dated(
        self, name: str, text: str, service: Fields, workload: Controller, word: str, *, firm: bool
    ) -> ClusterFault:
        """Date a mismatch by the later of the Service's edit and a rollout that changed `word`."""
        rollout = last_rollout(self._subjects, workload)
        rolled = rollout.at if rollout and rollout.changed(word) else None
        edited = last_edit(service)
        since = max(filter(None, (edited, rolled)), default=None)
        change = (
            change_of(self._subjects, rollout) if rollout and rolled and since == rolled else None
        )
        changed = since is not None and (since == rolled or since > (service.created or 0.0))
        return ClusterFault(name, "routing", text, since, firm or changed, change=change)

    def _wrong_port(self, key: _Key, use: AddressUse) -> Iterator[ClusterFault]:
        service, port = self._cluster.services[key], use.address.port
        offered = [one.text("port") for one in service.parts("spec", "ports")]
        if not port or not offered or port in offered or service.get("spec", "externalName"):
            return
        rollout, backends = self._rollout_that_set(use), self._cluster.selected.get(key, ())
        # A headless Service gives the pods' own addresses, on which any port can be called.
        listens = any(_may_listen(one, port, probes=False) for one in backends)
        if _is_headless(service) and (listens or not rollout):
            return
        name, caller = self._behind[key], self._subjects.of[use.caller]
        has = f"the Service {key[1]} serves on {format_list(offered, 3)}"
        others = {one.address.port for one in self._uses[key] if one.caller is not use.caller}
        others = others - {""} or {declared for one in backends for declared in _declared(one)}
        fresh = self._was_just_edited(service)
        # Callers that agree with each other, or with the pods, show that the Service is what moved.
        if name and not rollout and (fresh or others == {port}):
            text = f"{has}, but {caller} calls it on {port} ({use.address.variable})"
            yield ClusterFault(name, "routing", text, last_edit(service), firm=fresh)
        elif name != caller:
            worked = bool(self._reached_before(use, rollout))
            yield self._misdirected(use, f"but {has}", rollout, firm=worked)

    def _wrong_host(self, key: _Key, use: AddressUse) -> Iterator[ClusterFault]:
        rollout, caller = self._rollout_that_set(use), self._subjects.of[use.caller]
        before = self._reached_before(use, rollout)
        if key[0] not in self._cluster.with_services:
            # That namespace was not read, so the Service may really have moved there.
            if moved := next((one for one in before if one and one[1] == key[1]), None):
                why = f"but {key[1]} is known only in {moved[0]}"
                yield self._misdirected(use, why, rollout, firm=False)
        elif before:
            yield self._misdirected(use, "which is no Service", rollout, firm=True)
        elif name := self._unfronted(key):
            text = f"there is no Service {key[1]}, which {caller} calls ({use.address.variable})"
            if name != caller:
                yield ClusterFault(name, "routing", text)
        elif meant := self._meant_callee(use, key[1]):
            why = f"which is no Service, though {meant} is"
            yield self._misdirected(use, why, rollout, firm=False)
        elif self._is_named_in_a_crash(use):
            yield self._misdirected(use, "which is no Service", rollout, firm=True)

    def _misdirected(
        self, use: AddressUse, why: str, rollout: Rollout | None, *, firm: bool
    ) -> ClusterFault:
        text = one_line(f"{use.address.variable} points at {use.address}, {why}", 300)
        since, change = None, None
        if rollout:
            since, change = rollout.at, change_of(self._subjects, rollout)
        elif use.caller.revisions and not self._is_named_in_a_crash(use):
            # It has been so since the workload last changed, or for longer.
            made = max(one.body.created or 0.0 for one in use.caller.revisions)
            since = made if made and self._subjects.is_old(made) else None
        name = self._subjects.of[use.caller]
        return ClusterFault(name, "routing", text, since, firm, misaddressed=True, change=change)

    def _missing_services(self) -> Iterator[ClusterFault]:
        """Yield the services that the graph says are called, and that no Service leads to."""
        for name in self._subjects.workloads:
            running = self._running(name)
            callers = [
                one
                for caller in self._topology.callers.get(name, ())
                if self._topology.links[caller, name].kind in ("calls", "reads_writes")
                for one in self._running(caller)
            ]
            if self._fronts[name] or not callers or not running:
                continue
            workload = running[0]
            reachable = workload.kind == "DaemonSet" or workload.template.get("spec", "hostNetwork")
            selected = any(workload in some for some in self._cluster.selected.values())
            if (
                workload.namespace in self._cluster.with_services
                and _declared(workload)
                and not (reachable or selected)
            ):
                text = (
                    f"no Service leads to its pods, though {self._subjects.of[callers[0]]} calls it"
                )
                yield ClusterFault(name, "routing", text, firm=False)

    def _unfronted(self, key: _Key) -> str | None:
        """Return the running service that a missing Service's name stands for."""
        known = self._subjects.case.catalogue.service_named(key[1], key[0])
        for name in self._subjects.workloads:
            for workload in self._running(name):
                names = (name, workload.name, workload.labels.get("app"))
                if workload.namespace != key[0]:
                    continue
                if name == known or key[1] in names:
                    # A headless Service beside it is for its peers, and no stand-in.
                    fronts = (self._cluster.services[front] for front in self._fronts[name])
                    if key[1] == name or all(map(_is_headless, fronts)):
                        return name
                elif (
                    not self._fronts[name]
                    and _declared(workload)
                    and are_alike(key[1], workload.name)
                ):
                    return name
        return None

    def _meant_callee(self, use: AddressUse, host: str) -> str | None:
        """Return the Service that an address seems meant for, if no other address reaches it."""
        variable = re.sub(r"[^a-z]", "", use.address.variable.lower())
        caller = self._subjects.of[use.caller]
        for key, name in self._behind.items():
            if not name or name == caller or (use.caller, name) in self._reached:
                continue
            named = re.sub(r"[^a-z]", "", key[1])
            stem = re.fullmatch(
                rf"{named}(?:service|svc)?(?:host|hostname|addr|address|url|uri|endpoint)", variable
            )
            linked = (caller, name) in self._topology.links
            if (stem and linked) or ((stem or linked) and are_alike(host, key[1])):
                return key[1]
        return None

    def _rollout_that_set(self, use: AddressUse) -> Rollout | None:
        rollout = last_rollout(self._subjects, use.caller)
        return (
            rollout if rollout and use.address not in addresses_of(rollout.old.template) else None
        )

    def _reached_before(self, use: AddressUse, rollout: Rollout | None) -> list[_Key | None]:
        """Return the Services that the variable named before a rollout, with None for outside."""
        before = addresses_of(rollout.old.template) if rollout else []
        same = (one for one in before if one.variable == use.address.variable)
        keys = (one.key_in(self._cluster, use.caller.namespace) for one in same)
        return [key for key in keys if key is None or key in self._cluster.services]

    def _is_named_in_a_crash(self, use: AddressUse) -> bool:
        return any(
            use.address.host in status.text(state, "terminated", "message")
            for pod in use.caller.live
            for kind in ("containerStatuses", "initContainerStatuses")
            for status in pod.parts("status", kind)
            for state in ("state", "lastState")
            if not status.get("ready")
        )

    def _was_just_edited(self, service: Fields) -> bool:
        edited = last_edit(service) or 0.0
        return edited > (service.created or 0.0) and not self._subjects.is_old(edited)

    def _has_endpoints(self, service: Fields) -> bool:
        if service.namespace in self._cluster.with_pods:
            return False  # The pods are the better witness, since Endpoints follow them late.
        return any(
            one.get("subsets") or one.get("endpoints")
            for one in self._cluster.endpoints_of(service)
        )


def _is_headless(service: Fields) -> bool:
    return service.text("spec", "clusterIP") == "None"


def _target_of(port: Fields) -> str:
    return port.text("targetPort") or port.text("port")


def _protocol_of(port: Fields) -> str:
    return port.text("protocol") or "TCP"


def _takes_only_tcp(workload: Controller, number: str) -> bool:
    ports = (port for one in containers_in(workload.template) for port in one.parts("ports"))
    return all(
        _protocol_of(port) == "TCP" for port in ports if port.text("containerPort") == number
    )


def _declared(workload: Controller, *, probes: bool = False) -> set[str]:
    """Return the ports on which its main container says that it serves."""
    main = main_container(workload.template, workload.name)
    ports = (one for one in main.parts("ports") if not _SIDE_PORT.search(one.text("name")))
    return {one.text("containerPort") for one in ports} or (_probed(main) if probes else set())


def _probed(container: Fields) -> set[str]:
    probes = (container.part(f"{probe}Probe") for probe in ("readiness", "liveness"))
    return {p.text(how, "port") for p in probes for how in ("httpGet", "tcpSocket", "grpc")} - {""}


def _may_listen(workload: Controller, port: str, probes: bool) -> bool:
    """Tell whether anything in a workload's pods may answer on a port, by name or number."""
    containers = [c for one in (workload.template, *workload.live[:1]) for c in containers_in(one)]
    if any(
        port in (p.text("name"), p.text("containerPort"))
        for c in containers
        for p in c.parts("ports")
    ):
        return True
    if not port.isdecimal():
        return False
    told = [word for c in containers for word in (*c.texts("command"), *c.texts("args"))]
    told += [
        v.text("value")
        for c in containers
        for v in c.parts("env")
        if _OWN_PORT.fullmatch(v.text("name"))
    ]
    return (
        not _declared(workload, probes=probes)
        or any(port in _probed(container) for container in containers)
        or any(re.search(rf"(?<!\d){port}(?!\d)", text) for text in told)
    )


def _pairs(labels: Mapping[str, str]) -> str:
    return format_list([f"{key}={value}" for key, value in labels.items()], 3)
