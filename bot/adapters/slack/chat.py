"""What the bot does in Slack by itself: channels, invitations, posts, edits and uploads."""

import re
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import batched
from typing import Any

import structlog

from bot.adapters.slack.api import SlackApi, SlackRefusal
from bot.adapters.slack.directory import ChannelDirectory
from bot.adapters.slack.markup import CHANNEL_ID, USER_ID, BlockKitJson, label
from bot.adapters.slack.pictures import PictureUploader
from bot.cards.card import Card
from bot.chat.attachments import PictureAttacher, pictures_in
from bot.chat.platform import ChatDown, ChatLocation, ChatRefused
from bot.chat.shared_apps import tag_value
from graph.records.base import digest
from graph.records.people import Actor
from graph.text import clean

log = structlog.get_logger()

_MOST_TRIES = 4
_LONGEST_LOOK_SECONDS = 5
LITERAL = {"parse": "none", "link_names": False}
_CLOCK_SKEW = 300
_NOT_INVITABLE = {
    "already_in_channel",
    "cant_invite",
    "cant_invite_self",
    "invitee_cant_see_channel",
    "no_external_invite_permission",
    "no_user",
    "org_user_not_in_team",
    "ura_max_channels",
    "user_is_restricted",
    "user_is_ultra_restricted",
    "user_not_found",
}


def actor_from_user(user: BlockKitJson, home: str, event_team: str | None = None) -> Actor:
    """Turn a user from `users.info` into an actor. A deactivated account counts as a guest.

    `event_team` is the workspace that an event gave for them.
    """
    # In an Enterprise Grid, one account is a member of several workspaces, and an event may name
    # the organisation in place of any of them.
    grid = user.get("enterprise_user", {})
    in_grid = home in grid.get("teams", ())
    teams = [user.get("team_id", "")]
    if event_team not in (None, grid.get("enterprise_id")):
        teams.append(event_team)
    elsewhere = [] if in_grid else [team for team in teams if team != home]
    profile = user.get("profile", {})
    return Actor(
        platform="slack",
        id=user["id"],
        name=clean(profile.get("display_name") or user.get("real_name") or user.get("name", "")),
        workspace=elsewhere[0] if elsewhere else home,
        outsider=bool(elsewhere or user.get("is_stranger")),
        guest=any(user.get(flag) for flag in ("is_restricted", "is_ultra_restricted", "deleted")),
        bot=bool(user.get("is_bot") or user.get("is_app_user") or user["id"] == "USLACKBOT"),
    )


def channel_name(title: str) -> str:
    """Make a name that Slack accepts, and always the same one for the same title."""
    letters = unicodedata.normalize("NFKD", title.casefold())
    unaccented = "".join(c for c in letters if not unicodedata.combining(c))
    name = re.sub(r"[^a-z0-9_]+", "-", unaccented).strip("-_")[:80].rstrip("-_")
    return name or f"incident-{digest(title)[:8]}"


