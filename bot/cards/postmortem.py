"""One postmortem in its two forms: messages for chat, and a Markdown file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from urllib.parse import quote

from bot.cards.card import (
    WEB_ADDRESS,
    Block,
    Bold,
    Card,
    Inline,
    Line,
    Link,
    Picture,
    plain,
    section,
)
from bot.views.metric import MetricChart
from graph.text import count, shorten

MESSAGE_LENGTH = 2800
"""Leaves room for escapes within Discord's 4,000 characters, the tighter limit."""
CHAT_LINES = 20
LONGEST_LINE = 1200
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])(?!\S)")


@dataclass(frozen=True)
class PostmortemSection:
    heading: str
    lines: Sequence[str | Line]
    """Plain text and links. Nothing in the text is ever taken as markup."""
    listed: bool = True
    chart: MetricChart | None = None


@dataclass(frozen=True)
class PostmortemDraft:
    title: str
    chapters: Sequence[PostmortemSection]

    def chapter(self, heading: str) -> PostmortemSection:
        return next(chapter for chapter in self.chapters if chapter.heading == heading)


def markdown(draft: PostmortemDraft) -> str:
    parts = [f"# {_markdown_line(draft.title)}"]
    for chapter in draft.chapters:
        lines = [("- " if chapter.listed else "") + _markdown_line(line) for line in chapter.lines]
        parts += [f"## {chapter.heading}", ("\n" if chapter.listed else "\n\n").join(lines)]
        parts += _mermaid(chapter.chart) if chapter.chart else []
    return "\n\n".join(parts) + "\n"


def postmortem_cards(
    draft: PostmortemDraft, footer: str = "", picture: Picture | None = None
) -> list[Card]:
    """Split a draft into as few messages as hold it. A long section keeps its start and end.

    `picture` follows the section that has a chart.
    """
    pages: list[list[Block]] = [[]]
    space = MESSAGE_LENGTH - len(draft.title) - len(footer)
    for chapter in draft.chapters:
        lines: list[Line] = [(Bold(chapter.heading),)]
        space -= len(chapter.heading)
        shown = list(_for_chat(chapter))
        if pages[-1] and space < sum(map(_size, shown)) < MESSAGE_LENGTH - len(footer):
            space = 0  # It fits in a message of its own, so it is not split.
        for line in shown:
            if _size(line) > space:
                # A heading is not left behind by itself.
                stays, lines = ([], lines) if len(lines) == 1 else (lines, [])
                pages[-1] += [section(*stays)] if stays else []
                pages.append([])
                space = MESSAGE_LENGTH - len(footer)
            lines.append(line)
            space -= _size(line)
        pages[-1] += [section(*lines), *([picture] if picture and chapter.chart else [])]
    if footer:
        pages[-1].append(section(footer, small=True))
    return [Card(tuple(page), "" if n else draft.title) for n, page in enumerate(pages)]


def _for_chat(chapter: PostmortemSection) -> Iterator[Line]:
    lines, half = list(chapter.lines), CHAT_LINES // 2
    if (extra := len(lines) - CHAT_LINES) > 1:
        lines[half:-half] = [f"… {count(extra, 'more line')} in the export …"]
    for line in lines:
        spans = [shorten(s, LONGEST_LINE) if isinstance(s, str) else s for s in _spans(line)]
        yield ("• ", *spans) if chapter.listed else tuple(spans)


def _size(line: Line) -> int:
    return 1 + sum(len(plain(s)) + (len(s.url) + 4 if isinstance(s, Link) else 0) for s in line)


def _spans(line: str | Line) -> list[Inline]:
    """Return a line's spans with no line break in them, and neighbouring texts joined."""
    spans: list[Inline] = []
    given = [line.strip()] if isinstance(line, str) else line
    for is_text, run in groupby(given, lambda span: isinstance(span, str)):
        parts = list(run)
        spans += [re.sub(r"\s+", " ", "".join(map(plain, parts)))] if is_text else parts
    return spans


def _markdown_line(line: str | Line) -> str:
    written = ""
    for span in _spans(line):
        text = _MARKUP.sub(r"\\\g<0>", re.sub(r"\s+", " ", plain(span)))
        if isinstance(span, Link) and WEB_ADDRESS.match(span.url):
            # After "!", a link would be a picture.
            written = re.sub(r"!$", r"\\!", written)
            text = f"[{text}]({quote(span.url, safe=':/?&=%#+,')})"
        written += text
    return _NUMBERED.sub(r"\1\\\2", written)


def _mermaid(chart: MetricChart) -> list[str]:
    """Write a chart in Mermaid, which needs no file beside the text, and which GitHub draws.

    It cannot show a gap, so it shows the samples since the last one.
    """
    samples = zip(chart.series.t, chart.series.v, strict=True)
    runs = [
        [(at, value or 0) for at, value in run]
        for measured, run in groupby(samples, lambda sample: sample[1] is not None)
        if measured
    ]
    if len(runs[-1]) < 2:
        return []
    times, values = zip(*runs[-1], strict=True)
    unit, seconds = ("Seconds", 1) if times[-1] - times[0] < 300 else ("Minutes", 60)
    title = f"{chart.title}, between {chart.format(min(values))} and {chart.format(max(values))}"
    began, length = datetime.fromtimestamp(times[0], UTC), (times[-1] - times[0]) / seconds
    lines = [
        "```mermaid",
        "xychart-beta",
        f'  title "{re.sub(r"[^\w ,.%/()-]", " ", title)}"',
        f'  x-axis "{unit} after {began:%H:%M:%S} UTC" 0 --> {length:.1f}',
        f"  line [{', '.join(f'{value:.4f}'.rstrip('0').rstrip('.') for value in values)}]",
        "```",
    ]
    return ["\n".join(lines)]
