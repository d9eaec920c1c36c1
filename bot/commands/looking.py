"""Commands that only look: status, why, timeline and list."""

from bot.cards.incident import incident_card
from bot.cards.reports import list_card, timeline_card, why_card
from bot.commands.call import Call, Command, reply
from bot.commands.conversation import Reply, Usage
from bot.incidents.repeats import repeats
from bot.incidents.syncing import scene_of
from graph.queries import chat, incidents

MOST_LISTED = 10


async def status(call: Call) -> Reply:
    meant = call.named or await call.here()
    if not meant and len(await incidents.dossiers(call.bot.store, ["open"], limit=2)) != 1:
        return await list_incidents(call)
    return Reply(incident_card(await scene_of(call.bot, await call.dossier())))


async def why(call: Call) -> Reply:
    return Reply(why_card(await scene_of(call.bot, await call.dossier())))


async def timeline(call: Call) -> Reply:
    dossier = await call.dossier()
    events = await incidents.timeline(call.bot.store, dossier.id)
    unsent = repeats(dossier, events)
    return Reply(timeline_card(dossier, [e for e in events if e.id not in unsent], call.catalogue))


async def list_incidents(call: Call) -> Reply:
    everything = call.text.lower() == "all"
    statuses = ["open", "resolved"] if everything else ["open"]
    found = await incidents.dossiers(call.bot.store, statuses, limit=MOST_LISTED + 1)
    if not found:
        return reply(
            "No incident is open."
            + ("" if everything else f" For past ones: {call.slash} list all")
        )
    platform = call.request.actor.platform
    rooms = {d.id: (await chat.rooms(call.bot.store, d.id)).get(platform) for d in found}
    title = "Incidents" if everything else "Open incidents"
    title += f" (the newest {MOST_LISTED})" if len(found) > MOST_LISTED else ""
    return Reply(list_card(found[:MOST_LISTED], rooms, title))


COMMANDS = (
    Command(Usage("status", "Show the card", ("[incident]",)), status, True, ("show", "card")),
    Command(
        Usage("why", "The evidence in full, and what was ruled out", ("[incident]",)), why, True
    ),
    Command(
        Usage("timeline", "What has happened so far", ("[incident]",)), timeline, True, ("log",)
    ),
    Command(
        Usage("list", "Open incidents; add 'all' for past ones", ("[all]",)),
        list_incidents,
        True,
        ("ls",),
    ),
)
