"""What a troubled log line says: the mechanism, and the dependency that it complains of."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from graph.records.catalogue import Catalogue, normalise_name
from graph.records.diagnosis import Mechanism
from graph.records.topology import Topology


class Meaning(NamedTuple):
    words: str
    """A pattern, as common libraries and servers word it."""
    mechanism: Mechanism | None
    whose: Literal["writer", "named", "datastore"]
    """Whose fault it is. If it names nobody, the writer's or that of the one datastore it has."""
    summary: str


_KEY = r"(?:api[ _-]?key|access[ _-]?key|\bkey\b|token|credentials?|secret|password|licen[cs]e)"
_STALE = r"(?:expired|revoked|invalid|incorrect|rejected|wrong)"
_MEANINGS = (
    Meaning(
        r"read-?only file ?system|\bEROFS\b|file ?system is read-?only|readonly database"
        r"|remounting filesystem read-only",
        *("disk_full", "writer", "its disk is read-only"),
    ),
    Meaning(
        r"could not (?:extend|write to) file|table \S+ is full|unable to persist to disk"
        r"|flood.?stage (?:disk )?watermark",
        *("disk_full", "datastore", "its disk is full"),
    ),
    Meaning(
        r"no space left|\bENOSPC\b|disk (?:is )?full|disk quota exceeded|not enough space on",
        *("disk_full", "writer", "its disk is full"),
    ),
    Meaning(
        r"OutOfMemory|out of memory|cannot allocate memory|\bMemoryError",
        *("out_of_memory", "writer", "it is out of memory"),
    ),
    Meaning(
        r"too many (?:clients|connections)|connection slots are reserved"
        r"|max(?:imum)? number of clients|max_(?:user_)?connections",
        *("contention", "datastore", "its connection limit is reached"),
    ),
    Meaning(
        r"pool\b.{0,60}(?:exhaust|is full|starv|timed? ?out|limit|no (?:free|available|idle))"
        r"|(?:exhaust|timed? ?out|no (?:free|available|idle)).{0,80}pool|Pool(?:Timeout|Exhaust)"
        r"|connection is not available"
        r"|(?:acquir|obtain|check(?:ing)? ?out)\w* (?:\w+ ){0,3}connection"
        r"|waiting for (?:\w+ ){0,2}(?:connection\b(?! to)|idle object)|WaitQueue"
        r"|RejectedExecution|too many open files|\bEMFILE\b|lock wait timeout"
        r"|deadlock (?:found|det)"
        r"|max(?:imum)? pool size|max_children|worker_connections are not enough",
        *("contention", "writer", "a pool or limit is exhausted"),
    ),
    Meaning(
        r"remote error: tls: (?:bad|expired|revoked) cert|alert:? (?:bad.cert|certificate.expired)"
        r"|client certificate.{0,40}expired",
        *("credentials", "writer", "its certificate is refused"),
    ),
    Meaning(
        r"cert(?:ificate)?s?.{0,60}expired|expired.{0,20}cert|\bx509: |CERTIFICATE_VERIFY_FAILED"
        r"|PKIX path|certificate (?:verify|validation) failed|NotTimeValid",
        *("credentials", "named", "its certificate is expired or not trusted"),
    ),
    Meaning(
        rf"{_KEY}.{{0,50}}{_STALE}|{_STALE}.{{0,20}}{_KEY}|authentication failed|access denied for"
        r"|\b401\b.{0,3}unauthori[sz]ed|(?:status|code|HTTP)\W{1,3}401\b|\bWRONGPASS\b|\bNOAUTH\b"
        r"|invalid_(?:client|grant)|SignatureDoesNotMatch|\bUNAUTHENTICATED\b|ACCESS_REFUSED",
        *("credentials", "writer", "its key or password is refused"),
    ),
    Meaning(
        r"no such host|\bENOTFOUND\b|UnknownHost|name or service not known|NXDOMAIN"
        r"|could not (?:resolve|translate) host",
        *("routing", "named", "a name leads nowhere"),
    ),
)
_COMPILED = [(re.compile(one.words, re.IGNORECASE), one) for one in _MEANINGS]
CALL_FAILED = Meaning("", None, "named", "calls to it fail")
_FAILED_CALL = re.compile(
    r"(?i)refused|ECONN|ETIMEDOUT|EHOSTUNREACH|timed? ?out|deadline.?exceeded|unavailable"
    r"|unreachable|no route|reset by peer|broken pipe|hang up|no (?:healthy|live) upstream|\bEOF\b"
    r"|bad gateway|server error|too many requests|(?<![\d.:-])(?:50[0-4]|429)\b(?![.:-]\d| ?ms)"
    r"|no instances|circuit.?breaker"
    r"|(?:could not|couldn't|cannot|can't|unable to|failed to) (?:connect|reach|call)"
    r"|(?:call|request|query)(?:ing)? (?:\S+ ){0,3}failed|error (?:calling|from)|upstream|rpc error"
)
_NAME = re.compile(r"[a-z][a-z0-9_-]*(?:\.[a-z0-9_-]+)*")
_HOST = re.compile(
    r"""(?:://(?:[^/\s@]*@)?|\bhost[=: ]+['"]?|\blookup |ENOTFOUND |UnknownHostException: )"""
    r"([a-z][a-z0-9.-]*[a-z0-9])|\b((?:[a-z][a-z0-9-]*\.)+[a-z]{2,6}):443\b"
)
_PUBLIC = re.compile(r"\.(?!(?:local|internal|svc|lan|corp|localdomain)$)[a-z]{2,}$")
_PLAIN_ENDINGS = re.compile(r"-?(?:service|svc|server)$")


def meaning_of(text: str) -> Meaning | None:
    found = next((one for words, one in _COMPILED if words.search(text)), None)
    return found or (CALL_FAILED if _FAILED_CALL.search(text) else None)


def is_public(host: str) -> bool:
    return _PUBLIC.search(host) is not None


class Names:
    """Finds the service that a line speaks of."""

    def __init__(self, catalogue: Catalogue, topology: Topology) -> None:
        self._catalogue, self._topology = catalogue, topology
        self._near: dict[str, Mapping[str, str]] = {}

    def dependency_in(self, text: str, writer: str) -> str | None:
        """Return the deepest of the writer's dependencies, or else the service, that is named."""
        near = self._spellings(writer)
        text = text.lower()
        words = [word for name in _NAME.findall(text) for word in (name, *name.split("."))]
        named = [near[word] for word in map(normalise_name, words) if word in near]
        if not named:
            # Off the known paths, a word may be only a word. An address is a service.
            named = [s for host in _hosts(text) if (s := self._at(host)) and s != writer]
        callees = self._topology.callees
        deepest = (one for one in named if not set(named).intersection(callees.get(one, ())))
        return next(deepest, named[0] if named else None)

    def stranger_in(self, text: str) -> str | None:
        """Return a public host that is no known service."""
        hosts = (host for host in _hosts(text.lower()) if is_public(host))
        return next((host for host in hosts if not self._at(host)), None)

    def _at(self, host: str) -> str | None:
        first, _, rest = host.partition(".")
        namespace = rest.partition(".")[0]
        return self._catalogue.service_named(host) or self._catalogue.service_named(
            first, namespace
        )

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
                        found.setdefault(_PLAIN_ENDINGS.sub("", whole) + ending, name)
        return self._near[writer]


def _hosts(text: str) -> Iterator[str]:
    return (found[1] or found[2] for found in _HOST.finditer(text))
