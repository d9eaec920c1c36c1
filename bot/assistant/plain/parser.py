"""The parser of questions: the names in one, what it asks, and the time that it asks about."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from graph.records.base import Record
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.time import WEEKDAYS, parse_instant
from integrations.parsing import parse_yaml, read_text, validate

# Words that are never a name, so that "who owns the thing?" asks for one, and names no "thing".
COMMON_WORDS = frozenset(
    """a about active actually ad-hoc after afternoon again ago all already also am an and any
    anybody anyone anything anywhere are around as at back bad be been before behind being best
    between big both broke broken but by called can change changed changes completely could
    current currently customer-facing day days deploy deployed deploys did do does doing down
    earlier else even evening ever every everyone everything everywhere exactly first flag flags
    follow-up follow-ups for friday from get gets getting go goes going got had happen happening
    has have hello help here hey hi hour hours how i idea if in incident incidents into is issue
    issues it its just keep keeps know last late lately latest like list major many me minute
    minutes monday month more morning most much my named need new next night no nobody not now of
    off ok okay on oncall one ones ongoing open or other our ours out outage outages over past
    please post-mortem post-mortems previous problem problems prod production really recent
    recently right same saturday see service services should show so some somebody someone
    something still stuff suddenly sunday system team teams tell than thanks that the their them
    then there these they thing things this those thursday time to today tomorrow tonight too
    tuesday up us use user-facing using very want was we wednesday week weekend were what when
    where which who whole whom whose why will with would wrong year yesterday yet you your
    """.split()  # noqa: SIM905
)

_SPELT_OUT = (
    (r"\b(who|what|how|where|there|it|that|when|why)'?s\b(?<!its)", r"\1 is"),
    (r"\bcan'?t\b", "can not"),
    (r"\bwon'?t\b", "will not"),
    (r"\b(did|do|does|is|are|was|were|has|have|had|could|would|should)n'?t\b", r"\1 not"),
    (r"\b(what|how|who|why|where|when)'?d\b", r"\1 did"),
    (r"%", " percent "),
    (r"'re\b", " are"),
    (r"'ve\b", " have"),
    (r"'(?:s|m|d|ll)\b", ""),
    (r"\bon[- ]?call\b", "oncall"),
    (r"-+>|→|=>", " to "),
    (r"\bb4\b", "before"),
    (r"\bw/o\b", "without"),
    (r"\bw/", "with "),
    (r"\bu\b", "you"),
    (r"\br\b", "are"),
    (r"\bur\b", "your"),
    (r"\by\b", "why"),
    (r"\b(?:gimme|gimmie)\b", "give me"),
    (r"\bppl\b", "people"),
    (r"\bcusts?\b", "customers"),
    (r"\bany1\b", "anyone"),
    (r"\b(?:shud|shld)\b", "should"),
    (r"\b(?:wats|wuts|wassup)\b", "what is"),
    (r"\b(goin|doin|happenin|runnin|workin|lookin|fixin)\b", r"\1g"),
    (r"\b(?:wtf|wth|wat|wut|wht|what the (?:hell|heck|fuck))\b", "what"),
    (r"\b(?:pls|plz|please|asap|rn|atm|btw|fyi|tho|lol|ugh|hmm+|um+|yo|thx|damn|ffs)\b", ""),
)

PLACEHOLDER = "§"
"""Stands for a known service or flag in a question's outline."""
PERSON = "thatperson"
"""Stands for a known person."""
LONGEST_PARSED = 4000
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

