"""The Web API methods, each refusing what Slack documents that it refuses."""

import re
import secrets
from collections.abc import Callable

from demo.slack.blocks import SlackJson, block_faults, too_long, view_faults
from demo.slack.events import Events
from demo.slack.workspace import (
    BOT_ID,
    BOT_USER,
    Modal,
    SlackChannel,
    SlackMessage,
    SlackUser,
    Workspace,
)


class MethodRefused(Exception):
    def __init__(self, error: str, **details: object) -> None:
        super().__init__(error)
        self.body: SlackJson = {"ok": False, "error": error, **details}


class Methods:
    def __init__(self, workspace: Workspace, events: Events, scopes: set[str]) -> None:
        self.workspace = workspace
        self.events = events
        self.scopes = scopes
        self.url = ""
        self.page_size = 1000
        self.uploads: dict[str, bytes | None] = {}
        self.table: dict[str, tuple[Callable[[SlackJson], SlackJson], str | None, int]] = {
            # The scope that it always needs, and the calls allowed in a minute.
            "apps.connections.open": (self._open_socket, None, 50),
            "auth.test": (self._identify, None, 100),
            "chat.postEphemeral": (self._post_ephemeral, "chat:write", 100),
            "chat.postMessage": (self._post, "chat:write", 300),
            "chat.update": (self._update, "chat:write", 50),
            "conversations.create": (self._create, "channels:manage", 20),
            "conversations.history": (self._history, None, 50),
            "conversations.info": (self._info, None, 50),
            "conversations.invite": (self._invite, None, 50),
            "conversations.join": (self._join, "channels:join", 50),
            "conversations.list": (self._list, None, 20),
            "conversations.open": (self._open_direct, "im:write", 50),
            "conversations.replies": (self._replies, None, 50),
            "conversations.setTopic": (self._set_topic, None, 20),
            "files.completeUploadExternal": (self._complete_upload, "files:write", 100),
            "files.getUploadURLExternal": (self._start_upload, "files:write", 100),
            "users.conversations": (self._list_own, None, 50),
            "users.info": (self._user_info, "users:read", 100),
            "users.lookupByEmail": (self._user_by_email, "users:read.email", 50),
            "views.open": (self._open_view, None, 100),
        }

    def need(self, scope: str | None) -> None:
        if scope and scope not in self.scopes:
            raise MethodRefused(
                "missing_scope", needed=scope, provided=",".join(sorted(self.scopes))
            )

    def respond(self, interaction_id: str, body: SlackJson) -> None:
        """Handle a post to a `response_url`."""
        asked = self.events.interactions.get(interaction_id)
        if not asked or not asked.channel or self.workspace.now() - asked.at > 1800:
            raise MethodRefused("expired_url")
        if asked.responses >= 5:
            raise MethodRefused("used_url")
        reply = self._compose(self.workspace.channels[asked.channel], body)
        asked.responses += 1
        if asked.message and body.get("replace_original", True):
            self._replace(asked.message, reply)
        else:
            reply.viewer = None if body.get("response_type") == "in_channel" else asked.user
            asked.reply = self.workspace.add_message(reply)

    def _open_socket(self, _: SlackJson) -> SlackJson:
        self.events.tickets.add(ticket := secrets.token_hex(12))
        return {"url": f"{self.url.replace('http', 'ws', 1)}/socket?ticket={ticket}"}

    def _identify(self, _: SlackJson) -> SlackJson:
        team = self.workspace.team
        return {
            "team": "Stand-in",
            "team_id": team,
            "user_id": BOT_USER,
            "bot_id": BOT_ID,
            "url": "https://stand-in.slack.example/",
        }

    def _post(self, given: SlackJson) -> SlackJson:
        channel = self._joined(given)
        message = self.workspace.add_message(self._compose(channel, given))
        self.events.happened(channel, wire(message))
        return {"channel": channel.id, "ts": message.ts, "message": wire(message)}

    def _post_ephemeral(self, given: SlackJson) -> SlackJson:
        channel = self._joined(given)
        if given["user"] not in channel.members:
            raise MethodRefused("user_not_in_channel")
        message = self._compose(channel, given)
        message.viewer = given["user"]
        return {"message_ts": self.workspace.add_message(message).ts}

    def _update(self, given: SlackJson) -> SlackJson:
        if self._visible(given).archived:
            raise MethodRefused("is_inactive")
        channel = self._joined(given)
        if not (message := channel.message(given["ts"])):
            raise MethodRefused("message_not_found")
        if message.user != BOT_USER:
            raise MethodRefused("cant_update_message")
        if len(given.get("text", "")) > 4000:
            raise MethodRefused("msg_too_long")
        self._replace(message, self._compose(channel, given))
        return {"channel": channel.id, "ts": message.ts}

    def _create(self, given: SlackJson) -> SlackJson:
        if not (name := given.get("name", "")):
            raise MethodRefused("invalid_name_required")
        if len(name) > 80:
            raise MethodRefused("invalid_name_maxlength")
        if not re.fullmatch(r"[a-z0-9_-]+", name):
            raise MethodRefused("invalid_name_specials")
        if not name.strip("_-"):
            raise MethodRefused("invalid_name_punctuation")
        if self.workspace.find_channel(name):
            raise MethodRefused("name_taken")
        self.events.admit(channel := self.workspace.add_channel(name), BOT_USER)
        return {"channel": _channel(channel)}

    def _info(self, given: SlackJson) -> SlackJson:
        self.need(f"{_family(channel := self._visible(given))}:read")
        return {"channel": _channel(channel)}

    def _list(self, given: SlackJson) -> SlackJson:
        visible = [c for c in self._of_types(given) if not c.private or BOT_USER in c.members]
        return self._page("channels", [*map(_channel, visible)], given)

    def _list_own(self, given: SlackJson) -> SlackJson:
        own = [c for c in self._of_types(given) if BOT_USER in c.members]
        return self._page("channels", [*map(_channel, own)], given)

    def _of_types(self, given: SlackJson) -> list[SlackChannel]:
        found = []
        for kind in given.get("types", "public_channel").split(","):
            self.need(f"{(family := 'channels' if kind == 'public_channel' else 'groups')}:read")
            found += [c for c in self.workspace.channels.values() if _family(c) == family]
        return [c for c in found if not (c.archived and _yes(given.get("exclude_archived")))]

    def _join(self, given: SlackJson) -> SlackJson:
        channel = self._visible(given)
        if channel.archived:
            raise MethodRefused("is_archived")
        if channel.private:
            raise MethodRefused("method_not_supported_for_channel_type")
        self.events.admit(channel, BOT_USER)
        return {"channel": _channel(channel)}

    def _invite(self, given: SlackJson) -> SlackJson:
        channel, ids = self._managed(given), given["users"].split(",")
        if len(ids) > 100:
            raise MethodRefused("too_many_users")
        errors = {}
        for user_id in ids:
            user = self.workspace.users.get(user_id)
            if user_id == BOT_USER:
                errors[user_id] = "cant_invite_self"
            elif not user or user.deactivated:
                errors[user_id] = "user_not_found"
            elif user_id in channel.members:
                errors[user_id] = "already_in_channel"
        if not errors or _yes(given.get("force")):
            for user_id in ids:
                if user_id not in errors:
                    self.events.admit(channel, user_id, inviter=BOT_USER)
        if errors and (len(errors) == len(ids) or not _yes(given.get("force"))):
            raise MethodRefused(next(iter(errors.values())))
        return {"channel": _channel(channel)}

    def _set_topic(self, given: SlackJson) -> SlackJson:
        channel = self._managed(given)
        if len(given["topic"]) > 250:
            raise MethodRefused("too_long")
        channel.topic = given["topic"]
        return {"channel": _channel(channel)}

    def _open_direct(self, given: SlackJson) -> SlackJson:
        if (user := self._user(given["users"])).deactivated:
            raise MethodRefused("user_disabled")
        return {"channel": {"id": self.workspace.direct(user.id).id}}

    def _history(self, given: SlackJson) -> SlackJson:
        return self._read(self._readable(given).posts[::-1], given)

    def _replies(self, given: SlackJson) -> SlackJson:
        channel = self._readable(given)
        parent = channel.message(given["ts"])
        if not (thread := [*filter(None, [parent]), *channel.replies(given["ts"])]):
            raise MethodRefused("thread_not_found")
        return self._read(thread, given)

    def _start_upload(self, given: SlackJson) -> SlackJson:
        if not given["filename"] or int(given["length"]) < 1:
            raise MethodRefused("invalid_arguments")
        self.uploads[file := self.workspace.new_id("F")] = None
        return {"file_id": file, "upload_url": f"{self.url}/upload/{file}"}

    def _complete_upload(self, given: SlackJson) -> SlackJson:
        for file in given["files"]:
            if not (content := self.uploads.pop(file["id"], None)):
                raise MethodRefused("file_not_found")
            self.workspace.files[file["id"]] = content
        return {"files": given["files"]}

    def _user_info(self, given: SlackJson) -> SlackJson:
        return {"user": _profile(self._user(given["user"]))}

    def _user_by_email(self, given: SlackJson) -> SlackJson:
        for user in self.workspace.users.values():
            if (user.email or "").lower() == given["email"].lower() and not user.deactivated:
                return {"user": _profile(user)}
        raise MethodRefused("users_not_found")

    def _open_view(self, given: SlackJson) -> SlackJson:
        if not (asked := self.events.interactions.get(given["trigger_id"])):
            raise MethodRefused("invalid_trigger_id")
        if asked.triggered:
            raise MethodRefused("exchanged_trigger_id")
        if self.workspace.now() - asked.at > 3:
            raise MethodRefused("expired_trigger_id")
        if faults := view_faults(given["view"], self.workspace.files):
            raise MethodRefused("invalid_arguments", response_metadata={"messages": faults})
        modal = Modal(self.workspace.new_id("V"), asked.user, given["view"])
        asked.triggered, asked.reply = True, modal
        self.workspace.modals[modal.id] = modal
        return {"view": {**modal.view, "id": modal.id}}

    def _compose(self, channel: SlackChannel, given: SlackJson) -> SlackMessage:
        text, blocks = given.get("text", ""), given.get("blocks", [])
        if not text and not blocks:
            raise MethodRefused("no_text")
        if faults := block_faults(blocks, self.workspace.files):
            raise MethodRefused("invalid_blocks", errors=faults)
        if too_long(blocks):
            raise MethodRefused("msg_blocks_too_long")
        ts, thread, metadata = (
            self.workspace.new_ts(),
            given.get("thread_ts"),
            given.get("metadata"),
        )
        return SlackMessage(
            self.workspace, channel.id, ts, BOT_USER, text, blocks, thread, metadata=metadata
        )

    def _replace(self, message: SlackMessage, new: SlackMessage) -> None:
        message.notification, message.blocks = new.notification, new.blocks
        message.metadata = new.metadata or message.metadata
        message.edits += 1

    def _read(self, messages: list[SlackMessage], given: SlackJson) -> SlackJson:
        full = _yes(given.get("include_all_metadata"))
        found = [
            wire(message) | ({"metadata": message.metadata} if full and message.metadata else {})
            for message in messages
            if float(message.ts) > float(given.get("oldest", 0))
        ]
        return self._page("messages", found, given)

    def _page(self, name: str, items: list[SlackJson], given: SlackJson) -> SlackJson:
        start = int(given.get("cursor") or 0)
        end = start + min(int(given.get("limit", 100)), self.page_size)
        cursor = str(end) if end < len(items) else ""
        return {name: items[start:end], "response_metadata": {"next_cursor": cursor}}

    def _user(self, user_id: str) -> SlackUser:
        if user_id not in self.workspace.users:
            raise MethodRefused("user_not_found")
        return self.workspace.users[user_id]

    def _visible(self, given: SlackJson) -> SlackChannel:
        channel = self.workspace.channels.get(given["channel"])
        if not channel or (channel.private and BOT_USER not in channel.members):
            raise MethodRefused("channel_not_found")
        return channel

    def _joined(self, given: SlackJson) -> SlackChannel:
        if (channel := self._visible(given)).archived:
            raise MethodRefused("is_archived")
        if BOT_USER not in channel.members:
            raise MethodRefused("not_in_channel")
        return channel

    def _managed(self, given: SlackJson) -> SlackChannel:
        self.need("groups:write" if self._visible(given).private else "channels:manage")
        return self._joined(given)

    def _readable(self, given: SlackJson) -> SlackChannel:
        self.need(f"{_family(channel := self._visible(given))}:history")
        if BOT_USER not in channel.members:
            raise MethodRefused("not_in_channel")
        return channel


def wire(message: SlackMessage) -> SlackJson:
    """Return a message as Slack sends it."""
    body: SlackJson = {"type": "message", "ts": message.ts, "user": message.user}
    body |= {"text": message.notification, "blocks": message.blocks}
    if message.user == BOT_USER:
        body["bot_id"] = BOT_ID
    if message.thread or message.workspace.channels[message.channel].replies(message.ts):
        body["thread_ts"] = message.thread or message.ts
    return body


def _channel(channel: SlackChannel) -> SlackJson:
    return {
        "id": channel.id,
        "name": channel.name,
        "is_private": channel.private,
        "is_archived": channel.archived,
        "is_member": BOT_USER in channel.members,
        "topic": {"value": channel.topic},
    }


def _profile(user: SlackUser) -> SlackJson:
    return {
        "id": user.id,
        "team_id": user.team,
        "name": user.name,
        "real_name": user.name,
        "deleted": user.deactivated,
        "is_restricted": user.guest,
        "is_bot": user.bot,
        "profile": {"display_name": user.name, "email": user.email},
    }


def _family(channel: SlackChannel) -> str:
    return "im" if channel.direct else "groups" if channel.private else "channels"


def _yes(value: object) -> bool:
    return value in (True, "1", "true")
