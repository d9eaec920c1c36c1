"""What a troubled log line says: the mechanism, and whose fault it reports."""

import re
from typing import Literal, NamedTuple

from graph.ranking.wording import quoted
from graph.records.diagnosis import Mechanism
from graph.text import shorten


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
        r"redis\.exceptions\.\w+: Too many connections|MaxConnectionsError",
        *("contention", "writer", "a pool or limit is exhausted"),
    ),
    Meaning(
        r"too many (?:clients|connections)|connection slots are reserved"
        r"|max(?:imum)? number of clients|max_(?:user_)?connections",
        *("contention", "datastore", "its connection limit is reached"),
    ),
    Meaning(
        r"pool\b.{0,60}(?:exhaust|is full(?!, discarding)|starv"
        r"|timed? ?out|limit|no (?:free|available|idle))"
        r"|(?:exhaust|timed? ?out|no (?:free|available|idle)).{0,80}pool|Pool(?:Timeout|Exhaust)"
        r"|connection is not available|no (?:\w+ )?connections? (?:is |are )?available"
        r"|AcquireTimeout"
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
        r"|\b401\b.{0,20}unauthori[sz]ed|\b403\b.{0,20}forbidden|(?:status|code|HTTP|error)\W{1,3}401\b"
        r"|\bWRONGPASS\b|\bNOAUTH\b"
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
    r"|(?:status|code|returned|responded|HTTP)\W{1,3}5\d\d\b|overloaded"
    r"|no instances|circuit.?breaker"
    r"|(?:could not|couldn't|cannot|can't|unable to|failed to) (?:connect|reach|call)"
    r"|(?:call|request|query)(?:ing)? (?:\S+ ){0,3}failed|error (?:calling|from)|upstream|rpc error"
)
_LEAD = 45


def meaning_of(text: str) -> Meaning | None:
    found = next((one for words, one in _COMPILED if words.search(text)), None)
    return found or (CALL_FAILED if _FAILED_CALL.search(text) else None)


def telling_part(text: str, limit: int) -> str:
    """Quote a line, from near the words that give its meaning if they would be cut off."""
    whole = quoted(text, len(text) + limit)
    patterns = (*(words for words, _ in _COMPILED), _FAILED_CALL)
    said = next(filter(None, (words.search(whole) for words in patterns)), None)
    if said and said.end() > limit and (start := whole.find(" ", max(said.start() - _LEAD, 0))) > 0:
        whole = "…" + whole[min(start + 1, said.start()) :]
    return shorten(whole, limit)
