"""Reading a `/metrics` page, and turning two readings of it into rates."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

type Labels = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Convention:
    """How one instrumentation library names the requests that a service handled."""

    protocol: str
    histogram: str
    counter: str | None = None
    unit: float = 1.0
    """Seconds in one unit of the histogram."""


# A service may count the same requests under several names, so only the first convention that
# it follows counts for each protocol.
CONVENTIONS = (
    Convention("http", "http_server_request_duration_seconds"),
    Convention("http", "http_server_requests_seconds"),
    Convention("http", "http_server_duration_milliseconds", unit=0.001),
    Convention("http", "http_server_duration", unit=0.001),
    Convention("http", "flask_http_request_duration_seconds", "flask_http_request_total"),
    Convention(
        "http",
        "django_http_requests_latency_seconds_by_view_method",
        "django_http_responses_total_by_status_view_method_total",
    ),
    Convention("http", "starlette_request_duration_seconds", "starlette_requests_total"),
    Convention("http", "http_request_duration_seconds", "http_requests_total"),
    Convention("grpc", "grpc_server_handling_seconds", "grpc_server_handled_total"),
    Convention("grpc", "grpc_server_processing_duration_seconds"),
    Convention("grpc", "grpc_server_call_duration_seconds"),
    Convention("grpc", "rpc_server_call_duration_seconds"),
    Convention("grpc", "rpc_server_duration_milliseconds", unit=0.001),
    Convention("messaging", "messaging_process_duration_seconds"),
)

_NAMES = "|".join(name for c in CONVENTIONS for name in (c.histogram, c.counter) if name)
_REQUESTS = re.compile(rf"(\w+?_)??({_NAMES})(?:_(count|sum|bucket))?")
_NOT_SERVED = re.compile(r"client|outbound|outgoing|upstream|external")
_CPU = ("process_cpu_seconds_total", "process_cpu_time_seconds_total", "jvm_cpu_time_seconds_total")
_MEMORY = ("process_resident_memory_bytes", "process_memory_usage_bytes", "jvm_memory_used_bytes")
_STARTED = "process_start_time_seconds"
_PROCESS = frozenset({*_CPU, *_MEMORY, _STARTED})
_LINE_NAME = re.compile(r"\s*(?:# TYPE )?(\w{1,200})(?=[\s{])")
_EXEMPLAR = re.compile(r" # \{[^{}]*\} [^{}]*$")

_HTTP_STATUS = ("http_response_status_code", "http_status_code", "status_code", "status", "code")
_GRPC_STATUS = (
    "grpc_code",
    "grpc_status",
    "rpc_grpc_status_code",
    "rpc_response_status_code",
    "statusCode",
)
# The codes that blame the server, by name and by number. The rest are like HTTP's 4xx.
_GRPC_FAULT = re.compile(
    r"(?i)unknown|deadline_?exceeded|unimplemented|internal|unavailable|data_?loss|2|4|1[2-5]"
)
_ROUTE = ("http_route", "http_target", "uri", "path", "handler", "route", "endpoint", "view")
_GRPC_SERVICE = ("grpc_service", "rpc_service", "rpc_method", "grpc_method", "service")
_PROBE = re.compile(
    r"/?(?:api/|-/)?(?:metrics|healthz?|healthy|health[-_]?check|readyz?|livez?|ping)/?"
    r"|/actuator(?:/.*)?|/health/(?:live|ready)\w*|prometheus-django-metrics|grpc\.health\.v1\..*"
)


@dataclass
class Tally:
    """The requests with one set of labels, since the process started."""

    count: float = 0.0
    seconds: float | None = None
    buckets: dict[float, float] = field(default_factory=dict)
    failed: bool | None = None
    """None if the labels do not tell."""


type Tallies = Mapping[tuple[str, Labels], Tally]


@dataclass(frozen=True)
class Reading:
    counted: Tallies
    timed: Tallies
    serves: bool
    """Whether the page has request metrics at all, if only their declaration."""
    cpu_seconds: float | None
    memory_bytes: float | None
    started: float | None


def read_exposition(text: str) -> Reading:
    """Raises ValueError if a line that matters is malformed."""
    families: dict[tuple[str, str], dict[Labels, Tally]] = {}
    process: defaultdict[str, float] = defaultdict(float)
    wanted = []
    # The parser is slow, and most of a page is of no use here.
    for line in text.removeprefix("\ufeff").split("\n"):
        name = found[1] if (found := _LINE_NAME.match(line)) else ""
        if match := _served(name):
            families.setdefault((match[1] or "", match[2]), {})
        if (match or name in _PROCESS) and not line.lstrip().startswith("#"):
            wanted.append(_EXEMPLAR.sub("", line))
    try:
        samples = [s for f in text_string_to_metric_families("\n".join(wanted)) for s in f.samples]
    except (ValueError, IndexError):
        raise ValueError("the page is not in the Prometheus text format") from None
    for sample in samples:
        if not math.isfinite(sample.value):
            continue
        if sample.name in _PROCESS:
            process[sample.name] += sample.value
        elif (match := _served(sample.name)) and not _is_probe(sample.labels):
            family = families.setdefault((match[1] or "", match[2]), {})
            _record(family, match[3], sample.labels, sample.value)
    counted, timed = _choose(families)
    return Reading(
        counted=counted,
        timed=timed,
        serves=bool(families),
        cpu_seconds=next((process[name] for name in _CPU if name in process), None),
        memory_bytes=next((process[name] for name in _MEMORY if name in process), None),
        started=process.get(_STARTED),
    )


def measure(before: Reading | None, after: Reading, seconds: float) -> dict[str, float | None]:
    """The metrics for the time between two readings. One reading alone gives only memory."""
    values: dict[str, float | None] = {}
    if after.memory_bytes is not None:
        values["memory"] = after.memory_bytes / 2**20
    if before is None or seconds <= 0:
        return values
    # Some clients work the start time out again at each scrape, so it wobbles.
    restarted = abs((after.started or 0) - (before.started or after.started or 0)) > 1
    if after.cpu_seconds is not None and before.cpu_seconds is not None:
        used = after.cpu_seconds - before.cpu_seconds
        values["cpu"] = (after.cpu_seconds if restarted or used < 0 else used) / seconds
    if not after.serves:
        return values
    counted = _growth({} if restarted else before.counted, after.counted)
    timed = _growth({} if restarted else before.timed, after.timed)
    return values | {
        "requests": sum(tally.count for tally in counted) / seconds,
        "error_rate": _mean((t.count * t.failed, t.count) for t in counted if t.failed is not None),
        "latency": _mean((t.seconds, t.count) for t in timed if t.seconds is not None),
        "latency_p90": _quantile(0.9, timed),
    }


def _served(name: str) -> re.Match[str] | None:
    match = _REQUESTS.fullmatch(name)
    return match if match and not _NOT_SERVED.search(match[1] or "") else None


def _is_probe(labels: Mapping[str, str]) -> bool:
    """Scrapes and health checks would make a service that nobody uses look busy and well."""
    return any(_PROBE.fullmatch(labels[key]) for key in _ROUTE + _GRPC_SERVICE if key in labels)


def _failed(labels: Mapping[str, str]) -> bool | None:
    for key in _GRPC_STATUS:
        if key in labels:
            return _GRPC_FAULT.fullmatch(labels[key]) is not None
    for key in _HTTP_STATUS:
        if labels.get(key, "")[:1].isdigit():
            return labels[key].startswith("5")
    return True if labels.get("error_type") else None


def _record(
    family: dict[Labels, Tally], part: str | None, labels: Mapping[str, str], value: float
) -> None:
    if "quantile" in labels:
        return
    key = tuple(sorted(pair for pair in labels.items() if pair[0] != "le"))
    if key not in family:
        family[key] = Tally(failed=_failed(labels))
    if part == "bucket":
        family[key].buckets[float(labels.get("le", "inf"))] = value
    elif part == "sum":
        family[key].seconds = value
    else:
        family[key].count = value


def _choose(families: Mapping[tuple[str, str], Mapping[Labels, Tally]]) -> tuple[Tallies, Tallies]:
    counted: dict[tuple[str, Labels], Tally] = {}
    timed: dict[tuple[str, Labels], Tally] = {}
    protocols = set()
    for prefix in sorted({prefix for prefix, _ in families}, key=lambda p: (len(p), p)):
        for convention in CONVENTIONS:
            histogram = families.get((prefix, convention.histogram), {})
            counter = families.get((prefix, convention.counter or ""), {})
            if convention.protocol in protocols or not (histogram or counter):
                continue
            protocols.add(convention.protocol)
            for labels, tally in histogram.items():
                # OpenTelemetry's consumers have no status: only a failure is labelled.
                failed = bool(tally.failed) if convention.protocol == "messaging" else tally.failed
                timed[convention.histogram, labels] = Tally(
                    tally.count,
                    None if tally.seconds is None else tally.seconds * convention.unit,
                    {bound * convention.unit: n for bound, n in tally.buckets.items()},
                    failed,
                )
            if histogram and all(tally.failed is None for tally in counter.values()):
                counted |= {key: t for key, t in timed.items() if key[0] == convention.histogram}
            else:
                counted |= {(str(convention.counter), labels): t for labels, t in counter.items()}
    return counted, timed


def _growth(before: Tallies, after: Tallies) -> list[Tally]:
    """What each tally gained. One that is new, or has shrunk, began again from zero."""
    grown = []
    for key, now in after.items():
        then = before.get(key)
        if then is None or now.count < then.count:
            grown.append(now)
            continue
        seconds = None
        if now.seconds is not None and then.seconds is not None and now.seconds >= then.seconds:
            seconds = now.seconds - then.seconds
        buckets = {le: max(n - then.buckets.get(le, 0), 0) for le, n in now.buckets.items()}
        grown.append(Tally(now.count - then.count, seconds, buckets, now.failed))
    return [tally for tally in grown if tally.count > 0]


def _mean(sums_and_counts: Iterable[tuple[float, float]]) -> float | None:
    pairs = list(sums_and_counts)
    return sum(total for total, _ in pairs) / sum(count for _, count in pairs) if pairs else None


def _quantile(share: float, tallies: Sequence[Tally]) -> float | None:
    """Interpolated within a bucket, as Prometheus does."""
    layouts: defaultdict[tuple[float, ...], list[Tally]] = defaultdict(list)
    for tally in tallies:
        if tally.buckets.get(math.inf) and len(tally.buckets) > 1:
            layouts[tuple(sorted(tally.buckets))].append(tally)
    if not layouts:
        return None
    # Histograms with different bounds cannot be added, so the busiest speaks for the service.
    bounds, alike = max(layouts.items(), key=lambda item: sum(t.count for t in item[1]))
    rank = share * sum(tally.buckets[math.inf] for tally in alike)
    lower = below = 0.0
    for bound in bounds[:-1]:
        within = sum(tally.buckets[bound] for tally in alike)
        if within >= rank:
            return lower + (bound - lower) * (rank - below) / (within - below)
        lower, below = bound, within
    return lower
