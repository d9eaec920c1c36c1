"""Reading mrkdwn as a Slack client would, independently of the code that writes it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

type Json = dict[str, Any]
type Kind = Literal[
    "text", "bold", "italic", "strike", "code", "link", "user", "channel", "broadcast", "date"
]

_MARKUP = (
    r"```(?P<block>[\s\S]+?)```"
    r"|`(?P<code>[^`\n]+)`"
    r"|<(?P<entity>[^<>\n]+)>"
    r"|(?<!\w)(?P<marker>[*_~])(?P<marked>\S(?:[^\n]*?\S)??)(?P=marker)(?!\w)"
)
_VERBATIM = re.compile(_MARKUP)
_PARSED = re.compile(_MARKUP + r"|@(?P<all>channel|here|everyone)\b|(?P<url>https?://[^\s<>]+)")
_STYLES: dict[str, Kind] = {"*": "bold", "_": "italic", "~": "strike"}


@dataclass(frozen=True)
class Piece:
    kind: Kind
    text: str
    target: str = ""
    """A link's address, a user's or channel's id, or a date's Unix seconds."""


def pieces(text: Json) -> list[Piece]:
    """A Block Kit text object, as runs of one style each."""
    if text["type"] == "plain_text":
        return [Piece("text", _shown(text["text"]))]
    return list(_read(text["text"], _VERBATIM if text.get("verbatim") else _PARSED, "text"))


def texts(block: Json) -> list[Json]:
    """The text objects that a block shows, other than its buttons' labels."""
    if block["type"] == "context":
        return [element for element in block["elements"] if element["type"] != "image"]
    return [block[key] for key in ("text", "label") if key in block] + list(block.get("fields", []))


def _read(text: str, pattern: re.Pattern[str], style: Kind) -> Iterator[Piece]:
    end = 0
    for match in pattern.finditer(text):
        if match.start() > end:
            yield Piece(style, _shown(text[end : match.start()]))
        end = match.end()
        if code := match["block"] or match["code"]:
            # Slack reads entities inside code too.
            yield from _read_code(code)
        elif match["entity"]:
            yield _entity(match["entity"])
        elif match["marker"]:
            yield from _read(match["marked"], pattern, _STYLES[match["marker"]])
        elif match["all"]:
            yield Piece("broadcast", match[0], match["all"])
        else:
            yield Piece("link", _shown(match[0]), _shown(match[0]))
    if end < len(text):
        yield Piece(style, _shown(text[end:]))


def _read_code(code: str) -> Iterator[Piece]:
    for i, part in enumerate(re.split(r"<([^<>\n]+)>", code)):
        if part:
            yield _entity(part) if i % 2 else Piece("code", _shown(part))


def _entity(inside: str) -> Piece:
    target, _, shown = _shown(inside).partition("|")
    if target.startswith("@"):
        return Piece("user", target, target[1:])
    if target.startswith("#"):
        return Piece("channel", target, target[1:])
    if target.startswith("!date^"):
        return Piece("date", shown, target.split("^")[1])
    if target.startswith("!"):
        return Piece("broadcast", shown or f"@{target[1:]}", target[1:])
    return Piece("link", shown or target, target)


def _shown(text: str) -> str:
    for written, shown in (("\u200b", ""), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")):
        text = text.replace(written, shown)
    return text
