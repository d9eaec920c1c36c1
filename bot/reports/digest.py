"""A period's digest: read from the graph for the company or a team, and sent on schedule."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from itertools import takewhile
from statistics import median

from bot.cards.card import Card
from bot.cards.digest import digest_card, times_picture
from bot.cards.wire import to_text
from bot.catalogue.gaps import find_gaps
from bot.history.todos import local_date
from bot.tenant import Tenant
from graph.queries import digest as queries
from graph.queries.investigations import ranking_at
from graph.queries.postmortems import open_follow_ups, unfinished
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.digest import (
    Digest,
    DigestEntry,
    Episode,
    Lesson,
    OutstandingItem,
    RepeatedCause,
    RepeatedMechanism,
    ResponseTimes,
)
from graph.records.memory import FollowUp, UnfinishedPostmortem
from graph.records.people import Team
from graph.records.work import Message
from graph.text import format_list, shorten

PERIODS_CHARTED = 8
REPEATS_WITHIN = timedelta(days=90)
POSTMORTEMS_WITHIN = timedelta(days=30)
MOST_NOISY = 5
LONGEST_PERIOD = timedelta(days=366)

_OUTCOMES = {
    "recovered": "recovered",
    "not_recovered": "did not help",
    "cannot_verify": "applied, not verified",
    "applied": "applied, not yet verified",
    "unknown": "outcome unknown",
}
LANE = "digest"


async def digest_up_to_now(
    tenant: Tenant, platforms: frozenset[str], length: timedelta | None, team: str | None
) -> Digest:
    """Return the digest of a period that ends now, by default a week. Raises BadInput."""
    length = timedelta(weeks=1) if length is None else length
    if not timedelta(minutes=1) <= length <= LONGEST_PERIOD:
        raise BadInput("A digest covers from one minute to a year.")
    teams = (await tenant.catalogue()).teams
    named = next(
        (name for name in teams if team and normalise_name(name) == normalise_name(team)), None
    )
    if team and not named:
        known = f" The teams are {format_list(sorted(teams), 10)}." if teams else ""
        raise BadInput(f"There is no team called {shorten(team, 80)}.{known}")
    now = tenant.clock()
    [digest] = await gather_digests(tenant, platforms, now - length, now, [named])
    return digest


async def send_digest(tenant: Tenant, platforms: frozenset[str], _: str = "") -> datetime | None:
    """Send the digest if it is due, and return the next time. Missed ones are sent as one."""
    settings, now = tenant.settings.digest, tenant.clock()
    if not settings.enabled or not platforms:
        return None
    start = await queries.sent_until(tenant.store, now)
    if end := max(takewhile(lambda due: due <= now, settings.times_after(start)), default=None):
        await queries.send(tenant.store, start, end, await _messages(tenant, platforms, start, end))
    return next(settings.times_after(now))


async def render_digest(tenant: Tenant, digest: Digest, *, full: bool = False) -> Card:
    zone, picture = tenant.settings.digest.timezone, None
    if tenant.settings.incidents.pictures:
        picture = await asyncio.to_thread(times_picture, digest, zone)
    return digest_card(digest, zone, f"/{tenant.settings.command}", picture, full=full)


async def gather_digests(
    tenant: Tenant,
    platforms: frozenset[str],
    start: datetime,
    end: datetime,
    teams: Sequence[str | None],
) -> list[Digest]:
    """Return a digest for each team, where None is the company."""
    catalogue, length = await tenant.catalogue(), end - start
    starts = [start - length * back for back in reversed(range(PERIODS_CHARTED))]
    history = await queries.episodes(tenant.store, min(starts[0], end - REPEATS_WITHIN), end)
    firings = [one for one in await queries.firings(tenant.store, start, end) if one.firings > 1]
    gaps = await find_gaps(tenant, platforms)
    drafts = await unfinished(tenant.store, min(start, end - POSTMORTEMS_WITHIN))
    follow_ups = sorted(await open_follow_ups(tenant.store), key=lambda item: item.due or date.max)
    right = {
        episode.incident.id: await _first_suspect(tenant, episode) == episode.incident.cause
        for episode in history
        if episode.incident.cause and start < (episode.incident.resolved_at or start) <= end
    }
    digests = []
    for team in teams:
        ours = [e for e in history if team is None or team in _teams(e, catalogue)]
        current = [e for e in ours if (e.incident.resolved_at or end) > start]
        judged = [right[e.incident.id] for e in current if e.incident.id in right]
        noisy = [n for n in firings if team in (None, catalogue.team_of(n.service or ""))]
        ids = {episode.incident.id for episode in ours}
        members = catalogue.teams[team].members if team and team in catalogue.teams else ()
        digests.append(
            Digest(
                start=start,
                end=end,
                team=team,
                incidents=tuple(_entry(episode, start) for episode in current),
                times=tuple(_times(ours, first, first + length) for first in starts),
                repeats=_repeated_causes(ours, start, end),
                mechanisms=_repeated_mechanisms(ours, start, end),
                lessons=_lessons(ours, start, end),
                confirmed=len(judged),
                first_suspect_right=sum(judged),
                postmortems=tuple(_draft(d) for d in drafts if not team or d.incident in ids),
                follow_ups=tuple(
                    _follow_up(item, catalogue, local_date(tenant, end))
                    for item in follow_ups
                    if not team or item.incident in ids or item.owner in members
                ),
                noisiest=tuple(noisy[:MOST_NOISY]),
                gaps=tuple(gap for gap in gaps if team in (None, gap.team)),
            )
        )
    return digests


def _teams(episode: Episode, catalogue: Catalogue) -> set[str | None]:
    """Return the teams whose service alerted or was the cause, or who approved a fix."""
    services = (*episode.services, episode.incident.cause or "")
    return {*map(catalogue.team_of, services), *(fix.team for fix in episode.fixes)}


async def _first_suspect(tenant: Tenant, episode: Episode) -> str | None:
    """Return the first suspect when people first had to act, so hindsight earns nothing."""
    incident = episode.incident
    moments = (*(fix.decided_at for fix in episode.fixes), incident.resolved_at)
    ranking = await ranking_at(tenant.store, incident.id, min(at for at in moments if at))
    suspects = ranking.diagnosis.suspects if ranking else ()
    return suspects[0].service if suspects else None


def _entry(episode: Episode, start: datetime) -> DigestEntry:
    incident, ended = episode.incident, episode.incident.resolved_at
    return DigestEntry(
        id=incident.id,
        title=incident.title,
        severity=incident.severity,
        earlier=incident.opened_at <= start,
        seconds=(ended - incident.opened_at).total_seconds() if ended else None,
        cause=incident.cause,
        note=incident.cause_note,
        fixes=tuple(f"{f.summary} ({_OUTCOMES.get(f.state, f.state)})" for f in episode.fixes),
    )


def _draft(draft: UnfinishedPostmortem) -> OutstandingItem:
    lacks = format_list([f"a {part}" for part in draft.lacks])
    return OutstandingItem(id=draft.incident, text=f"needs {lacks}", owner=draft.owner)


def _follow_up(item: FollowUp, catalogue: Catalogue, today: date) -> OutstandingItem:
    return OutstandingItem(
        id=item.id,
        text=item.text,
        owner=item.owner and catalogue.name_of(item.owner),
        due=item.due,
        overdue=item.is_overdue(today),
    )


def _times(episodes: Sequence[Episode], start: datetime, end: datetime) -> ResponseTimes:
    opened = [episode for episode in episodes if start < episode.incident.opened_at <= end]

    def middle(moments: Iterable[datetime | None]) -> float | None:
        spans = [
            (at - episode.incident.opened_at).total_seconds()
            for episode, at in zip(opened, moments, strict=True)
            if at
        ]
        return median(spans) if spans else None

    return ResponseTimes(
        start=start,
        incidents=len(opened),
        acknowledge=middle(episode.incident.acknowledged_at for episode in opened),
        fix=middle(map(_fixed_at, opened)),
        resolve=middle(episode.incident.resolved_at for episode in opened),
    )


def _fixed_at(episode: Episode) -> datetime | None:
    """Return when the last fix that stood was applied. One that did not help is left out."""
    standing = [fix for fix in episode.fixes if fix.state in ("recovered", "cannot_verify")]
    return standing[-1].applied_at if standing else None


def _repeated_causes(
    episodes: Sequence[Episode], start: datetime, end: datetime
) -> tuple[RepeatedCause, ...]:
    return tuple(
        RepeatedCause(cause=cause, incidents=tuple(one.incident.id for one in found))
        for cause, found in _repeats(episodes, start, end, lambda one: one.incident.cause)
    )


def _repeated_mechanisms(
    episodes: Sequence[Episode], start: datetime, end: datetime
) -> tuple[RepeatedMechanism, ...]:
    explained = [episode for episode in episodes if episode.mechanism not in ("slow", "errors")]
    return tuple(
        RepeatedMechanism(
            mechanism=mechanism,
            incidents=tuple(one.incident.id for one in found),
            causes=tuple(dict.fromkeys(filter(None, (one.incident.cause for one in found)))),
        )
        for mechanism, found in _repeats(explained, start, end, lambda one: one.mechanism)
    )


def _repeats[K: str](
    episodes: Sequence[Episode], start: datetime, end: datetime, key: Callable[[Episode], K | None]
) -> list[tuple[K, list[Episode]]]:
    """Group incidents by what was seen in the period and also before. The commonest is first."""
    since = min(start, end - REPEATS_WITHIN)
    alike: defaultdict[K, list[Episode]] = defaultdict(list)
    lately = set()
    for episode in reversed(episodes):
        if (shared := key(episode)) and (ended := episode.incident.resolved_at) and ended > since:
            alike[shared].append(episode)
            if ended > start:
                lately.add(shared)
    commonest = sorted(lately, key=lambda shared: (-len(alike[shared]), shared))
    return [(shared, alike[shared]) for shared in commonest if len(alike[shared]) > 1]


def _lessons(episodes: Sequence[Episode], start: datetime, end: datetime) -> tuple[Lesson, ...]:
    """Return the lessons written in the period, whenever their incidents were."""
    return tuple(
        Lesson(incident=one.incident.id, text=one.lesson)
        for one in reversed(episodes)
        if one.lesson and start < (one.lesson_at or one.incident.resolved_at or start) <= end
    )


async def _messages(
    tenant: Tenant, platforms: frozenset[str], start: datetime, end: datetime
) -> list[Message]:
    teams = await _recipient_teams(tenant)
    digests = await gather_digests(
        tenant, platforms, start, end, [None, *(team.name for team in teams)]
    )
    messages = []
    for team, digest in zip([None, *teams], digests, strict=True):
        card = to_text(await render_digest(tenant, digest))
        for platform in sorted(platforms):
            channel = team.channel_on(platform) if team else tenant.settings.digest.channel
            if channel or not team:
                messages.append(
                    Message(
                        key=f"digest:{end.isoformat()}:{platform}:{digest.team or ''}",
                        platform=platform,
                        lane=LANE,
                        to="channel" if channel else "main",
                        address=channel or "",
                        card=card,
                    )
                )
    return messages


async def _recipient_teams(tenant: Tenant) -> list[Team]:
    wanted, teams = tenant.settings.digest.teams, (await tenant.catalogue()).teams
    return [
        team
        for name, team in sorted(teams.items())
        if wanted == "all" or normalise_name(name) in map(normalise_name, wanted)
    ]
