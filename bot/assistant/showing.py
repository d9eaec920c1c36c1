"""An answer as a card. Its words are plain text, whoever wrote them."""

from bot.assistant.answers import Answer
from bot.cards.card import Card, section
from graph.records.text import listed


def answer_card(answer: Answer, heading: str | None) -> Card:
    # The id of a change, proposal or document means nothing to a reader. The text describes them.
    sources = [
        source.replace(":", " ", 1)
        for source in answer.sources
        if not source.startswith(("change:", "proposal:", "document:"))
    ]
    parts = (
        section(heading or "", small=True),
        section(*answer.text.splitlines()),
        section(
            f"Sources: {listed(sources, 6)}" if sources else "",
            f"Written by {author(answer.model)}, from the graph." if answer.model else "",
            answer.note or "",
            small=True,
        ),
    )
    return Card(tuple(part for part in parts if part.lines))


def author(model: str) -> str:
    return "Claude" if "claude" in model.casefold() else model
