"""Every approval rule, as pure functions, in the order and with the numbers of docs/approval.md.

Other modules gather the facts, ask here, and act on the answer. A `why_...` function returns the
reason to refuse, or None if there is none.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

from graph.records.actions import Action, TargetState
from graph.records.incidents import IncidentState
from graph.records.people import Account, Actor, Shift
from graph.records.proposals import Approval, AuthorityFacts, Freeze, Proposal, Rota
from graph.records.services import Target
from graph.records.signals import Change
from graph.records.time import format_duration
from graph.text import count
from playbooks.policy import Policy

PROPOSAL_LIFETIME = timedelta(minutes=15)
ESCALATE_AFTER = timedelta(minutes=5)
LONGEST_HANDOVER = timedelta(days=7)
TAKE_DURATION = timedelta(hours=4)
START_WITHIN = timedelta(minutes=5)


@dataclass(frozen=True)
class ShiftHolder:
    """A person, and the path through the graph that puts them on call."""

    person: str
    path: str


@dataclass(frozen=True)
class EscalationLevel:
    """The people who are paged together, `after` the wait began."""

    team: str
    holders: tuple[ShiftHolder, ...]
    after: timedelta
    may_decide: bool


# Rule 1. What is approved is what runs. A proposal has one owner, and expires.


def why_drifted(
    proposal: Proposal, playbook_hash: str | None, current: Sequence[TargetState]
) -> str | None:
    """Say how the playbook or a target differs from what the proposal bound."""
    if playbook_hash != proposal.playbook_hash:
        return f"the {proposal.playbook} playbook has changed since it was proposed"
    for step, now in zip(proposal.steps, current, strict=True):
        was = step.state
        if (now.identity, now.revision, now.value) != (was.identity, was.revision, was.value):
            moved = f" ({was.value} → {now.value})" if now.value != was.value else ""
            return f"{step.action.target} has changed since it was proposed{moved}"
        to = step.action.parameters.get("to")
        if to in restorable(was) and to not in restorable(now):
            return f"{step.action.target} can no longer go to {to}"
    return None


def why_owners_differ(authorities: Sequence["Authority"]) -> str | None:
    """Say why a fix's targets do not have one owner."""
    if why := next((found.ownerless for found in authorities if found.ownerless), None):
        return why
    owned = {found.standing.owners[0].team: found.target for found in authorities}
    claims = " and ".join(f"team {team} owns {target}" for team, target in owned.items())
    return claims if len(owned) > 1 else None


def is_expired(proposal: Proposal, now: datetime) -> bool:
    return proposal.state == "proposed" and proposal.expires_at <= now


def may_renew(authority: "Authority", waited_at_expiry: timedelta) -> bool:
    """Tell whether some level will not have had its time to answer when a proposal expires."""
    return any(waited_at_expiry < level.after + ESCALATE_AFTER for level in authority.ladder)


# Rule 2. The platform says who clicked. Guests, outsiders and bots never decide.


def is_member(actor: Actor) -> bool:
    return not (actor.guest or actor.outsider or actor.bot)


def person_for_account(
    actor: Actor, accounts: Sequence[Account], trusted: frozenset[str]
) -> str | None:
    """Return the person behind an account. An ambiguous match counts for nobody."""
    claims = [a for a in accounts if (a.platform, a.id) == (actor.platform, actor.id)]
    if not is_member(actor) or len({claim.person for claim in claims}) != 1:
        return None
    # A platform's own directory may vouch for its accounts, by a trusted source's email address.
    vouched = any(claim.source in trusted or claim.source == actor.platform for claim in claims)
    return claims[0].person if vouched else None


def identify(actor: Actor, rotas: Sequence[Rota], trusted: frozenset[str]) -> str | None:
    """Return the person behind an account, among the people of these teams."""
    return person_for_account(actor, [one for rota in rotas for one in rota.accounts], trusted)


# Rule 3. Whoever is on call for the target's owner decides, on the word of trusted sources.
# Rule 4. The lowest level decides first, and the others join one at a time.
# Rule 5. Nobody else decides, and nobody at all for a target without an owner.


