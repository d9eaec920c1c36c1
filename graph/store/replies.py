"""Running a query without holding up the event loop over long parameters or a long reply."""

import asyncio
from collections.abc import Mapping
from typing import Any

from falkordb.asyncio.graph import AsyncGraph
from falkordb.asyncio.query_result import ResultSetScalarTypes, parse_scalar

from graph.store.properties import storable

_ARRAY = ResultSetScalarTypes.VALUE_ARRAY.value
_AT_A_TIME = 200


async def rows_of(
    graph: AsyncGraph,
    query: str,
    parameters: Mapping[str, object],
    *,
    read_only: bool,
    seconds: int,
) -> list[list[Any]]:
    """As the client's own `query`, which takes seconds over a storm's alerts and never yields."""
    command = "GRAPH.RO_QUERY" if read_only else "GRAPH.QUERY"

    def written() -> str:
        return str(graph._build_params_header(storable(parameters))) + query

    long = any(isinstance(v, list | tuple) and len(v) > _AT_A_TIME for v in parameters.values())
    text = await asyncio.to_thread(written) if long else written()
    reply = await graph.execute_command(
        command, graph.name, text, "--compact", "timeout", seconds * 1000
    )
    for part in (reply[0], reply[-1]):
        if isinstance(part, Exception):
            raise part
    read = 0

    async def value_of(cell: list[Any]) -> Any:
        nonlocal read
        read += 1
        if read % _AT_A_TIME == 0:
            await asyncio.sleep(0)
        if cell[0] == _ARRAY:
            return [await value_of(item) for item in cell[1]]
        return await parse_scalar(cell, graph)

    return [[await value_of(cell) for cell in row] for row in (reply[1] if reply[1:] else ())]
