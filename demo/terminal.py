"""Telling the demo's story in a terminal."""

import time

from rich.console import Console
from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from demo.stage import Post

WIDTH = 110


class Terminal:
    """A `Narrator`. Beside JSON it writes to standard error."""

    def __init__(self, *, stderr: bool) -> None:
        self.console = Console(stderr=stderr, highlight=False)
        self._began = time.monotonic()

    def step(self, text: str) -> None:
        elapsed = f"\n{time.monotonic() - self._began:4.1f} s  "
        self.console.print(Text.assemble((elapsed, "dim"), (text, "bold")))

    def address(self, lead: str, url: str) -> None:
        """Never wrapped, so that it can be clicked or copied."""
        line = Text.assemble((f"\n{lead} ", "bold"), (url, "bold cyan underline"))
        self.console.print(line, soft_wrap=True)

    def card(self, post: Post) -> None:
        title, _, body = post.text.partition("\n")
        text = Text(body)
        text.highlight_regex(r"(?m)^\d  [^:\n]+|^(Proposed|Recovered|Suggested)[^(\n]*", "bold")
        text.highlight_regex(r"\[ [^\]\n]+ \]", "reverse")
        text.highlight_regex(r"(?m)^(Not on any|Affected).*", "dim")
        width = min(WIDTH, self.console.width)
        self.console.print(Panel(text, title=Text(title, "bold"), title_align="left", width=width))

    def reply(self, to: str, text: str) -> None:
        said = Text.assemble((f"Only {to} sees: ", "dim"), text)
        self.console.print(Padding(said, (0, 0, 0, 8), expand=False), width=WIDTH)