@dataclass(frozen=True)
class Authority:
    """Who may decide on one target, for one incident, at one instant."""

    standing: AuthorityFacts
    target: Target
    incident: str
    now: datetime
    trusted: frozenset[str]
    platforms: frozenset[str]

    def path_for(self, actor: Actor, waited: timedelta) -> ShiftHolder | None:
        """Return the path from the account that clicked to the target, or None if it has none."""
        person = self.person(actor)
        for holder in self.deciders(waited):
            if holder.person == person:
                path = f"{actor.platform}:{actor.id} → {holder.path} → OWNS → {self.target}"
                return ShiftHolder(holder.person, path)
        return None

    def person(self, actor: Actor) -> str | None:
        rotas = [rota for rota in (self.standing.rota, self.standing.escalation) if rota]
        return identify(actor, rotas, self.trusted)

    def deciders(self, waited: timedelta) -> list[ShiftHolder]:
        """Return everyone who may decide after so long without an answer."""
        if self.ownerless or not self.standing.rota:
            return []
        paged = [level for level in self.ladder if level.may_decide and level.after <= waited]
        taken = takers(self.standing.rota, self.incident, self.now)
        return [*taken, *(holder for level in paged for holder in level.holders)]

    @property
    def ladder(self) -> list[EscalationLevel]:
        """Return the owner's levels in turn, and then the first of the team it escalates to."""
        own, above = self.standing.rota, self.standing.escalation
        if self.ownerless or not own:
            return []
        levels = [(own.team.name, holders, True) for holders in self.staffed_levels(own)]
        for holders in self.staffed_levels(above)[:1] if above else []:
            via = tuple(
                ShiftHolder(h.person, f"{h.path} ← ESCALATES_TO ← {own.team.name}") for h in holders
            )
            levels.append((str(own.team.escalates_to), via, own.team.escalation_may_approve))
        return [
            EscalationLevel(team, who, n * ESCALATE_AFTER, may)
            for n, (team, who, may) in enumerate(levels)
        ]

    def staffed_levels(self, rota: Rota) -> list[tuple[ShiftHolder, ...]]:
        """Return a rota's levels, passing over those with nobody reachable."""
        people = reachable(rota, self.platforms, self.trusted)
        levels = [
            tuple(h for h in (holder_of(s, rota, self.now) for s in shifts) if h.person in people)
            for _, shifts in groupby(on_shift(rota, self.now, self.trusted), lambda s: s.level)
        ]
        return [holders for holders in levels if holders]

    def waited(self, proposal: Proposal) -> timedelta:
        """Return how long the present owner has left a proposal unanswered.

        An answer stops the count, and `unknown` resumes it.
        """
        if [owner.team for owner in self.standing.owners] != [proposal.team]:
            return timedelta(0)
        asked = proposal.owner_since or proposal.created_at
        waited = (proposal.decided_at or proposal.ended_at or self.now) - asked
        if proposal.state == "unknown" and proposal.ended_at:
            waited += self.now - proposal.ended_at
        return max(waited, timedelta(0))

    @property
    def ownerless(self) -> str | None:
        """Say why nobody at all can decide, if that is so."""
        owners = self.standing.owners
        if len(owners) > 1:
            return f"teams {' and '.join(o.team for o in owners)} both claim {self.target}"
        if not owners or not self.standing.rota:
            return f"{self.target} has no owner"
        if owners[0].source not in self.trusted:
            return (
                f"only {owners[0].source} says that team {owners[0].team} owns {self.target}, "
                "and actions.trusted_sources does not list it"
            )
        return None


def on_shift(rota: Rota, now: datetime, trusted: frozenset[str]) -> list[Shift]:
    """Return the shifts that trusted sources give for now, lowest level first."""
    shifts = [shift for shift in rota.shifts if shift.source in trusted and shift.covers(now)]
    return sorted(shifts, key=lambda shift: (shift.level, shift.person))


def reachable(rota: Rota, platforms: frozenset[str], trusted: frozenset[str]) -> set[str]:
    """Return the people with an account that could be paged, and whose click would count."""
    actors = [Actor(platform=a.platform, id=a.id) for a in rota.accounts if a.platform in platforms]
    return {person for actor in actors if (person := identify(actor, [rota], trusted))}


# Where the settings ask for two people, one who may decide goes first and a member seconds.


