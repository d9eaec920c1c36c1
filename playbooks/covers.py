"""Standing in for whoever is on call: handing over a shift, or taking one for an incident."""

from datetime import timedelta

from graph.queries import authority as authority_queries
from graph.records.incidents import Dossier, Event
from graph.records.people import Actor
from graph.records.proposals import Cover
from graph.records.services import Target
from graph.records.time import spoken
from integrations.executors.interface import Refused
from playbooks.approval import holder_of, identify, on_shift, waited_for
from playbooks.toolkit import Toolkit

HANDOVER = timedelta(hours=4)
LONGEST_HANDOVER = timedelta(days=7)
TAKE = timedelta(hours=4)


async def hand_over(kit: Toolkit, actor: Actor, receiver: str, length: timedelta) -> list[str]:
    """Pass the actor's shifts to a member of the same team, and say what was done.

    Handing over to oneself takes a shift back. Raises Refused.
    """
    now, catalogue = kit.clock(), await kit.catalogue()
    trusted = frozenset(kit.policy.trusted_sources)
    if not timedelta(0) < length <= LONGEST_HANDOVER:
        raise Refused(f"A handover lasts at most {spoken(LONGEST_HANDOVER)}.")
    done, why = [], "Only someone whom the rota puts on call now can hand over."
    claimed = catalogue.person_behind(actor.platform, actor.id)
    for team in sorted({shift.team for shift in catalogue.shifts if shift.person == claimed}):
        rota = await authority_queries.rota(kit.store, team, now)
        giver = identify(actor, [rota], trusted) if rota else None
        if not rota or giver not in [shift.person for shift in on_shift(rota, now, trusted)]:
            continue
        giver = str(giver)
        names = catalogue.name_of(giver), catalogue.name_of(receiver)
        if receiver != giver and receiver not in rota.team.members:
            why = f"{names[1]} is not a member of team {team}."
            continue
        if not kit.platforms & set(catalogue.accounts_of(receiver)):
            why = f"{names[1]} has no chat account in the catalogue, so could not be paged."
            continue
        displaced = [cover.person for cover in rota.covers if cover.giver == giver]
        text = (
            f"{names[0]} took back their shift for team {team}."
            if receiver == giver
            else f"{names[0]} handed their shift for team {team} to {names[1]}, for "
            f"{spoken(length)} or until it ends."
        )
        cover = Cover(kind="handover", team=team, person=receiver, giver=giver, until=now + length)
        event = Event(
            at=now,
            kind="handover",
            text=text,
            by=names[0],
            in_main=True,
            teams=(team,),
            direct=tuple(dict.fromkeys([receiver, giver, *displaced])),
        )
        await authority_queries.add_cover(kit.store, cover, event)
        done.append(text)
    if not done:
        raise Refused(why)
    return done


async def take(kit: Toolkit, actor: Actor, dossier: Dossier) -> str:
    """Let the actor decide for their team in this one incident. Raises Refused."""
    now, catalogue = kit.clock(), await kit.catalogue()
    waiting = dossier.proposals_in("proposed", "unknown", "expired")
    needs = [(proposal.target, waited_for(proposal, now)) for proposal in waiting]
    needs += [(Target(kind="service", name=s.service), timedelta(0)) for s in dossier.suspects]
    reasons = []
    for target, waited in needs:
        authority = await kit.authority(target, dossier.id, now)
        rota, person = authority.standing.rota, authority.person(actor)
        if not rota or person is None or person not in rota.team.members:
            continue
        team = rota.team.name
        if not rota.team.members_may_take:
            reasons.append(f"Team {team} has not set members_may_take.")
        elif not authority.may_be_taken(waited):
            reasons.append(
                f"Team {team}'s rota is not known to be empty, and not every level has gone "
                "unanswered."
            )
        else:
            shifts = on_shift(rota, now, authority.trusted)
            displaced = [holder_of(shift, rota, now).person for shift in shifts]
            displaced += [c.person for c in rota.covers if c.incident == dossier.id]
            name = catalogue.name_of(person)
            text = f"{name} took team {team}'s shift for {dossier.id}, for up to {spoken(TAKE)}."
            cover = Cover(
                kind="take", team=team, person=person, incident=dossier.id, until=now + TAKE
            )
            event = Event(
                at=now,
                kind="take",
                text=text,
                by=name,
                in_thread=True,
                teams=(team,),
                direct=tuple(dict.fromkeys(displaced)),
            )
            await authority_queries.add_cover(kit.store, cover, event)
            return text
    outside = f"You are not a member of a team that owns a suspect or a fix in {dossier.id}."
    raise Refused(reasons[0] if reasons else outside)
