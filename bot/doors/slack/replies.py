"""Getting a reply to the one person who asked, by whichever private way works."""

import json
from dataclasses import dataclass

import structlog

from bot.cards.chat import ChatDown, ChatRefused, Place
from bot.commands.conversation import Reply
from bot.commands.sharing import stamp
from bot.doors.slack.api import Api
from bot.doors.slack.blocks import Json, modal
from bot.doors.slack.chat import LITERAL
from bot.doors.slack.pictures import Pictures

log = structlog.get_logger()


@dataclass(frozen=True)
class Asker:
    """Who sent an event, from where, and the means that Slack gave to answer it."""

    user: str
    team: str | None
    place: Place
    response_url: str | None = None
    trigger: str | None = None


def submitter(body: Json) -> tuple[Asker, str]:
    """Who submitted a form, and its value. The form carries the rest, so it outlives a restart."""
    value, channel, thread, url = json.loads(body["view"]["private_metadata"])
    user, place = body["user"], Place(channel, thread)
    return Asker(user["id"], user.get("team_id"), place, url, body.get("trigger_id")), value


class Replies:
    def __init__(self, api: Api, pictures: Pictures) -> None:
        self._api = api
        self._pictures = pictures

    async def send(self, asker: Asker, reply: Reply | None, *, insist: bool = True) -> None:
        """With `insist`, a reply that cannot be shown in place goes by direct message."""
        if reply is None:
            return
        place = asker.place
        if reply.form and asker.trigger:
            value = stamp(reply.form.value, self._api.workspace)
            carried = [value, place.channel, place.thread, asker.response_url]
            view = modal(reply.form, json.dumps(carried))
            try:
                await self._api.call("views.open", trigger_id=asker.trigger, view=view)
                return
            except (ChatDown, ChatRefused) as error:
                log.warning("A Slack form did not open", reason=str(error))

        async def respond(content: Json) -> None:
            # Left to its default, a reply to a button would replace the card for everyone.
            private = {"response_type": "ephemeral", "replace_original": False}
            await self._api.send(asker.response_url or "", content | private)

        async def whisper(content: Json) -> None:
            to = {"channel": place.channel, "thread_ts": place.thread, "user": asker.user}
            await self._api.call("chat.postEphemeral", **to | content | LITERAL)

        async def write(content: Json) -> None:
            direct = (await self._api.call("conversations.open", users=asker.user))["channel"]
            to = {"channel": direct["id"], "unfurl_links": False, "unfurl_media": False}
            await self._api.call("chat.postMessage", **to | content | LITERAL)

        # A response URL works where the bot is no member, but cannot aim at a thread.
        ways = [whisper]
        if asker.response_url:
            ways.insert(1 if place.thread else 0, respond)
        reasons = []
        for way in [*ways, write] if insist else ways:
            try:
                await self._pictures.deliver(reply.card, way)
                return
            except (ChatDown, ChatRefused) as error:
                reasons.append(str(error))
        log.warning("A private reply did not reach Slack", user=asker.user, reasons=reasons)
