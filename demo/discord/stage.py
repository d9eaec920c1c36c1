"""Discord as a `Stage`, played by simcord."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self, cast

import discord
import simcord
from simcord import ChannelHandle, InteractionResult, MemberActor, ResponseMessage
from simcord.backend.models import Message

from bot.adapters.discord.adapter import DiscordAdapter
from bot.adapters.discord.api import PERMISSIONS
from bot.commands.call import incident_id
from bot.settings import Settings
from demo.stage import Post, Private, until

ROW, BUTTON, TEXT, GALLERY = 1, 2, 10, 12
_MARKUP = re.compile(
    r"\\(?P<escaped>[^\w\s]|_)|```\n(?P<block>[^`]*)\n```|`(?P<code>[^`]+)`"
    r"|\[(?P<link>[^\]]+)\]\(<[^>]+>\)|<(?P<sign>[@#])(?P<id>\d+)>|<t:(?P<time>\d+):t>"
    r"|^(?:###|-#) |\*\*",
    re.MULTILINE,
)


class DiscordSimulation:
    """Runs simcord, with an idle client standing in while no bot is connected.

    It waits only for tasks that its events started, so the bot's worker and servers can idle.
    """

    def __init__(self) -> None:
        self.env = simcord.Env(_idle(), settle_timeout=15)
        self.turn = asyncio.Lock()
        """simcord does one thing at a time."""
        self.content_intent = True
        """Whether the application's Message Content intent is turned on."""
        self._swaps: asyncio.Queue[tuple[discord.Client, asyncio.Event]] = asyncio.Queue()
        self._started = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._keeper = asyncio.create_task(self._keep())
        await self._until(self._started)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._keeper.cancel()
        with suppress(asyncio.CancelledError):
            await self._keeper

    async def gateway(self, client: discord.Client, token: str) -> None:
        """Connect a client to the simulation, in place of `Client.start`."""
        if client.intents.message_content and not self.content_intent:
            raise discord.PrivilegedIntentsRequired(shard_id=None)
        try:
            await self._swap(client)
            await asyncio.Event().wait()
        finally:
            if not self._keeper.done():
                await self._swap(_idle())

    async def _swap(self, client: discord.Client) -> None:
        done = asyncio.Event()
        self._swaps.put_nowait((client, done))
        await self._until(done)

    async def _until(self, event: asyncio.Event) -> None:
        waiting = asyncio.create_task(event.wait())
        try:
            await asyncio.wait([waiting, self._keeper], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if self._keeper.done():
            self._keeper.result()

    async def _keep(self) -> None:
        """Start simcord, change its clients and stop it, which must all happen in one task."""
        await self.env.start()
        try:
            # Its clock begins on a fixed day, and the bot looks for its posts by their time.
            await self.env.advance_time(
                max((datetime.now(UTC) - self.env.now()).total_seconds(), 0)
            )
            self._started.set()
            while True:
                client, done = await self._swaps.get()
                async with self.turn:
                    await self.env.restart_bot(client)
                done.set()
        finally:
            await self.env.shutdown()


def _idle() -> discord.Client:
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    return discord.Client(intents=discord.Intents(guilds=True))


type Component = Mapping[str, Any]


def walk_components(components: Sequence[Component]) -> Iterator[Component]:
    for component in components:
        yield component
        yield from walk_components(component.get("components", ()))


def buttons_in(components: Sequence[Component]) -> tuple[str, ...]:
    return tuple(part["label"] for part in walk_components(components) if part["type"] == BUTTON)


def text_of(components: Sequence[Component], name_of: Callable[[int], str]) -> str:
    """Return a message as it reads. `name_of` gives the name of a person or a channel."""

    def shown(found: re.Match[str]) -> str:
        if found["id"]:
            return found["sign"] + name_of(int(found["id"]))
        if found["time"]:
            return f"{datetime.fromtimestamp(int(found['time']), UTC):%H:%M} UTC"
        return found["escaped"] or found["block"] or found["code"] or found["link"] or ""

    lines = []
    for part in walk_components(components):
        if part["type"] == TEXT:
            lines.append(_MARKUP.sub(shown, part["content"]).replace("\u200b", ""))
        elif part["type"] == ROW:
            lines.append("  ".join(f"[ {label} ]" for label in buttons_in([part])))
    return "\n".join(lines)


def fields_of(modal: Component) -> dict[str, dict[str, str]]:
    """Return a form's fields by name, each with the values of its choices by label."""
    inputs = [labelled["component"] for labelled in modal["components"]]
    return {
        field["custom_id"]: {o["label"]: o["value"] for o in field.get("options", ())}
        for field in inputs
    }


class DiscordStage:
    """A Discord server, where the bot has just the permissions of its invite link.

    People act one at a time. With `beside`, it is another server that the same bot is in.
    """

    platform = "discord"

    def __init__(self, beside: "DiscordStage | None" = None, name: str = "Shop") -> None:
        self.simulation: DiscordSimulation = beside.simulation if beside else DiscordSimulation()
        self._first, self._title = beside is None, name
        self.env = self.simulation.env
        self.people: dict[str, MemberActor] = {}
        self._adapter: DiscordAdapter | None = None
        self._command = Settings().command

    async def __aenter__(self) -> Self:
        if self._first:
            await self.simulation.__aenter__()
        self.guild = self.env.create_guild(self._title)
        self.guild.create_text_channel("incidents")
        for role in self.env.backend.get_guild(self.guild.id).roles.values():
            if role.managed:
                role.permissions = discord.Permissions(**dict.fromkeys(PERMISSIONS, True)).value
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._first:
            await self.simulation.__aexit__(*error)

    def adapter(self, settings: Settings) -> DiscordAdapter:
        self._command = settings.command
        self._adapter = DiscordAdapter(
            token="simcord",
            guild=settings.discord.guild,
            role=settings.discord.role,
            command=settings.command,
            main_channel=settings.discord.channel,
            pace=0,
            gateway=self.simulation.gateway,
        )
        return self._adapter

    async def add_person(
        self, person: str, name: str, account: str, email: str | None = None, *, guest: bool = False
    ) -> str:
        """Add a member, whose id simcord chooses. A guest is one who is still pending."""
        async with self.simulation.turn:
            member = self.guild.add_member(self.env.create_user(person, global_name=name))
        self.env.backend.get_guild(self.guild.id).members[member.id].pending = guest
        self.people[person] = member
        return str(member.id)

    async def add_channel(self, name: str) -> None:
        async with self.simulation.turn:
            self.guild.create_text_channel(name)

    async def ready(self) -> None:
        await until(lambda: self._adapter and self._adapter.connected, "the bot to connect")
        async with self.simulation.turn:  # simcord may still be attaching the client.
            pass

    def posts(self) -> Sequence[Post]:
        backend = self.env.backend
        messages = [message for held in backend.messages.values() for message in held.values()]
        return [
            self._post(message)
            for message in sorted(messages, key=lambda message: message.id)
            if message.author_id == backend.bot_user.id
            and message.components
            and not message.is_ephemeral
            and self._is_here(message.channel_id)
        ]

    def at(self, person: str) -> str:
        return self.people[person].mention

    async def command(self, person: str, text: str, channel: str = "incidents") -> Private:
        """Send a slash command, or a mention if Discord's picker would not take the text.

        The answer to a mention is not private.
        """
        where = self.guild.channels[channel]
        if not (picked := self._picked(text)):
            return await self._ask(person, text, where)
        async with self.simulation.turn:
            result = await self.people[person].slash(where, picked[0], **picked[1])
        return await self._private(result)

    async def click(self, person: str, on: Post | Private, label: str) -> Private:
        message, member = cast(ResponseMessage, on.handle), self.people[person]
        direct = self.env.backend.get_channel(message.channel_id).guild_id is None
        async with self.simulation.turn:
            result = await (member.user if direct else member).click(message, label=label)
        return await self._private(result, direct=direct)

    async def submit(self, person: str, form: Private, answers: Mapping[str, str]) -> Private:
        (shown, direct), member = (
            cast(tuple[InteractionResult, bool], form.handle),
            self.people[person],
        )
        values: dict[str, Any] = dict(answers)
        for name, choices in fields_of(shown.modal or {}).items():
            if choices and name in answers:
                values[name] = [v for text, v in choices.items() if text.startswith(answers[name])][
                    :1
                ]
        async with self.simulation.turn:
            result = await (member.user if direct else member).submit_modal(shown, values)
        return await self._private(result, direct=direct)

    async def mention(self, person: str, text: str, thread: Post | None = None) -> None:
        where = self.thread_of(thread) if thread else self.guild.channels["incidents"]
        await self.say(person, f"<@{self.env.backend.bot_user.id}> {text}", where)

    async def say(self, person: str, text: str, where: ChannelHandle) -> None:
        async with self.simulation.turn:
            await self.people[person].send(where, text)

    async def write(self, person: str, text: str, where: str | Post) -> Post:
        channel = self.guild.channels[where] if isinstance(where, str) else self.thread_of(where)
        async with self.simulation.turn:
            sent = await self.people[person].send(channel, text)
        stored = self.env.backend.get_message(channel.id, sent.id)
        return replace(self._post(stored), text=text)

    async def edit(self, person: str, post: Post, text: str) -> None:
        async with self.simulation.turn:
            await self.people[person].edit(cast(ResponseMessage, post.handle), text)

    async def join(self, person: str, channel: str) -> None:
        await self.write(person, "hello", channel)

    def whispers(self, person: str) -> Sequence[Private]:
        direct = [post for post in self.posts() if post.channel == f"@{person}"]
        return [Private(post.text, post.buttons, handle=post.handle) for post in direct]

    def withhold_messages(self) -> None:
        self.simulation.content_intent = False

    async def delete(self, post: Post) -> None:
        message = cast(ResponseMessage, post.handle)
        self.env.backend.delete_message(message.channel_id, message.id)

    def thread_of(self, post: Post) -> ChannelHandle:
        """Return the thread that the post is in or begins. Someone starts it if need be."""
        backend, top = self.env.backend, int(post.thread or post.id)
        if top not in backend.channels:
            parent = cast(ResponseMessage, post.handle).channel_id
            backend.create_thread(parent, "Thread", self.guild.owner.id, message_id=top)
        return ChannelHandle(self.env, self.guild, backend.get_channel(top))

    def _picked(self, text: str) -> tuple[str, dict[str, Any]] | None:
        """Split text into a subcommand and its options: a word each, the rest in the last."""
        name, *words = text.split() or ["help"]
        declared = self.env.backend.find_command(self._command, self.guild.id) or {}
        leaves: dict[str, tuple[str, Any]] = {}
        for option in declared.get("options", ()):
            if option["type"] == discord.AppCommandOptionType.subcommand_group.value:
                leaves |= {
                    o["name"]: (f"{option['name']} {o['name']}", o) for o in option["options"]
                }
            else:
                leaves[option["name"]] = (option["name"], option)
        if name not in leaves:
            return None
        path, leaf = leaves[name]
        options, values = leaf.get("options", []), dict[str, Any]()
        others = [o for o in options if o["name"] != "incident" or o["required"]]
        if others and len(others) < len(options):
            options = others
            if words and incident_id(words[0]):
                values["incident"] = words.pop(0)
        for option in options:
            taken = len(words) if option is options[-1] else 1
            # Someone who gives a cause in free words leaves the service's option empty.
            free = options[-1]["name"] == "cause" and len(words) > 1 and words[0][-1] != ":"
            if free and option["name"] == "service":
                continue
            value, words = " ".join(words[:taken]), words[taken:]
            allowed: dict[str, Any] = {c["name"]: c["value"] for c in option.get("choices", ())}
            if option["type"] == discord.AppCommandOptionType.user.value:
                allowed = {member.mention: member for member in self.people.values()}
            if (value and allowed and value not in allowed) or (option["required"] and not value):
                return None
            if value:
                values[option["name"]] = allowed.get(value, value)
        return None if words else (f"{self._command} {path}", values)

    async def _ask(self, person: str, text: str, where: ChannelHandle) -> Private:
        before = {post.id for post in self.posts()}
        await self.say(person, f"<@{self.env.backend.bot_user.id}> {text}", where)

        def answers() -> list[Post]:
            here = [p for p in self.posts() if p.channel == where.name and not p.thread]
            return [post for post in here if post.id not in before]

        post = (await until(answers, "an answer"))[0]
        return Private(post.text, post.buttons, handle=post.handle)

    async def _private(self, result: InteractionResult, *, direct: bool = False) -> Private:
        await until(
            lambda: result.modal or (result.response and result.response.components), "a reply"
        )
        if modal := result.modal:
            form = {name: list(choices) for name, choices in fields_of(modal).items()}
            labels = [field["label"] for field in modal["components"]]
            return Private("\n".join([modal["title"], *labels]), form=form, handle=(result, direct))
        reply = result.response
        if not reply or not reply.ephemeral:
            raise AssertionError("the bot's reply was not private")
        text = text_of(reply.components, self._name)
        return Private(text, buttons_in(reply.components), handle=reply)

    def _is_here(self, channel_id: int) -> bool:
        """Return whether it is in this server, or a direct message to one of its people."""
        channel = self.env.backend.get_channel(channel_id)
        if channel.guild_id:
            return channel.guild_id == self.guild.id
        return any(member.id in channel.recipient_ids for member in self.people.values())

    def _post(self, message: Message) -> Post:
        ids = {member.id: person for person, member in self.people.items()}
        channel = self.env.backend.get_channel(message.channel_id)
        direct = "@" + "".join(ids.get(account, "") for account in channel.recipient_ids)
        mentions = [ids.get(account, str(account)) for account in message.ping_user_ids]
        broadcast = ["everyone"] if message.mention_everyone or message.ping_role_ids else []
        return Post(
            id=str(message.id),
            channel=self._name(channel.permission_channel_id()) if channel.guild_id else direct,
            text=text_of(message.components, self._name),
            thread=str(channel.id) if channel.is_thread else None,
            buttons=buttons_in(message.components),
            mentions=(*mentions, *broadcast),
            pictures=sum(p["type"] == GALLERY for p in walk_components(message.components)),
            handle=ResponseMessage(self.env, message),
        )

    def _name(self, number: int) -> str:
        backend = self.env.backend
        if user := backend.users.get(number):
            return user.global_name or user.name
        channel = backend.channels.get(number)
        return channel.name if channel and channel.name else "unknown"
