"""Reading a responder's question: its parts, the topic of each, and the words that fit none."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

from bot.assistant.plain.parser import COMMON_WORDS, PLACEHOLDER
from graph.records.base import Record
from integrations.parsing import parse_yaml, read_text, validate

MOST_PARTS = 4
MISTYPED = 0.83
"""A strange word this like a cue's word is read as that word."""

_ASKS = (
    r"(?:who|whom|whose|what|wat|wtf|which|when|where|why|how|is|are|was|were|do|does|did|has|have"
    r"|can|could|should|will|would|any|anyone|anything|show|tell|give|draft|write|list|catch)"
    r"(?:n?['’]?[st])?\b"
)
_BREAK = re.compile(
    rf"(?i)(?<=[?!;])\s+|(?<=\w\w\.)\s+|\n+|(?:,? +(?:and|also|plus|then|but|&|\+)|,| -) +"
    rf"(?:also +)?(?={_ASKS})(?!(?:when|who|how|where)\W*$)"
)
_QUESTION = re.compile(
    rf"(?i)^\W*(?:(?:and|also|so|ok|but|hey|pls|please),? )*(?!was \w+ing){_ASKS}|\?\W*$"
)
_EVERYDAY = ("summary", "next_steps", "duration", "roles", "customer_update", "cause", "proposal")
"""Topics whose cues also occur in talk about anything."""
_OPEN_ENDED = ("graph", "said", "memory")
"""Topics that look their strange words up."""
_ENDING = re.compile(r"(?:s|es|d|ed|ing|ly|er)$")


@dataclass(frozen=True)
class Reading:
    topic: str
    strange: tuple[str, ...] = ()
    """Words that no cue knows."""
    sure: bool = True
    unheld: str | None = None
    """What was asked for and is not held. `topic` is then the nearest that is."""
    command: tuple[str, str] | None = None
    """What the asker wants done, and the command that does it."""


@dataclass(frozen=True)
class QuestionPart:
    asks: str
    text: str
    """With the statements around it, which may hold its names: "I restarted cart. Did it help?"."""


def split_question(text: str) -> list[QuestionPart]:
    """Split a message into the questions that it asks."""
    parts, before = list[QuestionPart](), list[str]()
    for piece in filter(None, map(str.strip, _BREAK.split(text))):
        before.append(piece)
        if _QUESTION.search(piece):
            parts.append(QuestionPart(piece, " ".join(before)))
            before = []
    if len(parts) < 2:
        return [QuestionPart(parts[0].asks if parts else text, text)]
    last = parts.pop()
    return [*parts, QuestionPart(last.asks, " ".join([last.text, *before]))]


def read_topic(outline: str) -> Reading | None:
    """Return what an outline asks about an incident, or None rather than a guess."""
    table = _table()
    words = [table.respelt(word) for word in outline.split()]
    outline, strange = " ".join(words), tuple(word for word in words if table.is_strange(word))
    for cue, name, nearest in table.unheld:
        if table.fits(cue, outline):
            return Reading(nearest, unheld=name)
    for cue, does, command in table.commands:
        if table.fits(f"(?:^OPENER|HOW )(?:{cue})", outline):
            return Reading("command", command=(does, command))
    telling = [word for word in words if word not in COMMON_WORDS and word not in strange]
    if topic := table.first(table.sure, outline):
        # One cue among strange words is chance: "what is the status of my visa renewal?"
        owned = any(re.search(rf"\b(?:my|an?) (?:\S+ )?{re.escape(w)}", outline) for w in strange)
        everyday = topic in _EVERYDAY and (owned or 0 < len(strange) == len(telling))
        chance = len(strange) > max(len(telling), 1) or (everyday and not table.fits("IT", outline))
        return None if chance and topic not in _OPEN_ENDED else Reading(topic, strange)
    scores = {topic: len(_compiled(cue).findall(outline)) for topic, cue in table.loose.items()}
    best = max(scores, key=lambda topic: scores[topic])
    likely = scores[best] and len(strange) * 2 < max(len(telling), 1)
    return Reading(best, strange, sure=False) if likely else None


