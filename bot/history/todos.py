"""The to-dos in what people said, with the owners and the dates that they gave."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from dateutil import parser
from dateutil.relativedelta import FR, MO, relativedelta

from bot.tenant import Tenant
from graph.queries import postmortems
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.memory import Todo
from graph.records.remarks import Remark
from graph.text import shorten

LONGEST_TODO = 300
_MARKER = re.compile(
    r"(?:^[\s•*_>`-]*(?i:todo)\b"
    r"|(?<!\ba )(?<!\bno )(?<!\bthe )(?<!\bany )(?<![\w/-])TODO\b(?!\.\w|\?)"
    r"|(?<![\w/-])(?i:(?:to[- ]?do|action item|follow[- ]?up)s?)(?=[*_`]*[:(]))"
    r"[*_`]*[\s:,-]*[*_`]*"
)
_BULLET = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s+")
_WEEKDAY = r"(?:mon|tues?|wed|thu(?:rs?)?|fri|sat|sun|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATED = rf"\d{{4}}-\d\d-\d\d|(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})(?:,? 20\d\d)?"
_RELATIVE = {
    r"today|tonight|eod|end of (?:the )?day": relativedelta(),
    r"tomorrow": relativedelta(days=1),
    r"eow|this week|end of (?:the |this )?week": relativedelta(weekday=FR),
    r"(?:end of )?next week": relativedelta(days=1, weekday=MO),
    r"eom|end of (?:the |this )?month": relativedelta(day=31),
}
_DEADLINE = re.compile(
    rf"(?i)[\s,(]*\b(?:(?:due:?(?: by| on)?|by|before) (?:the )?(?:eod )?"
    rf"(?:(?:{_WEEKDAY},? )?(?P<dated>{_DATED})|(?P<next>next |this )?(?P<weekday>{_WEEKDAY})"
    rf"|(?P<relative>{'|'.join(_RELATIVE)})|in (?P<number>\d{{1,3}}) (?P<unit>day|week)s?)"
    r"|(?P<bare>tomorrow|this week|next week)(?=\W*$))(?![\w'\u2019-])\)?"
)
_OWN = re.compile(r"(?i)^(?:i['\u2019]ll|i will|i need to|(?:for )?@?me\b[:,]?(?: to)?|\(me\):?) ")


def take_deadline(text: str, today: date) -> tuple[date | None, str]:
    """Split a deadline, such as "by Friday", from the other words.

    Raises ValueError for a date that the calendar does not have.
    """
    if not (matches := list(_DEADLINE.finditer(text))):
        return None, text
    found, midnight = matches[-1], datetime.combine(today, time())
    if found["dated"]:
        due = parser.parse(found["dated"], default=midnight).date()
        if due < today and not re.search(r"\d{4}", found["dated"]):
            due += relativedelta(years=1)
    elif found["weekday"]:
        later = (found["next"] or "").lower() == "next "
        start = midnight + timedelta(days=7 - today.weekday()) if later else midnight
        due = parser.parse(found["weekday"][:3], default=start).date()
    elif found["number"]:
        due = today + timedelta(**{f"{found['unit'].lower()}s": int(found["number"])})
    else:
        said = (found["relative"] or found["bare"]).lower()
        due = today + next(step for words, step in _RELATIVE.items() if re.fullmatch(words, said))
        due += relativedelta(weekday=FR) if "next" in said else relativedelta()
    return due, (text[: found.start()] + text[found.end() :]).strip(" ,")


def local_date(tenant: Tenant, at: datetime) -> date:
    """Return the day of an instant in the company's time zone, which is the digest's."""
    return at.astimezone(ZoneInfo(tenant.settings.digest.timezone)).date()


async def proposed_todos(tenant: Tenant, incident: str, remarks: Sequence[Remark]) -> list[Todo]:
    """Return the to-dos in these remarks that nobody has accepted or dropped."""
    catalogue = await tenant.catalogue()
    decided = await postmortems.decided_todos(tenant.store, incident)
    return [
        todo
        for remark in remarks
        for todo in todos_in(remark, catalogue, local_date(tenant, remark.at))
        if todo.key not in decided
    ]


def todos_in(remark: Remark, catalogue: Catalogue, today: date) -> Iterator[Todo]:
    for number, words in enumerate(split_todos(remark.text)[1]):
        due = None
        with suppress(ValueError):  # The date then stays in the text, for a person to mend.
            due, words = take_deadline(words, today)
        owner, words = _take_owner(words, remark, catalogue)
        if words := words.strip(" .,;:-"):
            key, text = f"t{digest(remark.id, number)[:5]}", shorten(words, LONGEST_TODO)
            yield Todo(key=key, text=text, owner=owner, due=due, remark=remark)


def split_todos(text: str) -> tuple[str, list[str]]:
    """Split a message into what else it says, and the words of each to-do.

    A to-do ends with its line. A marker alone on a line takes the list below it. Code has none.
    """
    rest, todos, listing, in_code = [], list[str](), False, False
    for line in text.splitlines():
        quoted = in_code or "```" in line
        in_code ^= line.count("```") % 2 == 1
        before, *marked = [line] if quoted else _MARKER.split(line)
        if not marked and listing and (bullet := _BULLET.match(line)):
            todos.append(line[bullet.end() :])
            continue
        listing = bool(marked) and not marked[-1].strip()
        rest.append(before)
        todos += marked
    return "\n".join(rest).strip(), [" ".join(one.split()) for one in todos if one.strip()]


def _take_owner(words: str, remark: Remark, catalogue: Catalogue) -> tuple[str | None, str]:
    """Split off whom a to-do begins or ends with. Someone named within it is not its owner."""
    if own := _OWN.match(words):
        return (remark.person, words[own.end() :]) if remark.person else (None, words)
    for person in sorted(remark.mentions, key=lambda one: -len(catalogue.name_of(one))):
        name = re.escape(f"@{catalogue.name_of(person)}")
        first = rf"^(?:for )?\(?{name}\b\)?[\s:,-]*(?:(?:to|will|should|please) )?"
        if found := re.search(first, words):
            return person, words[found.end() :]
        last = re.search(rf"[\s,(-]*(?:owner:? )?{name}[\s.)]*$", words)
        if last and not re.search(r"(?i)\b(?:with|to|from|ask|tell|cc)$", words[: last.start()]):
            return person, words[: last.start()]
    labelled = re.match(r"(?:for )?\(?(@?[\w. -]{1,40}?)(?:\):?|:| to| will) ", words)
    if labelled and (named := catalogue.person_named(labelled[1])):
        return named, words[labelled.end() :]
    return None, words
