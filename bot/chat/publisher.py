"""The tasks that bring each platform up to date: pages, the card, its picture and messages.

Shadow mode's rule for chat is here alone: cards stay in the main channel, and nobody is called.
"""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import structlog

from bot.cards.card import Card, Picture, say
from bot.cards.incident import IncidentCardData, incident_card
from bot.cards.phrases import channel_phrase, mentions
from bot.cards.picture.evidence import draw, picture_key
from bot.cards.wire import to_text
from bot.chat.channels import Channels, unposted
from bot.chat.delivery import placement_of, retry_time, send
from bot.chat.pages import is_critical, is_page_lane, page_lane, send_pages, unfold
from bot.chat.platform import Chat, ChatDown, ChatLocation, ChatRefused, MessageGone
from bot.chat.rate_limits import giving_way
from bot.tenant import Tenant
from bot.views.phrases import phase
from graph.queries import authority, incidents, tasks
from graph.queries import chat as queries
from graph.queries.tasks import GENERAL_LANE
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState
from graph.records.signals import tally
from graph.records.work import (
    PAGE_KINDS,
    STAND_DOWN,
    SUMMONED,
    CardPlacement,
    Message,
    Task,
    TaskKind,
    Transition,
)
from playbooks.context import FixContext

REPEATED_KINDS = ("paged", "superseded")
REPEAT_AFTER = timedelta(minutes=15)
PICTURES_KEPT = 50
RETRY_REFUSED = timedelta(seconds=30)

log = structlog.get_logger()


