"""The tool that answers a responder's usual questions about one incident, a topic at a time."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Literal

from pydantic import Field

from bot.tools.briefing import response, situation
from bot.tools.briefing.facts import BriefingFacts, Lines
from bot.tools.context import ToolContext
from bot.tools.tool import IncidentId, OnlyService, Result, incident_in, lines, nodes, service_in
from graph.queries import incidents

TOPICS: Mapping[str, Callable[[BriefingFacts], Awaitable[Lines]]] = {
    topic.__name__: topic
    for topic in (
        response.summary,
        situation.cause,
        situation.alternatives,
        situation.changes,
        situation.impact,
        situation.severity,
        situation.duration,
        situation.recovery,
        situation.service,
        situation.alerts,
        situation.errors,
        situation.metrics,
        situation.timeline,
        situation.links,
        response.roles,
        response.paged,
        response.tried,
        response.proposal,
        response.approval,
        response.next_steps,
        response.runbook,
        response.customer_update,
        response.internal_update,
        response.updates,
        response.lessons,
    )
}
BriefingTopic = Literal[*TOPICS]  # type: ignore[valid-type]


class Briefing(Result):
    incident: str


async def brief_incident(
    context: ToolContext,
    incident: IncidentId = None,
    topic: Annotated[BriefingTopic, Field(description="What to tell.")] = "summary",
    service: OnlyService = None,
    playbook: Annotated[
        str | None,
        Field(max_length=100, description="For `tried` and `proposal`: such as restart."),
    ] = None,
) -> Briefing:
    """One topic of an incident, in a few lines: a catch-up, who does what, its impact and age,
    what was tried and whether it helped, who can approve, what to do next, the runbook's steps,
    or a status update. Only `customer_update` is fit for customers: add no name to it."""
    catalogue = await context.catalogue()
    name = service_in(catalogue, service) if service else None
    state = await incident_in(context, incident)
    events = await incidents.timeline(context.store, state.id)
    facts = BriefingFacts(context, catalogue, state, events, context.clock(), name, playbook)
    text = lines(*await TOPICS[topic](facts))
    words = re.findall(r"[\w./-]*\w", text)
    return Briefing(
        summary=text,
        incident=state.id,
        touched=nodes(
            incident=[state.id],
            service=[name, *(word for word in words if word in catalogue.services)],
            flag=[word for word in words if word in catalogue.flags],
        ),
    )
