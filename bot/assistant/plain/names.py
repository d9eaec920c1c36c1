"""Finding the services, flags, teams and incidents that a question names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from bot.assistant.plain.words import ORDINARY, spelt_out
from graph.records.catalogue import Catalogue, spelling

PLACEHOLDER = "§"
"""Stands for a known service or flag in a question's outline."""
TICKET_WORDS = 25
"""A text this long is a pasted report, in which wording like "I called you" asks nothing."""

_TOKEN = re.compile(r"\w+(?:[-./:]\w+)*")
_INCIDENT = re.compile(r"(?i)\b(?:inc(?:ident)?[- ]?#?)(\d{1,9})\b")
_SUFFIX = re.compile(r"-?(?:service|svc|api|app)$")
_LONGEST_NAME = 4

# A service may be called `email`, `quote` or `shipping`. These mark the word's everyday use.
_VERB_AFTER = re.compile(
    r"\b(?:(?:do|did|should|shall|can|could|will|would|are|were) (?:i|we)|(?:can|could) you"
    r"|we are|whom? to|(?:need|want|have) to) $"
)
_NOUN_BEFORE = re.compile(r"(?i)[- ](?:of|hoc|address|me|us|saying)\b")
_IN_PASSING = re.compile(
    r"\b(?:their|his|her|by|via|(?:got|sent|send|wrote|had|in) an?|customer|user) $"
)
_PASSIVE = re.compile(r"(?:call|us|need|affect|impact|hit|caus|own|consum)\w* by $")
# With one of these after it, a service's name is another thing's: "the email gateway".
_PART = re.compile(
    r"(?i) (?:gateway|db|database|cache|queue|workers?|proxy|cron|job|consumer|sidecar)\b"
)


@dataclass(frozen=True)
class Named:
    kind: Literal["service", "flag", "team", "unknown"]
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Names:
    things: tuple[Named, ...]
    """Services and flags, in the order written."""
    team: str | None
    incident: str | None
    outline: str
    """The question in lower case, without punctuation, and with PLACEHOLDER for each thing."""

    @property
    def services(self) -> list[str]:
        return list(dict.fromkeys(one.name for one in self.things if one.kind == "service"))

    @property
    def service(self) -> str | None:
        return next(iter(self.services), None)

    @property
    def flags(self) -> list[str]:
        return list(dict.fromkeys(one.name for one in self.things if one.kind == "flag"))

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys(one.name for one in self.things))

    def outermost(self, catalogue: Catalogue) -> str | None:
        """Of several services in a report, this is where the reporter met the trouble."""
        below = {name: catalogue.topology.below(name) for name in self.services[:10]}
        return max(below, key=lambda name: sum(o in below[name] for o in below), default=None)


def find_names(text: str, catalogue: Catalogue) -> Names:
    text = text.replace(PLACEHOLDER, " ")
    found = _used_as_names(list(_scan(text, catalogue)), text)
    if len(text.split()) <= TICKET_WORDS:
        found = [_with_its_part(one, found, text) for one in found]
    things = [one for one in found if one.kind in ("service", "flag")]
    for one in reversed(found):
        stand_in = {"team": "that team", "unknown": one.name}.get(one.kind, PLACEHOLDER)
        text = f"{text[: one.start]} {stand_in} {text[one.end :]}"
    incident = _INCIDENT.search(text)
    return Names(
        things=tuple(things),
        team=next((one.name for one in found if one.kind == "team"), None),
        incident=f"INC-{int(incident[1])}" if incident else None,
        outline=_outline(_INCIDENT.sub("this incident", text)),
    )


def _used_as_names(found: list[Named], text: str) -> list[Named]:
    """Without the `email` of "who do I email about cart?"."""

    def follows(pattern: re.Pattern[str], one: Named) -> bool:
        before = spelt_out(text[max(one.start - 30, 0) : one.start])
        return text[one.start : one.end].isalpha() and pattern.search(before) is not None

    def everyday(one: Named) -> bool:
        noun = text[one.start : one.end].isalpha() and _NOUN_BEFORE.match(text, one.end)
        return bool(noun) or follows(_VERB_AFTER, one)

    names = [one for one in found if not everyday(one)]
    # "Reported by email" names a service only if nothing else does. "Called by cart" always does.
    sure = [one for one in names if not follows(_IN_PASSING, one) or follows(_PASSIVE, one)]
    return sure or names


def _with_its_part(one: Named, found: list[Named], text: str) -> Named:
    part = _PART.match(text, one.end) if one.kind == "service" else None
    if not part or any(one.end < other.start < part.end() for other in found):
        return one
    return Named("unknown", spelling(text[one.start : part.end()]), one.start, part.end())


def _outline(text: str) -> str:
    text = " ".join(re.findall(rf"{PLACEHOLDER}|{_TOKEN.pattern}", spelt_out(text)))
    return re.sub(
        rf"(?:\b(?:the|our) )?(?:(?:service|flag) )?{PLACEHOLDER}(?: (?:service|svc|flag)\b)?",
        PLACEHOLDER,
        text,
    )


def _scan(text: str, catalogue: Catalogue) -> Iterator[Named]:
    """The longest run of words that is a name wins: "fraud check" is not "fraud"."""
    tokens = list(_TOKEN.finditer(text))
    flags = {spelling(flag): flag for flag in catalogue.flags}
    teams = {spelling(team): team for team in catalogue.teams}
    at = 0
    while at < len(tokens):
        for length in range(min(_LONGEST_NAME, len(tokens) - at), 0, -1):
            start, end = tokens[at].start(), tokens[at + length - 1].end()
            words = spelling(" ".join(text[start:end].split()))
            as_team = re.search(r"(?i)\bteam $", text[max(start - 6, 0) : start]) or re.match(
                r"(?i) team\b", text[end : end + 6]
            )
            service = catalogue.service_named(words)
            if words in teams and (as_team or not service):
                yield Named("team", teams[words], start, end)
            elif words in flags and not service:
                yield Named("flag", flags[words], start, end)
            elif service := service or _inflected(words, catalogue):
                yield Named("service", service, start, end)
            else:
                continue
            at += length - 1
            break
        at += 1


def _inflected(words: str, catalogue: Catalogue) -> str | None:
    """ "payments" for payment, or "cart service" for cartservice. Never a near miss."""
    if words in ORDINARY:
        return None
    bare = _SUFFIX.sub("", words) if words.endswith("-service") else words
    forms = [words.removesuffix("s"), words.replace("-", ""), f"{bare}service", f"{bare}-service"]
    found = {catalogue.service_named(form) for form in [*forms, bare] if len(form) > 2} - {None}
    return found.pop() if len(found) == 1 else None
