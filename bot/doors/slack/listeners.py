"""The Bolt app: each kind of Slack event, turned into one call to the desk."""

import re
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot.cards.card import say
from bot.cards.chat import ChatDown, ChatRefused, Place
from bot.commands.conversation import Desk, Reply, Request
from bot.commands.sharing import press_at
from bot.doors.slack.api import Api, Identity
from bot.doors.slack.blocks import Json, answers, pressed
from bot.doors.slack.markup import typed
from bot.doors.slack.people import describe
from bot.doors.slack.replies import Asker, Replies, submitter
from graph.records.text import redact

log = structlog.get_logger()

_ANY = re.compile("")
_UNCHECKED = "I could not check with Slack who you are, so I did nothing. Please try again."


class Listeners:
    """Envelopes are acknowledged before they get here, so no listener has a deadline."""

    def __init__(self, api: Api, replies: Replies, desk: Desk, me: Identity, command: str) -> None:
        self._api = api
        self._replies = replies
        self._desk = desk
        self._me = me
        self._command = command
        self._press = partial(press_at, me.team, desk)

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
        app.error(report)
        return app

    async def _on_command(self, body: Json) -> None:
        if body["command"] != f"/{self._command}":
            log.warning(
                "The Slack app's command differs from the `command` setting, which help texts use",
                slack=body["command"],
            )
        place, trigger = Place(body["channel_id"]), body["trigger_id"]
        asker = Asker(body["user_id"], body.get("team_id"), place, body["response_url"], trigger)
        text = typed(body.get("text", ""), self._me.user)
        await self._serve(trigger, asker, lambda request: self._desk.command(request, text))

    async def _on_click(self, body: Json, action: Json) -> None:
        user, container = body["user"], body["container"]
        if "channel_id" not in container:
            return
        place = _place(container["channel_id"], body.get("message", {}) | container)
        asker = Asker(
            user["id"], user.get("team_id"), place, body.get("response_url"), body["trigger_id"]
        )
        await self._serve(
            body["trigger_id"], asker, lambda request: self._press(request, *pressed(action))
        )

    async def _on_submission(self, body: Json, view: Json) -> None:
        asker, value = submitter(body)
        await self._serve(
            view["id"],
            asker,
            lambda request: self._press(request, view["callback_id"], value, answers(view)),
        )

    async def _on_mention(self, event: Json) -> None:
        # Two bots that answered each other would never stop.
        if event.get("bot_id") or event.get("user") in (None, self._me.user):
            return
        asker = Asker(event["user"], event.get("user_team"), _place(event["channel"], event))
        text = typed(event.get("text", ""), self._me.user)
        # One message can raise several events, each with an id of its own.
        message = f"{event['channel']}:{event['ts']}"
        await self._serve(message, asker, lambda request: self._desk.mention(request, text))

    async def _on_message(self, event: Json) -> None:
        subtype = event.get("subtype")
        if subtype == "message_deleted":
            await self._desk.deleted("slack", event["deleted_ts"])
        elif subtype == "message_changed" and event["message"].get("subtype") == "tombstone":
            # A deleted message that has replies stays as a placeholder.
            await self._desk.deleted("slack", event["message"]["ts"])
        elif event.get("channel_type") == "im" and subtype in (None, "file_share"):
            await self._on_mention(event)

    async def _on_join(self, body: Json, event: Json) -> None:
        bot = event["user"] == self._me.user
        user, team = (event.get("inviter"), None) if bot else (event["user"], event.get("team"))
        # With no inviter, the bot joined or created the channel by itself.
        if user and user != self._me.user:
            await self._serve(
                body["event_id"],
                Asker(user, team, Place(event["channel"])),
                lambda request: self._desk.joined(request, bot=bot),
                asked=False,
            )

    async def _serve(
        self,
        event: str,
        asker: Asker,
        handle: Callable[[Request], Awaitable[Reply | None]],
        *,
        asked: bool = True,
    ) -> None:
        # Never from a cache: someone made a guest a moment ago must not decide.
        try:
            user = (await self._api.call("users.info", user=asker.user))["user"]
        except (ChatDown, ChatRefused) as error:
            log.warning("Slack would not say who someone is", user=asker.user, reason=str(error))
            advice = f" {error}" if isinstance(error, ChatRefused) else ""
            if asked:
                await self._replies.send(asker, Reply(say(_UNCHECKED + advice)))
            return
        actor = describe(user, self._me.team, asker.team)
        reply = await handle(Request(f"slack:{event}", actor, asker.place))
        await self._replies.send(asker, reply, insist=asked)


async def report(error: Exception) -> None:
    # As text, since a log's own rendering of a traceback may show variables, tokens among them.
    trace = redact("".join(traceback.format_exception(error)))
    log.error("A Slack event could not be handled", trace=trace)


def _place(channel: str, message: Json) -> Place:
    """The message at the top of a thread is in the channel, though it names the thread too."""
    thread = message.get("thread_ts")
    return Place(channel, None if thread == message.get("ts") else thread)
