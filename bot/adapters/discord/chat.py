"""What the bot does in Discord by itself: channels, threads, invitations, posts and edits."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import batched

import discord
import structlog

from bot.adapters.discord.api import DiscordApi, DiscordRefusal
from bot.adapters.discord.categories import create_channel
from bot.adapters.discord.markup import MessageLayout, label, lay_out, snowflake, strip_markdown
from bot.cards.card import Card, Mention, say
from bot.chat.attachments import UPLOAD_SECONDS, PictureAttacher, pictures_in
from bot.chat.platform import ChatDown, ChatLocation, ChatRefused
from bot.chat.rate_limits import Rate, RateLimiter
from bot.chat.shared_apps import tag_value
from graph.records.base import digest
from graph.text import format_list

log = structlog.get_logger()

type Writable = discord.TextChannel | discord.VoiceChannel | discord.Thread | discord.DMChannel

# Discord publishes no fixed figures. discord.py also obeys the limits that each answer reports.
_WRITING = Rate(burst=4, interval=1.25)
_CREATING = Rate(burst=5, interval=2)
_CLOCK_SKEW = timedelta(minutes=5)
_THREAD_EXISTS = 160004


def channel_name(title: str) -> str:
    """Make a name that Discord keeps as it is, and always the same one for the same title."""
    name = re.sub(r"[^a-z0-9_]+", "-", title.lower()).strip("-")[:100].rstrip("-")
    return name or f"incident-{digest(title)[:8]}"


class DiscordChat:
    """Implements `Chat`."""

    platform = "discord"

    def __init__(
        self,
        api: DiscordApi,
        command: str,
        main_channel: str,
        pace: float,
        connected: Callable[[], bool],
    ) -> None:
        self.main_channel = main_channel
        self._api = api
        self._command = command
        self._pacer = RateLimiter(pace)
        self._attacher = PictureAttacher(pace)
        self._connected = connected

    @property
    def connected(self) -> bool:
        return self._connected()

    async def close(self) -> None:
        """End the work that goes on in the background."""
        await self._attacher.close()

    async def find_channel(self, name_or_id: str) -> str:
        if channel := self._named(name_or_id):
            return str(channel.id)
        raise ChatRefused(
            f"The Discord server has no text channel #{name_or_id.strip().removeprefix('#')}. "
            "Create it, and let the bot's role view it."
        )

    async def open_channel(self, name: str, topic: str) -> str:
        guild, name, topic = self._api.home, channel_name(name), label(topic, 1024)
        main = self._named(self.main_channel)
        category = main.category if main else None
        await self._pacer.turn("channels", _CREATING)
        async with self._api.calling("manage_channels", where=category):
            # Names need not be unique, and the cache may not yet have one that a lost try made.
            for channel in (existing := await guild.fetch_channels()):
                if isinstance(channel, discord.TextChannel) and channel.name == name:
                    return str(channel.id)
            created = await create_channel(guild, category, existing, name, topic)
        return str(created.id)

    async def set_topic(self, channel: str, topic: str, replacing: str) -> None:
        place, topic = await self._channel(channel), label(topic, 1024)
        if isinstance(place, discord.TextChannel) and (place.topic or "").startswith(replacing):
            async with self._api.calling("manage_channels", where=place):
                await place.edit(topic=topic)

    async def invite(self, channel: str, accounts: Sequence[str]) -> None:
        """Mention people in a channel, since nobody joins one in Discord."""
        place, members = await self._channel(channel), []
        for account in filter(None, map(snowflake, dict.fromkeys(accounts))):
            async with self._api.calling():
                with suppress(discord.NotFound):
                    members.append(await self._api.home.fetch_member(account))
        shut_out = [member for member in members if not place.permissions_for(member).view_channel]
        for batch in batched((member for member in members if member not in shut_out), 50):
            people = [Mention(m.display_name, {"discord": str(m.id)}) for m in batch]
            words = f"you are needed here. To catch up: /{self._command} status"
            card = say(*(span for person in people for span in (person, ", ")), words)
            await self.post(
                ChatLocation(channel), card, f"invite:{channel}:{[m.id for m in batch]}"
            )
        if shut_out:
            names = format_list([member.display_name for member in shut_out])
            raise ChatRefused(f"Grant {names} View Channel in the Discord channel #{place}.")

    async def direct_channel(self, account: str) -> str:
        if not (user := snowflake(account)):
            raise ChatRefused(f"{account} is no Discord user id. Correct it in the catalogue.")
        async with self._api.calling():
            return str((await self._api.client.create_dm(discord.Object(user))).id)

    async def post(
        self, place: ChatLocation, card: Card, key: str, tried_at: datetime | None = None
    ) -> str:
        channel = await self._enter(place)
        # The nonce stops a repeat for a few minutes. After that, the mark finds the message.
        # Tenants have the same keys, and Discord compares all the nonces of a bot.
        nonce = digest(tag_value(key, self._api.listed))[:16]
        mark = 1000 + int(nonce, 16) % 2**30
        if tried_at and (landed := await self._landed(channel, mark, tried_at)):
            return landed

        layout = await self._take_turn(channel, card, pictures=False, mark=mark)
        async with self._api.calling(_write_permission(channel), where=channel):
            sent = await channel.send(
                view=layout.view, allowed_mentions=layout.mentions, nonce=nonce
            )
        if pictures_in(card):
            self._attacher.attach(str(sent.id), partial(self._upload, channel, sent.id, card, mark))
        return str(sent.id)

    async def edit(self, place: ChatLocation, message: str, card: Card) -> None:
        channel = await self._enter(place)
        old = channel.get_partial_message(int(message))

        async def at_once() -> bool:
            if pictures_in(card):
                with suppress(ChatDown, DiscordRefusal):  # Whatever failed, it may be the picture.
                    if await self._keep_pictures(channel, old, card):
                        return True
            layout = await self._take_turn(channel, card, pictures=False)
            async with self._api.calling(_write_permission(channel), where=channel):
                await old.edit(view=layout.view, attachments=[], allowed_mentions=layout.mentions)
            return not pictures_in(card)

        await self._attacher.replace(message, at_once, partial(self._upload, channel, old.id, card))

    async def account_for(self, email: str) -> str | None:
        """Return None, since Discord tells bots no addresses."""
        return None

    async def _take_turn(
        self, channel: Writable, card: Card, *, pictures: bool, mark: int | None = None
    ) -> MessageLayout:
        """Wait for a turn to write in the channel, and lay the card out for it."""
        await self._pacer.turn(f"channel {channel.id}", _WRITING)
        card = self._api.shown(card, direct=isinstance(channel, discord.DMChannel))
        return lay_out(card, pictures=pictures, mark=mark)

    async def _keep_pictures(
        self, channel: Writable, old: discord.PartialMessage, card: Card
    ) -> bool:
        """Edit a message if it has the card's pictures already, and return whether it has."""
        async with self._api.calling():
            files = lay_out(card).attachments((await old.fetch()).attachments)
            if any(isinstance(file, discord.File) for file in files):
                return False
            layout = await self._take_turn(channel, card, pictures=True)
            await old.edit(view=layout.view, attachments=files, allowed_mentions=layout.mentions)
        return True

    async def _upload(
        self, channel: Writable, message: int, card: Card, mark: int | None = None
    ) -> None:
        layout = await self._take_turn(channel, card, pictures=True, mark=mark)
        needs = (_write_permission(channel), "attach_files")
        async with self._api.calling(*needs, where=channel, seconds=UPLOAD_SECONDS):
            await channel.get_partial_message(message).edit(
                view=layout.view, attachments=layout.files(), allowed_mentions=layout.mentions
            )

    async def _landed(self, channel: Writable, mark: int, tried_at: datetime) -> str | None:
        since, me = min(tried_at, datetime.now(UTC)) - _CLOCK_SKEW, self._api.client.user
        try:
            async with self._api.calling("read_message_history", where=channel):
                async for found in channel.history(after=since, limit=1000):
                    marks = [getattr(part, "id", None) for part in found.components]
                    if found.author == me and mark in marks:
                        return str(found.id)
        except DiscordRefusal as refusal:
            # In an incident, a card twice is better than no card.
            log.warning("Cannot tell whether a Discord post landed", reason=str(refusal))
        return None

    def _named(self, name_or_id: str) -> discord.TextChannel | None:
        wanted, guild = name_or_id.strip().removeprefix("#").lower(), self._api.home
        found = [c for c in guild.text_channels if wanted in (c.name, str(c.id))]
        # Of several with one name, the oldest: a newer namesake cannot take the cards over.
        return min(found, key=lambda channel: channel.id, default=None)

    async def _channel(self, channel_id: str) -> Writable:
        client, number = self._api.client, int(channel_id)
        async with self._api.calling("view_channel"):
            channel = client.get_channel(number) or await client.fetch_channel(number)
        if not isinstance(
            channel, discord.TextChannel | discord.VoiceChannel | discord.Thread | discord.DMChannel
        ):
            raise ChatRefused(
                f"The Discord channel #{channel} takes no messages. Use a text channel."
            )
        if self._api.listed and channel.guild and channel.guild != self._api.home:
            raise ChatRefused(f"The Discord channel {channel_id} is in another server.")
        return channel

    async def _enter(self, place: ChatLocation) -> Writable:
        if not place.thread:
            return await self._channel(place.channel)
        try:
            # A thread has the id of the message that it hangs from.
            thread = await self._channel(place.thread)
        except DiscordRefusal as refusal:
            if refusal.status != 404:
                raise
            return await self._start_thread(await self._channel(place.channel), place.thread)
        if isinstance(thread, discord.Thread) and thread.archived:
            if thread.locked:
                raise ChatRefused(f"The Discord thread {thread.name} is locked. Unlock it.")
            async with self._api.calling("send_messages_in_threads", where=thread):
                return await thread.edit(archived=False)
        return thread

    async def _start_thread(self, parent: Writable, message: str) -> Writable:
        if not isinstance(parent, discord.TextChannel):
            return parent
        await self._pacer.turn("threads", _CREATING)
        async with self._api.calling("create_public_threads", "read_message_history", where=parent):
            top = await parent.fetch_message(int(message))
            try:
                return await top.create_thread(name=_thread_name(top))
            except discord.HTTPException as error:
                if error.code != _THREAD_EXISTS:
                    raise
        return await self._channel(message)


def _write_permission(channel: Writable) -> str:
    return "send_messages_in_threads" if isinstance(channel, discord.Thread) else "send_messages"


def _thread_name(top: discord.Message) -> str:
    parts = discord.ui.LayoutView.from_message(top, timeout=None).walk_children()
    texts = (part.content for part in parts if isinstance(part, discord.ui.TextDisplay))
    # The sign of a card's tone is left out: it goes stale, and the name stays.
    first = strip_markdown(next(texts, "Updates").partition("\n")[0])
    return label(re.sub(r"^\W+", "", first), 100)