def needs_two(proposal: Proposal, policy: Policy) -> bool:
    return proposal.needs_second or policy.needs_second(proposal.family, *proposal.verbs)


def second_path(authority: Authority, actor: Actor) -> ShiftHolder | None:
    """Return the path that lets any member of the owning team be the second approver."""
    own, person = authority.standing.rota, authority.person(actor)
    if authority.ownerless or not own or not person:
        return None
    shifts = on_shift(own, authority.now, authority.trusted)
    if person not in (*own.team.members, *(shift.person for shift in shifts)):
        return None
    team = f"MEMBER_OF → {own.team.name} → OWNS → {authority.target}"
    return ShiftHolder(person, f"{actor.platform}:{actor.id} → {person} → {team}")


def two_agree(authority: Authority, one: Actor, other: Actor, proposal: Proposal) -> bool:
    """Tell whether these are two people, of whom one may decide now and the other may second."""
    return authority.person(one) != authority.person(other) and any(
        authority.path_for(decider, authority.waited(proposal)) and second_path(authority, second)
        for decider, second in ((one, other), (other, one))
    )


def path_as_one_of_two(
    authority: Authority, actor: Actor, proposal: Proposal
) -> ShiftHolder | None:
    """Return the path that lets the actor give the first approval or the second."""
    waited = authority.waited(proposal)
    for first in proposal.approvals[:1]:
        if first.person == authority.person(actor):
            return None
        if two_agree(authority, first.actor, actor, proposal):
            return authority.path_for(actor, waited) or second_path(authority, actor)
        if authority.path_for(first.actor, waited):
            return None
    return authority.path_for(actor, waited)


def approvals_with(authority: Authority, new: Approval, proposal: Proposal) -> tuple[Approval, ...]:
    """Return the approvals that stand. An earlier one falls if its giver has lost the right."""
    kept = [a for a in proposal.approvals if two_agree(authority, a.actor, new.actor, proposal)]
    return (*kept, new)


# Rule 6. A shift can be handed to a member, or taken by one for an incident. Both expire.


def holder_of(shift: Shift, rota: Rota, now: datetime) -> ShiftHolder:
    """Return who holds a shift. Only the rota's own person can lend it, so it goes no further."""
    path = f"ON_CALL_FOR ({shift.standing}) → {shift.team}"
    for lent in rota.covers:
        handed = lent.giver == shift.person != lent.person and lent.until > now
        if handed and lent.person in rota.team.members:
            return ShiftHolder(lent.person, f"{lent.person} → COVERS for {shift.person} → {path}")
    return ShiftHolder(shift.person, f"{shift.person} → {path}")


def shifts_to_give(actor: Actor, rota: Rota, now: datetime, trusted: frozenset[str]) -> list[Shift]:
    """Return the shifts that the actor can hand over: those that the rota itself gives them."""
    giver = identify(actor, [rota], trusted)
    return [shift for shift in on_shift(rota, now, trusted) if shift.person == giver]


def why_too_long(length: timedelta) -> str | None:
    if timedelta(0) < length <= LONGEST_HANDOVER:
        return None
    return f"A handover lasts at most {format_duration(LONGEST_HANDOVER)}."


def why_not_handed(
    rota: Rota, giver: str, receiver: str, receiver_name: str, reached: set[str]
) -> str | None:
    """Say why the receiver cannot have the shift. Handing it to oneself takes it back."""
    if receiver != giver and receiver not in rota.team.members:
        return f"{receiver_name} is not a member of team {rota.team.name}."
    if receiver not in reached:
        return (
            f"{receiver_name} has no chat account of their own in the catalogue, so cannot decide."
        )
    if receiver == giver and not any(lent.giver == giver != lent.person for lent in rota.covers):
        return "You have not handed your shift to anyone."
    return None


def handover_end(shift: Shift, now: datetime, length: timedelta) -> datetime:
    """Return when a handover ends. It must not come back to life on the giver's next turn."""
    ends = [now + length, shift.end or now + length]
    if shift.turn and shift.start and shift.turn.of > 1:
        ends.append(shift.turn.handover(shift.start, shift.turn.number(shift.start, now) + 1))
    return min(ends)