def is_strange(word: str) -> bool:
    """Tell whether a word is in no cue, and is no everyday word either."""
    return _table().is_strange(word)


class _TopicTable(Record):
    concepts: Mapping[str, str]
    unheld: tuple[tuple[str, str, str], ...]
    commands: tuple[tuple[str, str, str], ...]
    sure: tuple[Mapping[str, str], ...]
    loose: Mapping[str, str]
    filler: str

    def first(self, cues: Iterable[Mapping[str, str]], outline: str) -> str | None:
        pairs = (pair for one in cues for pair in one.items())
        return next((topic for topic, cue in pairs if self.fits(cue, outline)), None)

    def fits(self, cue: str, outline: str) -> bool:
        return all(
            bool(_compiled(term.removeprefix("!")).search(outline)) != term.startswith("!")
            for term in cue.split(" + ")
        )

    def is_strange(self, word: str) -> bool:
        if word == PLACEHOLDER or len(word) < 3 or word[0].isdigit():
            return False
        bare = _ENDING.sub("", word)
        known = {word, bare, f"{bare}e"} & self._words
        return not (known or word.startswith(self._stems) or re.fullmatch(r"(?:sev-?|p)\d+", word))

    def respelt(self, word: str) -> str:
        """Mend a slip of the fingers: swapped letters, or one too many or too few."""
        if not self.is_strange(word) or len(word) > 20:
            return word
        alike = sorted(known for known in self._words if known[0] == word[0])
        swaps = {
            word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(len(word) - 1)
        }
        # A short word is too near others, and so is a long one that differs by two letters.
        pool = [known for known in alike if abs(len(known) - len(word)) < 2 and len(known) > 4]
        near = get_close_matches(word, pool, 1, MISTYPED)
        stems = [
            stem
            for stem in self._stems
            if 4 < len(stem) > len(word) - 4 and stem[0] == word[0]
            if sorted(word[: len(stem)]) == sorted(stem)
            or word[: len(stem) - 1] in {stem[:at] + stem[at + 1 :] for at in range(len(stem) - 1)}
        ]
        return next(iter([*sorted(swaps & self._words), *near, *stems]), word)

    @cached_property
    def _terms(self) -> list[str]:
        cues = [cue for one in (*self.sure, self.loose) for cue in one.values()]
        cues += [row[0] for row in (*self.unheld, *self.commands)]
        text = re.sub(r"\\\w|[A-Z]+", " ", " ".join([*self.concepts.values(), *cues]))
        joined = re.sub(r"[ ;-]\?", "", text)
        return re.findall(r"[a-z][a-z0-9-]*[*?]?", f"{text} {joined}")

    @cached_property
    def _words(self) -> frozenset[str]:
        whole = {term.rstrip("*?") for term in self._terms}
        shorter = {term[:-2] for term in self._terms if term.endswith("?") and len(term) > 2}
        return frozenset({*whole, *shorter, *self.filler.split(), *COMMON_WORDS})

    @cached_property
    def _stems(self) -> tuple[str, ...]:
        return tuple(sorted({term[:-1] for term in self._terms if term.endswith("*")}))


@cache
def _table() -> _TopicTable:
    path = Path(__file__).with_name("topics.yaml")
    return validate(_TopicTable, parse_yaml(read_text(path), str(path)), str(path))


@cache
def _compiled(term: str) -> re.Pattern[str]:
    concepts = _table().concepts
    names = re.compile("|".join(sorted(concepts, key=len, reverse=True)))
    while names.search(term):
        term = names.sub(lambda name: f"(?:{concepts[name[0]]})", term)
    term = re.sub(r"(?<=[a-z])(?<!\\[a-z])\*", r"\\w*", term)
    term = term.replace(" ~ ", r" (?:\S+ ){0,3}")
    return re.compile(rf"(?<!\S)(?:{term})(?!\S)")
