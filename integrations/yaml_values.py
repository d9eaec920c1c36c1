"""YAML as plain values that remember their lines. Read files through `integrations.files`.

Values are built straight from the parser's events, so no tag can construct an object, and the
limits apply before anything deep or large exists.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

import yaml

from graph.records.base import BadInput
from graph.records.text import clean, redact, shorten

MAX_DEPTH = 100
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_FREE_EXPANSION = 1_000_000
_EXPANSION_PER_CHARACTER = 100
_VALUE_WEIGHT = 10
_STANDARD = "tag:yaml.org,2002:"
_AS_TEXT = {"!", *(_STANDARD + name for name in ("str", "binary", "timestamp"))}
_AS_WRITTEN = {_STANDARD + name for name in ("int", "float", "bool", "null", "map", "seq", "merge")}
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_FRACTION = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]{1,2})?")


class Lined(dict[str, object]):
    """A mapping that knows the line of each key."""

    lines: dict[str, int]


class LinedList(list[object]):
    """A list that knows the line of each item."""

    lines: list[int]


class Written(float):
    """A number that keeps its spelling, because version `1.10` is not version `1.1`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Tagged:
    """A value under one of the tags that the caller allowed, such as Compose's `!reset`."""

    tag: str
    value: object


def documents(text: str, where: str, tags: Collection[str]) -> list[object]:
    text = clean(text).removeprefix("\ufeff")
    try:
        try:
            return _Builder(text, where, tags, getattr(yaml, "CSafeLoader", yaml.SafeLoader)).all()
        except yaml.MarkedYAMLError as error:
            # libyaml refuses the surrogate escapes that JSON writers produce.
            if "Unicode character escape" not in str(error.problem):
                raise
            return _Builder(text, where, tags, yaml.SafeLoader).all()
    except yaml.MarkedYAMLError as error:
        # PyYAML's own rendering quotes the line, and its pure parser quotes characters from it.
        cause = re.sub(r",? but (?:found|got) .*", "", str(error.problem))
        if error.context and error.context_mark:
            cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        mark = error.problem_mark
        if mark and text[mark.index : mark.index + 1] == "\t":
            cause = "a tab is used to indent; use spaces"
        elif "nesting depth" in cause:
            cause = _TOO_DEEP
        elif mark and text.startswith("```", mark.index):
            cause = "remove the Markdown fence (```)"
        elif (odd := text.find(":\xa0")) >= 0:
            line = text.count("\n", 0, odd) + 1
            cause += f"; line {line} has a no-break space after a colon: retype it"
        raise BadInput(f"{_place(where, mark)}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(max(int(error.character), 0))), 0)) + 1
        raise BadInput(f"{where}, line {line}: a control character; is this a text file?") from None
    except (ValueError, OverflowError):
        raise BadInput(f"{where}: not valid YAML: an escape names no character") from None


def _place(where: str, mark: Any) -> str:
    return f"{where}, line {mark.line + 1}, column {mark.column + 1}" if mark else where


class _Builder:
    def __init__(self, text: str, where: str, tags: Collection[str], loader: Any) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self._where = where
        self._tags = tags
        self._anchors: dict[str, tuple[object, int, int]] = {}
        self._size = 0
        self._most = _VALUE_WEIGHT * _FREE_EXPANSION + _EXPANSION_PER_CHARACTER * len(text)
        self._deepest = 0

    def all(self) -> list[object]:
        found = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                found.append(self._value(next(self._events), 0))
        return [document for document in found if document is not None]

    def _refuse(self, event: Any, cause: str) -> BadInput:
        return BadInput(f"{_place(self._where, event.start_mark)}: {cause}")

    def _value(self, event: Any, depth: int) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        size, deepest = self._size, self._deepest
        self._size += _VALUE_WEIGHT
        self._deepest = depth
        value: object
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event)
        elif depth >= MAX_DEPTH:
            raise self._refuse(event, _TOO_DEEP)
        else:
            self._deepest = depth + 1
            build = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._list
            value = build(depth + 1)
        if event.tag in self._tags:
            value = Tagged(event.tag, value)
        elif event.tag and event.tag not in _AS_TEXT and event.tag not in _AS_WRITTEN:
            raise self._refuse(event, "unknown YAML tag; quote a value that starts with !")
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self._anchors:
            raise self._refuse(
                event, "this alias has no finished anchor above; quote a value that starts with *"
            )
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._deepest = max(self._deepest, depth + height)
        if self._size > self._most:
            raise self._refuse(event, "aliases expand to far more than the file holds")
        if depth + height > MAX_DEPTH:
            raise self._refuse(event, _TOO_DEEP)
        return value

    def _list(self, depth: int) -> LinedList:
        items = LinedList()
        items.lines = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines.append(event.start_mark.line + 1)
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> Lined:
        mapping = Lined()
        mapping.lines = {}
        merged: list[Lined] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            written = self._value(event, depth)
            if isinstance(written, dict | list | Tagged):
                raise self._refuse(event, "a key must be text; is this a template?")
            key = _text(event.value) if isinstance(event, yaml.ScalarEvent) else str(written)
            value = self._value(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, Lined):
                        raise self._refuse(event, "<< takes a mapping or a list of mappings")
                    merged.append(other)
            elif key in mapping:
                shown, first = shorten(redact(key), 60), mapping.lines[key]
                raise self._refuse(event, f"duplicate key {shown!r} (first on line {first})")
            else:
                mapping[key] = value
                mapping.lines[key] = event.start_mark.line + 1
        for other in merged:
            for key, value in other.items():
                if key not in mapping:
                    mapping[key] = value
                    mapping.lines[key] = other.lines[key]
        return mapping


def _text(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text
    return clean(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _scalar(event: Any) -> object:
    text: str = event.value
    if event.tag in _AS_TEXT or (event.style and event.tag not in _AS_WRITTEN):
        return _text(text)
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return Written(text) if len(text) < 100 and _FRACTION.fullmatch(text) else _text(text)
