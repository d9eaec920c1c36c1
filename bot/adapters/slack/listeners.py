"""Each kind of Slack event as one call to the command router, and its private reply."""

import asyncio
import json
import re
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import structlog
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot.adapters.slack.api import BotIdentity, SlackApi
from bot.adapters.slack.chat import LITERAL, actor_from_user
from bot.adapters.slack.markup import BlockKitJson, clicked_button, form_answers, modal, plain_text
from bot.adapters.slack.pictures import PictureUploader
from bot.adapters.slack.profiles import Profiles
from bot.cards.card import say
from bot.chat.interactions import QUESTION_MEMORY, STILL_WORKING_CARD, question_id
from bot.chat.platform import ChatDown, ChatLocation, ChatRefused
from bot.chat.requests import ChatMessage, CommandReply, CommandRequest, Commands
from bot.chat.shared_apps import press_at, tag_value
from graph.text import redact

log = structlog.get_logger()

SLOW_SECONDS = 1.5

_SPOKEN = (None, "file_share", "thread_broadcast", "me_message")
"""The subtypes of a message that a person wrote."""
_ANY = re.compile("")
_UNCHECKED = "I could not check with Slack who you are, so I did nothing. Please try again."


@dataclass(frozen=True)
class Requester:
    """Who sent an event, from where, and the means that Slack gave to answer it."""

    user: str
    team: str | None
    place: ChatLocation
    response_url: str | None = None
    trigger: str | None = None


def submitter(body: BlockKitJson) -> tuple[Requester, str]:
    """Return who submitted a form, and its value. The form holds both, to outlive a restart."""
    value, channel, thread, url = json.loads(body["view"]["private_metadata"])
    user, place = body["user"], ChatLocation(channel, thread)
    return Requester(user["id"], user.get("team_id"), place, url, body.get("trigger_id")), value


class PrivateReplies:
    def __init__(self, api: SlackApi, pictures: PictureUploader) -> None:
        self._api = api
        self._pictures = pictures

    async def send(
        self, asker: Requester, reply: CommandReply | None, *, insist: bool = True
    ) -> None:
        """Show a reply to its asker alone: in place, or else, with `insist`, by direct message."""
        if reply is None:
            return
        place = asker.place
        if reply.form and asker.trigger:
            value = tag_value(reply.form.value, self._api.workspace)
            carried = [value, place.channel, place.thread, asker.response_url]
            view = modal(reply.form, json.dumps(carried))
            try:
                await self._api.call("views.open", trigger_id=asker.trigger, view=view)
                return
            except (ChatDown, ChatRefused) as error:
                log.warning("A Slack form did not open", reason=str(error))

        async def respond(content: BlockKitJson) -> None:
            # Left to its default, a reply to a button would replace the card for everyone.
            private = {"response_type": "ephemeral", "replace_original": False}
            await self._api.send(asker.response_url or "", content | private)

        async def whisper(content: BlockKitJson) -> None:
            to = {"channel": place.channel, "thread_ts": place.thread, "user": asker.user}
            await self._api.call("chat.postEphemeral", **to | content | LITERAL)

        async def write(content: BlockKitJson) -> None:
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


