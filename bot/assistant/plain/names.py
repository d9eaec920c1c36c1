"""Finding the services, flags, teams and incidents that a question names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from graph.records.catalogue import Catalogue, spelling

PLACEHOLDER = "§"
"""Stands for a known service or flag in a question's outline."""

_TOKEN = re.compile(r"\w+(?:[-./:]\w+)*")
_INCIDENT = re.compile(r"(?i)\b(?:inc(?:ident)?[- ]?#?)(\d{1,9})\b")
_SUFFIX = re.compile(r"-?(?:service|svc|api|app)$")
_LONGEST_NAME = 4

# Words that are never a name, so that "who owns the thing?" asks for one, and names no "thing".
ORDINARY = frozenset(
    """a about after again ago all an and any anybody anyone anything are around as at be been
    before behind being best between both broke broken but by called can change changed changes
    could current currently day days deploy deployed deploys did do does doing down else ever every
    everyone everything exactly for friday from get go goes going got had has have hello help here
    hey hi hour hours how i if in incident incidents into is it its just last lately like me minute
    minutes monday month more morning most my named new next night no not now of off ok okay on one
    ones or other our ours out outage over past please problem prod production recent recently
    right same saturday see service services should show so some someone something still stuff
    sunday system team teams tell thanks that the their them then there these they thing things
    this those thursday time to today tomorrow tonight too tuesday up us very want was we wednesday
    week weekend were what when where which who whom whose why will with would wrong yesterday yet
    you your""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Named:
    kind: Literal["service", "flag", "team"]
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

    def outermost(self, catalogue: Catalogue) -> str | None:
        """Of several services in a report, this is where the reporter met the trouble."""
        below = {name: catalogue.topology.below(name) for name in self.services[:10]}
        return max(below, key=lambda name: sum(o in below[name] for o in below), default=None)


def find_names(text: str, catalogue: Catalogue) -> Names:
    found = list(_scan(text, catalogue))
    things = [one for one in found if one.kind != "team"]
    for one in reversed(found):
        stand_in = "that team" if one.kind == "team" else PLACEHOLDER
        text = f"{text[: one.start]} {stand_in} {text[one.end :]}"
    incident = _INCIDENT.search(text)
    return Names(
        things=tuple(things),
        team=next((one.name for one in found if one.kind == "team"), None),
        incident=f"INC-{int(incident[1])}" if incident else None,
        outline=_outline(_INCIDENT.sub("this incident", text)),
    )


def _outline(text: str) -> str:
    text = text.casefold().replace("’", "'").replace("->", " to ").replace("→", " to ")
    text = re.sub(r"\b(who|what|how|where|there|it|that)'?s\b(?<!its)", r"\1 is", text)
    text = re.sub(r"\bon[- ]?call\b", "oncall", re.sub(r"'s\b", "", text).replace("n't", " not"))
    text = " ".join(re.findall(rf"{PLACEHOLDER}|{_TOKEN.pattern}", text))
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
