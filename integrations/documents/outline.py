"""The shape of a Markdown file: its front matter, title, sections and labelled lines."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.token import Token

from graph.records.base import BadInput
from integrations.files import parse_yaml

_FRONT_MATTER = re.compile(
    r"\s*(---|\+\+\+)[ \t]*\n(?!\s*\n[^\n:=]*\n)(.*?)^(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_LABELLED = re.compile(r"(?im)^[|*_ ]{0,6}(status|date|version)[*_ ]{0,4}[:|][*_ ]{0,4}([^|\n]+)")


@dataclass(frozen=True)
class Outline:
    title: str
    sections: tuple[str, ...]
    """The headings of the level below the title."""
    headings: tuple[str, ...]
    """Those of every level."""
    stated: Mapping[str, str]
    """Status, date and version, from a line such as "Date: …" or a section of that name."""


def split(text: str) -> tuple[str, str]:
    """The front matter with its opening fence, and the rest."""
    found = _FRONT_MATTER.match(text)
    return (text[: found.end(2)], text[found.end() :]) if found else ("", text)


def parse_front_matter(text: str, where: str) -> dict[str, object]:
    """YAML between `---`, or TOML between `+++`. Keys are lowercased."""
    # Only the fence is taken out, so that a fault's line number is the file's.
    inner = re.sub(r"---|\+\+\+", "", text, count=1)
    try:
        toml = text.lstrip().startswith("+")
        values = tomllib.loads(inner) if toml else parse_yaml(inner, where)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{where}: the front matter is not valid TOML: {error}") from None
    return {key.lower(): value for key, value in values.items()} if isinstance(values, dict) else {}


def outline(body: str) -> Outline:
    tokens = MarkdownIt().parse(body)
    headings: list[tuple[str, str]] = []
    stated: dict[str, str] = {}
    for opening, token in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        if token.type != "inline":
            continue
        if opening.type == "heading_open":
            headings.append((opening.tag, _plain(token)))
            continue
        under = headings[-1][1].casefold().rstrip(":") if headings else ""
        if under in ("status", "date"):
            # adr-tools leaves "Accepted" standing and adds the later news below it.
            if token.content.casefold().startswith("superseded by"):
                stated.pop(under, None)
            stated.setdefault(under, " ".join(token.content.split()))
        if len(headings) <= 1 or under in ("status", "metadata"):
            for label, value in _LABELLED.findall(token.content):
                stated.setdefault(label.casefold(), value.strip())
    titled = bool(headings) and headings[0][0] == "h1"
    rest = headings[titled:]
    level = "h2" if any(tag == "h2" for tag, _ in rest) else min(rest, default=("", ""))[0]
    return Outline(
        title=headings[0][1] if titled else "",
        sections=tuple(text for tag, text in rest if tag == level),
        headings=tuple(text for _, text in rest),
        stated=stated,
    )


def _plain(inline: Token) -> str:
    parts = [
        t.content or " " * t.type.endswith("break")
        for t in inline.children or ()
        if t.type not in ("html_inline", "image")
    ]
    return " ".join(re.sub(r"\{#[\w-]+\}$", "", "".join(parts)).split())
