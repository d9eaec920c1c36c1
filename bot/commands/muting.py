"""Silencing an alert for a time. One that still fires when its mute ends opens an incident."""

from datetime import timedelta

from bot.commands.call import Call, Command, Problem, reply, take_duration
from bot.commands.conversation import Reply, Usage
from graph.queries import alerts
from graph.records.incidents import Mute
from graph.records.text import listed, shorten
from graph.records.time import spoken

MUTE = timedelta(hours=1)
LONGEST_MUTE = timedelta(days=30)


async def mute(call: Call) -> Reply:
    """`mute [ALERT] [on SERVICE] [DURATION]`. With no alert, all of this incident's."""
    length, words = take_duration(call.words)
    length = MUTE if length is None else length
    if length > LONGEST_MUTE:
        raise Problem(f"A mute lasts at most {spoken(LONGEST_MUTE)}.")
    return await _set_mutes(call, words, length)


async def unmute(call: Call) -> Reply:
    return await _set_mutes(call, call.words, timedelta(0))


async def _set_mutes(call: Call, words: list[str], length: timedelta) -> Reply:
    service = None
    if len(words) > 2 and words[-2].lower() == "on":
        service, words = call.service(words[-1]), words[:-2]
    if words:
        wanted = [(shorten(" ".join(words), 300), service)]
        known = await alerts.names(call.bot.store)
        if wanted[0][0].casefold() not in map(str.casefold, known):
            raise Problem(
                f"No alert called {wanted[0][0]} has fired. Lately: {listed(known, 8) or 'none'}."
            )
    else:
        real = [alert for alert in (await call.dossier()).alerts if alert.source != "person"]
        wanted = list(dict.fromkeys((alert.name, alert.service) for alert in real))
        if not wanted:
            raise Problem(f"Name the alert: {call.slash} mute ALERT [on SERVICE] [2h]")
    what = listed([name + (f" on {service}" if service else "") for name, service in wanted])
    text = (
        f"{call.who} muted {what} for {spoken(length)}."
        if length
        else f"{call.who} unmuted {what}."
    )
    mutes = [
        Mute(alert=name, service=on, until=call.now + length, by=call.who) for name, on in wanted
    ]
    await alerts.set_mutes(call.bot.store, mutes, call.event("mute", text, in_main=True))
    return reply(text)


COMMANDS = (
    Command(
        Usage(
            "mute",
            "Silence an alert, or this incident's alerts, for a time",
            ("[alert]", "[duration]"),
        ),
        mute,
        aliases=("silence", "snooze"),
    ),
    Command(Usage("unmute", "End a mute", ("[alert]",)), unmute),
)