# What a question asks.
_NAME = (
    rf"(?<!\S)(?:(?:the|our|a|an|service|flag|team) )*({PLACEHOLDER}|[\w./:-]+)"
    r"(?: (?:service|svc|api|app|database|db|flag))?(?!\S)"
)
_TROUBLE = re.compile(
    r"\b(?:fail\w*|error\w*|slow\w*|broken|down|tim(?:e|es|ed|ing) ?outs?|stuck|hang\w*|crash\w*"
    r"|wrong|5\d\ds?|5xx|cannot|can not|will not|unable|not (?:work|load|show|arriv|send|get)\w*"
    r"|declin\w*|complain\w*|spin\w*|never|missing|twice|incorrect|ticket|customers?|reports?"
    r"|acting up|flak\w+|flapping|spik\w+|lag\w*|oom\w*|busted|borked|hosed|blank|empty)\b"
)
_ALSO = re.compile(rf"{PLACEHOLDER} (?:and|or) (?:the )?(\S+)$")
# In an incident, "warehouse logs" must not give the suspect's. "Error logs" names nothing.
_WHOSE = re.compile(
    r"(?<!\S)(?!(?:errors?|warning|debug|direct|upstream|downstream|full|check|tail|pull|grab|read"
    r"|find|give|relevant|possible|potential|total|its|transitive|external) )"
    r"(\S+) (?:logs|deps|dependencies|callers|blast radius|experts?)$"
)
_KEYWORDS = """owns owner responsible oncall changed changes deployed deploys depends dependencies
    healthy health status runbook playbook incidents similar before radius breaks"""

# The time that it asks about.
_UNITS = {"m": 1 / 60, "h": 1, "d": 24, "w": 168, "mo": 720}
_AMOUNTS = {"a": 1, "an": 1, "one": 1, "two": 2, "couple of": 2, "three": 3, "few": 3, "six": 6}
_LENGTH = (
    rf"(?:(\d{{1,4}}|{'|'.join(_AMOUNTS)}) ?)?"
    r"(months?|min(?:ute)?s?|hours?|hrs?|days?|weeks?|(?<=\d)[mhdw])\b"
)
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)?", re.IGNORECASE
)
_CLOCK = re.compile(r"\bat (\d\d?)(?::(\d\d))? ?([ap])?(?:\.?m\b)?")


class Period(NamedTuple):
    start: datetime
    end: datetime | None = None
    """None if it runs up to now."""


@dataclass(frozen=True)
class NameMatch:
    kind: Literal["service", "flag", "team", "person", "unknown"]
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class QuestionNames:
    things: tuple[NameMatch, ...]
    """Services and flags, in the order written."""
    team: str | None
    person: str | None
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
        """Return the named service that depends on most of the others: where trouble was met."""
        below = {name: catalogue.topology.below(name) for name in self.services[:10]}
        return max(below, key=lambda name: sum(o in below[name] for o in below), default=None)


@dataclass(frozen=True)
class Intent:
    kind: str
    unknown: tuple[str, ...] = ()
    """Words that stand where a name must, and are not one."""


def normalise_wording(text: str) -> str:
    """Put text in lower case, without contractions, chat's shorthand or fillers."""
    text = text.casefold().replace("’", "'")
    for short, full in _SPELT_OUT:
        text = re.sub(short, full, text)
    return text


def find_names(text: str, catalogue: Catalogue) -> QuestionNames:
    text = text.replace(PLACEHOLDER, " ")
    found = _used_as_names(list(_scan(text, catalogue)), text)
    if len(text.split()) <= TICKET_WORDS:
        found = [_with_its_part(one, found, text) for one in found]
    things = [one for one in found if one.kind in ("service", "flag")]
    for one in reversed(found):
        stand_ins = {"team": "that team", "person": PERSON, "unknown": one.name}
        stand_in = stand_ins.get(one.kind, PLACEHOLDER)
        text = f"{text[: one.start]} {stand_in} {text[one.end :]}"
    incident = _INCIDENT.search(text)
    return QuestionNames(
        things=tuple(things),
        team=next((one.name for one in found if one.kind == "team"), None),
        person=next((one.name for one in found if one.kind == "person"), None),
        incident=f"INC-{int(incident[1])}" if incident else None,
        outline=_outline(_INCIDENT.sub("this incident", text)),
    )


def intent_of(outline: str) -> Intent | None:
    """Return what an outline asks, mending mistyped keywords if need be, but never names."""
    return _matching(outline) or _matching(" ".join(map(_correct_spelling, outline.split())))


def reports_trouble(outline: str) -> bool:
    return _TROUBLE.search(outline) is not None


