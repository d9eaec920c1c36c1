"""A platform's size limits, and the visible shortening of a card to fit them.

Cuts are made in the neutral card, before any markup, so none can split an entity or a link.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

from bot.cards.card import (
    Block,
    Buttons,
    Card,
    Channel,
    Divider,
    Inline,
    Line,
    Mention,
    Section,
    Time,
)
from graph.text import count, shorten

# Lines are left out sooner than cut shorter than this.
_READABLE = 160


@dataclass(frozen=True)
class CardLimits:
    blocks: int
    section: int
    """The size of one section. A longer one is split between its lines."""
    total: int
    """The size of all sections together."""
    row: int
    """Buttons in one block."""
    measure: Callable[[Line], int]
    """The size of a line in the platform's markup."""

    def size(self, lines: Sequence[Line]) -> int:
        return sum(self.measure(line) + 1 for line in lines)


def fit(card: Card, limits: CardLimits) -> Card:
    """Shorten a card to `limits`. Buttons, and the text about them, are the last to give way.

    The title and the labels of buttons are the adapter's to `clip`.
    """
    blocks = list(_tidy(card.blocks, limits))
    vital = _vital_indexes(blocks)
    optional = [i for i in range(len(blocks)) if i not in vital]
    for keep in range(min(len(optional), max(limits.blocks - len(vital), 0)), -1, -1):
        dropped = set(optional[keep:])
        chosen: list[tuple[Block, bool]] = []
        for i, block in enumerate(blocks):
            if i not in dropped:
                chosen.append((block, i in vital))
            elif i == optional[keep]:
                chosen.append((Section((_left_out(len(dropped), "part"),), small=True), False))
        if (
            len(chosen) <= limits.blocks
            and len(fitted := _share_space(chosen, limits)) <= limits.blocks
        ):
            return replace(card, blocks=fitted)
    return replace(card, blocks=_buttons_last([blocks[i] for i in sorted(vital)], card, limits))


def clip(text: str, limit: int, measure: Callable[[str], int] = len) -> str:
    """Cut text to measure at most `limit`, with an ellipsis if anything is lost."""
    most = _largest(1, min(len(text), limit), lambda n: measure(shorten(text, n)) <= limit)
    return shorten(text, most or 1)


