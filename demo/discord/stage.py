"""simcord as a `Stage`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import discord
from simcord import ChannelHandle, InteractionResult, MemberActor, ResponseMessage
from simcord.backend.models import Message

from bot.commands.call import incident_id
from bot.doors.discord.door import DiscordDoor
from bot.doors.discord.invite import PERMISSIONS
from bot.settings import Settings
from demo.discord import reading
from demo.discord.simulation import Simulation
from demo.stage import Post, Private, until


class DiscordStage:
    """The bot has just the permissions of its invite link. People act one at a time.

    With `beside`, it is another server that the same bot is in.
    """

    platform = "discord"

    def __init__(self, beside: "DiscordStage | None" = None, name: str = "Shop") -> None:
        self.simulation: Simulation = beside.simulation if beside else Simulation()
        self._first, self._title = beside is None, name
        self.env = self.simulation.env
        self.people: dict[str, MemberActor] = {}
        self._door: DiscordDoor | None = None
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

    def door(self, settings: Settings) -> DiscordDoor:
        self._command = settings.command
        self._door = DiscordDoor(
            token="simcord",
            guild=settings.discord.guild,
            role=settings.discord.role,
            command=settings.command,
            main_channel=settings.discord.channel,
            pace=0,
            gateway=self.simulation.gateway,
        )
        return self._door

    async def add_person(
        self, person: str, name: str, account: str, email: str | None = None, *, guest: bool = False
    ) -> str:
        """simcord chooses the account's id. A guest is a member who is still pending."""
        async with self.simulation.turn:
            member = self.guild.add_member(self.env.create_user(person, global_name=name))
        self.env.backend.get_guild(self.guild.id).members[member.id].pending = guest
        self.people[person] = member
        return str(member.id)

    async def add_channel(self, name: str) -> None:
        async with self.simulation.turn:
            self.guild.create_text_channel(name)

    async def ready(self) -> None:
        await until(lambda: self._door and self._door.connected, "the bot to connect")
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
        """What Discord's command picker would not take, such as a typo, is sent as a mention.

        The answer to that is not private.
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
        for name, choices in reading.fields(shown.modal or {}).items():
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

    async def delete(self, post: Post) -> None:
        message = cast(ResponseMessage, post.handle)
        self.env.backend.delete_message(message.channel_id, message.id)

    def thread_of(self, post: Post) -> ChannelHandle:
        """The thread that the post is in or begins. Someone starts it if need be."""
        backend, top = self.env.backend, int(post.thread or post.id)
        if top not in backend.channels:
            parent = cast(ResponseMessage, post.handle).channel_id
            backend.create_thread(parent, "Thread", self.guild.owner.id, message_id=top)
        return ChannelHandle(self.env, self.guild, backend.get_channel(top))

    def _picked(self, text: str) -> tuple[str, dict[str, Any]] | None:
        """The subcommand and its options: a word in each, and the rest in the last."""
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
            form = {name: list(choices) for name, choices in reading.fields(modal).items()}
            labels = [field["label"] for field in modal["components"]]
            return Private("\n".join([modal["title"], *labels]), form=form, handle=(result, direct))
        reply = result.response
        if not reply or not reply.ephemeral:
            raise AssertionError("the bot's reply was not private")
        text = reading.text(reply.components, self._name)
        return Private(text, reading.buttons(reply.components), handle=reply)

    def _is_here(self, channel_id: int) -> bool:
        """In this server, or a direct message to one of its people."""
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
            text=reading.text(message.components, self._name),
            thread=str(channel.id) if channel.is_thread else None,
            buttons=reading.buttons(message.components),
            mentions=(*mentions, *broadcast),
            pictures=sum(p["type"] == reading.GALLERY for p in reading.walk(message.components)),
            handle=ResponseMessage(self.env, message),
        )

    def _name(self, number: int) -> str:
        backend = self.env.backend
        if user := backend.users.get(number):
            return user.global_name or user.name
        channel = backend.channels.get(number)
        return channel.name if channel and channel.name else "unknown"