@dataclass(frozen=True)
class Publisher:
    """Shows incidents and delivers queued messages on the chat platforms."""

    tenant: Tenant
    fixes: FixContext
    platforms: Collection[str]
    pictures: dict[str, Picture] = field(default_factory=dict)
    """The last evidence picture drawn for each recent incident. It can always be drawn again."""

    @property
    def shadow(self) -> bool:
        return self.tenant.settings.shadow

    async def queue_updates(self, lane: str) -> None:
        """Turn unsent events into messages, and ask each platform and the pager to catch up.

        Each has its own task from here on, as has each person who is paged, so none holds up
        another.
        """
        store, catalogue = self.tenant.store, await self.tenant.catalogue()
        events = await queries.unsent_events(store, lane)
        needless: set[str] = set()
        repeats = any(event.kind in REPEATED_KINDS for event in events)
        needs_state = repeats or any(event.direct or event.teams for event in events)
        state = await incidents.load_state(store, lane) if needs_state else None
        if state and repeats:
            needless = repeated_events(state, await incidents.timeline(store, lane))
        messages = [
            message
            for event in events
            if event.id not in needless
            for platform in self.platforms
            for message in _messages(event, lane, state, platform, catalogue, self.shadow)
        ]
        syncs = [queries.sync(platform, lane) for platform in self.platforms]
        if lane != GENERAL_LANE and any(team.routing_key_env for team in catalogue.teams.values()):
            syncs.append(Task(kind=TaskKind.SYNC_PAGER, subject=lane))
        if lane != GENERAL_LANE:
            syncs.append(Task(kind=TaskKind.STAND_DOWN, subject=lane))
        if events or syncs:
            await queries.queue(store, messages, events=events, tasks=syncs)

    async def sync(self, chat: Chat, lane: str) -> datetime | None:
        """Send a person's pages, or show a card and then its messages. Return when to retry.

        However many changes came meanwhile, the card is edited once.
        """
        try:
            if is_page_lane(lane):
                await send_pages(self.tenant, chat, lane)
                return None
            state = await incidents.load_state(self.tenant.store, lane)
            with giving_way(when=state is not None and not is_critical(state)):
                return await self._catch_up(chat, lane, state)
        except ChatDown as down:
            return retry_time(self.tenant, chat, down)

    async def draw_picture(self, incident: str) -> None:
        """Draw the evidence picture, and have the card shown again with it."""
        store, catalogue = self.tenant.store, await self.tenant.catalogue()
        state = await incidents.load_state(store, incident)
        if state and (picture := await asyncio.to_thread(draw, state, catalogue)):
            self.pictures.pop(incident, None)
            self.pictures[incident] = picture
            for oldest in list(self.pictures)[:-PICTURES_KEPT]:
                del self.pictures[oldest]
            await tasks.enqueue(store, *store.after(Transition.INCIDENT_CHANGED, incident))

    async def _catch_up(
        self, chat: Chat, lane: str, state: IncidentState | None
    ) -> datetime | None:
        tenant, again = self.tenant, None
        placement = await placement_of(tenant, chat, lane)
        if state and state.is_open and is_critical(state):
            placement = await unfold(tenant, placement)
        if state and _worth_showing(state, placement):
            placement, again = await self._show(chat, state, placement)
        no_card_yet = state is not None and state.is_open and not placement.message
        for message in await queries.outbox(tenant.store, chat.platform, lane):
            if not (no_card_yet and (message.to == "thread" or message.edits)):
                await send(tenant, chat, message, state, placement)
                await queries.mark_sent(tenant.store, message)
        return again

    async def _show(
        self, chat: Chat, state: IncidentState, placement: CardPlacement
    ) -> tuple[CardPlacement, datetime | None]:
        """Place and show the card, invite and announce. Also return when to retry.

        One kind of call can fail or be limited alone. The others go on.
        """
        tenant, again = self.tenant, None
        data = await card_data(tenant, state)
        if survivor := state.incident.merged_into:
            there = (await queries.placements(tenant.store, survivor)).get(chat.platform)
            data = replace(data, continues=channel_phrase(there))
        channels, key = Channels(tenant, chat), picture_key(state, data.catalogue)
        try:
            try:
                if self.shadow:
                    placement = await channels.default_to_main(placement)
                else:
                    placement = await channels.ensure_channel(state, placement)
            except ChatDown as down:
                placement = await channels.use_temporary_channel(placement, down)
                again = retry_time(tenant, chat, down)
            picture = self._picture(state.id, key)
            # A new picture must be uploaded, so the card's words and buttons go ahead of it.
            attached = picture if placement.picture == key else None
            placement = await _show_card(channels, data, attached, placement)
            try:
                if not self.shadow:
                    placement = await channels.invite_responders(self.fixes, state, placement)
            except ChatDown as down:
                again = retry_time(tenant, chat, down)
            try:
                placement = await channels.announce(state, placement)
            except ChatDown as down:
                again = retry_time(tenant, chat, down)
            try:
                if picture and not attached:
                    placement = await _show_card(channels, data, picture, placement)
            except ChatDown as down:
                again = retry_time(tenant, chat, down)
            try:
                placement = await channels.update_topic(state, placement)
            except ChatDown as down:
                again = min(filter(None, (again, retry_time(tenant, chat, down))))
        except ChatRefused as refusal:
            # Even the main channel refuses. Direct messages can still reach people.
            log.error("the card cannot be shown", incident=state.id, reason=str(refusal))
            return placement, tenant.clock() + RETRY_REFUSED
        wanted = key and tenant.settings.incidents.pictures and not survivor
        if wanted and not self._picture(state.id, key):
            await tasks.enqueue(tenant.store, Task(kind=TaskKind.DRAW, subject=state.id))
        return placement, again

    def _picture(self, incident: str, key: str | None) -> Picture | None:
        """Return the incident's picture, if it has been drawn and is still true."""
        picture = self.pictures.get(incident)
        return picture if picture and picture.key == key else None


async def card_data(tenant: Tenant, state: IncidentState) -> IncidentCardData:
    """Read all that a card about the incident is drawn from."""
    freeze = await authority.freeze(tenant.store) if state.proposals_in("proposed") else None
    catalogue, settings = await tenant.catalogue(), tenant.settings
    return IncidentCardData(
        state, catalogue, tenant.clock(), freeze, settings.shadow, settings.public_url
    )


def repeated_events(state: IncidentState, timeline: Sequence[Event]) -> set[str]:
    """Return the ids of events that are not worth sending.

    Each flap withdraws the waiting fix and proposes it anew. Whoever was just paged for it, and did
    not answer, is not paged again: the card has the new buttons. Whoever was stood down is.
    """
    withdrawn = {proposal.id for proposal in state.proposals_in("superseded")}
    said: dict[tuple[str, tuple[str, ...]], datetime] = {}
    found = set()
    for event in timeline:
        if event.kind == STAND_DOWN:
            said = {words: at for words, at in said.items() if not {*words[1]} & {*event.direct}}
        if event.kind not in REPEATED_KINDS:
            continue
        words = (event.text, event.direct)
        if words in said and event.at - said[words] < REPEAT_AFTER:
            found.add(event.id)
            if event.proposal not in withdrawn:  # After an answer, the next page is news.
                del said[words]
        elif event.proposal in withdrawn:
            said[words] = event.at
    return found


