"""A card as a Discord message.

It is laid out in components, not in an embed: there, mentions would notify nobody, and buttons
could not follow the text that they are about.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, Self

import discord
from discord import ui

from bot.cards.card import (
    SIGNS,
    Block,
    Button,
    Buttons,
    Card,
    Divider,
    Line,
    Mention,
    Picture,
    Section,
    section,
)
from bot.cards.fitting import Limits, clip, fit
from bot.doors.discord.markup import label, markdown, snowflake, width
from graph.records.base import digest
from graph.records.text import count

# Discord allows 40 components and 4,000 characters. The frame and the title take their share.
_COMPONENTS = 38
_TITLE = 250
_TEXT = 3700
_MOST_BUTTONS = 30
_MOST_FILES = 10
_MOST_BYTES = 8_000_000
_MOST_MENTIONS = 100
_SMALL = "-# "
_COLOURS = {"plain": None, "alarm": 0xDA373C, "warning": 0xF0A020, "good": 0x248046}
_STYLES = {
    "plain": discord.ButtonStyle.secondary,
    "primary": discord.ButtonStyle.primary,
    "danger": discord.ButtonStyle.danger,
}


class CardButton(
    ui.DynamicItem[ui.Button[ui.LayoutView]],
    template=r"(?s)card:\d+:(?P<action>[^:]*):(?P<value>.*)",
):
    """All that a press needs is in the button's id, so it outlives a restart."""

    @classmethod
    async def from_custom_id(
        cls, interaction: discord.Interaction, item: ui.Item[Any], match: re.Match[str], /
    ) -> Self:
        return cls(ui.Button(custom_id=match[0]))

    async def callback(self, interaction: discord.Interaction) -> None:
        _, _, action, value = self.custom_id.split(":", 3)
        interaction.client.dispatch("press", interaction, action, value)


@dataclass(frozen=True)
class Layout:
    view: ui.LayoutView
    mentions: discord.AllowedMentions
    pictures: Sequence[Picture]

    def files(self) -> list[discord.File]:
        return [_file(picture) for picture in self.pictures]

    def attachments(
        self, uploaded: Sequence[discord.Attachment]
    ) -> list[discord.Attachment | discord.File]:
        """For an edit: a picture that the message has already is kept, not sent again."""
        kept = {attachment.filename: attachment for attachment in uploaded}
        return [kept.get(_filename(picture)) or _file(picture) for picture in self.pictures]


def lay_out(card: Card, *, pictures: bool = True, mark: int | None = None) -> Layout:
    """Without `pictures`, each is described. `mark` is an unseen number to find the message by."""
    shown = Card(tuple(_within_counts(card.blocks, _MOST_FILES if pictures else 0)))
    limits = Limits(_COMPONENTS - len(shown.buttons), _TEXT, _TEXT, row=5, measure=_measure)
    fitted = fit(shown, limits)
    items = [*_title(card), *_items(fitted.blocks)] or [ui.TextDisplay("…")]
    view = ui.LayoutView(timeout=None)
    view.add_item(ui.Container(*items, accent_colour=_COLOURS[card.tone], id=mark))
    # discord.py would keep a live view, and unregister CardButton when that view timed out.
    view.stop()
    accounts = [s.accounts.get("discord", "") for s in fitted.spans() if isinstance(s, Mention)]
    people = list(dict.fromkeys(filter(None, map(snowflake, accounts))))[:_MOST_MENTIONS]
    mentions = discord.AllowedMentions(
        everyone=False, roles=False, replied_user=False, users=[*map(discord.Object, people)]
    )
    attached = {block.key: block for block in fitted.blocks if isinstance(block, Picture)}
    return Layout(view, mentions, list(attached.values()))


def _within_counts(blocks: Sequence[Block], files: int) -> Iterator[Block]:
    buttons, room = _MOST_BUTTONS, _MOST_BYTES
    for block in blocks:
        if isinstance(block, Buttons):
            yield replace(block, buttons=block.buttons[: max(buttons, 0)])
            buttons -= len(block.buttons)
        elif not isinstance(block, Picture):
            yield block
        elif files and 0 < len(block.png) <= room:
            files, room = files - 1, room - len(block.png)
            yield block
        else:
            yield section(block.alt, small=True)
    if buttons < 0:
        yield section(f"… {count(-buttons, 'more button')}", small=True)


def _measure(line: Line) -> int:
    return width(markdown(line)) + len(_SMALL)


def _title(card: Card) -> Iterator[ui.Item[ui.LayoutView]]:
    if card.title.strip():
        title = clip(label(card.title, _TITLE), _TITLE, lambda text: _measure((text,)))
        yield ui.TextDisplay(f"### {SIGNS[card.tone]}{markdown((title,))}")


def _items(blocks: Sequence[Block]) -> Iterator[ui.Item[ui.LayoutView]]:
    for position, block in enumerate(blocks):
        match block:
            case Section():
                lines = [markdown(line, one_line=block.small) for line in block.lines]
                if block.small:
                    lines = [_SMALL + line.strip() for line in lines if line.strip()]
                if (text := "\n".join(lines)).strip():
                    yield ui.TextDisplay(text)
            case Buttons():
                yield ui.ActionRow(
                    *(_button(b, position * 5 + i) for i, b in enumerate(block.buttons))
                )
            case Picture():
                address, alt = f"attachment://{_filename(block)}", label(block.alt, 256)
                yield ui.MediaGallery(discord.MediaGalleryItem(address, description=alt))
            case Divider():
                yield ui.Separator()


def _button(button: Button, number: int) -> ui.Item[ui.LayoutView]:
    # Ids must differ within a message, and two buttons may do the same.
    custom_id = f"card:{number}:{button.action}:{button.value}"
    # A value that was cut could name another record.
    too_long = width(custom_id) > 100
    item: ui.Item[Any] = CardButton(
        ui.Button(
            label=label(button.label, 80),
            style=_STYLES[button.style],
            custom_id=f"card:{number}::" if too_long else custom_id,
            disabled=too_long,
        )
    )
    return item


def _filename(picture: Picture) -> str:
    return f"picture-{digest(picture.key)[:16]}.png"


def _file(picture: Picture) -> discord.File:
    return discord.File(
        BytesIO(picture.png), _filename(picture), description=label(picture.alt, 1024)
    )