def period_in(text: str, now: datetime) -> Period | None:
    """Return the time that a question looks back on: "the last 2 hours", "on Monday"."""
    text = text.casefold()
    if found := re.search(rf"\b(?:last|past|this|previous) {_LENGTH}|{_LENGTH} ago", text):
        return Period(now - _length(found[1] or found[3], found[2] or found[4]))
    if re.search(r"\b(?:today|this morning|tonight|overnight|last night)\b", text):
        return Period(now - timedelta(days=1))
    if since := re.search(r"\bsince (\d\d?(?::\d\d| ?[ap]m))", text):
        then = instant_in(f"at {since[1]}", now)
        return Period(then - timedelta(days=then > now)) if then else None
    then = instant_in(re.sub(rf"\b(?={'|'.join(WEEKDAYS)})", "last ", text), now)
    if not then or then >= now or not (_day_in(text, now) or _DATE.search(text)):
        return None
    start = then.replace(hour=0, minute=0, second=0, microsecond=0)
    end = start + timedelta(days=2 if "weekend" in text else 1)
    return Period(start, None if "since" in text or end > now else end)


def instant_in(text: str, now: datetime) -> datetime | None:
    """Return the moment asked about: "tomorrow at 3 am", "on 2026-03-02", "in 2 days"."""
    lower = text.casefold()
    if found := re.search(rf"\bin {_LENGTH}|\bnext {_LENGTH}", lower):
        return now + _length(found[1] or found[3], found[2] or found[4])
    if found := re.search(rf"{_LENGTH} ago|\blast {_LENGTH}", lower):
        return now - _length(found[1] or found[3], found[2] or found[4])
    day = _day_in(lower, now)
    if date := _DATE.search(text):
        try:
            day = parse_instant(date[0])
        except ValueError:
            return None
    clock = _CLOCK.search(_DATE.sub("", lower))
    if clock and int(clock[1]) < 24 and int(clock[2] or 0) < 60:
        hour = int(clock[1]) % 12 + 12 * (clock[3] == "p") if clock[3] else int(clock[1])
        return (day or now).replace(hour=hour, minute=int(clock[2] or 0), second=0)
    return day


class _Wordings(Record):
    lists: Mapping[str, str]
    intents: Mapping[str, tuple[str, ...]]
    cues: Mapping[str, tuple[str, ...]]


def _used_as_names(found: list[NameMatch], text: str) -> list[NameMatch]:
    """Drop everyday uses of a name, such as the `email` of "who do I email about cart?"."""

    def follows(pattern: re.Pattern[str], one: NameMatch) -> bool:
        before = normalise_wording(text[max(one.start - 30, 0) : one.start])
        return text[one.start : one.end].isalpha() and pattern.search(before) is not None

    def everyday(one: NameMatch) -> bool:
        noun = text[one.start : one.end].isalpha() and _NOUN_BEFORE.match(text, one.end)
        return bool(noun) or follows(_VERB_AFTER, one)

    names = [one for one in found if not everyday(one)]
    # "Reported by email" names a service only if nothing else does. "Called by cart" always does.
    sure = [one for one in names if not follows(_IN_PASSING, one) or follows(_PASSIVE, one)]
    return sure or names


def _with_its_part(one: NameMatch, found: list[NameMatch], text: str) -> NameMatch:
    part = _PART.match(text, one.end) if one.kind == "service" else None
    if not part or any(one.end < other.start < part.end() for other in found):
        return one
    return NameMatch("unknown", normalise_name(text[one.start : part.end()]), one.start, part.end())


def _outline(text: str) -> str:
    text = " ".join(re.findall(rf"{PLACEHOLDER}|{_TOKEN.pattern}", normalise_wording(text)))
    return re.sub(
        rf"(?:\b(?:the|our) )?(?:(?:service|flag) )?{PLACEHOLDER}(?: (?:service|svc|flag)\b)?",
        PLACEHOLDER,
        text,
    )