class SlackListeners:
    """Handles events. The socket acknowledges them, so no listener has a deadline."""

    def __init__(
        self,
        api: SlackApi,
        replies: PrivateReplies,
        commands: Commands,
        me: BotIdentity,
        command: str,
    ) -> None:
        self._api = api
        self._replies = replies
        self._commands = commands
        self._me = me
        self._command = command
        self._press = partial(press_at, me.team, commands)
        self._profiles = Profiles(api, me.team)
        self._in_order = asyncio.Lock()
        """Keeps an edit or a deletion behind its message."""

    def app(self) -> AsyncApp:
        # Bolt's own would ask Slack again, and drop the event if that failed.
        async def authorize() -> AuthorizeResult:
            return AuthorizeResult(enterprise_id=None, team_id=self._me.team)

        app = AsyncApp(
            name="firstcause",
            client=self._api.client,
            logger=self._api.client.logger,
            authorize=authorize,
            process_before_response=True,
            request_verification_enabled=False,
            # It would hide the deletion of the bot's own cards.
            ignoring_self_events_enabled=False,
        )
        app.command(_ANY)(self._on_command)
        app.action({"type": "block_actions", "action_id": _ANY})(self._on_click)
        app.view_submission(_ANY)(self._on_submission)
        app.event("app_mention")(self._on_mention)
        app.event("message")(self._on_message)
        app.event("member_joined_channel")(self._on_join)
        app.error(log_listener_error)
        return app

    async def _on_command(self, body: BlockKitJson) -> None:
        if body["command"] != f"/{self._command}":
            log.warning(
                "The Slack app's command differs from the `command` setting, which help texts use",
                slack=body["command"],
            )
        place, trigger = ChatLocation(body["channel_id"]), body["trigger_id"]
        asker = Requester(
            body["user_id"], body.get("team_id"), place, body["response_url"], trigger
        )
        text = plain_text(body.get("text", ""), self._me.user)
        await self._serve(
            trigger, asker, lambda request: self._commands.command(request, text), text=text
        )

    async def _on_click(self, body: BlockKitJson, action: BlockKitJson) -> None:
        user, container = body["user"], body["container"]
        if "channel_id" not in container:
            return
        place = _place(container["channel_id"], body.get("message", {}) | container)
        asker = Requester(
            user["id"], user.get("team_id"), place, body.get("response_url"), body["trigger_id"]
        )
        await self._serve_press(
            body["trigger_id"], asker, lambda request: self._press(request, *clicked_button(action))
        )

    async def _on_submission(self, body: BlockKitJson, view: BlockKitJson) -> None:
        asker, value = submitter(body)
        await self._serve_press(
            view["id"],
            asker,
            lambda request: self._press(request, view["callback_id"], value, form_answers(view)),
        )

    async def _on_mention(self, event: BlockKitJson) -> None:
        # Whether an old message's words changed, only its `message_changed` event can tell.
        age = float(event.get("edited", event)["ts"]) - float(event["ts"])
        if age < QUESTION_MEMORY.total_seconds():
            await self._answer(event)

    async def _on_edit(self, event: BlockKitJson) -> None:
        new, old = event["message"], event.get("previous_message") or event["message"]
        if self._question(new, event) not in (None, self._question(old, event)):
            await self._answer(new | {"channel": event["channel"]})

    def _question(self, message: BlockKitJson, event: BlockKitJson) -> list[str] | None:
        """Return the words that a message puts to the bot, or None if it is not for the bot."""
        text = message.get("text", "")
        if event.get("channel_type") == "im" or re.search(rf"<@{self._me.user}[|>]", text):
            return plain_text(text, self._me.user).split()
        return None

    async def _answer(self, event: BlockKitJson) -> None:
        # Two bots that answered each other would never stop.
        if event.get("bot_id") or event.get("user") in (None, self._me.user):
            return
        asker = Requester(event["user"], event.get("user_team"), _place(event["channel"], event))
        text = plain_text(event.get("text", ""), self._me.user)
        # One message can raise several events, each with an id of its own.
        message = question_id(f"{event['channel']}:{event['ts']}", text)
        await self._serve(
            message, asker, lambda request: self._commands.mention(request, text), text=text
        )

    async def _on_message(self, event: BlockKitJson) -> None:
        subtype = event.get("subtype")
        if subtype == "message_deleted":
            await self._on_deletion(event["channel"], event["deleted_ts"])
        elif subtype == "message_changed" and event["message"].get("subtype") == "tombstone":
            # A deleted message that has replies stays as a placeholder.
            await self._on_deletion(event["channel"], event["message"]["ts"])
        elif subtype == "message_changed":
            await self._overhear(event["message"], event)
            await self._on_edit(event)
        elif event.get("channel_type") == "im" and subtype in (None, "file_share"):
            await self._on_mention(event)
        else:
            await self._overhear(event, event)

    async def _on_deletion(self, channel: str, ts: str) -> None:
        async with self._in_order:
            await self._commands.unsaid("slack", _message_id(channel, ts))
        await self._commands.deleted("slack", ts)

    async def _overhear(self, message: BlockKitJson, event: BlockKitJson) -> None:
        """Pass on what a person wrote for other people, if an incident is listening there."""
        user, edited = message.get("user"), message is not event
        if not user or user == self._me.user or message.get("bot_id"):
            return
        for_bot = self._question(message, event) is not None
        if message.get("subtype") not in _SPOKEN or (for_bot and not edited):
            return
        place, key = _place(event["channel"], message), _message_id(event["channel"], message["ts"])
        text = "" if for_bot else plain_text(message.get("text", ""), self._me.user)
        team, private = message.get("user_team"), event.get("channel_type") != "channel"
        said = ChatMessage(key, text, self._link(place, message["ts"]), private, edited)
        async with self._in_order:
            if not await self._commands.listens("slack", place, key):
                return
            actor, names = (
                await self._profiles.actor(user, team),
                await self._profiles.names_in(text),
            )
            reply = await self._commands.said(CommandRequest(key, actor, place, names), said)
        await self._replies.send(Requester(user, team, place), reply, insist=False)

    def _link(self, place: ChatLocation, ts: str) -> str | None:
        """Write a message's permalink, which saves a call for each message."""
        link = f"{self._me.url.rstrip('/')}/archives/{place.channel}/p{ts.replace('.', '')}"
        in_thread = f"?thread_ts={place.thread}&cid={place.channel}" if place.thread else ""
        return link + in_thread if self._me.url else None

    async def _on_join(self, body: BlockKitJson, event: BlockKitJson) -> None:
        bot = event["user"] == self._me.user
        user, team = (event.get("inviter"), None) if bot else (event["user"], event.get("team"))
        # With no inviter, the bot joined or created the channel by itself.
        if user and user != self._me.user:
            await self._serve(
                body["event_id"],
                Requester(user, team, ChatLocation(event["channel"])),
                lambda request: self._commands.joined(request, bot=bot),
                asked=False,
            )

    async def _serve_press(
        self,
        event: str,
        asker: Requester,
        handle: Callable[[CommandRequest], Awaitable[CommandReply | None]],
    ) -> None:
        """Serve a click or a form. A slow one is acknowledged undecided, so its sender is told."""

        async def warn() -> None:
            await asyncio.sleep(SLOW_SECONDS)
            await self._replies.send(asker, CommandReply(STILL_WORKING_CARD), insist=False)

        async def decide(request: CommandRequest) -> CommandReply | None:
            reply = await handle(request)
            warning.cancel()
            return reply

        warning = asyncio.create_task(warn())
        try:
            await self._serve(event, asker, decide)
        finally:
            warning.cancel()

    async def _serve(
        self,
        event: str,
        asker: Requester,
        handle: Callable[[CommandRequest], Awaitable[CommandReply | None]],
        *,
        asked: bool = True,
        text: str = "",
    ) -> None:
        # Never from a cache: someone made a guest a moment ago must not decide.
        try:
            user = (await self._api.call("users.info", user=asker.user))["user"]
        except (ChatDown, ChatRefused) as error:
            log.warning("Slack would not say who someone is", user=asker.user, reason=str(error))
            advice = f" {error}" if isinstance(error, ChatRefused) else ""
            if asked:
                await self._replies.send(asker, CommandReply(say(_UNCHECKED + advice)))
            return
        actor = actor_from_user(user, self._me.team, asker.team)
        names = await self._profiles.names_in(text)
        reply = await handle(CommandRequest(f"slack:{event}", actor, asker.place, names))
        await self._replies.send(asker, reply, insist=asked)


async def log_listener_error(error: Exception) -> None:
    # As text, since a log's own rendering of a traceback may show variables, tokens among them.
    trace = redact("".join(traceback.format_exception(error)))
    log.error("A Slack event could not be handled", trace=trace)


def _message_id(channel: str, ts: str) -> str:
    return f"slack:{channel}:{ts}"


def _place(channel: str, message: BlockKitJson) -> ChatLocation:
    """Locate a message. A thread's top one is in the channel, though it names the thread too."""
    thread = message.get("thread_ts")
    return ChatLocation(channel, None if thread == message.get("ts") else thread)
