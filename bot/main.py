"""The `firstcause` program: the command line's commands, and those that need the other doors."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from bot.context import open_bot
from bot.doors.cli import (
    asking,
    audit,
    backups,
    change,
    diagnosis,
    digest,
    graph,
    memory,
    playbooks,
    tools,
)
from bot.doors.cli.shell import Config, run, settings_from, tell
from bot.doors.console.export import replay_page
from bot.settings import load_settings
from bot.setup import commands as setup


def serve(config: Config = None) -> None:
    """Run the bot: webhooks, chat and fixes."""
    # Imported here, so that the other commands start without the web and chat libraries.
    import structlog

    from bot.app import chat_doors, running, running_tenants
    from bot.logs import configure_logs

    async def work() -> None:
        settings = load_settings(config, os.environ)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with AsyncExitStack() as stack:
            if settings.tenants:
                apps = await stack.enter_async_context(running_tenants(settings, os.environ))
            else:
                doors = chat_doors(settings, os.environ)
                apps = [await stack.enter_async_context(running(settings, os.environ, doors))]
            for app in apps:
                structlog.get_logger().info(
                    "serving",
                    url=app.url,
                    store=app.bot.store.place,
                    chat=", ".join(app.bot.chats) or "none (no chat tokens are set)",
                    actions="on" if app.bot.kit.policy.enabled else "off",
                )
            await stop.wait()

    configure_logs(os.environ)
    run(work())


def mcp(config: Config = None) -> None:
    """Serve the tools to a coding agent, over MCP on standard input and output."""
    from bot.doors.mcp.server import serve_stdio
    from bot.logs import configure_logs

    async def work() -> None:
        async with open_bot(settings_from(config), os.environ) as bot:
            await serve_stdio(bot)

    configure_logs(os.environ)
    run(work())


def manifest(
    discord: Annotated[
        str | None,
        typer.Option(metavar="CLIENT_ID", help="Print the Discord invite link instead."),
    ] = None,
    config: Config = None,
) -> None:
    """Print the Slack app manifest, to paste into Slack."""
    from bot.doors.discord.invite import invite_link
    from bot.doors.slack.manifest import manifest as slack_manifest

    async def work() -> None:
        tell(invite_link(discord) if discord else slack_manifest(settings_from(config).command))

    run(work())


def _common(
    config: Config = None,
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
    setup.register(app)
    graph.register(app)
    diagnosis.register(app, replay_page)
    tools.register(app)
    memory.register(app)
    digest.register(app)
    change.register(app)
    playbooks.register(app)
    audit.register(app)
    asking.register(app)
    backups.register(app)
    app.command()(serve)
    app.command()(mcp)
    app.command()(manifest)
    for plugin in entry_points(group="firstcause.commands"):
        plugin.load()(app)
    return app


def common_options_last(arguments: list[str]) -> list[str]:
    """`--config` and `--json` belong to each command, and may also be written before it."""
    taken = 0
    while taken < len(arguments) and arguments[taken].partition("=")[0] in ("--config", "--json"):
        taken += 2 if arguments[taken] == "--config" else 1
    return arguments[taken:] + arguments[:taken]


def main() -> None:
    build_cli()(common_options_last(sys.argv[1:]), prog_name="firstcause")
