"""Compose's variables. They come from files alone: this process's environment is never read."""

import io
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from graph.records.base import BadInput
from integrations.files import read_text
from integrations.yaml_values import MAX_DEPTH

_MOST_GROWTH = 100_000
_TOKEN = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:\}|(:?[-+?]))|\}")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")
_COLON_FORM = re.compile(r"(?m)^([A-Za-z_][\w.]*): +")


def read_variables(path: Path, outer: Mapping[str, str]) -> dict[str, str]:
    """An env file. Its values may use those above them, and `outer`."""
    variables: dict[str, str] = {}
    scope = ChainMap(variables, dict(outer))
    for binding in parse_stream(io.StringIO(_COLON_FORM.sub(r"\1=", read_text(path)))):
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        where = f"{path}, line {line}"
        if binding.error:
            raise BadInput(f"{where}: expected NAME=value, with any quotes closed")
        if binding.key and binding.value is not None:
            literal = _SINGLE_QUOTED.match(written)
            value = binding.value if literal else interpolate(binding.value, scope, where)
            variables[binding.key] = value
        elif binding.key and binding.key in scope:
            variables[binding.key] = scope[binding.key]
    return variables


def interpolate(text: str, variables: Mapping[str, str], where: str) -> str:
    """`$A`, `${A}`, `${A:-default}`, `${A:+other}` and `$$`. An unset variable is empty.

    So is a required one (`${A:?}`): it is usually a secret that only the deploying shell holds.
    """
    if "$" not in text:
        return text
    parts: list[str] = []
    opened: list[tuple[list[str], str, str]] = []
    position = growth = 0
    for token in _TOKEN.finditer(text):
        parts.append(text[position : token.start()])
        position = token.end()
        name = token[1] or token[2]
        growth += len(variables.get(name, "")) if name else 0
        if growth > _MOST_GROWTH or len(opened) > MAX_DEPTH:
            raise BadInput(f"{where}: variables expand to far more than the file holds")
        if token[3]:
            opened.append((parts, name, token[3]))
            parts = []
        elif name:
            parts.append(variables.get(name, ""))
        elif token[0] == "}" and opened:
            inner = "".join(parts)
            parts, name, operator = opened.pop()
            parts.append(_choose(variables.get(name), operator, inner))
        else:
            parts.append(token[0][0])
    if opened:
        raise BadInput(f"{where}: a ${{ is never closed; write $$ for a plain dollar sign")
    return "".join(parts) + text[position:]


def _choose(value: str | None, operator: str, inner: str) -> str:
    present = bool(value) if operator[0] == ":" else value is not None
    if operator[-1] == "+":
        return inner if present else ""
    return inner if operator[-1] == "-" and not present else value or ""
