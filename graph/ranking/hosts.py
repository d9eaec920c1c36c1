"""Finding the service that a host name, or a log line, speaks of."""

import re
from collections.abc import Mapping

from graph.records.catalogue import Catalogue, normalise_name
from graph.records.topology import Topology

_NAME = re.compile(r"[a-z][a-z0-9_-]*(?:\.[a-z0-9_-]+)*")
_ADDRESS = re.compile(
    r"""(?:://(?:[^/\s@]*@)?|\bhost[=: ]+['"]?|\blookup |enotfound |unknownhostexception: |tcp )"""
    r"([a-z][a-z0-9.-]*[a-z0-9])"
)
_COMMON_DOMAIN = re.compile(r"\.(?:com|net|org|io|co|ai|dev|cloud|example)$")
_PRIVATE = re.compile(r"\.(?:local|internal|svc|lan|corp|localdomain)$")
_PLAIN_ENDING = re.compile(r"-?(?:service|svc|server)$")


def is_public(host: str) -> bool:
    """Tell a vendor's host from `db.namespace` and the like."""
    if _COMMON_DOMAIN.search(host):
        return True
    return host.count(".") > 1 and host[-1].isalpha() and not _PRIVATE.search(host)


def service_at(catalogue: Catalogue, host: str) -> str | None:
    """Return the service with this address. `api.bank.com` is never our own `api`."""
    host = host.lower().partition(":")[0]
    if named := catalogue.service_named(host):
        return named
    labels = host.split(".")
    if not is_public(host):
        return catalogue.service_named(labels[0], "".join(labels[1:2]))
    spelt = (label + ending for label in labels[-2::-1] for ending in ("", "-api"))
    found = filter(None, map(catalogue.service_named, spelt))
    return next((name for name in found if catalogue.services[name].kind != "service"), None)


class Mentions:
    """The services and vendors that a service's log lines name."""

    def __init__(self, catalogue: Catalogue, topology: Topology) -> None:
        self._catalogue, self._topology = catalogue, topology
        self._near: dict[str, Mapping[str, str]] = {}

    def dependency_in(self, text: str, writer: str) -> str | None:
        """Return the deepest of the writer's dependencies, or else the service, that is named."""
        near, text = self._spellings(writer), text.lower()
        words = (word for name in _NAME.findall(text) for word in (name, *_telling_labels(name)))
        named = [near[word] for word in map(normalise_name, words) if word in near]
        if not named:
            # Off the known paths, a word may be only a word. An address is a service.
            found = (service_at(self._catalogue, host) for host in _hosts(text))
            named = [name for name in found if name and name != writer]
        callees = self._topology.callees
        deepest = (one for one in named if not set(named).intersection(callees.get(one, ())))
        return next(deepest, named[0] if named else None)

    def stranger_in(self, text: str) -> str | None:
        """Return a public host that is no known service."""
        hosts = filter(is_public, _hosts(text.lower()))
        return next((host for host in hosts if not service_at(self._catalogue, host)), None)

    def _spellings(self, writer: str) -> Mapping[str, str]:
        if writer not in self._near:
            found = self._near[writer] = {}
            for name in self._topology.callees.get(writer, ()):
                service = self._catalogue.services.get(name)
                for spelt in (name, *(service.aliases if service else ())):
                    whole = normalise_name(spelt).rpartition("/")[2]
                    found.update(dict.fromkeys((whole, whole.replace("-", "")), name))
                    if service and service.kind == "external":
                        found.setdefault(re.sub(r"-(?:api|gateway)$", "", whole), name)
                    for ending in ("service", "-service"):
                        found.setdefault(_PLAIN_ENDING.sub("", whole) + ending, name)
        return self._near[writer]


def _telling_labels(name: str) -> list[str]:
    """Return a vendor's domain, or a host's first label. A package's inner words say nothing."""
    labels = name.split(".")
    return labels[-2:-1] if _COMMON_DOMAIN.search(name) else labels[:1]


def _hosts(text: str) -> list[str]:
    # Not after an `@`: a customer's mail domain is no vendor.
    bare = (m[0] for m in _NAME.finditer(text) if text[m.start() - 1 : m.start()] != "@")
    public = [name for name in bare if name.count(".") > 1 and _COMMON_DOMAIN.search(name)]
    return [*_ADDRESS.findall(text), *public]
