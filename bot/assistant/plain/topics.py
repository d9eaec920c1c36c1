"""Reading a responder's question: its parts, the topic of each, and the words that fit none."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import Self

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
    stray: tuple[str, ...] = ()
    """Words that only other topics' cues know, so the answer may leave them out."""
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
        stray = table.stray(topic, telling)
        if topic not in _OPEN_ENDED and is_personal(outline, topic):
            return None
        # One cue among strange words is chance: "what is the status of my visa renewal?"
        owned = any(re.search(rf"\b(?:my|an?) (?:\S+ )?{re.escape(w)}", outline) for w in strange)
        everyday = topic in _EVERYDAY and (owned or 0 < len(strange) == len(telling))
        chance = len(strange) > max(len(telling), 1) or (everyday and not table.fits("IT", outline))
        return None if chance and topic not in _OPEN_ENDED else Reading(topic, strange, stray=stray)
    scores = {topic: len(_compiled(cue).findall(outline)) for topic, cue in table.loose.items()}
    best = max(scores, key=lambda topic: scores[topic])
    likely = scores[best] and len(strange) * 2 < max(len(telling), 1)
    if not likely or is_personal(outline, best):
        return None
    return Reading(best, strange, sure=False, stray=table.stray(best, telling))


def is_strange(word: str) -> bool:
    """Tell whether a word is in no cue, and is no everyday word either."""
    return _table().is_strange(word)


def is_personal(outline: str, topic: str = "help") -> bool:
    """Tell whether a question is about a thing of the asker's, and not about the incident."""
    table = _table()
    mine = re.findall(r"\bmy (\S+)", outline)
    foreign = [w for w in mine if w not in COMMON_WORDS and not table.vocabulary(topic).knows(w)]
    return bool(foreign) and not table.fits("§|this|incident|outage|my ~ MINE", outline)


@dataclass(frozen=True)
class _Vocabulary:
    words: frozenset[str]
    stems: tuple[str, ...] = ()

    @classmethod
    def of(cls, cues: Iterable[str], plain: Iterable[str] = ()) -> Self:
        text = re.sub(r"\\\w|[A-Z]+", " ", " ".join(cues))
        joined = re.sub(r"[ ;-]\?", "", text)
        terms = re.findall(r"[a-z][a-z0-9-]*[*?]?", f"{text} {joined}")
        whole = {term.rstrip("*?") for term in terms}
        shorter = {term[:-2] for term in terms if term.endswith("?") and len(term) > 2}
        stems = {term[:-1] for term in terms if term.endswith("*")}
        return cls(frozenset({*whole, *shorter, *plain}), tuple(sorted(stems)))

    def knows(self, word: str) -> bool:
        if word == PLACEHOLDER or len(word) < 3 or re.match(r"\d|(?:sev-?|p)\d+$", word):
            return True
        bare = _ENDING.sub("", word)
        return bool({word, bare, f"{bare}e"} & self.words) or word.startswith(self.stems)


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
        return not self._known.knows(word)

    def vocabulary(self, topic: str) -> _Vocabulary:
        return self._by_topic[topic]

    def stray(self, topic: str, words: Iterable[str]) -> tuple[str, ...]:
        """Return the words that mean something, but nothing to this topic."""
        known = (self._by_topic[topic], self._filler)
        return tuple(word for word in words if not any(one.knows(word) for one in known))

    def respelt(self, word: str) -> str:
        """Mend a slip of the fingers: swapped letters, or one too many or too few."""
        if not self.is_strange(word) or len(word) > 20:
            return word
        alike = sorted(known for known in self._known.words if known[0] == word[0])
        swaps = {
            word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(len(word) - 1)
        }
        # A short word is too near others, and so is a long one that differs by two letters.
        pool = [known for known in alike if abs(len(known) - len(word)) < 2 and len(known) > 4]
        near = get_close_matches(word, pool, 1, MISTYPED)
        stems = [
            stem
            for stem in self._known.stems
            if 4 < len(stem) > len(word) - 4 and stem[0] == word[0]
            if sorted(word[: len(stem)]) == sorted(stem)
            or word[: len(stem) - 1] in {stem[:at] + stem[at + 1 :] for at in range(len(stem) - 1)}
        ]
        return next(iter([*sorted(swaps & self._known.words), *near, *stems]), word)

    @cached_property
    def _known(self) -> _Vocabulary:
        cues = [cue for one in (*self.sure, self.loose) for cue in one.values()]
        cues += [row[0] for row in (*self.unheld, *self.commands)]
        return _Vocabulary.of([*self.concepts.values(), *cues], self._filler.words)

    @cached_property
    def _filler(self) -> _Vocabulary:
        return _Vocabulary(frozenset({*self.filler.split(), *COMMON_WORDS}))

    @cached_property
    def _by_topic(self) -> dict[str, _Vocabulary]:
        terms = defaultdict[str, list[str]](list)
        for topic, cue in (pair for one in (*self.sure, self.loose) for pair in one.items()):
            terms[topic] += [_expanded(t) for t in cue.split(" + ") if not t.startswith("!")]
        neutral = _expanded("IT WHO WE OPENER NEUTRAL")
        return {topic: _Vocabulary.of([*own, neutral]) for topic, own in terms.items()}


@cache
def _table() -> _TopicTable:
    path = Path(__file__).with_name("topics.yaml")
    return validate(_TopicTable, parse_yaml(read_text(path), str(path)), str(path))


def _expanded(term: str) -> str:
    concepts = _table().concepts
    names = re.compile("|".join(sorted(concepts, key=len, reverse=True)))
    while names.search(term):
        term = names.sub(lambda name: f"(?:{concepts[name[0]]})", term)
    return term


@cache
def _compiled(term: str) -> re.Pattern[str]:
    term = re.sub(r"(?<=[a-z])(?<!\\[a-z])\*", r"\\w*", _expanded(term))
    term = term.replace(" ~ ", r" (?:\S+ ){0,3}")
    return re.compile(rf"(?<!\S)(?:{term})(?!\S)")
