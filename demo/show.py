"""Runs `firstcause demo` from start to end, and tells its story in the terminal."""

import asyncio
import logging
import shlex
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from bot.adapters.cli.shell import print_json, warn
from bot.app.server import in_background
from bot.logs import configure_logs
from demo.company import Company, company
from demo.play import look_back, play
from demo.scenarios.scenario import Scenario, scenario_named
from demo.slack.page import DemoPage
from demo.slack.stage import SlackStage
from demo.stage import Post, Stage
from graph.records.base import BadInput

WIDTH = 110


class Terminal:
    """Narrates in the terminal, on standard error when JSON is printed."""

    def __init__(self, *, stderr: bool) -> None:
        self.console = Console(stderr=stderr, highlight=False)
        self._began = time.monotonic()

    def step(self, text: str) -> None:
        elapsed = f"\n{time.monotonic() - self._began:4.1f} s  "
        self.console.print(Text.assemble((elapsed, "dim"), (text, "bold")))

    def address(self, lead: str, url: str) -> None:
        """Print a URL without wrapping it, so that it can be clicked or copied."""
        line = Text.assemble((f"\n{lead} ", "bold"), (url, "bold cyan underline"))
        self.console.print(line, soft_wrap=True)

    def card(self, post: Post) -> None:
        title, _, body = post.text.partition("\n")
        text = Text(body)
        leads = "Likely cause|Best lead|Proposed|Recovered|Suggested"
        text.highlight_regex(rf"(?m)^({leads})[^(\n]*|^\w+ evidence", "bold")
        text.highlight_regex(r"\[ [^\]\n]+ \]", "reverse")
        text.highlight_regex(r"(?m)^Not blamed.*", "dim")
        width = min(WIDTH, self.console.width)
        self.console.print(Panel(text, title=Text(title, "bold"), title_align="left", width=width))

    def reply(self, to: str, text: str) -> None:
        said = Text.assemble((f"Only {to} sees: ", "dim"), text)
        self.console.print(Padding(said, (0, 0, 0, 8), expand=False), width=WIDTH)


@asynccontextmanager
async def open_stage(platform: str) -> AsyncIterator[Stage]:
    if platform == "discord":
        # simcord builds a client when it is imported, which warns of intents and voice support.
        logging.getLogger("discord").setLevel(logging.ERROR)
        from demo.discord.stage import DiscordStage

        async with DiscordStage() as discord:
            yield discord
    else:
        async with SlackStage() as slack:
            yield slack


@asynccontextmanager
async def open_page(folder: Path) -> AsyncIterator[tuple[DemoPage, Company]]:
    """Run the company on the Slack stand-in, with the page that shows it."""
    stage = SlackStage()
    page = DemoPage(stage)
    async with stage, company([stage], folder) as running:
        await page.open(running)
        yield page, running


async def show(name: str, platform: str, rounds: int, *, as_json: bool, stay: bool) -> bool:
    """Play the demo. Return False if it stalled, or a fix ran and the shop did not recover.

    With `stay`, it serves the page until it is interrupted, and that is success.
    """
    scenario = scenario_named(name)
    if stay and platform != "slack":
        raise BadInput("--stay: only the Slack stand-in has a page. Use --platform slack.")
    if platform == "discord" and not find_spec("simcord"):
        raise BadInput(
            "--platform discord: the stand-in for Discord is not installed. Install Firstcause "
            "again with its extra, as `firstcause[discord-demo]`, or use --platform slack."
        )
    configure_logs({}, logging.WARNING)
    terminal, stop = Terminal(stderr=as_json), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if stay else ():
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    terminal.step(
        f"Starting a shop of nine services, the bot, and a stand-in for {platform.title()}."
    )

    async def play_rounds(running: Company) -> bool:
        return await _play(running, scenario, rounds, terminal, as_json=as_json)

    async def host(page: DemoPage, running: Company) -> None:
        page.watch_only = True
        terminal.address("Watch in a browser:", page.url)
        await play_rounds(running)
        page.watch_only = False
        terminal.address("Your turn. Break the shop, and approve the fix, at", page.url)
        store = shlex.quote(str(running.app.bot.settings.data))
        terminal.console.print(
            f"To read its store: FIRSTCAUSE_DATA={store} firstcause record INC-1 --html",
            markup=False,
            soft_wrap=True,
        )
        terminal.console.print("Ctrl-C stops the demo.")

    with TemporaryDirectory(prefix="firstcause-demo-") as folder:
        if stay:
            async with open_page(Path(folder)) as opened, in_background(host(*opened)):
                await stop.wait()
            return True
        async with open_stage(platform) as stage, company([stage], Path(folder)) as running:
            return await play_rounds(running)


async def _play(
    running: Company, scenario: Scenario, rounds: int, terminal: Terminal, *, as_json: bool
) -> bool:
    went_well = True
    for number in range(1, rounds + 1):
        try:
            result = await play(running, scenario, terminal)
            if number == rounds:
                await look_back(running, result, terminal)
        except TimeoutError as stall:
            warn(f"firstcause: the demo stalled: {stall}")
            return False
        went_well &= result.recovered or not result.executions
        if as_json:
            print_json(result)
    return went_well