class SlackChat:
    """Implements `Chat`. It waits `patience` seconds for a search of the channels."""

    platform = "slack"

    def __init__(
        self,
        api: SlackApi,
        pictures: PictureUploader,
        main_channel: str,
        connected: Callable[[], bool],
        pace: float = 1.0,
        patience: float | None = None,
    ) -> None:
        self.main_channel = main_channel
        self._api = api
        self._pictures = pictures
        self._connected = connected
        self._attacher = PictureAttacher(pace)
        self._directory = ChannelDirectory(api, patience)
        self._failures: Counter[str] = Counter()
        self._topics: dict[str, str] = {}

    @property
    def connected(self) -> bool:
        return self._connected()

    async def prepare(self) -> None:
        """Begin to look for the main channel, so that the first card need not."""
        if not CHANNEL_ID.fullmatch(self.main_channel.strip()):
            with suppress(ChatDown, ChatRefused):
                await self._directory.named(_bare_name(self.main_channel))

    async def close(self) -> None:
        """End the work that goes on in the background."""
        await self._attacher.close()
        await self._pictures.close()
        await self._directory.close()

    async def find_channel(self, name_or_id: str) -> str:
        return str((await self._enter(name_or_id))["id"])

    async def open_channel(self, name: str, topic: str) -> str:
        name = channel_name(name)
        try:
            channel = (await self._api.call("conversations.create", name=name))["channel"]
            self._directory.remember(channel)
        except SlackRefusal as refusal:
            if refusal.code not in ("name_taken", "restricted_action", "missing_scope"):
                raise
            # Where the bot may not create channels, someone may have made this one for it.
            if refusal.code != "name_taken" and not await self._directory.named(name):
                raise
            channel = await self._enter(name)
        if topic and not channel.get("topic", {}).get("value"):
            # Set after the first post, so that the card does not wait for one more call.
            self._topics[channel["id"]] = label(topic, 250)
        return str(channel["id"])

    async def set_topic(self, channel: str, topic: str, replacing: str) -> None:
        present = (await self._directory.info(channel)).get("topic", {}).get("value", "")
        if present.startswith(replacing) and present != label(topic, 250):
            await self._api.call("conversations.setTopic", channel=channel, topic=label(topic, 250))

    async def invite(self, channel: str, accounts: Sequence[str]) -> None:
        for batch in batched(filter(USER_ID.fullmatch, dict.fromkeys(accounts)), 100):
            try:
                users = ",".join(batch)
                await self._as_member("conversations.invite", channel, users=users, force=True)
            except SlackRefusal as refusal:
                if refusal.code not in _NOT_INVITABLE:
                    raise
                # One person who cannot be invited must not keep the others out.
                for account in batch if len(batch) > 1 else ():
                    await self.invite(channel, [account])

    async def direct_channel(self, account: str) -> str:
        return str((await self._api.call("conversations.open", users=account))["channel"]["id"])

    async def post(
        self, place: ChatLocation, card: Card, key: str, tried_at: datetime | None = None
    ) -> str:
        mark = digest(tag_value(key, self._api.workspace))
        if tried_at and (landed := await self._landed(place, mark, tried_at)):
            await self._set_topic(place.channel)
            return landed

        posted = await self._as_member(
            "chat.postMessage",
            place.channel,
            thread_ts=place.thread,
            metadata={"event_type": "firstcause_post", "event_payload": {"key": mark}},
            unfurl_links=False,
            unfurl_media=False,
            mrkdwn=False,
            **self._content(card, pictures=False, mark=mark),
        )
        ts = str(posted["ts"])
        if pictures_in(card):
            edit = partial(self._update, place, ts, card, pictures=True, mark=mark)
            upload = partial(self._pictures.upload, card)
            self._attacher.attach(f"{place.channel}:{ts}", edit, upload)
        await self._set_topic(place.channel)
        return ts

    async def _set_topic(self, channel: str) -> None:
        if topic := self._topics.pop(channel, None):
            try:
                await self._api.call("conversations.setTopic", channel=channel, topic=topic)
            except (ChatDown, ChatRefused) as error:
                log.warning("A Slack channel's topic was not set", reason=str(error))

    async def edit(self, place: ChatLocation, message: str, card: Card) -> None:
        key = f"{place.channel}:{message}"
        pictured = partial(self._update, place, message, card, pictures=True)

        async def at_once() -> bool:
            if self._pictures.has(card):
                with suppress(ChatDown, SlackRefusal):  # Whatever failed, it may be the picture.
                    await pictured()
                    return True
            try:
                await self._update(place, message, card, pictures=False)
            except SlackRefusal as refusal:
                # A refusal moves the incident out of its channel, so an unknown one must repeat.
                if refusal.lasting or self._failed_often(key):
                    raise
                raise ChatDown(str(refusal)) from None
            return not pictures_in(card)

        await self._attacher.replace(key, at_once, pictured, partial(self._pictures.upload, card))
        del self._failures[key]

    async def _update(
        self, place: ChatLocation, ts: str, card: Card, *, pictures: bool, mark: str = ""
    ) -> None:
        content = self._content(card, pictures=pictures, mark=mark)
        await self._as_member("chat.update", place.channel, ts=ts, **content)

    def _content(self, card: Card, *, pictures: bool, mark: str) -> BlockKitJson:
        content = self._pictures.render(card, pictures=pictures)
        if mark:  # It is in a block too, since Slack may drop metadata with only a warning.
            content["blocks"][0]["block_id"] = mark
        return content | LITERAL

    def _failed_often(self, key: str) -> bool:
        self._failures[key] += 1
        if often := self._failures[key] >= _MOST_TRIES:
            del self._failures[key]
        return often

    async def account_for(self, email: str) -> str | None:
        try:
            user = (await self._api.call("users.lookupByEmail", email=email.strip()))["user"]
        except SlackRefusal as refusal:
            if refusal.code == "users_not_found":
                return None
            raise
        actor = actor_from_user(user, (await self._api.identity()).team)
        return None if actor.guest or actor.outsider or actor.bot else actor.id

    async def _as_member(self, method: str, channel: str, **arguments: Any) -> BlockKitJson:
        """Make a call in a channel, joining it first if someone removed the bot."""
        try:
            return await self._api.call(method, channel=channel, **arguments)
        except SlackRefusal as refusal:
            if refusal.code != "not_in_channel":
                raise
        await self._api.call("conversations.join", channel=channel)
        return await self._api.call(method, channel=channel, **arguments)

    async def _landed(self, place: ChatLocation, mark: str, tried_at: datetime) -> str | None:
        me = await self._api.identity()
        pages = self._api.pages(
            "conversations.replies" if place.thread else "conversations.history",
            "messages",
            channel=place.channel,
            ts=place.thread,
            oldest=f"{max(min(tried_at.timestamp(), time.time()) - _CLOCK_SKEW, 0):.6f}",
            include_all_metadata=True,
            limit=200,
        )
        try:
            async for page in pages:
                for found in page:
                    marks = [block.get("block_id") for block in found.get("blocks", ())]
                    marks.append(found.get("metadata", {}).get("event_payload", {}).get("key"))
                    if mark in marks and found.get("bot_id") == me.bot:
                        return str(found["ts"])
        except (ChatDown, SlackRefusal) as error:
            # A distributed app may read one page of history a minute, which no post can wait for.
            soon = isinstance(error, ChatDown) and (error.retry_after or 0) <= _LONGEST_LOOK_SECONDS
            if soon and not self._failed_often(mark):
                raise
            # In an incident, a card twice is better than no card.
            log.warning("Cannot tell whether a Slack post landed", reason=str(error))
        del self._failures[mark]
        return None

    async def _enter(self, name_or_id: str) -> BlockKitJson:
        wanted = name_or_id.strip()
        if CHANNEL_ID.fullmatch(wanted):
            channel = await self._directory.info(wanted)
        elif found := await self._directory.named(name := _bare_name(wanted)):
            channel = found
        else:
            raise ChatRefused(
                f"The bot can see no Slack channel #{name}. Create it, or if it is private, "
                "type /invite @Firstcause there."
            )
        # Joining an archived channel fails with the advice to unarchive it.
        if channel.get("is_archived") or not channel.get("is_member"):
            await self._api.call("conversations.join", channel=channel["id"])
        return channel


def _bare_name(name: str) -> str:
    return name.strip().removeprefix("#").lower()
