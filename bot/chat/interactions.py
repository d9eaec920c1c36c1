"""The rules for slow clicks and edited questions, which are the same on every platform."""

from datetime import timedelta

from bot.cards.card import say
from graph.records.base import digest

STILL_WORKING = "Still working on it. If no answer follows, it may not have counted: press again."
STILL_WORKING_CARD = say(STILL_WORKING)
"""Shown before a slow click is acknowledged, after which the platform would report no failure."""

UNHEARD = "so what people say in an incident's channel does not reach its timeline"

QUESTION_MEMORY = timedelta(days=1)
"""How long a question is sure to be remembered as answered. The store keeps ids for longer."""


def question_id(message: str, text: str) -> str:
    """Identify a question by its message and words, so that only an edit of the words is new."""
    return f"{message}:{digest(' '.join(text.split()))[:12]}"
