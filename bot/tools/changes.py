"""What changed, and when."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from bot.incidents.changes import with_catalogue_target
from bot.tenant import Tenant
from bot.tools.tool import InstantArgument, Limit, Node, Result, Since, lines, nodes, target_in
from bot.views.phrases import change_summary
from graph.queries import changes
from graph.queries.changes import changes_on
from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.services import Target
from graph.records.signals import Change
from graph.records.time import ago, format_duration

MOST_LISTED = 10
MOST_SEARCHED = 2000
SKEW = timedelta(minutes=1)
"""A sender's clock may be a little ahead."""


class ChangeView(Record):
    id: str
    kind: str
    target: Target
    what: str
    at: datetime
    when: str
    before: str | None
    after: str | None
    author: str | None
    """Who made the change. That says nothing of who owns the target."""
    url: str | None

    @classmethod
    def of(cls, change: Change, catalogue: Catalogue, now: datetime) -> "ChangeView":
        person = catalogue.person_named(change.author or "")
        return cls(
            **change.model_dump(include={"id", "kind", "target", "at", "before", "after", "url"}),
            what=change_summary(change) + (" (an approved fix)" if change.proposal else ""),
            when=ago(change.at, now),
            author=catalogue.name_of(person) if person else change.author,
        )

    def __str__(self) -> str:
        return f"{self.what} {self.when}" + (f", by {self.author}" if self.author else "")


class Changes(Result):
    service: str | None
    changes: tuple[ChangeView, ...]
    last_before: ChangeView | None = None
    """When nothing changed in the period: the last change before it."""


async def recent_changes(
    tenant: Tenant,
    service: Annotated[
        str | None, Field(max_length=300, description="Only for this service or flag.")
    ] = None,
    since: Since = timedelta(hours=24),
    until: Annotated[
        InstantArgument | None,
        Field(description="Look back from this ISO 8601 time instead of now."),
    ] = None,
    dependencies: Annotated[
        bool, Field(description="Also include all that the service depends on.")
    ] = False,
    author: Annotated[
        str | None, Field(max_length=200, description="Only this person's, by name.")
    ] = None,
    limit: Limit = 20,
) -> Changes:
    """Deploys, flag changes and config changes, newest first, with their authors. A service's
    changes include those to flags that affect it."""
    catalogue, now = await tenant.catalogue(), tenant.clock()
    target = target_in(catalogue, service) if service else None
    end = until or now + SKEW
    start = datetime.fromtimestamp(
        max((until or now).timestamp() - since.total_seconds(), 0), now.tzinfo
    )
    earlier: list[Change] = []
    most = MOST_SEARCHED if author else limit + 1
    if target:
        targets = change_targets(catalogue, target, dependencies=dependencies)
        found = await changes_on(tenant.store, targets, start, end, most)
        earlier = [] if found or author else await changes_on(tenant.store, targets, None, start, 1)
    else:
        found = (await changes.between(tenant.store, start, end, most))[::-1]
    by = catalogue.name_of(catalogue.person_named(author) or author) if author else ""
    found = [change for change in found if not by or _is_by(change, by, catalogue)]
    shown = [with_catalogue_target(change, catalogue) for change in found[:limit] or earlier]
    views = [ChangeView.of(change, catalogue, now) for change in shown]
    scope = f" to {target}" + (" or what it depends on" * dependencies) if target else ""
    scope += f" by {by}" if by else ""
    period = f"the last {format_duration(since)}"
    if until:
        period = f"the {format_duration(since)} before {until:%Y-%m-%d %H:%M} UTC"
    if found:
        more = len(found) > min(limit, MOST_LISTED)
        summary = lines(
            f"Changes{scope} in {period}, newest first:",
            *(f"• {view}" for view in views[:MOST_LISTED]),
            "There are older ones too." if more else None,
        )
    else:
        summary = f"No change{scope} was reported in {period}."
        summary += f" The last before that: {views[0]}." if views else ""
    return Changes(
        summary=summary,
        service=target.name if target else None,
        changes=tuple(views) if found else (),
        last_before=views[0] if earlier else None,
        cut=len(found) > limit,
        touched=touched_by(shown, catalogue, *([target] if target else [])),
    )


def change_targets(
    catalogue: Catalogue, target: Target, *, dependencies: bool = False
) -> list[Target]:
    """Return what a change may be filed under: the target, its aliases, and its flags."""
    if target.kind == "flag":
        return [target]
    names = set(catalogue.topology.below(target.name)) if dependencies else {target.name}
    spellings = {other for name in names for other in (name, *catalogue.services[name].aliases)}
    flags = [flag.name for flag in catalogue.flags.values() if names.intersection(flag.affects)]
    return [Target(kind="service", name=name) for name in sorted(spellings)] + [
        Target(kind="flag", name=name) for name in flags
    ]


def touched_by(some: Sequence[Change], catalogue: Catalogue, *also: Target) -> tuple[Node, ...]:
    targets = [*also, *(change.target for change in some)]
    return nodes(
        service=[target.name for target in targets if target.kind == "service"],
        flag=[target.name for target in targets if target.kind == "flag"],
        change=[change.id for change in some],
        person=[catalogue.person_named(c.author) or c.author for c in some if c.author],
    )


def _is_by(change: Change, name: str, catalogue: Catalogue) -> bool:
    author = catalogue.name_of(catalogue.person_named(change.author or "") or change.author or "")
    return set(name.casefold().split()) <= set(author.casefold().split())
