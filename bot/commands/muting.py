"""Silencing an alert for a time. One that still fires when its mute ends opens an incident."""

from collections.abc import Container, Sequence
from datetime import timedelta
from difflib import get_close_matches

from bot.commands.call import Call, Command, Problem, perhaps, reply, take_duration
from bot.commands.conversation import Reply, Usage
from graph.queries import alerts
from graph.records.incidents import Dossier, Mute
from graph.records.text import listed, shorten
from graph.records.time import spoken

MUTE = timedelta(hours=1)
LONGEST_MUTE = timedelta(days=30)


async def mute(call: Call) -> Reply:
    """`mute [ALERT] [on SERVICE] [DURATION]`. With no alert, all of this incident's."""
    known = {name.casefold(): name for name in await alerts.names(call.bot.store)}
    # An alert may be called "Errors over 5m".
    length, words = (
        (None, call.words) if call.text.casefold() in known else take_duration(call.words)
    )
    length = MUTE if length is None else length
    if not timedelta(0) < length <= LONGEST_MUTE:
        raise Problem(f"A mute lasts from 1 s to {spoken(LONGEST_MUTE)}.")
    if words:
        name, service = _alert_and_service(call, words, known)
        if name.casefold() not in known:
            near = [known[found] for found in get_close_matches(name.casefold()[:100], known, 2)]
            hint = perhaps(near) or f" Lately: {listed(list(known.values()), 8) or 'none'}."
            raise Problem(f"No alert called {shorten(name, 80)} has fired.{hint}")
        wanted = [(known[name.casefold()], service)]
    elif not (wanted := _alerts_of(await call.dossier())):
        raise Problem(f"Name the alert: {call.slash} mute ALERT [on SERVICE] [2h]")
    mutes = [Mute(alert=n, service=on, until=call.now + length, by=call.who) for n, on in wanted]
    return await _save(call, mutes, f"{call.who} muted {_named(mutes)} for {spoken(length)}.")


async def unmute(call: Call) -> Reply:
    """`unmute [ALERT] [on SERVICE]`. With no alert, this incident's; elsewhere it lists them."""
    active = await alerts.mutes(call.bot.store, call.now)
    ending = []
    if call.words:
        name, service = _alert_and_service(call, call.words, {m.alert.casefold() for m in active})
        same_name = [m for m in active if m.alert.casefold() == name.casefold()]
        ending = [m for m in same_name if service in (None, m.service)]
    elif call.named or await call.here():
        held = (await call.dossier()).alerts
        ending = [m for m in active if any(map(m.covers, held))]
    if not active:
        raise Problem("Nothing is muted.")
    if not ending:
        raise Problem(f"Muted now: {_named(active, 15)}. To end one: {call.slash} unmute ALERT")
    ended = [m.model_copy(update={"until": call.now}) for m in ending]
    return await _save(call, ended, f"{call.who} unmuted {_named(ended)}.")


def _alert_and_service(
    call: Call, words: list[str], known: Container[str]
) -> tuple[str, str | None]:
    if " ".join(words).casefold() not in known and len(words) > 1:
        if words[-2].lower() == "on":
            return " ".join(words[:-2]), call.service(words[-1])
        if service := call.catalogue.service_named(words[-1]):
            return " ".join(words[:-1]), service
    return " ".join(words), None


def _alerts_of(dossier: Dossier) -> list[tuple[str, str | None]]:
    return list(dict.fromkeys((a.name, a.service) for a in dossier.alerts if a.source != "person"))


def _named(mutes: Sequence[Mute], most: int = 5) -> str:
    names = [shorten(m.alert, 80) + (f" on {m.service}" if m.service else "") for m in mutes]
    return listed(names, most)


async def _save(call: Call, mutes: Sequence[Mute], text: str) -> Reply:
    await alerts.set_mutes(call.bot.store, mutes, call.event("mute", text, in_main=True))
    return reply(text)


COMMANDS = (
    Command(
        Usage(
            "mute",
            "Silence an alert, or this incident's alerts, for a time",
            ("[alert]", "[duration]", "[incident]"),
        ),
        mute,
        aliases=("silence", "snooze"),
    ),
    Command(Usage("unmute", "End a mute, or list them", ("[alert]", "[incident]")), unmute),
)
