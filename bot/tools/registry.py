"""Every tool, and the one way to call one."""

import asyncio
from collections.abc import Mapping
from difflib import get_close_matches

from pydantic import ValidationError

from bot.tools import (
    briefing,
    changes,
    cluster,
    documents,
    fixes,
    health,
    incidents,
    ownership,
    remarks,
    risk,
    topology,
    traces,
    whatif,
)
from bot.tools.context import ToolContext
from bot.tools.tool import Result, Tool, bound_result, hide_secrets
from graph.records.base import BadInput
from graph.text import format_list, shorten

TOOL_TIMEOUT_SECONDS = 30.0
MOST_VALUES = 100
"""In one call's arguments. Naming every fault among a million would stall the bot."""

TOOLS: Mapping[str, Tool] = {
    tool.name: tool
    for tool in (
        Tool(topology.find_service),
        Tool(health.get_service_health),
        Tool(health.get_logs),
        Tool(traces.get_traces),
        Tool(cluster.get_cluster_state),
        Tool(health.get_checks),
        Tool(topology.get_dependencies),
        Tool(topology.get_blast_radius),
        Tool(whatif.what_if),
        Tool(topology.trace_path),
        Tool(changes.recent_changes),
        Tool(ownership.get_owner),
        Tool(ownership.who_knows),
        Tool(incidents.rank_suspects),
        Tool(incidents.list_incidents),
        Tool(incidents.explain_incident),
        Tool(briefing.brief_incident),
        Tool(remarks.read_messages),
        Tool(incidents.find_similar_incidents),
        Tool(documents.search_documents),
        Tool(topology.critical_services),
        Tool(topology.topology_health),
        Tool(risk.change_risk),
        Tool(fixes.propose_fix, writes=True),
    )
}


class ToolTimeout(BadInput):
    """Says that a tool ran out of time. Asking about less may work."""


def tool_named(name: str) -> Tool:
    if name not in TOOLS:
        near = get_close_matches(name[:60], TOOLS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"There are {format_list(list(TOOLS), 50)}."
        raise BadInput(f"There is no tool {shorten(name, 60)}. {hint}")
    return TOOLS[name]


async def call_tool(
    context: ToolContext,
    name: str,
    arguments: Mapping[str, object],
    *,
    seconds: float = TOOL_TIMEOUT_SECONDS,
) -> Result:
    """Check the arguments, run a tool, and return its result, redacted and bounded.

    Values may be text, as a command line gives them. One that is None counts as not given. Raises
    BadInput (UnknownService and ToolTimeout among them), or StoreDown.
    """
    tool = tool_named(name)
    try:
        given = _validated(tool, arguments)
        async with asyncio.timeout(seconds):
            result = await tool.function(context, **given)
    except TimeoutError:
        then = "Look at the incident before you try again" if tool.writes else "Ask about less"
        raise ToolTimeout(f"{name} did not finish within {seconds:g} s. {then}.") from None
    except BadInput as error:
        error.args = (hide_secrets(str(error), context.environ),)
        raise
    return await asyncio.to_thread(bound_result, result, context.environ)


def _too_many(values: object) -> bool:
    return isinstance(values, Mapping | list) and len(values) > MOST_VALUES


def _validated(tool: Tool, arguments: Mapping[str, object]) -> dict[str, object]:
    if _too_many(arguments) or any(map(_too_many, arguments.values())):
        raise BadInput(f"{tool.name}: it was given over {MOST_VALUES} values.")
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        return dict(tool.arguments.model_validate(given))
    except ValidationError as error:
        plain = {"missing": "it is required", "extra_forbidden": "there is no such argument"}
        faults = [
            f"{shorten('.'.join(map(str, fault['loc'])), 60)}: "
            + plain.get(fault["type"], fault["msg"].removeprefix("Value error, "))
            for fault in error.errors()[:5]
        ]
        takes = format_list(list(tool.arguments.model_fields), 20) or "no arguments"
        raise BadInput(f"{tool.name}: {'; '.join(faults)}. It takes {takes}.") from None
