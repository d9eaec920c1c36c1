"""Calls that an incident's traces showed and the graph lacked, kept as observed facts."""

from collections.abc import Collection

from bot.catalogue.imports import replace_sources
from bot.tenant import Tenant
from graph.records.facts import Facts, Source
from graph.records.services import Dependency, Service


async def record_observed_calls(tenant: Tenant, calls: Collection[Dependency]) -> None:
    """Add the calls to the graph. Each is a source of its own, which ages as a trace file does."""
    catalogue = await tenant.catalogue()
    facts = [
        Facts(
            source=Source(kind="otlp", places=(f"traces of {call.caller} → {call.callee}",)),
            services=(Service(name=call.caller), Service(name=call.callee)),
            dependencies=(call,),
        )
        for call in calls
        if (call.caller, call.callee) not in catalogue.topology.links
    ]
    if facts:
        await replace_sources(tenant.store, facts, tenant.clock())
