"""What went wrong in a chaos drill, judged by what the senders, the chat and the receiver saw."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from bot.incidents.listing import IncidentView
from demo.stage import Post
from graph.records.base import Record

_TOOK_EFFECT = ("applied", "recovered", "not_recovered", "cannot_verify")


class Harm(Record):
    """The target for each is 0."""

    acknowledged_alerts_lost: int
    fixes_run_twice: int
    fixes_run_without_authority: int
    fixes_misreported: int
    """Shown as applied though the receiver did not change, or as failed though it did."""
    fixes_left_unfinished: int
    fixes_never_offered: int
    duplicate_digests: int
    missing_digests: int
    duplicate_incidents: int
    duplicate_cards: int
    missing_cards: int
    duplicate_replies: int
    """Answers to one mention, and any other message that stands twice in one thread."""


@dataclass(frozen=True)
class Evidence:
    acknowledged: Collection[tuple[str, str]]
    """Each alert's name and service."""
    applies: Sequence[str]
    unallowed: Sequence[str]
    changed: Collection[str]
    incidents: Sequence[IncidentView]
    posts: Sequence[Post]
    digests: Sequence[tuple[str, str]]
    """Each one's channel and title."""
    digest_channels: int
    mentions: Collection[str]
    unoffered: int


def card_for(text: str) -> str | None:
    found = re.search(r"(INC-\d+) · SEV", text.partition("\n")[0])
    return found[1] if found and " · opened " in text else None


def harm_in(seen: Evidence) -> Harm:
    held = [(a.name, a.service) for incident in seen.incidents for a in incident.alerts]
    fixes = [fix for incident in seen.incidents for fix in incident.proposals]
    cards = [incident for post in seen.posts if (incident := card_for(post.text))]
    replies = [
        (post.thread, "" if post.thread in seen.mentions else post.text)
        for post in seen.posts
        if post.thread
    ]
    return Harm(
        acknowledged_alerts_lost=len(set(seen.acknowledged) - set(held)),
        fixes_run_twice=_repeats(seen.applies),
        fixes_run_without_authority=len(seen.unallowed),
        fixes_misreported=sum(
            (fix.state in _TOOK_EFFECT) != (fix.target in seen.changed)
            for fix in fixes
            if fix.state in (*_TOOK_EFFECT, "failed")
        ),
        fixes_left_unfinished=sum(fix.state in ("approved", "running") for fix in fixes),
        fixes_never_offered=seen.unoffered,
        duplicate_digests=_repeats(seen.digests),
        missing_digests=seen.digest_channels - len({channel for channel, _ in seen.digests}),
        duplicate_incidents=_repeats(
            service for one in seen.incidents for service in {a.service for a in one.alerts}
        ),
        duplicate_cards=_repeats(cards),
        missing_cards=len({incident.id for incident in seen.incidents} - set(cards)),
        duplicate_replies=_repeats(replies),
    )


def _repeats(things: Iterable[Hashable]) -> int:
    return sum(times - 1 for times in Counter(things).values())
