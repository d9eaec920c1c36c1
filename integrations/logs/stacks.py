"""Stack traces, as Python, Java, Go, Node, .NET, Ruby and PHP print them."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto

TRACEBACK = "Traceback (most recent call last):"
_FRAME = re.compile(
    r"""\s+(?:File ".*", line \d|at \S+(?: .*[\d)>]|\(.*|:\d+)(?: \{)?\s*$|\.\.\. \d+ )"""
    r"|\s*(?:--- End of |[~^]+\s*$)|\t\S+\.go:\d+|#\d+ (?:/|\{main\})"
    r"|\s*(?:from )?\S+:\d+:in [`'][^']*'\s*$"
    r"|goroutine \d+ \[|created by \S+\.|exit status 2$"
    r"|(?:[\w./-]+\.[\w.()*\[\]/-]+|panic)\((?:[{}\s,?._]|0x[0-9a-f]+)*\)$"
    r"|(?:[\w.-]+/)+[\w-]+\.[\w.()*]+$|(?:main|runtime)\.[\w.()*]+$"
    r"|\S+\.[cm]?js:\d+$|\s+throw |Node\.js v\d|\}\s*$"
)
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_CAUSE = re.compile(r"\s*(?:Caused by: |Suppressed: |---> |\[cause\]: |\[signal SIG)")
_EXCEPTION = re.compile(
    r"[\w.$:]*(?:Error|Exception)(?::|$| in thread| \[\w+\]:| \()|Unhandled exception\. "
    r"|panic: |fatal error: |\S+:\d+:in [`'].*\([A-Z][\w:]*\)$"
)


class Part(Enum):
    """What a line is to the one before it."""

    LINE = auto()
    INDENTED = auto()
    EXCEPTION = auto()
    CAUSE = auto()


def parts_of[T](lines: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T, Part]]:
    """Drop blank lines and frames, and say what each other line is."""
    in_traceback = chained = False
    for text, extra in lines:
        indented = text[:1].isspace()
        if text.strip() == TRACEBACK:
            in_traceback = True
        elif text.startswith(_CHAINED):
            chained = True
        elif text.strip() and not (in_traceback and indented) and not _FRAME.match(text[:2000]):
            if (chained and in_traceback) or _CAUSE.match(text):
                part = Part.CAUSE
            elif in_traceback or _EXCEPTION.match(text[:2000]):
                part = Part.EXCEPTION
            else:
                part = Part.INDENTED if indented else Part.LINE
            yield text, extra, part
            in_traceback, chained = text.rstrip().endswith(TRACEBACK), False


def without_frames(text: str) -> str:
    """Drop the frames from a field that may hold a stack trace."""
    if "\n" not in text:
        return text
    return "\n".join(line for line, *_ in parts_of((one, None) for one in text.splitlines()))
