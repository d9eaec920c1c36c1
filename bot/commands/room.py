"""What happens in an incident's channel or thread: people arrive, talk, edit and delete.

What they say is stored as data. Its only effect is a hint, when a member plainly states one.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from bot.assistant.plain.responder import catch_up_text
from bot.cards.card import Card, section
from bot.chat.platform import ChatLocation
from bot.chat.requests import ChatMessage, CommandReply
from bot.commands import hints
from bot.commands.call import MENTION, Invocation
from bot.commands.statements import read_statement
from bot.incidents.pseudonyms import pseudonym_key
from bot.tenant import Tenant
from graph.queries import chat, incidents, remarks
from graph.records.diagnosis import Hint
from graph.records.incidents import IncidentState
from graph.records.remarks import Remark
from graph.text import REDACTED, hide, secrets_in, shorten
from integrations.pollers.github import pseudonym

CATCH_UP_AFTER = timedelta(minutes=2)
LISTEN_AFTERWARDS = timedelta(days=3)
LONGEST_REMARK = 4000
# People hand each other secrets in sentences. A plain word ("the token is expired") is not one.
_SPOKEN_SECRET = re.compile(
    r"(?i)\b((?:password|passphrase|secret|token|api[ _-]?key)(?: (?:for|to|of) \S+)?"
    r" (?:is|was|to)(?: now)?:? )(?![a-z-]+[.,;:!?)]*(?:\s|$))\S{6,}"
)


async def catch_up(call: Invocation) -> CommandReply | None:
    """Return the private catch-up for someone who has joined an open incident's room."""
    incident = await call.here()
    state = await call.incident(incident) if incident else None
    if not state or not state.is_open:
        return None
    # Those on call are brought in at the start, right under the card. They are not late.
    on_call = any(s.person == call.person and s.covers(call.now) for s in call.catalogue.shifts)
    if on_call and call.now - state.incident.opened_at < CATCH_UP_AFTER:
        return None
    # On Discord it goes by direct message, where a private channel's words must not follow.
    actor = call.request.actor
    here = "" if actor.platform == "discord" else call.request.place.channel
    text = await catch_up_text(replace(call.context, shown_in=here, guest=actor.guest), state.id)
    return CommandReply(Card((section(*text.splitlines()),)))


async def incident_listening(tenant: Tenant, platform: str, place: ChatLocation) -> str | None:
    """Return the incident whose timeline takes what is said in a place now, if any does.

    A channel that people lent to an incident is theirs again as soon as it is resolved.
    """
    store = tenant.store
    if not (here := await chat.incident_at(store, platform, place.channel, place.thread)):
        return None
    incident = await incidents.surviving(store, here)
    if not incident.resolved_at:
        return incident.id
    placement = (await chat.placements(store, here))[platform]
    own = placement.own_channel or (place.thread is not None and place.thread == placement.message)
    recent = tenant.clock() - incident.resolved_at < LISTEN_AFTERWARDS
    return incident.id if own and recent else None


async def hear(call: Invocation, message: ChatMessage) -> CommandReply | None:
    """Add a message to the timeline. Reply only if it taught the ranking something."""
    actor, place = call.request.actor, call.request.place
    incident = await incident_listening(call.context, actor.platform, place)
    if actor.bot or actor.outsider or not message.text or not incident:
        return None
    state, key = await call.incident(incident), _pseudonym_key(call)
    author = call.who if key is None else pseudonym(call.person or actor.id, key)
    given = _hint(call, state, message.text, author)
    if call.context.settings.incidents.keep_messages:
        remark = {
            "id": message.id,
            "incident": incident,
            "at": call.now,
            "author": author,
            "person": call.person if key is None else None,
            "guest": actor.guest,
            "url": message.url,
            "channel": place.channel,
            "private": message.private,
            "taught": None if given in state.incident.hints else given,
        }
        new = Remark.model_validate(remark | _words(call, message.text))
        if not await remarks.add(call.store, new):
            return None
    return await hints.teach(call, state, given) if given else None


async def reword(call: Invocation, message: ChatMessage) -> CommandReply | None:
    """Make a stored remark, and the hint that it gave, follow an edit."""
    if not (old := await remarks.load(call.store, message.id)):
        return None
    if not message.text:
        await forget(call, message.id)
        return None
    words = _words(call, message.text)
    if words["text"] == old.text:  # A link's preview, a pin or a reply is reported as an edit.
        return None
    state = await call.incident(old.incident)
    given = _hint(call, state, message.text, old.author) if state.is_open else old.taught
    values = {**words, "edited_at": call.now, "taught": given}
    await remarks.update(call.store, old.id, values)
    if given == old.taught:
        return None
    if old.taught:
        await hints.withdraw(call, state, [old.taught], old.author)
    return await hints.teach(call, state, given) if given else None


async def forget(call: Invocation, message: str) -> None:
    """Delete a message's remark, and take back the hint that it gave."""
    old = await remarks.load(call.store, message)
    await remarks.delete(call.store, message, call.now)
    if old and old.taught:
        await hints.withdraw(call, await call.incident(old.incident), [old.taught], old.author)


def without_secrets(text: str, environ: Mapping[str, str]) -> str:
    """Redact a message, and only then cut it, so that no half of a secret is left."""
    hidden = _SPOKEN_SECRET.sub(rf"\1{REDACTED}", hide(text, secrets_in(environ)))
    return shorten(hidden, LONGEST_REMARK)


def _hint(call: Invocation, state: IncidentState, text: str, by: str) -> Hint | None:
    actor = call.request.actor
    if actor.guest or actor.outsider or not state.is_open:
        return None
    found = read_statement(text, call.catalogue.service_named)
    if not found or hints.why_needless(found, call.catalogue):
        return None
    return Hint(service=found.service, caller=found.caller, by=by)


def _words(call: Invocation, text: str) -> dict[str, object]:
    """Return a remark's `text` and `mentions`."""
    key, people = _pseudonym_key(call), list[str]()

    def named(found: re.Match[str]) -> str:
        person = call.person_for(found[0])
        if key is not None:
            return f"@{pseudonym(person or found[1], key)}"
        people.extend(filter(None, [person]))
        return f"@{call.name_for(found[0])}"

    text = MENTION.sub(named, without_secrets(text, call.context.environ))
    return {"text": text, "mentions": tuple(dict.fromkeys(people))}


def _pseudonym_key(call: Invocation) -> str | None:
    return pseudonym_key(call.context.settings, call.context.environ)
