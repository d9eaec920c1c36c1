"""The `actions` section of the settings: whether fixes run, through what, and the freezes."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field, field_validator, model_validator

from graph.records.base import BadInput, Record
from graph.records.facts import TRUSTED_BY_DEFAULT
from graph.records.proposals import Freeze
from graph.records.services import Target
from graph.records.time import WEEKDAYS, Duration
from graph.text import format_list
from playbooks.definitions import Playbook, WordList, load_playbooks

_WEEKLY = re.compile(r"([a-z]{3,9})(?:\s+([01]?\d|2[0-3]):([0-5]\d))?")
_DAY, _WEEK = timedelta(days=1), timedelta(weeks=1)


class ScheduledFreeze(Record):
    """A freeze between two dates or weekdays. An end without a time takes in its whole day."""

    model_config = ConfigDict(validate_by_name=True)

    start: str = Field(alias="from")
    until: str
    timezone: str
    reason: str = ""
    exempt: WordList = Field(default=(), alias="except")

    @model_validator(mode="after")
    def _is_a_window(self) -> Self:
        try:
            zone = ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError("timezone: use a name like Europe/Lisbon or UTC") from None
        start, end = _moment(self.start, zone), _moment(self.until, zone, ending=True)
        if type(start) is not type(end):
            raise ValueError("`from` and `until` must both be dates, or both be weekdays")
        backwards = isinstance(start, datetime) and isinstance(end, datetime) and end < start
        if start == end or backwards:
            raise ValueError("`until` must come after `from`")
        return self

    def at(self, now: datetime) -> Freeze | None:
        """Return the freeze, if it is in force."""
        zone = ZoneInfo(self.timezone)
        start, end = _moment(self.start, zone), _moment(self.until, zone, ending=True)
        windows = []
        if isinstance(start, datetime) and isinstance(end, datetime):
            windows = [(start, end)]
        elif isinstance(start, timedelta) and isinstance(end, timedelta):
            # Sums within one zone follow its wall clock, so 16:00 stays 16:00 in summer.
            today = now.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
            monday, length = today - today.weekday() * _DAY, (end - start) % _WEEK or _WEEK
            windows = [(week + start, week + start + length) for week in (monday - _WEEK, monday)]
        for begins, ends in windows:
            if begins.astimezone(UTC) <= now < ends.astimezone(UTC):
                reason = f"{self.reason} (until {ends:%a %d %b %H:%M %Z})".strip()
                return Freeze(by="The schedule", reason=reason, until=ends, exempt=self.exempt)
        return None


def _moment(text: str, zone: ZoneInfo, *, ending: bool = False) -> datetime | timedelta:
    """Read an instant, or a time since Monday began."""
    whole_day = _DAY if ending and ":" not in text else timedelta(0)
    if weekly := _WEEKLY.fullmatch(text.strip().lower()):
        for number, day in enumerate(WEEKDAYS):
            if day.startswith(weekly[1]):
                hours, minutes = int(weekly[2] or 0), int(weekly[3] or 0)
                return timedelta(days=number, hours=hours, minutes=minutes) + whole_day
    try:
        at = datetime.fromisoformat(text.strip()) + whole_day
        at = at.astimezone(zone) if at.tzinfo else at.replace(tzinfo=zone)
        at.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:40]!r}: write it like 2026-12-24, 2026-12-24 18:00, sat or fri 16:00"
        ) from None
    return at


class TargetPatterns(Record):
    """Patterns of targets. With none, every target."""

    services: WordList = ()
    flags: WordList = ()

    @field_validator("services", "flags")
    @classmethod
    def _names_something(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        # An emptied list would otherwise widen the entry to every target.
        return patterns or ("",)

    def serves(self, target: Target) -> bool:
        patterns = self.services if target.kind == "service" else self.flags
        everything = not self.services and not self.flags
        return everything or any(fnmatchcase(target.name, pattern) for pattern in patterns)


class ExecutorRoute(TargetPatterns):
    """An executor, and the targets that it acts on. Its other keys are the executor's options."""

    model_config = ConfigDict(extra="allow")

    type: str


class Allowance(TargetPatterns):
    playbooks: WordList = ("*",)


class Policy(Record):
    enabled: bool = False
    executors: Mapping[str, ExecutorRoute] = Field(default_factory=dict)
    """By name. The first that serves a target is its executor."""
    trusted_sources: tuple[str, ...] = TRUSTED_BY_DEFAULT
    freezers: WordList = ()
    """Ids of the people who may freeze and unfreeze."""
    settle: Duration | None = None
    """Overrides every playbook's settling time."""
    verify_within: Duration | None = None
    playbooks: tuple[Path, ...] = ()
    """Folders of playbooks of your own."""
    allow: tuple[Allowance, ...] = (Allowance(),)
    """Left out, every playbook may run on every target that an executor serves."""
    freezes: tuple[ScheduledFreeze, ...] = ()
    per_target_per_hour: int | None = Field(default=None, ge=1)
    second_approver: tuple[str, ...] = ()
    """Patterns of the playbooks that need two people."""

    @field_validator("allow", mode="before")
    @classmethod
    def _emptied_allows_nothing(cls, value: object) -> object:
        return () if value is None else value

    @field_validator("playbooks", "second_approver", "freezes", mode="before")
    @classmethod
    def _one_or_none(cls, value: object) -> object:
        return () if value is None else [value] if isinstance(value, str) else value

    def executor_for(self, target: Target) -> str | None:
        return next((name for name, route in self.executors.items() if route.serves(target)), None)

    def forbids(self, grants: Set[str], targets: Sequence[Target]) -> str | None:
        for name, target in product(sorted(grants), targets):
            if not any(a.serves(target) and _among(name, a.playbooks) for a in self.allow):
                return f"actions.allow does not allow {name} on {target}"
        return None

    def needs_second(self, *names: str) -> bool:
        """Tell whether any of these playbooks or verbs is listed."""
        return any(_among(name, self.second_approver) for name in names)

    def takes_two(self, playbook: Playbook, target: Target, known: Iterable[Playbook]) -> bool:
        """Tell whether a playbook is listed, or does all that a listed one does to this target."""
        does = _deeds(playbook, target)
        copied = [one.name for one in known if one.fits(target) and _deeds(one, target) <= does]
        return self.needs_second(playbook.name, *copied, *(verb for verb, _ in does))

    def folders(self, base: Path) -> list[Path]:
        return [base / folder.expanduser() for folder in self.playbooks]

    def load_playbooks(self, base: Path) -> dict[str, Playbook]:
        """Load the playbooks. Raises BadInput, also for a misspelt name, which drops a guard."""
        playbooks = load_playbooks(self.folders(base))
        named = {
            "second_approver": list(self.second_approver),
            "allow": [pattern for allowance in self.allow for pattern in allowance.playbooks],
            "freezes": [name for freeze in self.freezes for name in freeze.exempt],
        }
        names = {name for playbook in playbooks.values() for name in playbook.grants}
        for key, patterns in named.items():
            for pattern in patterns:
                matched = key != "freezes" and any(fnmatchcase(n, pattern) for n in names)
                if not matched and pattern not in names:
                    raise BadInput(
                        f"actions.{key}: there is no playbook {pattern}: "
                        f"use {format_list(list(playbooks), 20, last='or')}"
                    )
        return playbooks


def _deeds(playbook: Playbook, target: Target) -> set[tuple[str, Target]]:
    return {(step.verb, step.target or target) for step in playbook.steps}


def _among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