def _messages(
    event: Event,
    lane: str,
    state: IncidentState | None,
    platform: str,
    catalogue: Catalogue,
    shadow: bool,
) -> Iterator[Message]:
    def message(to: str, card: Card, address: str = "") -> Message:
        key = f"{event.id}:{platform}:{to}:{address}"
        fields = {"key": key, "platform": platform, "lane": lane, "to": to, "address": address}
        return Message.model_validate({**fields, "card": to_text(card)})

    def page(to: str, address: str) -> Message:
        sent = message(to, text, address)
        if not state or event.kind not in (*PAGE_KINDS, STAND_DOWN):
            return sent
        own = page_lane(state, address, by_hand=event.kind == SUMMONED)
        fields = {"lane": own, "incident": state.id, "stands_down": event.kind == STAND_DOWN}
        return sent.model_copy(update=fields)

    text = say(event.text)
    if event.in_thread and lane != GENERAL_LANE:
        called = () if shadow else mentions(event.mention, catalogue, last=", ")
        yield message("thread", say(*called, ": " if called else "", event.text))
    if event.in_main:
        yield message("main", text)
    if shadow:
        return
    for person in event.direct:
        if account := catalogue.accounts_of(person).get(platform):
            yield page("direct", account)
    for team in filter(None, map(catalogue.teams.get, event.teams)):
        if channel := team.channel_on(platform):
            yield page("channel", channel)


def _worth_showing(state: IncidentState, placement: CardPlacement) -> bool:
    """Return whether to show a card: not before the first ranking, nor if merged unseen."""
    if placement.message or placement.tried_at:
        return True
    return state.investigation is not None and state.incident.status != "merged"


async def _show_card(
    channels: Channels, data: IncidentCardData, picture: Picture | None, placement: CardPlacement
) -> CardPlacement:
    for _ in range(2):
        try:
            return await _put(channels, data, picture, placement)
        except MessageGone:
            placement = await channels.update(placement, unposted(placement))
        except ChatRefused as refusal:
            if not placement.dedicated:
                raise
            if not data.state.is_open:  # People archive a channel when it is over.
                return placement
            placement = await channels.use_main_channel(placement, refusal)
    return await _put(channels, data, picture, placement)


def _essentials(data: IncidentCardData, placement: CardPlacement) -> object:
    """Return what must change for a flapping incident's card to be edited."""
    state = data.state
    return (
        state.incident.model_dump(exclude={"quiet_since", "investigation", "rechecks", "told"}),
        [(cause.service, cause.strength) for cause in state.causes],
        [proposal for proposal in state.proposals if proposal.state != "superseded"],
        tally(state.alerts),
        state.investigation and state.investigation.rechecks,
        data.freeze,
        placement.notice,
    )


async def _put(
    channels: Channels, data: IncidentCardData, picture: Picture | None, placement: CardPlacement
) -> CardPlacement:
    card = incident_card(data, picture if placement.message else None, placement.notice)
    place, flapping = ChatLocation(str(placement.channel)), phase(data.state) == "flapping"
    shown = digest(_essentials(data, placement) if flapping else to_text(card))
    if not placement.message:
        tried_at = placement.tried_at
        if not tried_at:
            placement = await channels.update(placement, {"tried_at": channels.tenant.clock()})
        key = f"{placement.incident}:card:{placement.posts}"
        message = await channels.chat.post(place, card, key, tried_at)
        # What an earlier try posted may be out of date, so that one is edited as well.
        values = {"message": message, "shown": None if tried_at else shown}
        placement = await channels.update(placement, values)
    if placement.shown != shown:
        try:
            await channels.chat.edit(place, str(placement.message), card)
        except MessageGone:
            raise
        except ChatRefused as refusal:
            if not picture:
                raise
            log.warning("the card goes without its picture", reason=str(refusal))
            plain = incident_card(data, None, placement.notice)
            await channels.chat.edit(place, str(placement.message), plain)
        except ChatDown:
            if picture:  # It may be the picture that fails, so the next try begins without it.
                await channels.update(placement, {"picture": None})
            raise
        sent = {"shown": shown, "picture": picture.key if picture else None}
        placement = await channels.update(placement, sent)
    return placement
