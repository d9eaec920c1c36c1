"""An incident's channel on a platform, and the people who are invited to it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import structlog

from bot.cards.card import Bold, Card, say, section
from bot.cards.phrases import channel_phrase
from bot.cards.wire import to_text
from bot.chat.platform import Chat, ChatDown, ChatLocation, ChatRefused, MessageGone
from bot.tenant import Tenant
from bot.views.phrases import heading
from graph.queries import chat as queries
from graph.records.base import digest
from graph.records.incidents import IncidentState
from graph.records.work import CardPlacement, Message
from playbooks.context import FixContext

STORM_WINDOW = timedelta(minutes=10)
MOST_INVITED_SERVICES = 10
CHANNEL_TIMEOUT = timedelta(seconds=5)

log = structlog.get_logger()


@dataclass(frozen=True)
class Channels:
    """Opens, adopts and announces incidents' channels on one platform."""

    tenant: Tenant
    chat: Chat

    async def update(self, placement: CardPlacement, values: Mapping[str, object]) -> CardPlacement:
        return await queries.update_placement(self.tenant.store, placement, values)

    async def ensure_channel(self, state: IncidentState, placement: CardPlacement) -> CardPlacement:
        """Return the placement, with the channel that the card should be in now."""
        store, settings = self.tenant.store, self.tenant.settings.incidents
        if placement.adopt:
            placement = await self._adopt(state, placement, placement.adopt)
        major = state.incident.severity <= settings.channel_severity
        deserves = state.is_open and (major or state.incident.opened_by is not None)
        if not (deserves or placement.channel):
            try:
                return await self.default_to_main(placement)
            except ChatRefused as refusal:
                # A channel too many is better than an incident that nobody sees.
                log.error("the main channel cannot be used", reason=str(refusal))
                deserves = state.is_open
        if deserves and not (placement.dedicated or placement.stays or placement.notice):
            if not placement.name:
                now, most = self.tenant.clock(), settings.channels_per_10_minutes
                name, since = _channel_name(state), now - STORM_WINDOW
                placement = await queries.reserve_channel(store, placement, name, now, since, most)
            try:
                if not placement.name:
                    raise ChatRefused("Too many were opened in the last 10 minutes.")
                channel = await self.chat.open_channel(placement.name, heading(state))
            except ChatRefused as refusal:
                return await self.use_main_channel(placement, refusal)
            placement = await self.update(placement, {"topic": heading(state)})
            return await self._move(state, placement, channel)
        return await self.default_to_main(placement)

    async def default_to_main(self, placement: CardPlacement) -> CardPlacement:
        """Put a card that has no channel yet in the main channel."""
        if placement.channel:
            return placement
        main = await self.chat.find_channel(self.chat.main_channel)
        return await self.update(placement, {"channel": main})

    async def use_temporary_channel(
        self, placement: CardPlacement, down: ChatDown
    ) -> CardPlacement:
        """Use the main channel while the incident's is slow to come. Raises `down` to wait."""
        stored = await queries.placements(self.tenant.store, placement.incident)
        placement = stored.get(self.chat.platform, placement)
        if placement.channel:
            return placement
        next_try = self.tenant.clock() + timedelta(seconds=down.retry_after or 0)
        if not placement.named_at or next_try - placement.named_at < CHANNEL_TIMEOUT:
            raise down
        return await self.default_to_main(placement)

    async def use_main_channel(
        self, placement: CardPlacement, refusal: ChatRefused
    ) -> CardPlacement:
        """Use the main channel, and say on the card why."""
        main = await self.chat.find_channel(self.chat.main_channel)
        notice = f"It has no channel of its own. {refusal}"
        values: dict[str, object] = {"notice": notice, "dedicated": False}
        if placement.channel != main:
            values |= {"channel": main, **unposted(placement)}
        return await self.update(placement, values)

    async def update_topic(self, state: IncidentState, placement: CardPlacement) -> CardPlacement:
        """Keep the topic of an incident's own channel true to its severity and title."""
        if not (placement.own_channel and state.is_open) or placement.topic == heading(state):
            return placement
        try:
            await self.chat.set_topic(str(placement.channel), heading(state), f"{state.id} · SEV")
        except ChatRefused as refusal:
            log.warning("could not set the topic", incident=state.id, reason=str(refusal))
        return await self.update(placement, {"topic": heading(state)})

    async def announce(self, state: IncidentState, placement: CardPlacement) -> CardPlacement:
        """Keep one line in the main channel true: the incident, its channel, and if it is over."""
        if not (placement.banner or (placement.dedicated and state.is_open)):
            return placement
        merged_into = state.incident.merged_into
        ending = f" · merged into {merged_into}" if merged_into else " · resolved"
        line = (Bold(heading(state)), *channel_phrase(placement), "" if state.is_open else ending)
        card = Card((section(line),), tone="alarm" if state.is_open else "good")
        if placement.banner_shown == (shown := digest(to_text(card))):
            return placement
        try:
            main = ChatLocation(await self.chat.find_channel(self.chat.main_channel))
            tried_at = placement.banner_tried_at
            if not placement.banner:
                if not tried_at:
                    await self.update(placement, {"banner_tried_at": self.tenant.clock()})
                banner = await self.chat.post(main, card, f"{state.id}:banner", tried_at)
                placement = await self.update(placement, {"banner": banner})
            if tried_at:
                with suppress(MessageGone):
                    await self.chat.edit(main, str(placement.banner), card)
        except ChatRefused as refusal:
            log.warning("could not announce", incident=state.id, reason=str(refusal))
        return await self.update(placement, {"banner_shown": shown})

    async def invite_responders(
        self, fixes: FixContext, state: IncidentState, placement: CardPlacement
    ) -> CardPlacement:
        """Invite whoever is on call for the incident's services, or must decide."""
        if not (placement.dedicated and placement.channel and state.is_open):
            return placement
        catalogue = await self.tenant.catalogue()
        people = [person for proposal in state.proposals for person in proposal.deciders]
        people += [paged.partition(":")[2] for fix in state.proposals for paged in fix.paged]
        services = [*(suspect.service for suspect in state.suspects[:1]), *state.services]
        by_team = {catalogue.team_of(service): service for service in reversed(services)}
        services = list(reversed(by_team.values()))[:MOST_INVITED_SERVICES]
        people += await fixes.invitees(services, state.id)
        for team in state.incident.summoned:
            people += await on_call_for_team(fixes, team, state.id)
        accounts = [catalogue.accounts_of(person).get(self.chat.platform) for person in people]
        accounts.append(placement.opener)
        new = [a for a in dict.fromkeys(accounts) if a and a not in placement.invited]
        if not new:
            return placement
        try:
            await self.chat.invite(str(placement.channel), new)
        except ChatRefused as refusal:
            log.warning("could not invite", incident=state.id, reason=str(refusal))
            text = f"I could not invite those on call. {refusal}"
            await self._tell(placement, "main", "uninvited", text)
        return await self.update(placement, {"invited": (*placement.invited, *new)})

    async def _adopt(
        self, state: IncidentState, placement: CardPlacement, wanted: str
    ) -> CardPlacement:
        try:
            channel = await self.chat.find_channel(wanted)
        except ChatRefused as refusal:
            text = f"I could not move to that channel. {refusal}"
            await self._tell(placement, "thread", "unmoved", text)
            return await self.update(placement, {"adopt": None})
        shared = False
        with suppress(ChatRefused):
            shared = channel == await self.chat.find_channel(self.chat.main_channel)
        if channel != placement.channel:
            placement = await self.update(placement, {"adopted": True})
        return await self._move(state, placement, channel, shared=shared)

    async def _move(
        self, state: IncidentState, placement: CardPlacement, channel: str, *, shared: bool = False
    ) -> CardPlacement:
        """Take the card to another channel. A card left behind points the way.

        The main channel is `shared`: commands there must not all come to mean this incident.
        """
        values: dict[str, object] = {"adopt": None, "notice": None}
        values |= {"dedicated": not shared, "stays": shared}
        if channel != placement.channel:
            values |= {"channel": channel, "invited": (), **unposted(placement)}
            if placement.channel and placement.message:
                there = channel_phrase(placement.model_copy(update=values))
                pointer = Card((section(("This continues", *there, ".")),), heading(state))
                with suppress(ChatRefused):
                    await self.chat.edit(
                        ChatLocation(placement.channel), placement.message, pointer
                    )
        return await self.update(placement, values)

    async def _tell(
        self, placement: CardPlacement, to: Literal["thread", "main"], topic: str, text: str
    ) -> None:
        message = Message(
            key=f"{placement.incident}:{placement.platform}:{topic}:{placement.posts}",
            platform=placement.platform,
            lane=placement.incident,
            to=to,
            card=to_text(say(text)),
        )
        await queries.queue(self.tenant.store, [message])


async def on_call_for_team(fixes: FixContext, team: str, incident: str) -> list[str]:
    """Return a team's first on-call. Where it owns a service, handovers are followed."""
    catalogue = await fixes.catalogue()
    if service := next((s for s in catalogue.services if catalogue.team_of(s) == team), None):
        return await fixes.first_on_call(service, incident)
    shifts = catalogue.on_call(team, fixes.clock())
    return [shift.person for shift in shifts if shift.level == shifts[0].level]


def cards_can_move(tenant: Tenant) -> bool:
    """Tell whether a card may leave the main channel, which in shadow mode it may not."""
    return not tenant.settings.shadow


def unposted(placement: CardPlacement) -> dict[str, object]:
    """Return the fields of a placement whose card must be posted anew."""
    return {"message": None, "shown": None, "tried_at": None, "posts": placement.posts + 1}


def _channel_name(state: IncidentState) -> str:
    """Name an incident's channel. Figures are left out: they go stale, and the name stays."""
    title = re.sub(r"\b(at )?[\d.]+ ?(%|m?s\b)", "", state.incident.title.lower())
    words = re.findall(r"[a-z0-9]+", title)
    return "-".join([state.id.lower(), *words[:5]])[:60].rstrip("-")