def takers(rota: Rota, incident: str, now: datetime) -> list[ShiftHolder]:
    """Return the members who have taken the team's shift for this incident."""
    return [
        ShiftHolder(take.person, f"{take.person} → COVERS (took {incident}) → {take.team}")
        for take in rota.covers
        if take.kind == "take" and take.incident == incident and take.until > now
        if rota.team.members_may_take and take.person in rota.team.members
    ]


def owning_member(authority: Authority, actor: Actor) -> str | None:
    """Return the person behind an account if they are a member of the owning team."""
    own, person = authority.standing.rota, authority.person(actor)
    return person if own and person in own.team.members else None


def may_be_taken(authority: Authority, waited: timedelta) -> bool:
    """Tell whether the rota is known to be empty, or every level has gone unanswered."""
    own = authority.standing.rota
    if authority.ownerless or not own or not own.team.members_may_take:
        return False
    shifts = [shift for shift in own.shifts if shift.covers(authority.now)]
    if set(own.team.unread_levels) - {shift.level for shift in shifts}:
        return False  # Someone may be on call there, and they were never asked.
    return not shifts or waited >= max(len(authority.staffed_levels(own)), 1) * ESCALATE_AFTER


def unanswered(state: IncidentState) -> list[Proposal]:
    """Return the proposals that show a team's silence. An expired one does until it answers."""
    answers = [(other.team, other.decided_at) for other in state.proposals if other.decided_at]
    return state.proposals_in("proposed", "unknown") + [
        expired
        for expired in state.proposals_in("expired")
        if not any(team == expired.team and at >= expired.created_at for team, at in answers)
    ]


# Rule 7. The click checks everything again: `why_refused`, `why_withdrawn`, `why_busy`, and rule
# 1's `why_drifted`. Then `graph.queries.proposals.decide` picks the single winner, in one write
# that holds only if the stored facts are still the same.


def why_refused(
    proposal: Proposal, policy: Policy, barred: str | None, now: datetime
) -> str | None:
    """Say why a proposal cannot be approved now. `barred` is the answer of `why_barred`."""
    if not policy.enabled:
        return "Actions are turned off in the settings."
    return barred or ("This proposal has expired." if is_expired(proposal, now) else None)


def why_barred(
    proposal: Proposal,
    policy: Policy,
    freezes: Sequence[Freeze],
    last_hour: Mapping[Target, Sequence[datetime]],
    now: datetime,
) -> str | None:
    """Say which freeze or hourly limit bars a proposal. `last_hour` times fixes, newest first."""
    for freeze in freezes:
        if is_frozen(freeze, proposal.grants, now):
            return f"{freeze.by} has frozen changes{freeze.reason and ': '}{freeze.reason}."
    for target, times in () if proposal.undoes else last_hour.items():
        if (most := policy.per_target_per_hour) and len(times) >= most:
            lifts = times[most - 1] + timedelta(hours=1, minutes=1)
            limit = f"its limit of {count(most, 'fix', 'fixes')} an hour"
            return f"{target} has reached {limit}. The next can be approved at {lifts:%H:%M} UTC."
    return None


def is_frozen(freeze: Freeze | None, grants: Set[str], now: datetime) -> bool:
    """Tell whether a freeze is in force and does not exempt all that a fix needs."""
    if freeze is None or (freeze.until and freeze.until <= now):
        return False
    return not grants <= set(freeze.exempt)


def why_withdrawn(
    proposal: Proposal, policy: Policy, state: IncidentState, authorities: Sequence[Authority]
) -> str | None:
    """Say why a proposal must be withdrawn. `authorities` has one for each of its targets."""
    return (
        why_obsolete(proposal, state)
        or why_owners_differ(authorities)
        or policy.forbids(proposal.grants, proposal.targets)
    )


def why_obsolete(proposal: Proposal, state: IncidentState) -> str | None:
    """Say why the incident no longer calls for a proposal. A merge or split withdraws its own."""
    if not state.is_open:
        return f"the incident was {state.incident.status}"
    if proposal.suspect in state.incident.ruled_out:
        return f"{proposal.suspect} was ruled out"
    if proposal.alerting and not state.firing:
        return "the alerts cleared"
    if proposal.suspect is None:  # A person asked for it, and it never rested on the ranking.
        return None
    # A person may back an outsider. Only a new first suspect overrules them, not a shuffle below.
    for suspect in state.suspects[:1] if proposal.proposed_by else state.suspects:
        if suspect.service == proposal.suspect:
            return None
        if suspect.service not in proposal.behind:
            return f"{suspect.service} now ranks above {proposal.suspect}"
    return None if proposal.proposed_by else f"{proposal.suspect} is no longer a suspect"


