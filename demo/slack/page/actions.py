"""What a visitor can do. Each goes to the bot as Slack would send it, or straight to the shop."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from demo.scenarios.scenario import Scenario, stage
from demo.shop.shop import Shop
from demo.slack.member import Member
from demo.slack.page.conversations import may_see, readable
from demo.slack.reading import pieces
from demo.slack.stage import SlackStage
from demo.slack.workspace import BOT_USER, Channel, Message
from graph.records.base import BadInput, Record
from graph.records.text import shorten


@dataclass(frozen=True)
class Visit:
    chat: SlackStage
    member: Member
    shop: Shop
    scenarios: Mapping[str, Scenario]

    def channel(self, id: str) -> Channel:
        channel = self.chat.slack.workspace.channels.get(id)
        if not channel or channel.archived or not may_see(channel, self.member.id):
            raise BadInput("That channel is not open to you.")
        return channel

    def message(self, channel: str, ts: str) -> Message:
        for message in readable(self.chat.slack.workspace, self.channel(channel), self.member.id):
            if message.ts == ts:
                return message
        raise BadInput("That message is gone.")

    def with_mentions(self, text: str) -> str:
        """`@Risk One` or `@risk-1`, as a client would complete it."""
        accounts = {self.chat.slack.workspace.users[BOT_USER].name.lower(): BOT_USER}
        for person, member in self.chat.people.items():
            accounts |= {person.lower(): member.id, member.user.name.lower(): member.id}
        names = re.compile(rf"(?<!\w)@(?ai:({'|'.join(map(re.escape, accounts))}))(?![\w-])")
        return names.sub(lambda found: f"<@{accounts[found[1].lower()]}>", text)


class Send(Record):
    do: Literal["send"]
    channel: str
    thread: str | None = None
    text: str = Field(min_length=1, max_length=4000)

    async def run(self, visit: Visit) -> None:
        channel, text = visit.channel(self.channel), visit.with_mentions(self.text.strip())
        if text.startswith("/"):
            if (command := text.split()[0]) != "/incident":
                raise BadInput(f"There is no {shorten(command, 40)} here. Try /incident help.")
            await visit.member.command(text, channel, timeout=0)
            return
        if f"<@{BOT_USER}>" in text:
            # Slack would offer to invite it, and it hears nothing until then.
            await visit.member.invite_bot(channel)
        thread = visit.message(self.channel, self.thread) if self.thread else None
        await visit.member.say(text, channel, thread)


class Click(Record):
    do: Literal["click"]
    channel: str
    ts: str
    label: str
    value: str

    async def run(self, visit: Visit) -> None:
        """The value must match too: a card may have changed, or hold two fixes to approve."""
        message = visit.message(self.channel, self.ts)
        for button in (e for b in message.blocks if b["type"] == "actions" for e in b["elements"]):
            shown = pieces(button["text"])[0].text
            if (shown, button.get("value", "")) == (self.label, self.value):
                if message.button(shown) is not button:
                    message = replace(message, blocks=[{"type": "actions", "elements": [button]}])
                await visit.member.click(message, shown, timeout=0)
                return
        raise BadInput("The message changed before your click arrived. Look again.")


class Answer(Record):
    do: Literal["answer"]
    form: str
    answers: dict[str, str] | None = None
    """None cancels the form."""

    async def run(self, visit: Visit) -> None:
        workspace = visit.chat.slack.workspace
        form = workspace.modals.get(self.form)
        if not form or form.viewer != visit.member.id:
            raise BadInput("That form is no longer open.")
        try:
            if self.answers is None:
                del workspace.modals[form.id]
            else:
                await visit.member.submit(form, self.answers, timeout=0)
        except (LookupError, ValueError) as error:
            raise BadInput(f"The form was not sent: {error}.") from error
        workspace.changed()


class Break(Record):
    do: Literal["break"]
    scenario: str

    async def run(self, visit: Visit) -> None:
        if self.scenario not in visit.scenarios:
            raise BadInput(f"There is no scenario {shorten(self.scenario, 40)!r}.")
        scenario = visit.scenarios[self.scenario]
        await stage(scenario, visit.shop)
        if scenario.ticket:
            await visit.chat.command(visit.shop.people[0].id, f"open {scenario.ticket}")


class Mend(Record):
    do: Literal["mend"]

    async def run(self, visit: Visit) -> None:
        await visit.shop.reset()


type Action = Annotated[Send | Click | Answer | Break | Mend, Field(discriminator="do")]
ACTIONS: TypeAdapter[Action] = TypeAdapter(Action)
