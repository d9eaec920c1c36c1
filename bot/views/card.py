"""A chat card as data for a web page, so that the page says whatever the card says."""

from datetime import datetime
from typing import Literal

from bot.cards.card import Bold, Card, Code, Inline, Link, Section, Time, plain
from graph.records.base import Record


class CardSpan(Record):
    text: str
    style: Literal["plain", "bold", "code"] = "plain"
    url: str | None = None
    at: datetime | None = None
    """Set for a time, which the page shows in its reader's zone."""


class CardSection(Record):
    lines: tuple[tuple[CardSpan, ...], ...]
    small: bool


class CardView(Record):
    tone: str
    sections: tuple[CardSection, ...]
    buttons: tuple[str, ...]
    """Only their labels, since they are pressed in chat."""


def card_view(card: Card) -> CardView:
    sections = [
        CardSection(lines=tuple(tuple(map(_span, line)) for line in one.lines), small=one.small)
        for one in card.blocks
        if isinstance(one, Section) and one.lines
    ]
    buttons = tuple(button.label for button in card.buttons)
    return CardView(tone=card.tone, sections=tuple(sections), buttons=buttons)


def _span(span: Inline) -> CardSpan:
    return CardSpan(
        text=plain(span),
        style="bold" if isinstance(span, Bold) else "code" if isinstance(span, Code) else "plain",
        url=span.url if isinstance(span, Link) else None,
        at=span.at if isinstance(span, Time) else None,
    )
