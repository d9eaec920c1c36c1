"""Pages about incidents. Each person has their own lanes, so a page waits for nothing else.

The critical and the routine lane each fold a storm into one summary, and so do those of a team's
channel. A page that a person asked for is never folded.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from bot.cards.card import Bold, Card, Line, say, section
from bot.cards.phrases import channel_phrase
from bot.cards.wire import to_text
from bot.chat.delivery import placement_of, redirected, send
from bot.chat.platform import Chat, ChatLocation, ChatRefused, MessageGone
from bot.chat.rate_limits import giving_way
from bot.tenant import Tenant
from bot.views.phrases import heading
from graph.queries import chat as queries
from graph.queries import incidents
from graph.records.incidents import IncidentState
from graph.records.time import format_duration
from graph.records.work import MAJOR_SEVERITY, CardPlacement, Message, PageBurst
from graph.text import count, shorten

MOST_SINGLE = 3
"""Routine messages, or critical incidents, that come singly in a burst before the summary."""
BURST_GAP = timedelta(minutes=15)
"""A burst is over when this long has passed without a routine page."""
CRITICAL_BURST = timedelta(minutes=5)
"""Any other burst pages again this long after its last single page, so no outage is missed."""
MOST_LISTED = 8
_CRITICAL, _ROUTINE, _BY_HAND = "critical/", "routine/", "asked/"


def is_critical(state: IncidentState) -> bool:
    """Tell whether an incident is major, or has a critical alert."""
    loud = any(alert.severity == "critical" for alert in state.alerts)
    return loud or state.incident.severity <= MAJOR_SEVERITY


def page_lane(state: IncidentState, account: str, *, by_hand: bool = False) -> str:
    return (_BY_HAND if by_hand else _CRITICAL if is_critical(state) else _ROUTINE) + account


def is_page_lane(lane: str) -> bool:
    return lane.startswith((_CRITICAL, _ROUTINE, _BY_HAND))


async def send_pages(tenant: Tenant, chat: Chat, lane: str) -> None:
    """Send what waits in one person's lane. Raises ChatDown."""
    waiting = await queries.outbox(tenant.store, chat.platform, lane)
    if lane.startswith(_BY_HAND):
        for message in waiting:
            await _send_page(tenant, chat, message)
            await queries.mark_sent(tenant.store, message)
    elif waiting:
        routine = lane.startswith(_ROUTINE)
        send_burst = _send_routine if routine and waiting[0].to == "direct" else _send_by_incident
        with giving_way(when=routine):
            await send_burst(tenant, chat, waiting)


async def unfold(tenant: Tenant, placement: CardPlacement) -> CardPlacement:
    """Page whoever knows of an incident only from a summary, now that it is critical."""
    store, incident, platform = tenant.store, placement.incident, placement.platform
    folded = await queries.accounts_folded(store, platform, incident)
    if not (accounts := [one for one in folded if one not in placement.unfolded]):
        return placement
    card = to_text(say("This was in your storm summary, and has become critical."))
    pages = [
        Message(
            key=f"{incident}:{platform}:unfolded:{account}",
            platform=platform,
            lane=_CRITICAL + account,
            to="direct",
            address=account,
            incident=incident,
            card=card,
        )
        for account in accounts
    ]
    await queries.queue(store, pages)
    values = {"unfolded": (*placement.unfolded, *accounts)}
    return await queries.update_placement(store, placement, values)


async def _send_page(tenant: Tenant, chat: Chat, message: Message) -> None:
    incident = str(message.incident)
    state = await incidents.load_state(tenant.store, incident)
    await send(tenant, chat, message, state, await placement_of(tenant, chat, incident))


async def _send_routine(tenant: Tenant, chat: Chat, waiting: Sequence[Message]) -> None:
    store, now, account = tenant.store, tenant.clock(), waiting[0].address
    burst = await queries.page_burst(store, chat.platform, account)
    burst = burst or PageBurst(platform=chat.platform, account=account, last_at=now)
    if not all(message.stands_down for message in waiting):
        over = {"sent": 0, "summary": None} if now - burst.last_at > BURST_GAP else {}
        burst = burst.model_copy(update={"last_at": now, **over})
    folded = []
    for message in waiting:
        # The last page that came by itself can be followed by its own stand-down.
        full = burst.summary is not None or burst.sent >= MOST_SINGLE + message.stands_down
        fold = full and not await _has_become_critical(tenant, message)
        burst = _counted(burst, message, folded=fold)
        if fold:
            folded.append(message)
        else:
            await _send_page(tenant, chat, message)
            await queries.save_page_burst(store, burst, [message])
    await _fold(tenant, chat, burst, folded)