def width(text: str) -> int:
    """Count UTF-16 units, which is never less than what Slack or Discord counts."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _tidy(blocks: Sequence[Block], limits: CardLimits) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Buttons):
            yield from map(Buttons, batched(block.buttons, limits.row))
        elif isinstance(block, Section):
            lines = [part for line in block.lines for part in _split_at_breaks(line)]
            lines = [_shorten_line(line, limits.section - 1, limits) for line in lines]
            if lines:
                yield replace(block, lines=tuple(lines))
        else:
            yield block


def _split_at_breaks(line: Line) -> Iterator[Line]:
    """Turn text with line breaks into several lines, so that a section can be split there."""
    spans: list[Inline] = []
    for span in line:
        if isinstance(span, str):
            *ended, span = span.split("\n")
            for text in ended:
                yield (*spans, text)
                spans = []
        spans.append(span)
    yield tuple(spans)


def _vital_indexes(blocks: Sequence[Block]) -> set[int]:
    """Find the buttons, and the section before each row, or every one since a divider."""
    vital: set[int] = set()
    before: set[int] = set()
    divided = False
    for i, block in enumerate(blocks):
        if isinstance(block, Divider):
            before, divided = set(), True
        elif isinstance(block, Section):
            before = before | {i} if divided else {i}
        elif isinstance(block, Buttons):
            vital |= {i, *before}
    return vital


def _share_space(blocks: Sequence[tuple[Block, bool]], limits: CardLimits) -> tuple[Block, ...]:
    """Divide the space between the sections, of which the vital ones may take half or more."""
    sizes: dict[bool, list[int]] = {True: [], False: []}
    for block, vital in blocks:
        if isinstance(block, Section):
            sizes[vital].append(limits.size(block.lines))
    reserved = min(sum(sizes[True]), max(limits.total // 2, limits.total - sum(sizes[False])))
    space = {True: _common_cap(sizes[True], reserved)}
    space[False] = _common_cap(sizes[False], limits.total - reserved)
    fitted: list[Block] = []
    for block, vital in blocks:
        if isinstance(block, Section):
            lines = _shorten_lines(block.lines, space[vital], limits)
            fitted += [replace(block, lines=part) for part in _split(lines, limits)]
        else:
            fitted.append(block)
    return tuple(fitted)


def _buttons_last(vital: Sequence[Block], card: Card, limits: CardLimits) -> tuple[Block, ...]:
    """Put all text first and all buttons after, for a card with more rows than blocks."""
    lines = [line for block in vital if isinstance(block, Section) for line in block.lines]
    space = min(limits.section, limits.total)
    text = Section(_shorten_lines([*lines, ("… shortened to fit",)], space, limits))
    rows = [Buttons(row) for row in batched(card.buttons, limits.row)]
    return (text, *rows[: limits.blocks - 1])


def _common_cap(sizes: Sequence[int], space: int) -> int:
    """Return the size to which the longest must be cut for all to fit."""
    return _largest(0, space, lambda most: sum(min(size, most) for size in sizes) <= space) or 0


def _split(lines: Sequence[Line], limits: CardLimits) -> Iterator[tuple[Line, ...]]:
    start = used = 0
    for i, line in enumerate(lines):
        size = limits.size([line])
        if used + size > limits.section:
            yield tuple(lines[start:i])
            start, used = i, 0
        used += size
    yield tuple(lines[start:])


def _shorten_lines(lines: Sequence[Line], space: int, limits: CardLimits) -> tuple[Line, ...]:
    """Cut the longest text, then lines from the middle: the last often says who must act."""

    def cut(head: int, most: int) -> tuple[Line, ...]:
        hidden = len(lines) - head - 1
        kept = [*lines[:head], _left_out(hidden, "line"), lines[-1]] if hidden > 0 else lines
        return tuple(_capped(line, most) for line in kept)

    def fits(head: int, most: int) -> bool:
        return limits.size(cut(head, most)) <= space

    if limits.size(lines) <= space:
        return tuple(lines)
    head = _largest(1, len(lines), lambda n: fits(n, _READABLE)) or 1
    if most := _largest(20, limits.section, lambda n: fits(head, n)):
        return cut(head, most)
    return (_shorten_line((*lines[0], " …"), space - 1, limits),)


def _shorten_line(line: Line, space: int, limits: CardLimits) -> Line:
    def fits(candidate: Line) -> bool:
        return limits.measure(candidate) <= space

    if fits(line):
        return line
    if most := _largest(20, space, lambda n: fits(_capped(line, n))):
        return _capped(line, most)
    short = _capped(line, 20)
    return (*short[: _largest(0, len(short), lambda n: fits((*short[:n], "…"))) or 0], "…")


def _capped(line: Line, most: int) -> Line:
    def cap(span: Inline) -> Inline:
        match span:
            case str():
                return shorten(span, most)
            case Time():
                return span
            case Mention() | Channel():
                return replace(span, name=shorten(span.name, most))
            case _:
                return replace(span, text=shorten(span.text, most))

    return tuple(map(cap, line))


def _left_out(number: int, noun: str) -> Line:
    return (f"… {count(number, 'more ' + noun)}",)


def _largest(low: int, high: int, fits: Callable[[int], bool]) -> int | None:
    """Find the largest number in the range that fits, returning only one that was seen to."""
    if low <= high and fits(high):
        return high
    best = None
    while low <= high:
        middle = (low + high) // 2
        if fits(middle):
            best, low = middle, middle + 1
        else:
            high = middle - 1
    return best
