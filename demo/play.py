"""Playing one incident as its people would, and reading back what really happened."""

import asyncio
from collections.abc import Callable
from itertools import dropwhile
from typing import Protocol

from demo.company import Company
from demo.scenarios.scenario import Scenario, stage
from demo.stage import Post, card_of, until
from graph.queries import incidents, investigations
from graph.records.base import Record
from graph.records.diagnosis import Mechanism
from graph.records.incidents import IncidentState

BASELINE_SECONDS = 2.5
READING_SECONDS = 2.0
"""How long the card must stand still before someone acts on it."""
MOST_FIXES = 3
LEAD = "platform-1"
TALK = (
    ("fulfilment-2", "Support has 14 tickets from customers whose orders went wrong."),
    ("platform-2", "I purged the CDN cache by hand. It did not help."),
    (LEAD, "thanks"),
    (LEAD, "The status page now says that we are investigating."),
    ("platform-2", "TODO: {lead} add a synthetic test of checkout by Friday"),
    ("fulfilment-2", "TODO: I'll answer those tickets by tomorrow"),
)
"""It fits any scenario, and tells the ranking nothing."""


class Fixed(Record):
    playbook: str
    target: str


class Round(Record):
    incident: str
    suspect: str | None
    mechanism: Mechanism | None
    recalled: tuple[str, ...]
    action: Fixed | None
    refused: tuple[str, ...]
    approved_by: str | None
    executions: int
    recovered: bool


class Narrator(Protocol):
    def step(self, text: str) -> None: ...

    def card(self, post: Post) -> None: ...

    def reply(self, to: str, text: str) -> None: ...


async def play(company: Company, scenario: Scenario, narrator: Narrator) -> Round:
    """Play one round, with players who know only what the card shows.

    Raises TimeoutError if something never comes.
    """
    await asyncio.sleep(BASELINE_SECONDS)
    narrator.step(f"Breaking the shop. {scenario.title}.")
    await stage(scenario, company.shop)
    if scenario.ticket:
        reporter = company.shop.people[0]
        narrator.step(f"No alert fires. {reporter.name} types: /incident open {scenario.ticket}")
        opened = await company.stages[0].command(reporter.id, f"open {scenario.ticket}")
        narrator.reply(reporter.name, opened.text)
    talk = asyncio.create_task(_talk(company))
    try:
        state = await _respond(company, scenario, narrator)
        narrator.step("Meanwhile, three people have talked in the channel:")
        narrator.card(await talk)
    finally:
        talk.cancel()
    result = await _read_back(company, state.id)
    await _resolve(company, state, result, narrator)
    return result


async def _respond(company: Company, scenario: Scenario, narrator: Narrator) -> IncidentState:
    """Read the card, and decide on each fix that it offers."""
    state = await _settled(company)
    card = await _card(
        company, state, lambda post: bool(state.proposals) <= ("Approve" in post.buttons)
    )
    lead = "The bot runs the shop's checks, and" if scenario.ticket else "Alerts fire, and the bot"
    narrator.step(f"{lead} posts this in #{card.channel}:")
    narrator.card(card)
    for attempt in range(MOST_FIXES):
        if not state.proposals_in("proposed"):
            break
        state = await _decide(company, state, narrator, with_bystander=attempt == 0)
    return state


async def _talk(company: Company) -> Post:
    """Have three people talk while the incident goes on, and return what they said."""
    chat, said = company.stages[0], []
    state = await _wait(company, lambda _: True, "an incident")
    card = await _card(company, state, lambda _: True)
    people = {person.id: person.name for person in company.shop.people}
    where = card if card.channel == "incidents" else card.channel
    await chat.command(LEAD, f"lead {state.id}")
    for person, words in TALK:
        await chat.write(person, words.format(lead=chat.at(LEAD)), where)
        said.append(f"{people[person]}: {words.format(lead='@' + people[LEAD])}")
    return Post(id="", channel=card.channel, text="\n".join([f"#{card.channel}", *said]))


async def _decide(
    company: Company, state: IncidentState, narrator: Narrator, *, with_bystander: bool
) -> IncidentState:
    chat, proposal = company.stages[0], state.proposals_in("proposed")[0]
    card = await _card(company, state, lambda post: "Approve" in post.buttons)
    people = {person.id: person for person in company.shop.people}
    if with_bystander:
        bystander = next(person for person in people.values() if person.team != proposal.team)
        narrator.step(f"{bystander.name}, of team {bystander.team}, clicks Approve.")
        narrator.reply(bystander.name, (await chat.click(bystander.id, card, "Approve")).text)
    state = await _wait(company, lambda _: True, "the incident")
    card = card_of(chat, state.id) or card
    if state.proposal(proposal.id).state != "proposed" or "Approve" not in card.buttons:
        narrator.step("The bot withdraws that fix before anyone has approved it.")
        return await _settled(company)
    decider = people[proposal.deciders[0]]
    narrator.step(f"{decider.name}, on call for team {proposal.team}, clicks Approve.")
    narrator.reply(decider.name, (await chat.click(decider.id, card, "Approve")).text)
    ongoing = ("proposed", "approved", "running", "applied")
    state = await _wait(
        company, lambda s: s.proposal(proposal.id).state not in ongoing, "the fix's outcome"
    )
    if state.recovered:
        return state
    narrator.step(f"No recovery: {state.proposal(proposal.id).outcome}.")
    return await _settled(company)