def _scan(text: str, catalogue: Catalogue) -> Iterator[NameMatch]:
    """Yield the names in a text. The longest wins: "fraud check" is not "fraud"."""
    tokens = list(_TOKEN.finditer(text))
    flags = {normalise_name(flag): flag for flag in catalogue.flags}
    teams = {normalise_name(team): team for team in catalogue.teams}
    # A first name counts if it is one person's, and has its capital: "Will", not "will".
    capitals = {token[0] for token in tokens[1:] if token[0].istitle()}
    known = [(p.name.split()[0], p.id) for p in catalogue.people.values() if p.name.strip()]
    called = [(name, person) for name, person in known if name in capitals]
    first_names = {n.casefold(): p for n, p in called if [n for n, _ in called].count(n) == 1}
    at = 0
    while at < len(tokens):
        for length in range(min(_LONGEST_NAME, len(tokens) - at), 0, -1):
            start, end = tokens[at].start(), tokens[at + length - 1].end()
            words = normalise_name(" ".join(text[start:end].split()))
            as_team = re.search(r"(?i)\bteam $", text[max(start - 6, 0) : start]) or re.match(
                r"(?i) team\b", text[end : end + 6]
            )
            service = catalogue.service_named(words)
            person = catalogue.person_named(text[start:end]) or first_names.get(words)
            if person and not (service or words in teams or words in COMMON_WORDS):
                yield NameMatch("person", person, start, end)
            elif words in teams and (as_team or not service):
                yield NameMatch("team", teams[words], start, end)
            elif words in flags and not service:
                yield NameMatch("flag", flags[words], start, end)
            elif service := service or _inflected(words, catalogue):
                yield NameMatch("service", service, start, end)
            else:
                continue
            at += length - 1
            break
        at += 1


def _inflected(words: str, catalogue: Catalogue) -> str | None:
    """Match "payments" to payment, or "cart service" to cartservice, but never a near miss."""
    if words in COMMON_WORDS:
        return None
    bare = _SUFFIX.sub("", words) if words.endswith("-service") else words
    forms = [words.removesuffix("s"), words.replace("-", ""), f"{bare}service", f"{bare}-service"]
    found = {catalogue.service_named(form) for form in [*forms, bare] if len(form) > 2} - {None}
    return found.pop() if len(found) == 1 else None


def _matching(outline: str) -> Intent | None:
    for kind, pattern in _patterns():
        if found := pattern.search(outline):
            slots = [*found.groups(), *_ALSO.findall(outline)]
            slots += [] if PLACEHOLDER in outline else _WHOSE.findall(outline)
            return Intent(kind, tuple(word for word in slots if word and _could_be_a_name(word)))
    return None


def _correct_spelling(word: str) -> str:
    if word in COMMON_WORDS or not 3 < len(word) < 15:
        return word
    swapped = [keyword for keyword in _KEYWORDS.split() if sorted(keyword) == sorted(word)]
    return (swapped or get_close_matches(word, _KEYWORDS.split(), 1, 0.85) or [word])[0]


def _could_be_a_name(word: str) -> bool:
    return word not in COMMON_WORDS and word != PLACEHOLDER and not word[0].isdigit()


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    """Compile the wordings, each from the start of a word, so that "down" does not hold "own"."""
    path = Path(__file__).with_name("wordings.yaml")
    wordings = validate(_Wordings, parse_yaml(read_text(path), str(path)), str(path))
    parts = {"NAME": _NAME} | {name: f"(?:{words})" for name, words in wordings.lists.items()}
    return [
        (kind, re.compile(rf"(?<!\S)(?:{re.sub('[A-Z]{4,}', lambda m: parts[m[0]], pattern)})"))
        for kind, patterns in [*wordings.intents.items(), *wordings.cues.items()]
        for pattern in patterns
    ]


def _day_in(text: str, now: datetime) -> datetime | None:
    if "tomorrow" in text or "yesterday" in text:
        return now + timedelta(days=1 if "tomorrow" in text else -1)
    if "tonight" in text or "last night" in text:
        return now.replace(hour=23, minute=0) - timedelta(days="last night" in text)
    for number, name in enumerate(WEEKDAYS):
        if name in text.replace("weekend", "saturday"):
            ahead = (number - now.weekday()) % 7
            return now + timedelta(days=ahead - 7 * bool(re.search(r"\b(?:last|was)\b", text)))
    return None


def _length(amount: str | None, unit: str) -> timedelta:
    number = int(amount) if amount and amount.isdigit() else _AMOUNTS.get(amount or "a", 1)
    return timedelta(hours=number * _UNITS["mo" if unit.startswith("mo") else unit[0]])
