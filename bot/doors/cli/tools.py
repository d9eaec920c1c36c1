"""Commands that ask the graph: any tool, or an operator's own Cypher."""

import json
import os
from typing import Annotated

import typer

from bot.context import open_bot, store_for
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell, warn
from graph.queries import adhoc
from graph.records.base import BadInput
from graph.records.text import count, shorten
from graph.records.time import parse_duration
from graph.store.connection import QUERY_SECONDS

WIDEST_COLUMN = 60


def register(app: typer.Typer) -> None:
    app.command()(call)
    app.command()(query)


def call(
    tool: Annotated[str | None, typer.Argument(help="Leave it out to list the tools.")] = None,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Call a graph tool, as in: call get_owner service=checkout."""
    # Imported here, so that the other commands start without them.
    from bot.logs import configure_logs
    from bot.tools.registry import TOOLS, call_tool, tool_named

    async def work() -> None:
        name = tool_named(tool or "").name
        given = _pairs(arguments or [])
        async with open_bot(settings_from(config), os.environ) as bot:
            result = await call_tool(bot, name, given)
        if as_json:
            print_json(result)
        else:
            tell(result.summary)

    if tool:
        configure_logs(os.environ)
        run(work())
    elif as_json:
        print_json([one.declaration for one in TOOLS.values()])
    else:
        for one in TOOLS.values():
            keys = [
                f"{key}=…" if field.is_required() else f"[{key}=…]"
                for key, field in one.arguments.model_fields.items()
            ]
            tell(f"{' '.join([one.name, *keys])}\n    {one.description}")


def query(
    cypher: Annotated[str, typer.Argument(help="One query that only reads.", show_default=False)],
    timeout: Annotated[str, typer.Option(help=f"At most {QUERY_SECONDS}s.")] = "5s",
    limit: Annotated[int, typer.Option(min=1, max=5000, help="The most rows to show.")] = 200,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run read-only Cypher on the graph."""

    async def work() -> adhoc.Table:
        try:
            patience = parse_duration(timeout)
        except ValueError as error:
            raise BadInput(f"--timeout: {error}") from None
        if not 0 < patience.total_seconds() <= QUERY_SECONDS:
            raise BadInput(f"--timeout: give more than 0s, and at most {QUERY_SECONDS}s.")
        async with store_for(settings_from(config)) as store:
            return await adhoc.query(store, cypher, timeout=patience, most=limit)

    table = run(work())
    if as_json:
        print_json(table)
        return
    rows = [
        [cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False) for cell in row]
        for row in (table.columns, *table.rows)
    ]
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        tell("  ".join(map(str.ljust, row, widths)).rstrip())
    more = " There are more: raise --limit." if table.cut else ""
    warn(f"{count(len(table.rows), 'row')}.{more}")


def _pairs(words: list[str]) -> dict[str, str]:
    given: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise BadInput(f"{shorten(word, 60)}: write each argument as key=value.")
        if key in given:
            raise BadInput(f"{shorten(key, 60)} is given twice.")
        given[key] = value
    return given
