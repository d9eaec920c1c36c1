"""Reads "it is risk" and "payments calls risk", and nothing that is less sure than those."""

import re
from collections.abc import Callable
from typing import NamedTuple

_LONGEST = 200
_OPENER = (
    r"(?:(?:ok|okay|so|yes|yep|fyi|btw|update|confirmed|found it|got it|turns out|note that)"
    r"[\s,:.!—\u2013-]+){0,3}"
)
_NAME = r"(?:the )?[`*]?(?P<{}>\w(?:[\w./ -]*?\w)??)[`*]?(?: service)?"
_SERVICE, _CALLER = _NAME.format("service"), _NAME.format("caller")
_SURELY = r"(?:(?:definitely|actually|really|also) )?"
_CAUSE = r"(?:root cause|cause|culprit)"
_FORMS = [
    re.compile(rf"(?i){_OPENER}{form}(?:\.|!+)?")
    for form in (
        rf"(?:it is|it['\u2019]?s|(?:the )?{_CAUSE}(?: is|:)) {_SURELY}{_SERVICE}",
        rf"{_SERVICE} is {_SURELY}the {_CAUSE}",
        rf"{_CALLER} {_SURELY}(?:calls|depends on) {_SERVICE}",
    )
]


class Statement(NamedTuple):
    """That `service` is the cause or, with a `caller`, that the caller depends on it."""

    service: str
    caller: str | None = None


def read_statement(text: str, named: Callable[[str], str | None]) -> Statement | None:
    """Return what the whole text states, if `named` knows each service in it.

    Any further word fails the match, so a question, a guess, a denial or a quotation is never one.
    """
    if len(text) > _LONGEST:
        return None
    for form in _FORMS:
        if found := form.fullmatch(" ".join(text.split())):
            names = {part: named(word) for part, word in found.groupdict().items()}
            if (service := names["service"]) and all(names.values()):
                return Statement(service, names.get("caller"))
    return None
