"""A card as a Block Kit message, and a form as a modal."""

import re
from collections.abc import Mapping
from typing import Any

from bot.cards.card import SIGNS, Button, Buttons, Card, Divider, Picture, Section, plain
from bot.cards.fitting import Limits, fit
from bot.cards.form import Field, Form
from bot.doors.slack.markup import label, mrkdwn, width
from graph.records.text import clean

type Json = dict[str, Any]

# One of Slack's 50 blocks is kept for the title.
_LIMITS = Limits(
    blocks=49, section=3000, total=11_000, row=25, measure=lambda line: width(mrkdwn(line))
)
_ANSWER = "answer"


def message(card: Card, files: Mapping[str, str]) -> Json:
    """`files` holds the ids of uploaded pictures by key. Any other picture is described."""
    shown = tuple(
        Section(((block.alt,),), small=True)
        if isinstance(block, Picture) and block.key not in files
        else block
        for block in card.blocks
    )
    blocks: list[Json] = []
    if card.title.strip():
        blocks.append({"type": "header", "text": _text(SIGNS[card.tone] + card.title, 150)})
    for block in fit(Card(shown), _LIMITS).blocks:
        match block:
            case Section():
                blocks += _section(block)
            case Buttons():
                elements = [_button(button, i) for i, button in enumerate(block.buttons)]
                blocks.append({"type": "actions", "elements": elements})
            case Picture():
                file, alt = {"id": files[block.key]}, label(block.alt, 2000) or "Picture"
                blocks.append({"type": "image", "slack_file": file, "alt_text": alt})
            case Divider():
                blocks.append({"type": "divider"})
    # An edit without blocks would keep the old ones.
    return {"text": _notification(card), "blocks": blocks or _section(Section((("…",),)))}


def pressed(action: Json) -> tuple[str, str]:
    """The action and value of the button that a click names."""
    return action["action_id"].partition(":")[0], action.get("value", "")


def modal(form: Form, metadata: str) -> Json:
    return {
        "type": "modal",
        "callback_id": form.action,
        "private_metadata": metadata,
        "title": _text(form.title, 24),
        "submit": _text(form.submit, 24),
        "close": _text("Cancel", 24),
        "blocks": [_input(field) for field in form.fields] or _section(Section(((form.title,),))),
    }


def answers(view: Json) -> dict[str, str]:
    """What was filled in, by field name. A field left empty gives an empty string."""
    found = {}
    for name, inputs in view["state"]["values"].items():
        state = inputs[_ANSWER]
        chosen = state.get("selected_option") or {}
        found[name] = clean(chosen.get("value", "")[1:] or state.get("value") or "")
    return found


def _section(section: Section) -> list[Json]:
    text = "\n".join(map(mrkdwn, section.lines))
    if not text.strip():
        return []
    element = {"type": "mrkdwn", "text": text, "verbatim": True}
    if section.small:
        return [{"type": "context", "elements": [element]}]
    return [{"type": "section", "text": element, "expand": True}]


def _button(button: Button, position: int) -> Json:
    # Ids must differ within a block, and two buttons may share an action.
    element = {
        "type": "button",
        "text": _text(button.label, 75),
        "action_id": f"{button.action}:{position}",
    }
    if button.value:
        element["value"] = button.value
    if button.style != "plain":
        element["style"] = button.style
    return element


def _input(field: Field) -> Json:
    element: Json = {"type": "plain_text_input", "multiline": field.multiline}
    if field.choices:
        # The prefix lets a choice's value be empty, which Slack would refuse.
        options = [{"value": f"={key}", "text": _text(shown, 75)} for key, shown in field.choices]
        element = {"type": "static_select", "options": options}
    block = {
        "type": "input",
        "block_id": field.name,
        "label": _text(field.label, 2000),
        "optional": not field.required,
        "element": {**element, "action_id": _ANSWER},
    }
    return {**block, "hint": _text(field.hint, 2000)} if field.hint.strip() else block


def _text(text: str, limit: int) -> Json:
    return {"type": "plain_text", "text": label(text, limit) or "…", "emoji": False}


def _notification(card: Card) -> str:
    """What a phone shows. It has no `verbatim`, so bare mentions are broken up instead."""
    lines = [ln for block in card.blocks if isinstance(block, Section) for ln in block.lines]
    parts = [card.title, *("".join(map(plain, line)) for line in lines[:3])]
    text = label(" · ".join(part for part in parts if part.strip()), 300)
    return re.sub(r"(?i)@(?=channel|here|everyone|group)", "@\u200b", text) or "…"
