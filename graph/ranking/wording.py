"""Measurements as a card says them."""

import re
from datetime import UTC, datetime

from graph.records.signals import Change
from graph.text import clean, redact, shorten

_LABELS = {
    "error_rate": "errors",
    "cpu": "CPU",
    "cpu_used": "CPU",
    "cpu_throttled": "CPU throttling",
    "memory_used": "memory",
    "disk_used": "disk",
    "pool_used": "pool use",
    "oom_kills": "kills for memory",
    "replicas_available": "ready replicas",
    "replicas_wanted": "replicas wanted",
    "crash_looping": "pods in a crash loop",
    "image_pull_failing": "pods without their image",
    "config_missing": "pods without their configuration",
    "unschedulable": "pods without a node",
    "unready": "unready pods",
    "create_failing": "pods refused",
    "latency_client": "latency at its callers",
    **dict.fromkeys(("latency_p50", "latency_p90", "latency_p99", "latency_outbound"), "latency"),
}
_SHARES = ("error_rate", "cpu_throttled", "cpu_used", "memory_used", "disk_used", "pool_used")
_LONGEST_PREFIX = 120
_MESSAGE = re.compile(r'(?:"(?:msg|message)": ?|\bmsg=)(?=")')
_PREFIX = re.compile(
    r"(?:^\S{0,12} ?\S*\d\d:\d\d:\d\d\S*|\b(?:INFO|WARN|WARNING|ERROR|FATAL)\]?:?"
    r"|\b(?:ERR|WRN|INF)\]|\.go:\d+\]|^(?:info|warn|fail|error):(?: \S+\[\d+\])?|\] \S+ +:"
    r"|(?i:\b(?:trace|span)_?id[=:] ?\w+)) (?:- )?"
)


def label(metric: str) -> str:
    """Return a metric's name in plain words."""
    return _LABELS.get(metric, metric.replace("_", " "))


def amount(metric: str, value: float, unit: str | None = None) -> str:
    """Format a metric's value. `unit` is that of a series that a user named."""
    if unit:
        return f"{_number(value)}{'' if unit == '%' else ' '}{unit}"
    if metric in _SHARES:
        return f"{value:.1%}" if 0.0005 <= value < 0.0095 else f"{value:.0%}"
    if metric in ("cpu", "cpu_limit"):
        if value < 0.1:
            return f"{value * 1000:.0f} millicores"
        return "1 core" if round(value, 2) == 1 else f"{round(value, 2):g} cores"
    if metric in ("memory", "memory_limit"):
        gibibytes = f"{value / 1024:.1f}".removesuffix(".0")
        return f"{gibibytes} GiB" if value >= 1024 else f"{value:.0f} MiB"
    if metric == "requests":
        return f"{_number(value)}/s"
    if not metric.startswith("latency"):
        return _number(value)
    if value >= 0.9995:
        return f"{value:.1f} s" if value < 10 else f"{value:,.0f} s"
    return f"{value * 1000:.1f} ms" if 0 < value < 0.00095 else f"{value * 1000:.0f} ms"


def movement(metric: str, normal: float | None, value: float, unit: str | None = None) -> str:
    """Describe a change of level: "latency 15 ms → 1.9 s", or "latency 1.9 s" with no normal."""
    if metric == "up":
        return "not answering"
    before = "" if normal is None else f"{amount(metric, normal, unit)} → "
    return f"{label(metric)} {before}{amount(metric, value, unit)}"


def quoted(line: str, limit: int) -> str:
    """Fit a log line or a span's name to a card, from its message on."""
    text = " ".join(redact(clean(line[: 4 * limit + _LONGEST_PREFIX])).split())
    if message := _MESSAGE.search(text):
        text = text[message.end() + 1 :].removesuffix("}").removesuffix('"')
    elif ends := [found.end() for found in _PREFIX.finditer(text, 0, _LONGEST_PREFIX)]:
        text = text[ends[-1] :] or text
    return shorten(text, limit)


def clock(at: datetime) -> str:
    return f"{at.astimezone(UTC):%H:%M} UTC"


def since_change(change: Change) -> str:
    """Describe a change as the start of something: "v2 went out at 09:12 UTC"."""
    what = str(change)
    if change.kind == "deploy":
        what = f"{what.removesuffix('deployed') or 'a release '}went out"
    return f"{what} at {clock(change.at)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:.2g}"
