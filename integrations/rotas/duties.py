"""A rota's duties, and matching them to people. That gives authority, so it never guesses."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graph.records.base import Record
from graph.records.people import Person, TimeSpan
from integrations.rotas import wording

_LONGEST_NAME = 8
_NOT_WORKING = {"OOF": "out of office", "TENTATIVE": "tentative"}


class RotaUnreadable(Exception):
    """A rota could not be read. The message is shown: it says what to do, and holds no secret."""


class Attendee(Record):
    email: str = ""
    name: str = ""
    organiser: bool = False
    absent: bool = False
    """They declined, passed it on, or said only perhaps."""


class Assignee(Record):
    summary: str = ""
    attendees: tuple[Attendee, ...] = ()
    showing: str = ""
    """How the calendar marks the time: BUSY, FREE, TENTATIVE or OOF."""
    is_shift: bool = False
    """Its source holds nothing but shifts, as a calendar may not."""


class Duty(Record):
    who: Assignee
    span: TimeSpan
    layer: int = 0
    """While it lasts, it replaces the duties of lower layers."""


class Match(NamedTuple):
    people: frozenset[str] = frozenset()
    unclear: tuple[str, ...] = ()
    """What is wrong with each name that counts for nobody."""
    ignored: tuple[str, ...] = ()
    """Why the event is plainly no shift. Unlike an unclear one, it leaves its level known."""


def uppermost(duties: Sequence[Duty]) -> Iterator[Duty]:
    """Cut out of each duty the times at which a higher layer replaces it."""
    lowest = min((duty.layer for duty in duties), default=0)
    upper = sorted(
        (duty.span.start, duty.span.end, duty.layer)
        for duty in duties
        if duty.layer > lowest and duty.span.start and duty.span.end
    )
    for duty in duties:
        start, end = duty.span.start, duty.span.end
        if not (upper and start and end):
            yield duty
            continue
        above = ((a, b) for a, b, layer in upper if layer > duty.layer and a < end)
        for begins, ends in (*above, (end, end)):
            if start < begins:
                span = duty.span.model_copy(update={"start": start, "end": begins})
                yield duty.model_copy(update={"span": span})
            start = max(start, ends)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return " ".join(text.replace(",", ", ").split()).removeprefix("@")


def _turned(name: str) -> list[str]:
    """Spell a name in the other order: "Ann van Dyke" as "van Dyke, Ann", and the reverse."""
    last, comma, first = _plain(name).partition(", ")
    if comma:
        return [f"{first} {last}"]
    words = last.split()
    return [f"{' '.join(words[cut:])}, {' '.join(words[:cut])}" for cut in range(1, len(words))]


def _words_of(name: str) -> list[str]:
    return [_plain(name), *re.split(r"[\s/_-]+", _plain(name))]


def _together(matches: Iterable[Match]) -> Match:
    found = list(matches)
    people = frozenset(person for match in found for person in match.people)
    return Match(people, tuple(why for match in found for why in match.unclear))


class _Summary(NamedTuple):
    text: str
    """Case-folded, with one character in place of each known name."""
    names: Mapping[str, Match]
    marked: frozenset[str]
    """The names that were written with an `@`."""

    def named_in(self, text: str) -> Match:
        return _together(self.names[one] for one in text if one in self.names)


class Directory:
    def __init__(self, people: Iterable[Person], subjects: Iterable[str] = ()) -> None:
        """Index the people. `subjects` are the teams and services that a summary may mention."""
        self._known: defaultdict[str, set[str]] = defaultdict(set)
        self._with_email: set[str] = set()
        self._subjects = {word for name in subjects for word in _words_of(name)}
        turned: list[tuple[str, str]] = []
        for person in people:
            for name in filter(None, (person.id, person.name, person.email)):
                self._known[_plain(name)].add(person.id)
            turned += [(name, person.id) for name in _turned(person.name or "")]
            if person.email:
                self._with_email.add(person.id)
        for name, one in turned:
            # "Lee, Ann" may also be a list of two people, and then it counts for nobody.
            listed = [self._known.get(part, set()) for part in name.split(", ")]
            self._known[name] |= {one}.union(*listed) if all(listed) else {one}

    def find(self, who: Assignee, team: str) -> Match:
        """Find whom an event puts on call. Every kind of rota gives authority through this."""
        summary = self._read(who.summary)
        aside = summary.named_in("".join(wording.ASIDE.findall(summary.text))).people
        text = wording.SHIFT_PHRASE.sub("shift", wording.ASIDE.sub("", summary.text))
        if who.showing in _NOT_WORKING:
            return Match(ignored=(f"it is marked {_NOT_WORKING[who.showing]}",))
        if word := wording.CALLED_OFF.search(summary.text) or wording.NO_SHIFT.search(text):
            why = (f'it says "{word[0]}", so it puts nobody on call',)
            doubtful = word.re is wording.NO_SHIFT and wording.ON_CALL.search(text)
            return Match(unclear=why) if doubtful else Match(ignored=why)
        prefix = wording.PREFIX.match(text)
        if who.showing == "FREE" and prefix and self._strange(prefix[0], team):
            # What a cancelled Outlook meeting looks like in any language.
            return Match(unclear=("it is marked free, after words that may mean cancelled",))
        found = self._staff(who, summary._replace(text=text), team)
        barred = dict.fromkeys(aside, "is named as not on call")
        for one in who.attendees:
            if one.absent:
                barred |= dict.fromkeys(self._attendee(one).people, "has not accepted it")
        if found.people and found.people <= barred.keys():
            return Match(unclear=tuple(f"{one} {barred[one]}" for one in sorted(found.people)))
        return found._replace(people=found.people.difference(barred))

    def _staff(self, who: Assignee, summary: _Summary, team: str) -> Match:
        """Find a shift's people: by its guests, then its summary, then its organiser."""
        written = self._written(summary, team)
        # Calendars add whoever made an event to its guests.
        guests = [one for one in who.attendees if not one.organiser]
        hosts = _together(self._attendee(one) for one in who.attendees if one.organiser)
        invited = _together(self._attendee(one) for one in guests if not one.absent)
        if invited.people:
            if not who.is_shift and (word := self._not_of_a_shift(summary.text, guests, team)):
                return Match(unclear=(f'"{word}" is not understood; write "on call" in a shift',))
            return Match(invited.people | (hosts.people & written.people), invited.unclear)
        # A guest with an unknown address may be the one whom the summary names.
        namesakes = {
            person
            for one in guests
            if not self._attendee(one).people
            for person in self._with_email & written.people
            if wording.FEED.match(summary.text) or person in self._known.get(_plain(one.name), ())
        }
        if people := written.people - namesakes:
            return Match(people, written.unclear + (invited.unclear if namesakes else ()))
        plainly_a_shift = wording.ON_CALL.search(summary.text) or not self._strange(
            summary.text, team
        )
        if hosts.people and not guests and not written.unclear and plainly_a_shift:
            return hosts
        return Match(unclear=invited.unclear or written.unclear or ("it names nobody known",))

    def _not_of_a_shift(self, text: str, guests: Sequence[Attendee], team: str) -> str | None:
        """Return a word by which an event with guests may be anything else, such as a workshop."""
        if wording.SHIFT_WORD.search(text):
            return None
        own = {w for one in guests for w in (*_words_of(one.name), _plain(one.email).split("@")[0])}
        return next((word for word in self._strange(text, team) if word not in own), None)

    def _attendee(self, one: Attendee) -> Match:
        if found := self._named(one.email):
            return found
        found = self._named(one.name)
        if found and "@" in one.email and found.people & self._with_email:
            return Match(unclear=(f"{one.email} is not the email that {one.name} has here",))
        return found or Match(unclear=(f"{one.email or one.name} is not among the people",))

    def _named(self, name: str) -> Match | None:
        found = self._known.get(_plain(name), ())
        if len(found) > 1:
            return Match(unclear=(f"{name.strip()} could be {' or '.join(sorted(found))}",))
        return Match(frozenset(found)) if found else None

    def _read(self, summary: str) -> _Summary:
        """Take the names out, so that Billie Holiday is not on holiday."""
        if whole := self._named(summary):
            return _Summary(chr(wording.FIRST_NAME), {chr(wording.FIRST_NAME): whole}, frozenset())
        text = unicodedata.normalize("NFKC", summary[:1000]).casefold()
        text = re.sub(wording.NAME, "", text)
        tokens = list(wording.TOKEN.finditer(text))
        names: dict[str, Match] = {}
        marked, kept, done = set(), "", 0
        for index, first in enumerate(tokens):
            for last in reversed(tokens[index : index + _LONGEST_NAME]):
                name = text[first.start() : last.end()]
                if first.start() >= done and (found := self._named(name.rstrip(".!"))):
                    names[key := chr(wording.FIRST_NAME + len(names))] = found
                    if "@" in name:
                        marked.add(key)
                    kept, done = kept + text[done : first.start()] + key, last.end()
        # Opsgenie joins a schedule's words with underscores. An address keeps its own.
        text = wording.TOKEN.sub(
            lambda word: word[0] if "@" in word[0] else word[0].replace("_", " "),
            kept + text[done:],
        )
        return _Summary(text, names, frozenset(marked))

    def _strange(self, text: str, team: str) -> list[str]:
        """List the words that are no person, role, team or service."""
        own = _words_of(team)

        def is_known(word: str) -> bool:
            return bool(wording.ROLE.fullmatch(word)) or word in self._subjects or word in own

        return [
            word
            for part in wording.PARTS.split(text)
            for word in part.split()
            if "@" not in word and not is_known(word)
            # A hyphen beside a person's name makes another name: Ann-Zoë is neither of them.
            if re.search(wording.NAME, word) or not all(map(is_known, word.split("-")))
        ]

    def _written(self, summary: _Summary, team: str) -> Match:
        """Find a bare name only among words such as "on call": "Ann Lee" is not `ann`."""
        text = summary.text
        if feed := wording.FEED.match(text):
            schedule = text[feed.end() :]
            text = feed[0] if self._strange(schedule, team) else text
        unknown = [word for word in wording.TOKEN.findall(text) if "@" in word.rstrip("@")]
        strangers = Match(unclear=tuple(f"{word} is not among the people" for word in unknown))
        marked = summary.named_in("".join(one for one in text if one in summary.marked))
        bare = summary.named_in("".join(one for one in text if one not in summary.marked))
        if strange := self._strange(text, team):
            beside = wording.PARTS.split(text)
            alone = any(part.strip() in summary.names.keys() - summary.marked for part in beside)
            why = f'"{strange[0]}" is not understood; write @ before the name if this is a shift'
            bare = Match(unclear=(why,) if alone else ())
        elif any(not word.startswith("@") for word in unknown):  # A namesake's address.
            bare = bare._replace(people=bare.people - self._with_email)
        return _together((marked, bare, strangers))
