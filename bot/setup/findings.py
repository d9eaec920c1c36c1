"""What one of `doctor`'s checks found."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pydantic import Field

from graph.records.base import Record
from graph.text import count, redact

_IMPORTANCE = (
    *("settings", "store", "tasks", "http", "webhooks", "source", "graph"),  # Is there a card?
    *("chat", "slack", "discord"),
    *("telemetry", "rules", "alerts", "queue", "catalogue", "cluster"),  # Is it right?
    *("owner", "rota", "account", "approval", "fixes", "executor"),  # Can someone act on it?
)


class SignalCoverage(Record):
    """The signals that the telemetry has for one service or node."""

    kind: str
    """The service's kind, or `node`."""
    found: tuple[str, ...]
    missing: tuple[str, ...]
    named: tuple[str, ...] = ()
    """The series that a user named for it."""
    request_metrics: tuple[str, ...] = ()
    """The source's own names for the request metrics that were matched to it."""
    idle: bool = False
    """Its traffic is measured, and there was none."""
    ambiguous: bool = False
    """It has series in several environments, and those were left out."""


class DoctorFinding(Record):
    check: str
    status: Literal["ok", "warning", "fault"]
    """A fault is something set up that does not work. A warning is missing, or a risk."""
    text: str
    fix: str = ""
    """Empty where the text says it."""
    lines: tuple[str, ...] = ()
    """What to paste or run, where `fix` says."""
    names: tuple[str, ...] = ()
    """Everything that it is about, where the text names only the first few."""
    signals: Mapping[str, SignalCoverage] = Field(default_factory=dict, exclude=True)
    """By service or node. `--json` gives these once, beside the checks."""


def ok(check: str, text: str, names: tuple[str, ...] = ()) -> DoctorFinding:
    return DoctorFinding(check=check, status="ok", text=redact(text), names=names)


def warning(
    check: str, text: str, fix: str = "", names: tuple[str, ...] = (), lines: tuple[str, ...] = ()
) -> DoctorFinding:
    return DoctorFinding(
        check=check, status="warning", text=redact(text), fix=fix, names=names, lines=lines
    )


def fault(
    check: str, text: str, fix: str = "", names: tuple[str, ...] = (), lines: tuple[str, ...] = ()
) -> DoctorFinding:
    return warning(check, text, fix, names, lines).model_copy(update={"status": "fault"})


def by_importance(findings: Iterable[DoctorFinding]) -> list[DoctorFinding]:
    """Return faults, then warnings, then the rest, each by how much of the bot rests on it."""

    def order(finding: DoctorFinding) -> tuple[int, int]:
        kind = finding.check.partition(" ")[0]
        rank = _IMPORTANCE.index(kind) if kind in _IMPORTANCE else len(_IMPORTANCE)
        return ("fault", "warning", "ok").index(finding.status), rank

    return sorted(findings, key=order)


def verdict(findings: Sequence[DoctorFinding]) -> str:
    """Sum up findings that are in order of importance, and name the one to start with."""
    faults, warnings = (sum(f.status == s for f in findings) for s in ("fault", "warning"))
    counts = f"{count(faults, 'fault')}, {count(warnings, 'warning')}."
    if not faults and not warnings:
        return f"Ready: {counts}"
    state = "Not ready" if faults else "Nothing is broken, but something is missing"
    return f"{state}: {counts} Start with {findings[0].check}: {findings[0].text}"