def why_busy(proposal: Proposal, holding: Sequence[Proposal]) -> str | None:
    """Say which other fix is running on the proposal's targets, or may be."""
    for other in holding:
        if other.state == "unknown":
            return (
                f"It is not known whether an earlier fix applied ({other.summary}). "
                f"Say so first, on {other.incident}'s card."
            )
        if other.id != proposal.id:
            return f"Another fix is under way ({other.incident}: {other.summary})."
    return None


# Rule 8. A fix is decided once, and each step is called at most once. Settling an `unknown`, and
# asking again for a rejected fix, take the same path as a decision.


def awaits(proposal: Proposal, verdict: str) -> bool:
    """Tell whether the proposal is in the one state that this verdict answers."""
    return proposal.state == ("proposed" if verdict in ("approve", "reject") else "unknown")


def is_in_doubt(proposal: Proposal) -> bool:
    """Tell whether a step was begun and not finished. Its target is then read, never called."""
    return proposal.steps_begun > proposal.steps_done


def why_not_run(
    proposal: Proposal,
    policy: Policy,
    state: IncidentState | None,
    freezes: Sequence[Freeze],
    authority: Authority | None,
    now: datetime,
) -> str | None:
    """Say why an approved fix's next step must not start. `authority` matters if it needs two."""
    if not policy.enabled:
        return "actions were turned off before it ran"
    if not state or not state.is_open:
        return "the incident was resolved before it ran"
    if any(is_frozen(freeze, proposal.grants, now) for freeze in freezes):
        return "changes were frozen before it ran"
    if why := policy.forbids(proposal.grants, proposal.targets):
        return why
    if needs_two(proposal, policy) and not proposal.steps_done:
        two = [approval.actor for approval in proposal.approvals]
        if not (authority and len(two) == 2 and two_agree(authority, two[0], two[1], proposal)):
            return "it needs two approvers, and no longer had both when it was to run"
    # An approval is for now. After a longer outage of the bot, a person must look again.
    if not proposal.steps_done and proposal.decided_at and now - proposal.decided_at > START_WITHIN:
        return f"it could not start within {format_duration(START_WITHIN)} of its approval"
    active = proposal.heard_at or proposal.begun_at
    if active and now - active > PROPOSAL_LIFETIME:
        return f"it was interrupted for over {format_duration(PROPOSAL_LIFETIME)}"
    return None


def was_replaced(bound: TargetState, current: TargetState) -> bool:
    """Tell whether a target that an earlier step changed is now another resource altogether."""
    return current.identity != bound.identity


# Rule 9. A target goes back only to what it reports itself, and never to what was rolled back.


def restorable(target: TargetState, undone: frozenset[str] = frozenset()) -> list[str]:
    """Return what the target reports, less what it runs now and what was rolled back."""
    barred = {target.value, *target.rolled_back, *undone}
    return [choice for choice in target.choices if choice not in barred]


def may_go_to(action: Action, target: TargetState, undone: frozenset[str]) -> bool:
    """Tell whether a step's destination is allowed, even one that is written into a playbook."""
    values = [*target.choices, *filter(None, [target.value])]
    allowed = {"rollback": restorable(target, undone), "set-flag": values}
    return action.verb not in allowed or action.parameters["to"] in allowed[action.verb]


def rolled_back(history: Sequence[Change]) -> frozenset[str]:
    """Return the versions that a deploy left for an earlier one. `history` is oldest first."""
    order: dict[str, int] = {}
    undone, running = set(), None
    for change in history:
        if change.kind == "deploy" and change.after:
            left = change.before or running
            for version in filter(None, (left, change.after)):
                order.setdefault(version, len(order))
            if left and (change.proposal or order[change.after] < order[left]):
                undone.add(left)
            running = change.after
    return frozenset(undone)


# Rule 10. There is no other way in. Only `playbooks.decisions.decide` approves, and a contract in
# .importlinter lets only the chat buttons reach it.
