"""Work that must happen, and messages that must go out, whatever dies in between."""

from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import Literal

from graph.records.base import Record
from graph.records.time import Instant

MAJOR_SEVERITY = 2
"""Work for an incident that is less severe than this leaves room for the rest."""
SUMMONED = "summoned"
"""The kind of event by which a person pages a team."""
PAGE_KINDS = ("paged", "told", SUMMONED)
"""The kinds of event that call on someone."""
STAND_DOWN = "stand_down"
"""The kind of event that ends those. One that names a proposal ends only pages for a decision."""


class TaskKind(StrEnum):
    """Every kind of task. The values are stored. `bot.app.workflow` says what each one runs."""

    GROUP = "group"
    REVIEW = "review"
    INVESTIGATE = "investigate"
    SHOW = "show"
    SYNC_SLACK = "sync-slack"
    SYNC_DISCORD = "sync-discord"
    DRAW = "draw"
    CHECK = "check"
    PLAN = "plan"
    ESCALATE = "page"
    SYNC_PAGER = "wake"
    STAND_DOWN = "stand-down"
    REMIND = "remind"
    OFFER_DEPENDENCIES = "offer-dependencies"
    RUN = "run"
    VERIFY = "verify"
    SECOND_OPINION = "dig"
    ANSWER = "answer"
    KEEP_TRAFFIC = "keep-traffic"
    POSTMORTEM = "scribe"
    FILE_ISSUE = "issue"
    EMBED = "embed"
    REVISIT = "revisit"
    REGISTER_CHECKS = "register-checks"
    REFRESH_SOURCES = "refresh"
    REFRESH_ROTAS = "rota"
    FIND_ACCOUNTS = "find-accounts"
    DROP_OLD_TRACES = "age-out"
    DIGEST = "digest"
    RETAIN = "retain"
    SNAPSHOT = "snapshot"
    PRUNE = "tidy"


class Transition(Enum):
    """What has just happened. `bot.app.workflow` says which tasks follow each one."""

    STARTED = auto()
    ALERTS_STORED = auto()
    ALERTS_GROUPED = auto()
    REVIEW_DUE = auto()
    INCIDENT_CHANGED = auto()
    INCIDENT_REVIEWED = auto()
    INCIDENT_STALE = auto()
    RESPONSE_CHANGED = auto()
    REOPENED = auto()
    RANKED = auto()
    EVIDENCE_CHANGED = auto()
    FIX_PROPOSED = auto()
    FIX_WAITING = auto()
    FIX_APPROVED = auto()
    FIX_APPLIED = auto()
    FIX_DROPPED = auto()
    QUESTION_ASKED = auto()
    POSTMORTEM_DUE = auto()
    TALK_CHANGED_AFTERWARDS = auto()
    POSTMORTEM_WRITTEN = auto()
    REMEMBERED = auto()
    CATALOGUE_IMPORTED = auto()
    SURROUNDINGS_CHANGED = auto()


type FollowUps = Mapping[Transition, Sequence[TaskKind]]


class Task(Record):
    """A request to look at a subject. Asking again for the same does not make a second task."""

    kind: str
    subject: str = ""
    due: Instant | None = None
    """None is at once."""

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.subject}"


class TaskClaim(Record):
    """A task that one worker holds, for as long as it keeps the lease alive."""

    kind: str
    subject: str
    key: str
    fence: str
    failures: int
    deaths: int = 0
    """How many of its runs in a row ended with the process that ran them."""
    orphaned: bool = False
    """The last run was one of those."""
    severity: int = 0
    """That of the incident which it is for, or 0 if it is for none."""


class CardPlacement(Record):
    """Where an incident's card is on one platform."""

    incident: str
    platform: str
    name: str | None = None
    """The name chosen for a channel of its own, kept so that a retry uses the same one."""
    named_at: Instant | None = None
    channel: str | None = None
    dedicated: bool = False
    """The channel is about this incident alone. Otherwise the card's thread is."""
    adopted: bool = False
    """People chose the channel, so it may have had a life before the incident and go on after."""
    topic: str | None = None
    """The heading that the channel's topic was last made to agree with."""
    notice: str | None = None
    """Why the card is not in a channel of its own."""
    adopt: str | None = None
    """A channel that a person wants the card moved to."""
    opener: str | None = None
    """The account of the person who opened the incident here."""
    message: str | None = None
    shown: str | None = None
    """A digest of the card as last sent."""
    picture: str | None = None
    """The key of the picture that was last sent with it."""
    posts: int = 0
    tried_at: Instant | None = None
    stays: bool = False
    """A person chose the main channel for it, so it gets no channel of its own."""
    banner: str | None = None
    """The line in the main channel that points to a channel of its own."""
    banner_shown: str | None = None
    banner_tried_at: Instant | None = None
    invited: tuple[str, ...] = ()
    unfolded: tuple[str, ...] = ()
    """Accounts that were paged because it became critical while in their storm summary."""

    @property
    def own_channel(self) -> bool:
        """Whether the card is in a channel that the bot opened for the incident."""
        return self.dedicated and self.name is not None and not self.adopted


class Message(Record):
    """A message waiting in the outbox. Those of one platform and lane go out in order."""

    key: str
    platform: str
    lane: str
    """An incident's id, or any other name."""
    to: Literal["thread", "main", "channel", "direct", "reply"]
    address: str = ""
    """For `channel` a name or id, for `reply` an id, for `direct` an account."""
    thread: str | None = None
    asker: str | None = None
    """The account that gets a `reply` which its channel refuses."""
    incident: str | None = None
    """What a message in a person's lane is about."""
    stands_down: bool = False
    edits: str | None = None
    """The id of a posted message that this one replaces."""
    slot: str | None = None
    """If its incident has posted a message in this slot, that one is edited instead."""
    card: str
    public_card: str | None = None
    """What to show anywhere but at `address`, if `card` quotes a private channel."""
    tried_at: Instant | None = None


class FilledSlot(Record):
    """Where the message that fills a slot was posted."""

    slot: str
    channel: str
    thread: str | None = None
    message: str


class PageBurst(Record):
    """The routine pages that one person has had in quick succession, on one platform."""

    platform: str
    account: str
    last_at: Instant
    sent: int = 0
    """Messages that went out by themselves."""
    incidents: tuple[str, ...] = ()
    """Those that the person has not been stood down from."""
    folded: tuple[str, ...] = ()
    """Those of them whose latest page is only in the summary."""
    channel: str | None = None
    summary: str | None = None
    """The id of the message into which the rest are folded."""
    ended: bool = False
    """That message says to stand down."""