async def _send_by_incident(tenant: Tenant, chat: Chat, waiting: Sequence[Message]) -> None:
    """Send all that concerns a burst's first few incidents, and fold the further incidents."""
    store, now, first = tenant.store, tenant.clock(), waiting[0]
    # Kept apart from the person's routine burst, whose incidents may yet be unfolded.
    scope = f"{chat.platform}/{first.lane.partition('/')[0]}"
    burst = await queries.page_burst(store, scope, first.address)
    burst = burst or PageBurst(platform=scope, account=first.address, last_at=now)
    if now - burst.last_at > CRITICAL_BURST and not all(one.stands_down for one in waiting):
        # While a storm lasts, one page is enough to wake them, and its summary stays.
        lasts = burst.summary and not burst.ended and now - burst.last_at <= BURST_GAP
        anew = {"sent": 0, "summary": None, "ended": False}
        burst = burst.model_copy(update={"sent": MOST_SINGLE - 1} if lasts else anew)
    folded = []
    for message in waiting:
        sent, known = burst.sent, message.incident in burst.incidents
        alone = known and message.incident not in burst.folded
        if message.stands_down:
            fold = known and bool(burst.summary or burst.folded)
        else:
            full = sent >= MOST_SINGLE and not alone
            fold = full and not await _is_worst_yet(tenant, message, burst)
        opens = not (fold or alone or message.stands_down)
        counted = {"sent": sent + opens, "last_at": now if opens else burst.last_at}
        burst = _counted(burst, message, folded=fold).model_copy(update=counted)
        if fold:
            folded.append(message)
        else:
            await _send_page(tenant, chat, message)
            await queries.save_page_burst(store, burst, [message])
    await _fold(tenant, chat, burst, folded)


async def _is_worst_yet(tenant: Tenant, message: Message, burst: PageBurst) -> bool:
    """Tell whether a page is for a SEV1, and the burst has none that is still open."""

    async def is_sev1(incident: str) -> bool:
        state = await incidents.load_state(tenant.store, incident)
        return state is not None and state.incident.severity == 1

    if not await is_sev1(str(message.incident)):
        return False
    singles = [one for one in burst.incidents if one not in burst.folded]
    worst = await queries.open_worst_first(tenant.store, singles)
    return not (worst and await is_sev1(worst[0]))


async def _fold(tenant: Tenant, chat: Chat, burst: PageBurst, folded: Sequence[Message]) -> None:
    if folded:
        try:
            burst = await _summarise(tenant, chat, burst, folded[0])
        except ChatRefused as refusal:
            await queries.queue(tenant.store, [redirected(one, refusal) for one in folded])
        await queries.save_page_burst(tenant.store, burst, folded)


async def _has_become_critical(tenant: Tenant, message: Message) -> bool:
    state = await incidents.load_state(tenant.store, str(message.incident))
    return state is not None and is_critical(state)


def _counted(burst: PageBurst, message: Message, *, folded: bool) -> PageBurst:
    """Return the burst with the message's incident added to it, or stood down."""
    mine = () if message.stands_down else (str(message.incident),)

    def without(ids: Sequence[str]) -> tuple[str, ...]:
        return tuple(one for one in ids if one != message.incident)

    return burst.model_copy(
        update={
            "sent": burst.sent + (not folded),
            "incidents": (*without(burst.incidents), *mine),
            "folded": (*without(burst.folded), *(mine if folded else ())),
        }
    )


async def _summarise(tenant: Tenant, chat: Chat, burst: PageBurst, first: Message) -> PageBurst:
    """Edit the summary, which notifies nobody. Its start and its end are new messages."""
    still_open = await queries.open_worst_first(tenant.store, burst.incidents)
    card, ended = await _summary_card(tenant, chat, still_open, first.lane), not still_open
    find = chat.direct_channel if first.to == "direct" else chat.find_channel
    place = ChatLocation(burst.channel or await find(burst.account))
    if burst.summary and ended == burst.ended:
        with suppress(MessageGone):
            await chat.edit(place, burst.summary, card)
            return burst
    await queries.mark_tried(tenant.store, first, tenant.clock())
    posted = await chat.post(place, card, first.key, first.tried_at)
    return burst.model_copy(update={"channel": place.channel, "summary": posted, "ended": ended})


async def _summary_card(tenant: Tenant, chat: Chat, open_ids: Sequence[str], lane: str) -> Card:
    if not open_ids:
        return say("Stand down: nothing that I paged you for in that storm needs you any more.")
    lines: list[Line] = []
    for incident in open_ids[:MOST_LISTED]:
        if state := await incidents.load_state(tenant.store, incident):
            where = channel_phrase(await placement_of(tenant, chat, incident))
            waits = " · a fix waits for a decision" if state.proposals_in("proposed") else ""
            lines.append((shorten(heading(state), 150), *where, waits))
    more = len(open_ids) - len(lines)
    note = "I will keep this message up to date. " + (
        f"What begins over {format_duration(CRITICAL_BURST)} from now pages you again."
        if lane.startswith(_CRITICAL)
        else "Anything critical still comes by itself."
    )
    return Card(
        (
            section((Bold(f"Alert storm: you are paged for {count(len(open_ids), 'incident')}."),)),
            section(*lines, *([f"And {more:,} more."] if more else [])),
            section(note, small=True),
        )
    )
