"""The workspace as one person sees it. Markup is read here, so the page only ever places text."""

from dataclasses import asdict

from demo.slack.reading import Json, pieces, texts
from demo.slack.workspace import BOT_USER, Channel, Message, Modal, Workspace


def conversations(workspace: Workspace, viewer: str) -> list[Json]:
    workspace.direct(viewer)
    return [
        {
            "id": channel.id,
            "name": workspace.users[BOT_USER].name if channel.direct else channel.name,
            "direct": channel.direct,
            "topic": pieces({"type": "plain_text", "text": channel.topic})[0].text,
            "messages": [_message(message) for message in readable(workspace, channel, viewer)],
        }
        for channel in workspace.channels.values()
        if not channel.archived and may_see(channel, viewer)
    ]


def may_see(channel: Channel, viewer: str) -> bool:
    return not channel.private or viewer in channel.members


def readable(workspace: Workspace, channel: Channel, viewer: str) -> list[Message]:
    """Oldest first, with the replies that are for this person alone."""
    private = [m for m in workspace.ephemerals.get(viewer, []) if m.channel == channel.id]
    return sorted(channel.messages + private, key=lambda message: message.ts)


def open_form(workspace: Workspace, viewer: str) -> Json | None:
    forms = [modal for modal in workspace.modals.values() if modal.viewer == viewer]
    return _form(workspace, forms[-1]) if forms else None


def _message(message: Message) -> Json:
    workspace = message.workspace
    bare = {"type": "section", "text": {"type": "mrkdwn", "text": message.notification}}
    return {
        "ts": message.ts,
        "thread": message.thread,
        "author": workspace.users[message.user].name,
        "bot": message.user == BOT_USER,
        "private": message.viewer is not None,
        "edited": message.edits > 0,
        "preview": message.text.partition("\n")[0],
        "blocks": [_block(workspace, block) for block in message.blocks or [bare]],
    }


def _block(workspace: Workspace, block: Json) -> Json:
    if block["type"] == "image":
        alt = _plain({"type": "plain_text", "text": block["alt_text"]})
        return {"type": "image", "file": block.get("slack_file", {}).get("id"), "alt": alt}
    if block["type"] == "actions":
        buttons = [
            {"label": _plain(e["text"]), "value": e.get("value", ""), "style": e.get("style", "")}
            for e in block["elements"]
            if e["type"] == "button"
        ]
        return {"type": "actions", "buttons": buttons}
    shown = [
        [asdict(piece) | {"text": workspace.shown(piece)} for piece in pieces(text)]
        for text in texts(block)
    ]
    return {"type": block["type"], "texts": shown}


def _form(workspace: Workspace, modal: Modal) -> Json:
    def field(block: Json) -> Json:
        return {
            "type": "input",
            "name": block["block_id"],
            "label": _plain(block["label"]),
            "hint": _plain(block["hint"]) if "hint" in block else "",
            "required": not block.get("optional"),
            "multiline": bool(block["element"].get("multiline")),
            "choices": modal.choices(block["block_id"]),
        }

    return {
        "id": modal.id,
        "title": modal.title,
        "submit": _plain(modal.view["submit"]),
        "blocks": [
            field(block) if block["type"] == "input" else _block(workspace, block)
            for block in modal.view["blocks"]
        ],
    }


def _plain(text: Json) -> str:
    return "".join(piece.text for piece in pieces(text))
