"""The `firstcause` program: the list of its commands, and those that need other adapters.

A command imports what only it needs when it runs, so that the others start quickly.
"""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress
from importlib.metadata import entry_points, version
from typing import Annotated

import structlog
import typer

from bot.adapters.cli import diagnosis, fixes, graph, query, reports
from bot.adapters.cli.shell import ConfigOption, run, settings_from, tell
from bot.app.bootstrap import open_bot
from bot.logs import configure_logs
from bot.settings import load_settings
from bot.setup import cli as setup
from graph.store.errors import StoreDown


def serve(config: ConfigOption = None) -> None:
    """Run the bot: webhooks, chat and fixes."""
    from bot.app.maintenance import warn_if_empty
    from bot.app.server import STORE_SECONDS, run_app, run_tenants
    from bot.app.tenants import chat_adapters

    async def work() -> None:
        settings = load_settings(config, os.environ)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with AsyncExitStack() as stack:
            if settings.tenants:
                apps = await stack.enter_async_context(run_tenants(settings, os.environ))
            else:
                adapters = chat_adapters(settings, os.environ)
                apps = [await stack.enter_async_context(run_app(settings, os.environ, adapters))]
            for app in apps:
                with suppress(StoreDown, TimeoutError):  # An external store may come up later.
                    await asyncio.wait_for(warn_if_empty(app.bot), STORE_SECONDS)
                structlog.get_logger().info(
                    "serving",
                    url=app.url,
                    store=app.bot.store.place,
                    chat=", ".join(app.bot.chats) or "none (no chat tokens are set)",
                    actions="on" if app.bot.fixes.policy.enabled else "off",
                )
            await stop.wait()

    configure_logs(os.environ)
    run(work())


def mcp(config: ConfigOption = None) -> None:
    """Serve the tools to a coding agent, over MCP on standard input and output."""
    from bot.adapters.mcp import serve_stdio

    async def work() -> None:
        async with open_bot(settings_from(config), os.environ) as bot:
            await serve_stdio(bot)

    configure_logs(os.environ)
    run(work())


def manifest(
    discord: Annotated[
        str | None, typer.Option(metavar="CLIENT_ID", help="Print the Discord invite link instead.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Print the Slack app manifest, to paste into Slack."""
    from bot.adapters.discord.api import invite_link
    from bot.adapters.slack.manifest import manifest as slack_manifest

    async def work() -> None:
        tell(invite_link(discord) if discord else slack_manifest(settings_from(config).command))

    run(work())


def _common(
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """An incident bot that follows the dependency graph from the alerts to the cause."""
    if show_version:
        tell(version("firstcause"))
        raise typer.Exit


def build_cli() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_common)
    playbook = typer.Typer(no_args_is_help=True, help="Check and try playbooks.")
    playbook.command()(fixes.check)
    playbook.command("try")(fixes.try_out)
    app.add_typer(playbook, name="playbook")
    for command in (
        *(setup.init, setup.doctor, setup.backtest, graph.import_, graph.topology),
        *(query.call, query.query),
        *(reports.postmortem, reports.retention, reports.digest, graph.change, fixes.audit),
        *(query.ask, graph.backup, graph.restore, serve, mcp, manifest),
    ):
        app.command(command.__name__.removesuffix("_"))(command)
    app.command()(diagnosis.diagnose)
    app.command()(diagnosis.record)
    for plugin in entry_points(group="firstcause.commands"):
        plugin.load()(app)
    return app


def common_options_last(arguments: list[str]) -> list[str]:
    """Move `--config` and `--json` after the command, since they may be written before it."""
    taken = 0
    while taken < len(arguments) and arguments[taken].partition("=")[0] in ("--config", "--json"):
        taken += 2 if arguments[taken] == "--config" else 1
    return arguments[taken:] + arguments[:taken]


def main() -> None:
    build_cli()(common_options_last(sys.argv[1:]), prog_name="firstcause")
