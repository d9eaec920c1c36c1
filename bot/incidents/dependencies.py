"""Offers, after an incident, the dependencies that it showed the graph to be missing."""

from collections.abc import Collection

from bot.cards.card import Button, Buttons, Card, section
from bot.cards.fixes import LONGEST_LABEL
from bot.cards.wire import to_text
from bot.tenant import Tenant
from graph.queries import chat, incidents
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Hint
from graph.records.incidents import IncidentState
from graph.records.services import Dependency
from graph.records.work import Message
from graph.text import shorten


async def offer_dependencies(tenant: Tenant, platforms: Collection[str], incident: str) -> None:
    """Offer each missing dependency of a resolved incident once, with a button to keep it."""
    store = tenant.store
    state = await incidents.load_state(store, incident)
    if not state or state.incident.status != "resolved":
        return
    found = missing_dependencies(state, await tenant.catalogue())
    if not (new := [one for one in found if dependency_id(one) not in state.incident.offered]):
        return
    messages = [
        Message(
            key=f"dependency:{incident}:{dependency_id(one)}:{platform}",
            platform=platform,
            lane=incident,
            to="reply" if placement.dedicated else "thread",
            address=placement.channel or "",
            card=to_text(_offer(incident, one)),
        )
        for platform, placement in (await chat.placements(store, incident)).items()
        if platform in platforms
        for one in new
    ]
    offered = (*state.incident.offered, *map(dependency_id, new))
    await chat.post_offers(store, incident, offered, messages)


def missing_dependencies(state: IncidentState, catalogue: Catalogue) -> list[Hint]:
    """Return the calls that responders named and the graph lacks.

    If the confirmed cause still has no path from the services that alerted, one more leads to it
    from the best ranked of them. That one is the bot's guess, so its `by` is empty.
    """
    topology, known, cause = catalogue.topology, catalogue.services, state.incident.cause
    said = {
        (one.caller, one.service): one
        for one in reversed(state.incident.hints)
        if one.caller
        and {one.caller, one.service} <= known.keys()
        and one.service not in topology.callees.get(one.caller, ())
    }
    found = [*said.values()]
    if cause and cause in known:
        links = [Dependency(caller=str(caller), callee=callee) for caller, callee in said]
        joined = topology.rewired((), links)
        related = {*joined.above(cause), *joined.below(cause)} - {cause}
        victims = {name for name in state.services if name != cause and name in known}
        if related.isdisjoint(victims):
            ranked = [one.service for one in state.suspects if one.service in victims]
            found += [Hint(caller=caller, service=cause, by="") for caller in ranked[:1]]
    return found


def dependency_id(missing: Hint) -> str:
    return digest(missing.caller, missing.service)


def _offer(incident: str, missing: Hint) -> Card:
    caller, callee = missing.caller, missing.service
    text = (
        f"{missing.by} said that {caller} calls {callee}, which the graph does not have."
        if missing.by
        else f"The cause was {callee}, but the graph has no path to it from the services that "
        f"alerted. Does {caller} call it?"
    )
    label = shorten(f"Keep: {caller} calls {callee}", LONGEST_LABEL)
    keep = Button(label, "keep-dependency", f"{incident} {dependency_id(missing)}")
    return Card((section(f"{text} Keep it, and later rankings will follow it."), Buttons((keep,))))
