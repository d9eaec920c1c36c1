"""Parses input: bytes to text, JSON and YAML to values, and values to records.

Everything here raises `BadInput`, which names the place and the cause and never quotes a value.
"""

import json
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, Self, get_args

import webencodings  # type: ignore[import-untyped]
import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from graph.records.base import BadInput
from graph.text import REDACTED, clean, format_list, names_a_secret, redact, shorten

MAX_FILE_BYTES = 50 * 1024 * 1024
MAX_DEPTH = 100
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_NO_ANCHOR = "this alias has no finished anchor above; quote a value that starts with *"
_FREE_EXPANSION = 1_000_000
_EXPANSION_PER_CHARACTER = 100
_VALUE_WEIGHT = 10
_MOST_FAULTS = 5
_STANDARD = "tag:yaml.org,2002:"
_AS_TEXT = {_STANDARD + name for name in ("str", "binary", "timestamp")}
_AS_WRITTEN = {_STANDARD + name for name in ("int", "float", "bool", "null", "map", "seq", "merge")}
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_FRACTION = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]{1,2})?")
_UNSTORABLE_ESCAPE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")
_EXPECTED = {
    **dict.fromkeys(("model_type", "dict_type", "model_attributes_type"), "keys and values"),
    **dict.fromkeys(("tuple_type", "list_type", "set_type", "frozen_set_type"), "a list"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    "string_type": "text",
}

type _Location = Sequence[int | str]


class LinedMapping(dict[str, object]):
    """A mapping that knows the line of each key."""

    lines: dict[str, int]


class LinedList(list[object]):
    """A list that knows the line of each item."""

    lines: list[int]


class WrittenNumber(float):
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


class NotText(BadInput):
    """Bytes in an encoding that is not read. `legible` is their ASCII, to tell what they are."""

    def __init__(self, message: str, data: bytes) -> None:
        super().__init__(message)
        self.legible = data.replace(b"\0", b"").decode("ascii", "ignore")


def read_text(path: Path) -> str:
    try:
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadInput(f"{path}: not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError:
        raise BadInput(f"{clean(str(path))}: not a possible file name") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path}: larger than the limit of 50 MB; split it into several files")
    return decode(data, str(path))


def decode(data: bytes, where: str) -> str:
    """Decode UTF-8, or UTF-16 that has a byte order mark, and turn line ends into LF."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        cause = f"not valid {error.encoding.upper()}; save it as UTF-8"
        raise NotText(f"{where}, line {line}: {cause}", data) from None
    if "\0" in text[:4]:  # UTF-32, and UTF-16 with no mark, would pass as text full of holes.
        raise NotText(f"{where}, line 1: holds zero bytes; save it as UTF-8", data)
    return clean(text).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, where: str) -> object:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            key = next(key for key, _ in pairs if mapping.pop(key, pairs) is pairs)
            raise BadInput(f"{where}: duplicate key {_shown(key)!r}")
        return mapping

    too_deep = BadInput(f"{where}: {_TOO_DEEP}")
    try:
        value = json.loads(clean(text).removeprefix("\ufeff"), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at") if text.strip() else "it is empty"
        if error.doc.startswith("```", error.pos):
            cause = "remove the code fence (```) around it"
        elif error.doc.startswith(("//", "/*", "#"), error.pos):
            cause = "remove the comment, since JSON has none"
        place = f"{where}, line {error.lineno}, column {error.colno}"
        raise BadInput(f"{place}: not valid JSON: {cause}") from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise BadInput(f"{where}: not valid JSON: a number has too many digits") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) is dict or type(inner) is list
        ]
    if level:
        raise too_deep
    return _cleaned(value) if _UNSTORABLE_ESCAPE.search(text) else value


def parse_yaml(text: str, where: str, tags: Collection[str] = ()) -> object:
    """Parse a file's one YAML document, or return None if it is empty.

    Keys, `on`, `no`, `007` and timestamps stay text. A value under one of `tags` is a `Tagged`.
    """
    found = parse_yaml_documents(text, where, tags)
    if len(found) > 1:
        raise BadInput(f"{where}: holds {len(found)} YAML documents (split by ---); expected one")
    return found[0] if found else None


def parse_yaml_documents(
    text: str, where: str, tags: Collection[str] = (), *, repeats: bool = False
) -> list[object]:
    """Parse every YAML document that is not empty. With `repeats`, a key's last value wins."""
    text = clean(text).removeprefix("\ufeff")
    builder = _ValueBuilder(where, tags, len(text), repeats)
    try:
        values = [builder.build(node) for node in _compose(text)]
    except yaml.MarkedYAMLError as error:
        place, cause = _place(where, error.problem_mark), _syntax_cause(error, text)
        raise BadInput(f"{place}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(max(int(error.character), 0))), 0)) + 1
        raise BadInput(f"{where}, line {line}: a control character; is this a text file?") from None
    except RecursionError:
        raise BadInput(f"{where}: {_TOO_DEEP}") from None
    except (ValueError, OverflowError):
        raise BadInput(f"{where}: not valid YAML: an escape names no character") from None
    return [value for value in values if value is not None]


def as_text(value: object) -> str:
    """Return a scalar as it was written."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def validate[M: BaseModel](model: type[M], data: object, where: str) -> M:
    """Build a record. An unquoted number is taken as written wherever text is wanted."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.errors(include_url=False)
    unquoted = [
        _follow(data, fault["loc"])[0]
        for fault in faults
        if fault["type"] == "string_type" and isinstance(fault["input"], int | float)
    ]
    if unquoted:
        try:
            return model.model_validate(_with_text(data, unquoted))
        except ValidationError as error:
            faults = error.errors(include_url=False)
    # A misspelt key is also a missing one, and the misspelling is the more useful to hear of.
    faults.sort(key=lambda fault: fault["type"] != "extra_forbidden")
    lines = [_describe(model, data, where, fault) for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        lines.append(f"and {len(faults) - _MOST_FAULTS:,} more")
    raise BadInput("\n".join(dict.fromkeys(lines)))


def place_of(data: object, location: _Location, where: str) -> str:
    """Name the place of a parsed value, such as `teams.yaml, line 7: teams[0].name`."""
    line = _follow(data, location)[1]
    steps = "".join(f"[{s}]" if isinstance(s, int) else f".{_shown(s)}" for s in location)
    return where + (f", line {line}" if line else "") + (f": {steps.lstrip('.')}" if steps else "")


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Word the error for a key that is not one of `known`."""
    keys = sorted(known)
    if near := get_close_matches(key[:100].lower(), keys, n=1):
        return f"unknown key; did you mean {near[0]!r}?"
    return f"unknown key; expected {format_list(keys, 20, 'or')}" if keys else "unknown key"


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """libyaml's composer, which here leaves a node's tag empty unless one was written."""

    def resolve(self, *_: object) -> str:
        return ""


class _LenientLoader(yaml.BaseLoader):
    """The slow composer, for an anchor that is used again and for JSON's surrogate escapes."""

    resolve: Any = _Loader.resolve

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


def _compose(text: str) -> Iterator[yaml.Node]:
    done = 0
    try:
        for node in yaml.compose_all(text, _Loader):
            yield node
            done += 1
    except yaml.MarkedYAMLError as error:
        if not re.search("Unicode character escape|second occurrence", str(error.problem)):
            raise
        yield from islice(yaml.compose_all(text, _LenientLoader), done, None)


class _ValueBuilder:
    """Turns YAML nodes into plain values, within the limits. No tag can construct an object."""

    def __init__(self, where: str, tags: Collection[str], characters: int, repeats: bool) -> None:
        self._where, self._tags, self._repeats = where, tags, repeats
        self._allowance = _VALUE_WEIGHT * _FREE_EXPANSION + _EXPANSION_PER_CHARACTER * characters
        self._built: dict[tuple[yaml.Node, int], tuple[object, int]] = {}

    def build(self, node: yaml.Node, inside: tuple[yaml.Node, ...] = ()) -> object:
        """Return a node's value. An alias shares its anchor's value, but counts at full size."""
        if (node, len(inside)) in self._built:
            value, size = self._built[node, len(inside)]
            self._allowance -= size
        else:
            before = self._allowance
            self._allowance -= _VALUE_WEIGHT + len(node.value)
            value = self._value(node, inside)
            if not isinstance(node, yaml.ScalarNode):
                self._built[node, len(inside)] = value, before - self._allowance
        if self._allowance < 0:
            raise self._refuse(node, "aliases expand to far more than the file holds")
        return value

    def _value(self, node: yaml.Node, inside: tuple[yaml.Node, ...]) -> object:
        value: object
        if isinstance(node, yaml.ScalarNode):
            value = _scalar(node)
        elif node in inside:
            raise self._refuse(node, _NO_ANCHOR)
        elif len(inside) >= MAX_DEPTH:
            raise self._refuse(node, _TOO_DEEP)
        elif isinstance(node, yaml.MappingNode):
            value = self._mapping(node, (*inside, node))
        else:
            value = LinedList(self.build(item, (*inside, node)) for item in node.value)
            value.lines = [item.start_mark.line + 1 for item in node.value]
        if node.tag in self._tags:
            return Tagged(node.tag, value)
        if node.tag and node.tag not in _AS_TEXT and node.tag not in _AS_WRITTEN:
            raise self._refuse(node, "unknown YAML tag; quote a value that starts with !")
        return value

    def _mapping(self, node: yaml.MappingNode, inside: tuple[yaml.Node, ...]) -> LinedMapping:
        mapping = LinedMapping()
        mapping.lines = {}
        merged: list[LinedMapping] = []
        for key_node, value_node in node.value:
            if isinstance(self.build(key_node, inside), dict | list | Tagged):
                raise self._refuse(key_node, "a key must be text; is this a template?")
            key, value = _text(key_node.value), self.build(value_node, inside)
            if key == "<<" and not key_node.style:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, LinedMapping):
                        raise self._refuse(key_node, "<< takes a mapping or a list of mappings")
                    merged.append(other)
            elif key in mapping and not self._repeats:
                cause = f"duplicate key {_shown(key)!r} (first on line {mapping.lines[key]})"
                raise self._refuse(key_node, cause)
            else:
                mapping[key], mapping.lines[key] = value, key_node.start_mark.line + 1
        for other in merged:
            for key, value in other.items():
                if key not in mapping:
                    mapping[key], mapping.lines[key] = value, other.lines[key]
        return mapping

    def _refuse(self, node: yaml.Node, cause: str) -> BadInput:
        return BadInput(f"{_place(self._where, node.start_mark)}: {cause}")


def _scalar(node: yaml.ScalarNode) -> object:
    text: str = node.value
    if node.tag in _AS_TEXT or (node.style and node.tag not in _AS_WRITTEN):
        return _text(text)
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return WrittenNumber(text) if len(text) < 100 and _FRACTION.fullmatch(text) else _text(text)


def _text(text: str) -> str:
    """Join the surrogate pairs that escapes make, and replace what cannot be stored."""
    if text.isascii() and "\0" not in text:
        return text
    return clean(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _syntax_cause(error: yaml.MarkedYAMLError, text: str) -> str:
    # PyYAML's own rendering quotes the line, and its pure parser quotes characters from it.
    cause, mark = re.sub(r",? but (?:found|got) .*", "", str(error.problem)), error.problem_mark
    if "undefined alias" in cause:
        return _NO_ANCHOR
    if "nesting depth" in cause:
        return _TOO_DEEP
    if mark and text.startswith("\t", mark.index):
        return "a tab is used to indent; use spaces"
    if mark and text.startswith("```", mark.index):
        return "remove the Markdown fence (```)"
    if error.context and error.context_mark:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if (odd := text.find(":\xa0")) >= 0:
        line = text.count("\n", 0, odd) + 1
        cause += f"; line {line} has a no-break space after a colon: retype it"
    return cause


def _place(where: str, mark: Any) -> str:
    return f"{where}, line {mark.line + 1}, column {mark.column + 1}" if mark else where


def _shown(key: str) -> str:
    return shorten(redact(clean(key[:500])), 60)


def _cleaned(value: object) -> object:
    if isinstance(value, dict):
        return {clean(key): _cleaned(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_cleaned(inner) for inner in value]
    return clean(value) if isinstance(value, str) else value


def _follow(data: Any, location: _Location) -> tuple[list[int | str], int | None]:
    """Return the steps that exist in the data (pydantic adds others), and the last one's line."""
    steps, line = [], None
    for step in location:
        if (isinstance(data, dict) and step in data) or (
            isinstance(data, list) and isinstance(step, int) and step < len(data)
        ):
            if isinstance(data, LinedMapping):
                line = data.lines.get(str(step), line)
            elif isinstance(data, LinedList) and int(step) < len(data.lines):
                line = data.lines[int(step)]
            steps.append(step)
            data = data[step]  # type: ignore[index]
    return steps, line


def _with_text(data: Any, locations: Sequence[_Location]) -> object:
    """Copy the data, with the numbers at these locations as text."""
    if isinstance(data, int | float):
        return as_text(data)
    if not isinstance(data, dict | list):
        return data
    below: dict[Any, list[_Location]] = {}
    for location in filter(None, locations):
        below.setdefault(location[0], []).append(location[1:])
    copy = data.copy()
    for step, rest in below.items():
        copy[step] = _with_text(data[step], rest)
    return copy


def _describe(model: type[BaseModel], data: object, where: str, fault: ErrorDetails) -> str:
    location, kind, value = fault["loc"], fault["type"], fault["input"]
    if kind == "extra_forbidden":
        cause = unknown_key(str(location[-1]), _keys_at(model, location[:-1]))
    elif kind == "missing":
        cause = "is required"
    elif kind in _EXPECTED:
        cause = f"expected {_EXPECTED[kind]}" + (", but it is empty" if value is None else "")
    elif kind == "union_tag_invalid":
        cause = f"{fault['ctx']['discriminator']} should be one of {fault['ctx']['expected_tags']}"
    else:
        # A model's own validator may quote what it was given.
        cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        secret = any(names_a_secret(str(step)) for step in location)
        if isinstance(value, str) and value.strip() and (secret or redact(value) != value):
            cause = cause.replace(value, REDACTED).replace(value[:40], REDACTED)
        cause = redact(cause)
    # Pydantic names the branch of a union as a step, such as `function-after[check(), str]`.
    steps = [step for step in location if "[" not in str(step) or kind == "extra_forbidden"]
    return f"{place_of(data, steps, where)}: {cause}"


def _keys_at(model: type[BaseModel], location: _Location) -> set[str]:
    def fields(models: Iterable[type[BaseModel]]) -> list[tuple[str, object]]:
        return [(f.alias or n, f.annotation) for m in models for n, f in m.model_fields.items()]

    models = [model]
    for step in location:
        inner = [found for key, hint in fields(models) if key == step for found in _models_in(hint)]
        models = inner or models
    return {key for key, _ in fields(models)}


def _models_in(hint: object, depth: int = 0) -> list[type[BaseModel]]:
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return [hint]
    inner = get_args(hint) or ([hint.__value__] if hasattr(hint, "__value__") else [])
    # A type alias may refer to itself.
    return [model for each in inner if depth < 8 for model in _models_in(each, depth + 1)]
