"""Spans as Slack's mrkdwn, and what people type as plain text."""

import re
from urllib.parse import quote

from bot.cards.card import WEB_ADDRESS, Bold, Channel, Code, Line, Link, Mention, Span, Time, plain
from bot.cards.fitting import clip
from graph.records.text import clean

USER_ID = re.compile(r"[UW][A-Z0-9_]{1,30}")
CHANNEL_ID = re.compile(r"[CG][A-Z0-9_]{2,30}")

_GAP = "\u200b"
# Controls, and the marks that make text read in another order than it is written.
_HIDDEN = re.compile("[\x01-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")
# mrkdwn cannot escape its markers, so they give way to characters that look the same.
_LOOKALIKES = str.maketrans("*~`", "∗∼ˋ")
_UNDERSCORES = re.compile(r"_+")
_LONGEST_ADDRESS = 2000
_ENTITY = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def escape(text: str) -> str:
    text = _HIDDEN.sub("", clean(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def width(text: str) -> int:
    """Length in UTF-16 units, which is never less than what Slack counts."""
    return len(text.encode("utf-16-le")) // 2


def label(text: str, limit: int) -> str:
    """One escaped line of at most `limit`, for places that take no markup."""
    return escape(clip(" ".join(text.split()), limit, lambda part: width(escape(part)))).strip()


def mrkdwn(line: Line) -> str:
    text = ""
    for part in filter(None, map(_span, line)):
        # A marker counts only at the edge of a word.
        if text and (_crowds(text[-1], part[0]) or _crowds(part[0], text[-1])):
            text += _GAP
        text += part
    return _GAP + text if text.startswith("&gt;") else text


def typed(text: str, bot: str) -> str:
    """What someone wrote, less any mention of the bot. Other people stay as `<@ID>`."""

    def entity(match: re.Match[str]) -> str:
        target, shown = match[1], match[2]
        if target.startswith("@"):
            return "" if target[1:] == bot else f"<{target}>"
        if target.startswith("#"):
            return f"#{shown}" if shown else target[1:]
        if target.startswith("!"):
            return shown or f"@{target[1:]}"
        # Slack turns a bare host name, such as a service's, into a link.
        if shown and target in (shown, f"http://{shown}", f"mailto:{shown}", f"tel:{shown}"):
            return shown
        return f"{shown} ({target})" if shown else target

    return _unescape(_ENTITY.sub(entity, clean(text))).replace("\xa0", " ").strip()


def _unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _span(span: Span) -> str:
    match span:
        case Bold():
            return _marked("*", _literal(span.text.replace("\n", " ")))
        case Code():
            code = escape(span.text).replace("`", "ˋ")
            return _marked("```" if "\n" in code.strip() else "`", code)
        case Link() if url := _address(span.url):
            shown = _literal(" ".join(span.text.split()))
            return f"<{url}|{shown}>" if shown else f"<{url}>"
        case Mention() if USER_ID.fullmatch(span.accounts.get("slack", "")):
            return f"<@{span.accounts['slack']}>"
        case Channel() if CHANNEL_ID.fullmatch(span.ids.get("slack", "")):
            return f"<#{span.ids['slack']}>"
        case Time() if span.at.timestamp() >= 0:
            return f"<!date^{int(span.at.timestamp())}^{{time}}|{plain(span)}>"
        case _:
            return _literal(plain(span))


def _literal(text: str) -> str:
    def underscores(run: re.Match[str]) -> str:
        # Inside a word they mark nothing, so names such as fraud_model_v2 can still be copied.
        before, after = run.string[run.start() - 1 : run.start()], run.string[run.end() :][:1]
        inside = all(side.isascii() and side.isalnum() for side in (before, after))
        return run[0] if inside else "ˍ" * len(run[0])

    return _UNDERSCORES.sub(underscores, escape(text).translate(_LOOKALIKES))


def _marked(marker: str, text: str) -> str:
    core = text.strip()
    if not core:
        return text
    before, _, after = text.partition(core)
    return f"{before}{marker}{core}{marker}{after}"


def _crowds(marker: str, neighbour: str) -> bool:
    return marker in "*`" and (neighbour.isalnum() or neighbour in "*`")


def _address(url: str) -> str | None:
    """None unless it is a web address that leaves room in a section for some text."""
    if len(url) > _LONGEST_ADDRESS or not WEB_ADDRESS.match(url):
        return None
    address = escape(quote(clean(url), safe="%/:?#[]@!$&'()+,;="))
    return address if len(address) <= _LONGEST_ADDRESS else None