async def _resolve(
    company: Company, state: IncidentState, result: Round, narrator: Narrator
) -> None:
    chat, person = company.stages[0], result.approved_by or company.shop.people[0].id
    if result.recovered:
        card = await _card(company, state, lambda post: "Recovered" in post.text)
        narrator.step("The fix ran once, and the shop's metrics and checks show recovery:")
        narrator.card(card)
    await company.shop.reset()
    await _wait(company, lambda s: all(a.source == "person" for a in s.firing), "the alerts to end")
    cause = result.suspect if result.recovered else "the demo put the shop right"
    said = await chat.command(person, f"resolve {state.id} {cause}")
    narrator.step(f"/incident resolve {state.id} {cause}")
    narrator.reply((await company.app.bot.catalogue()).name_of(person), said.text)


async def look_back(company: Company, result: Round, narrator: Narrator) -> None:
    """Show what is left afterwards: the incident's postmortem, and a digest."""
    chat, title = company.stages[0], f"Postmortem: {result.incident}"
    found = await until(lambda: [p for p in chat.posts() if title in p.text[:60]], "the postmortem")
    offer, first = f"Proposed follow-ups of {result.incident}", found[-1]
    digest, _ = await asyncio.gather(
        chat.command(result.approved_by or company.shop.people[0].id, "digest"),
        until(lambda: any(offer in post.text for post in chat.posts()), "its follow-ups"),
    )
    narrator.step("The bot drafts the postmortem, and remembers the cause and the fix:")
    posts = [
        post
        for post in chat.posts()
        if post.channel == first.channel and post.thread == first.thread
    ]
    for post in dropwhile(lambda post: post.id != first.id, posts):
        narrator.card(post)
    narrator.step("/incident digest, which is also sent on a schedule:")
    narrator.card(Post(id="", channel="", text=digest.text))


async def _read_back(company: Company, incident: str) -> Round:
    store = company.app.bot.store
    state = await _wait(company, lambda _: True, "the incident")
    decided = [p for p in state.proposals if p.decided_at and p.state != "rejected"]
    before = decided[0].decided_at if decided else None
    ranking = (
        await investigations.ranking_at(store, incident, before) if before else state.investigation
    )
    suspects = ranking.diagnosis.suspects if ranking else ()
    events = await incidents.timeline(store, incident)
    last = decided[-1] if decided else None
    return Round(
        incident=incident,
        suspect=suspects[0].service if suspects else None,
        mechanism=suspects[0].mechanism if suspects else None,
        recalled=tuple(past.incident for past in ranking.recalled) if ranking else (),
        action=Fixed(playbook=last.playbook, target=last.target.name) if last else None,
        refused=tuple(event.by for event in events if event.kind == "refused" and event.by),
        approved_by=last.decided_by if last else None,
        executions=len(company.shop.executions),
        recovered=state.recovered and await _shop_is_well(company),
    )


async def _shop_is_well(company: Company) -> bool:
    """Return whether the shop's own counters show it healthy within five seconds."""
    try:
        await until(company.shop.healthy, "a healthy shop", timeout=5)
    except TimeoutError:
        return False
    return company.shop.totals_are_right()


async def _settled(company: Company) -> IncidentState:
    """Return the open incident, once its suspect and its offer have stopped changing."""
    loop = asyncio.get_running_loop()
    seen: tuple[object, float] = (None, 0)

    def still(state: IncidentState) -> bool:
        nonlocal seen
        waiting = [proposal.id for proposal in state.proposals_in("proposed")]
        ranked = state.investigation is not None and not state.investigation.provisional
        shown = (state.id, ranked, [s.service for s in state.suspects[:1]], waiting)
        seen = seen if shown == seen[0] else (shown, loop.time())
        # With no fix on offer, the evidence gets longer to come in.
        still_for = READING_SECONDS * (1 if waiting else 2.5)
        return ranked and loop.time() - seen[1] >= still_for

    return await _wait(company, still, "an incident")


async def _wait(
    company: Company, ready: Callable[[IncidentState], bool], what: str
) -> IncidentState:
    for _ in range(400):
        for state in await incidents.load_states(company.app.bot.store, ["open"], limit=1):
            if ready(state):
                return state
        await asyncio.sleep(0.1)
    raise TimeoutError(f"waited 40 s for {what}")


async def _card(company: Company, state: IncidentState, ready: Callable[[Post], bool]) -> Post:
    def found() -> Post | None:
        card = card_of(company.stages[0], state.id)
        return card if card and ready(card) else None

    return await until(found, f"the card of {state.id}")
