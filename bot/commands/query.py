"""Commands that only read: status, why, timeline, list, ask, whatif and digest."""

import re

from bot.app.quotas import CHAT_QUESTIONS, CHAT_REPORTS
from bot.assistant.answers import Question, answer_card
from bot.assistant.models import endpoints
from bot.assistant.questions import ask_now, asked_by, new_run
from bot.cards.card import Bold, Card, section
from bot.cards.details import list_card, why_card
from bot.cards.incident import incident_card
from bot.cards.timeline import MOST_REMARKS, timeline_card
from bot.chat.publisher import card_data, repeated_events
from bot.chat.requests import CommandReply
from bot.commands.call import CommandError, Invocation, command, reply, take_duration
from bot.reports.digest import digest_up_to_now, render_digest
from bot.tools.whatif import simulate
from graph.queries import chat, incidents, remarks, runs
from graph.records.base import BadInput
from graph.records.runs import Run
from graph.records.work import Transition
from graph.text import shorten

MOST_LISTED = 10
_ISOLATING = ("isolate", "isolated", "isolating")
_FILLER = (
    *_ISOLATING,
    *("we", "lose", "loses", "lost", "cut", "the", "link", "edge", "from", "to", "between", "and"),
    *("is", "goes", "down", "fails", "dies", "cannot", "can't", "reach"),
)


@command("status [incident]", "Show the card", reads_only=True, aliases=("show", "card"))
async def status(call: Invocation) -> CommandReply:
    meant = await call.meant()
    if not meant and len(await incidents.load_states(call.store, ["open"], limit=2)) != 1:
        return await list_incidents(call)
    return CommandReply(incident_card(await card_data(call.context, await call.state())))


@command("why [incident]", "The evidence in full, and what was ruled out", reads_only=True)
async def why(call: Invocation) -> CommandReply:
    return CommandReply(why_card(await card_data(call.context, await call.state())))


@command("timeline [incident]", "What has happened so far", reads_only=True, aliases=("log",))
async def timeline(call: Invocation) -> CommandReply:
    state = await call.state()
    events = await incidents.timeline(call.store, state.id)
    repeats = repeated_events(state, events)
    shown = [event for event in events if event.id not in repeats]
    here, guest = call.request.place.channel, call.request.actor.guest
    said = await remarks.remarks_of(
        call.store, state.id, channel=here, guest=guest, most=MOST_REMARKS
    )
    total = await remarks.count_remarks(call.store, state.id, channel=here, guest=guest)
    return CommandReply(timeline_card(state, shown, call.catalogue, said, total - len(said)))


@command("list [all]", "Open incidents; add 'all' for past ones", reads_only=True, aliases=("ls",))
async def list_incidents(call: Invocation) -> CommandReply:
    everything = call.text.lower() == "all"
    statuses = ["open", "resolved"] if everything else ["open"]
    found = await incidents.load_states(call.store, statuses, limit=MOST_LISTED + 1)
    if not found:
        hint = "" if everything else f" For past ones: {call.slash} list all"
        return reply(f"No incident is open.{hint}")
    platform = call.request.actor.platform
    placements = {s.id: (await chat.placements(call.store, s.id)).get(platform) for s in found}
    title = "Incidents" if everything else "Open incidents"
    title += f" (the newest {MOST_LISTED})" if len(found) > MOST_LISTED else ""
    return CommandReply(list_card(found[:MOST_LISTED], placements, title))


async def ask_in_chat(call: Invocation) -> None:
    """Queue a question, to be answered where it was asked. Raises CommandError if blank."""
    await _queue_question(call, await _question_run(call))


@command("ask question", "Ask a question in your own words", reads_only=True)
async def ask(call: Invocation) -> CommandReply:
    run = await _question_run(call)
    if not endpoints(call.context.settings.assistant, call.context.environ):
        return CommandReply(answer_card(await ask_now(call.context, run), None))
    # A model can take longer than a private reply stays open, or than this process lives.
    heading = f"{call.who} asked: {shorten(' '.join(run.question.split()), 200)}"
    await _queue_question(call, run.model_copy(update={"heading": heading}))
    return reply("I will answer here.")


@command(
    "whatif service [dependency]",
    "Simulate losing a service, or its link to a dependency; add 'isolate' to cut it off",
    reads_only=True,
    aliases=("what-if", "simulate"),
)
async def whatif(call: Invocation) -> CommandReply:
    """Simulate `whatif SERVICE`, `whatif isolate SERVICE` or `whatif SERVICE -> DEPENDENCY`."""
    call.quotas.take(CHAT_REPORTS, call.request.actor.id)
    known = call.catalogue.service_named
    words = re.sub(r"-+>|→|[?,]", " ", call.text).split()
    names = [word for word in words if known(word) or word.lower() not in _FILLER]
    names = [" ".join(names)] if known(" ".join(names)) else names
    if not 1 <= len(names) <= 2:
        how = f"{call.slash} whatif"
        raise CommandError(f"Say {how} SERVICE, {how} isolate SERVICE or {how} SERVICE DEPENDENCY")
    service, *other = map(call.service, names)
    isolate = any(word.lower() in _ISOLATING for word in words)
    try:
        found = simulate(call.catalogue, service, other[0] if other else None, isolate=isolate)
    except BadInput as problem:
        raise CommandError(str(problem)) from None
    title, *told, caveat = found.summary.splitlines()
    body = section(*((Bold(line),) if line.endswith(":") else line for line in told))
    return CommandReply(Card((body, section(caveat, small=True)), title))


@command(
    "digest [team] [duration] [all]", "The last week's incidents, times and gaps", reads_only=True
)
async def digest(call: Invocation) -> CommandReply:
    call.quotas.take(CHAT_REPORTS, call.request.actor.id)
    length, words = take_duration(call.words)
    team = [word for word in words if word.lower() != "all"]
    try:
        found = await digest_up_to_now(call.context, call.fixes.platforms, length, " ".join(team))
    except BadInput as error:
        raise CommandError(str(error)) from None
    return CommandReply(await render_digest(call.context, found, full=team != words))


async def _queue_question(call: Invocation, run: Run) -> None:
    await runs.begin(call.store, run, call.store.after(Transition.QUESTION_ASKED, run.id))


async def _question_run(call: Invocation) -> Run:
    actor, place = call.request.actor, call.request.place
    text = call.prose.strip() or (call.named and f"What is going on in {call.named}?")
    if not text:
        raise CommandError(
            f"What would you like to know? For example: {call.slash} ask what changed?"
        )
    meant = await call.meant()
    question = Question(text=text, incident=(await call.incident(meant)).id if meant else None)
    key = f"ask:{actor.platform}:{call.request.id}"
    run = new_run(call.context, question, may_write=not actor.guest)
    run = run.model_copy(update={"id": key, "channel": place.channel, "thread": place.thread})
    return await asked_by(call.context, run, actor.platform, actor.id, CHAT_QUESTIONS)
