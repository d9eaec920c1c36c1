"""The Slack stand-in as a `Stage`."""

from collections.abc import Mapping, Sequence
from typing import Self, cast

from bot.adapters.slack.manifest import MESSAGE_SCOPES
from bot.app.tenants import ChatAdapter, chat_adapters
from bot.settings import Settings
from demo.slack.member import Member, MemberReply
from demo.slack.server import SlackStandIn
from demo.slack.workspace import BOT_USER, Modal, SlackMessage
from demo.stage import Post, Private, until


class SlackStage:
    platform = "slack"

    def __init__(self, slack: SlackStandIn | None = None) -> None:
        self.slack = slack or SlackStandIn()
        self.people: dict[str, Member] = {}

    async def __aenter__(self) -> Self:
        await self.slack.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.slack.__aexit__(*error)

    @property
    def environ(self) -> dict[str, str]:
        return {
            "SLACK_BOT_TOKEN": self.slack.bot_token,
            "SLACK_APP_TOKEN": self.slack.app_token,
            "SLACK_API_URL": self.slack.api_url,
        }

    def adapter(self, settings: Settings) -> ChatAdapter:
        return chat_adapters(settings, self.environ, pace=1 if self.slack.rate_limits else 0)[0]

    async def add_person(
        self, person: str, name: str, account: str, email: str | None = None, *, guest: bool = False
    ) -> str:
        self.people[person] = self.slack.add_user(account, name, email, guest=guest)
        return account

    async def add_channel(self, name: str) -> None:
        self.slack.add_channel(name)

    async def ready(self) -> None:
        await until(lambda: self.slack.connected, "the bot to connect")

    def posts(self) -> Sequence[Post]:
        return [self._post(m) for m in self.slack.workspace.messages if m.user == BOT_USER]

    def at(self, person: str) -> str:
        return f"<@{self.people[person].id}>"

    async def command(self, person: str, text: str, channel: str = "incidents") -> Private:
        return _private(await self.people[person].command(text, channel))

    async def click(self, person: str, on: Post | Private, label: str) -> Private:
        return _private(await self.people[person].click(cast(SlackMessage, on.handle), label))

    async def submit(self, person: str, form: Private, answers: Mapping[str, str]) -> Private:
        return _private(await self.people[person].submit(cast(Modal, form.handle), dict(answers)))

    async def mention(self, person: str, text: str, thread: Post | None = None) -> None:
        if not thread:
            await self.people[person].invite_bot("incidents")
        await self.people[person].mention(text, thread=cast(SlackMessage, thread and thread.handle))

    async def delete(self, post: Post) -> None:
        self.slack.delete(cast(SlackMessage, post.handle))

    async def write(self, person: str, text: str, where: str | Post) -> Post:
        member = self.people[person]
        if isinstance(where, str):
            return self._post(await member.say(text, where))
        return self._post(await member.say(text, thread=cast(SlackMessage, where.handle)))

    async def edit(self, person: str, post: Post, text: str) -> None:
        await self.people[person].edit(cast(SlackMessage, post.handle), text)

    async def join(self, person: str, channel: str) -> None:
        await self.people[person].join(channel)

    def whispers(self, person: str) -> Sequence[Private]:
        member = self.people[person]
        return [_private(one) for one in (*member.direct_messages, *member.ephemerals)]

    def withhold_messages(self) -> None:
        for scope in MESSAGE_SCOPES:
            self.slack.revoke(scope)

    def _post(self, message: SlackMessage) -> Post:
        ids = {member.id: person for person, member in self.people.items()}
        channel = self.slack.workspace.channels[message.channel]
        name = channel.name
        if channel.direct:
            name = "@" + "".join(ids.get(account, "") for account in channel.members)
        return Post(
            id=message.ts,
            channel=name,
            text=message.text,
            thread=message.thread,
            buttons=tuple(message.buttons),
            mentions=tuple(ids.get(account, "everyone") for account in message.mentions),
            pictures=len(message.pictures),
            handle=message,
        )


def _private(answer: MemberReply) -> Private:
    if answer is None:
        raise TimeoutError("the bot did not reply")
    if isinstance(answer, Modal):
        fields = {name: answer.choices(name) for name in answer.fields}
        return Private(answer.text, form=fields, handle=answer)
    return Private(answer.text, tuple(answer.buttons), handle=answer)
