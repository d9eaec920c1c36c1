"""Spans as Discord's Markdown, and what people type as plain text."""

import re
from urllib.parse import quote

import discord

from bot.cards.card import WEB_ADDRESS, Bold, Channel, Code, Line, Link, Mention, Span, Time, plain
from bot.cards.fitting import clip
from graph.records.text import clean

_GAP = "\u200b"
# Controls, and the marks that make text read in another order than it is written.
_HIDDEN = re.compile("[\x01-\x08\x0b-\x1f\x7f\x85\u2028-\u202e\u2066-\u2069]")
# A colon can begin an emoji or an address, and Discord links its own domains with no scheme.
_MARKERS = re.compile(r"(?i)[\\*_~|`\[\]<>#]|:(?!\s)|(?<=discord)\.")
_LIST_ITEM = re.compile(r"^(\s*)(\d+(?=\.\s)|(?=[-+]))")
_BROADCAST = re.compile(r"@(?=everyone|here)")
# A backslash escapes nothing in a link's text, so there the markers give way to lookalikes.
_LOOKALIKES = str.maketrans("\\*_~|`[]<>", "⧵∗ˍ∼∣ˋ()‹›")
_ENTITY = re.compile(r"<(@!?|@&|#)([0-9]+)>|<a?(:\w+:)[0-9]+>|<(https?://[^\s<>]+)>")


def snowflake(text: str) -> int | None:
    """The id, if the text is one."""
    return int(text) if re.fullmatch(r"[1-9][0-9]{14,19}", text) and int(text) < 2**63 else None


def width(text: str) -> int:
    """Length in UTF-16 units, which is never less than what Discord counts."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def label(text: str, limit: int) -> str:
    """One line of at most `limit` and never empty, for places that take no markup."""
    return clip(_flat(text), limit, width) or "…"


def markdown(line: Line, *, one_line: bool = False) -> str:
    """Headings and small print end at a line break, so they need `one_line`."""
    text = ""
    for part in filter(None, (_span(span, one_line) for span in line)):
        text += _GAP + part if text[-1:] in ("*", "`") and part[0] in "*`" else part
    return _BROADCAST.sub("@" + _GAP, _LIST_ITEM.sub(r"\1\2\\", text))


def unmarked(text: str) -> str:
    """Roughly how a line of the bot's own Markdown reads."""
    return re.sub(rf"(?m)\\(.)|^(?:###|-#) |\*\*|`+|{_GAP}", lambda found: found[1] or "", text)


def typed(text: str, bot: int, guild: discord.Guild | None) -> str:
    """What someone wrote, less any mention of the bot. Other people stay as `<@ID>`."""

    def entity(match: re.Match[str]) -> str:
        kind, number = match[1], match[2]
        if not kind:
            return match[3] or match[4]
        if kind == "#":
            channel = guild and guild.get_channel_or_thread(int(number))
            return f"#{channel.name}" if channel else number
        if kind == "@&":
            role = guild and guild.get_role(int(number))
            return f"@{role.name if role else number}"
        return "" if number == str(bot) else f"<@{number}>"

    return _ENTITY.sub(entity, clean(text)).replace("\xa0", " ").strip()


def _span(span: Span, one_line: bool) -> str:
    match span:
        case Bold():
            return _marked("**", _literal(span.text))
        case Code():
            code = _HIDDEN.sub("", clean(span.text)).replace("`", "ˋ").replace("<@", f"<{_GAP}@")
            if "\n" in code.strip() and not one_line:
                return f"```\n{code}\n```"
            return _marked("`", code.replace("\n", " "))
        case Link() if WEB_ADDRESS.match(span.url) and len(url := _address(span.url)) <= 1000:
            shown = _flat(span.text).translate(_LOOKALIKES).replace("://", f":{_GAP}//")
            return f"[{shown}](<{url}>)" if shown else f"<{url}>"
        case Mention() if account := snowflake(span.accounts.get("discord", "")):
            return f"<@{account}>"
        case Channel() if channel := snowflake(span.ids.get("discord", "")):
            return f"<#{channel}>"
        case Time() if span.at.timestamp() >= 0:
            return f"<t:{int(span.at.timestamp())}:t>"
        case _:
            return _literal(plain(span))


def _flat(text: str) -> str:
    return " ".join(_HIDDEN.sub("", clean(text)).split())


def _literal(text: str) -> str:
    return _MARKERS.sub(r"\\\g<0>", _HIDDEN.sub("", clean(text)).replace("\n", " "))


def _marked(marker: str, text: str) -> str:
    core = text.strip()
    return text.replace(core, f"{marker}{core}{marker}", 1) if core else text


def _address(url: str) -> str:
    return quote(clean(url), safe="%/:?#!$&'+,;=")
