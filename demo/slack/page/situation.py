"""What stands around the chat: who is on call, the shop's health, and what to try next."""

from typing import cast

from demo.company import Company
from demo.shop.catalogue import TEAMS
from demo.shop.shop import Shop
from demo.slack.reading import Json
from demo.slack.workspace import Message
from demo.stage import Stage, card_of
from graph.queries import authority
from graph.records.incidents import Dossier
from graph.records.text import listed
from playbooks.approval import holder_of, on_shift


async def people(company: Company) -> list[Json]:
    """Each with their lowest on-call level now, handovers included."""
    bot = company.app.bot
    now, trusted = bot.clock(), frozenset(bot.kit.policy.trusted_sources)
    levels: dict[str, int] = {}
    for team in TEAMS:
        if rota := await authority.rota(bot.store, team, now):
            for shift in on_shift(rota, now, trusted):
                levels.setdefault(holder_of(shift, rota, now).person, shift.level)
    return [
        {"id": person.id, "name": person.name, "team": person.team, "level": levels.get(person.id)}
        for person in company.shop.people
    ]


def health(shop: Shop) -> list[Json]:
    vitals = {name: running.meter.vitals() for name, running in shop.operations.deployments.items()}
    return [
        {
            "name": name,
            "healthy": now.healthy,
            "reading": "no traffic"
            if not now.requests
            else f"{now.error_rate:.0%} errors"
            if now.errors
            else f"{now.p90 * 1000:.0f} ms",
        }
        for name, now in vitals.items()
    ]


def whereabouts(stage: Stage, dossier: Dossier | None) -> Json | None:
    """Where an incident's card is, once it has one."""
    if not dossier or not (card := card_of(stage, dossier.id)):
        return None
    return {"id": dossier.id, "channel": cast(Message, card.handle).channel}


def hint(shop: Shop, dossier: Dossier | None, viewer: str) -> Json:
    """A sentence, and perhaps a person to `become` or a command to `send`."""
    if not dossier:
        if shop.monitor.quiet:
            return {"text": "No incident is open. Break the shop, and watch what the bot does."}
        return {"text": "The shop is failing. A new alert will open an incident."}
    names = {person.id: person.name for person in shop.people}
    for proposal in dossier.proposals_in("proposed"):
        if viewer in proposal.deciders:
            return {"text": f"You are on call for team {proposal.team}, so you decide on this fix."}
        if proposal.deciders:
            who = listed([names[person] for person in proposal.deciders], last="or")
            text = f"Only {who} can approve the fix. Try Approve, below the evidence."
            return {"text": text, "become": proposal.deciders[0]}
    if dossier.proposals_in("approved", "running", "applied"):
        return {"text": "The fix is approved. The bot now watches the shop's metrics for recovery."}
    reported = all(alert.source == "person" for alert in dossier.firing)
    if not dossier.firing or (reported and dossier.recovered):
        text = f"No alert is firing. Close {dossier.id}, and say what caused it."
        return {"text": text, "send": f"/incident resolve {dossier.id}"}
    if dossier.recovered:
        return {"text": "The metrics show recovery. The alerts will resolve in a moment."}
    text = "No fix is on offer now. Ask for the evidence, or put the shop right yourself."
    return {"text": text, "send": f"/incident why {dossier.id}"}
