"""PagerDuty events: one for each team that is paged, since a chat message wakes nobody."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from bot.incidents.stand_down import settles_at
from bot.tenant import Tenant
from graph.queries import incidents, rotas
from graph.records.base import digest
from graph.records.incidents import Event, IncidentState
from graph.records.people import PagerEvent
from graph.text import redact, shorten
from integrations.http import RequestFailed
from integrations.pagerduty import PagerDuty
from playbooks.approval import ESCALATE_AFTER
from playbooks.context import FixContext

RETRY = timedelta(seconds=30)
RETRY_REFUSED = timedelta(minutes=5)
_SEVERITIES = {1: "critical", 2: "critical", 3: "warning", 4: "info"}

log = structlog.get_logger()


@dataclass(frozen=True)
class Pager:
    """Triggers and resolves an incident's PagerDuty events."""

    tenant: Tenant
    fixes: FixContext
    pagerduty: PagerDuty

    async def sync(self, incident: str) -> datetime | None:
        """Make PagerDuty agree with the incident. A merged one's events pass to the survivor."""
        state = await incidents.load_state(self.tenant.store, incident)
        if not state or state.incident.status == "merged":
            return None
        held = await rotas.pager_events(self.tenant.store, incident)
        if not state.is_open:
            return min(filter(None, [await self._resolve(one) for one in held]), default=None)
        known, teams = {one.team: one for one in held}, (await self.tenant.catalogue()).teams
        paged, again = await self._paged(state)
        for name, why in paged.items():
            variable = teams[name].routing_key_env if name in teams else None
            if not variable or (name in known and known[name].sent):
                continue
            mark = digest(self.tenant.settings.tenant, state.incident.opened_at, name)
            key = f"firstcause-{incident}-{mark}"  # The alert intake knows its own by this prefix.
            one = known.get(name) or PagerEvent(
                key=key, incident=incident, team=name, variable=variable
            )
            again += await self._trigger(state, one.model_copy(update={"variable": variable}), why)
        spare = [one for one in held if one.team not in (*paged, *state.incident.told)]
        return min([*again, *await self._stand_down(state, spare)], default=None)

    async def _stand_down(self, state: IncidentState, spare: list[PagerEvent]) -> list[datetime]:
        """Resolve the events of teams that own no suspect and have nothing left to decide."""
        last = max(state.proposals, key=lambda proposal: proposal.created_at, default=None)
        if not spare or (last and last.state == "expired"):  # Nobody has answered yet.
            return []
        withdrawn = [settles_at(state, one) for one in state.proposals_in("superseded")]
        if withdrawn and max(withdrawn) > self.tenant.clock():
            return [max(withdrawn)]
        return list(filter(None, [await self._resolve(one) for one in spare]))

    async def _paged(self, state: IncidentState) -> tuple[dict[str, str], list[datetime]]:
        """Return the teams whose turn has come, with why, and when the next turns come.

        A team is paged even if chat reaches none of its people.
        """
        now, coming = self.tenant.clock(), []
        told = state.incident.told if state.firing else ()
        paged = {team: f"Team {team} owns a suspect." for team in told}
        paged |= {team: f"A responder asks for team {team}." for team in state.incident.summoned}
        for proposal in state.proposals_in("proposed", "unknown"):
            paged[proposal.team] = f"Team {proposal.team} must decide: {proposal.summary}."
            authority = await self.fixes.authority(proposal.target, state.id, now)
            if above := authority.standing.escalation:
                levels = sum(level.team != above.team.name for level in authority.ladder)
                left = levels * ESCALATE_AFTER - authority.waited(proposal)
                if left > timedelta(0):
                    coming.append(now + left)
                else:
                    late = f"Team {proposal.team} has not decided: {proposal.summary}."
                    paged.setdefault(above.team.name, late)
        return paged, coming

    async def _trigger(self, state: IncidentState, one: PagerEvent, why: str) -> list[datetime]:
        store, incident, now = self.tenant.store, state.incident, self.tenant.clock()
        # Stored first: if the process dies during the call, the event is still resolved later.
        await rotas.save_pager_event(store, one)
        summary = shorten(redact(f"{incident.id}: {shorten(incident.title, 300)}. {why}"), 1000)
        severity = _SEVERITIES[incident.severity]
        try:
            await self.pagerduty.trigger(one.variable, one.key, summary, severity)
        except RequestFailed as error:
            if not one.error:
                text = f"Team {one.team} could not be paged through PagerDuty: {error}."
                event = Event(
                    id=f"{one.key}-failed", at=now, kind="wake", text=text, in_thread=True
                )
                await incidents.update(store, incident.id, {}, [event])
                await rotas.save_pager_event(store, one.model_copy(update={"error": str(error)}))
            return [now + (RETRY if error.passing else RETRY_REFUSED)]
        await rotas.save_pager_event(store, one.model_copy(update={"sent": True, "error": None}))
        text = f"Team {one.team} was paged through PagerDuty."
        event = Event(at=now, kind="wake", text=text, in_thread=bool(one.error))
        await incidents.update(store, incident.id, {}, [event], status=None)
        return []

    async def _resolve(self, one: PagerEvent) -> datetime | None:
        try:
            await self.pagerduty.resolve(one.variable, one.key)
        except RequestFailed as error:
            log.warning("a PagerDuty event is not resolved", team=one.team, reason=str(error))
            if error.passing:
                return self.tenant.clock() + RETRY
        await rotas.end_pager_event(self.tenant.store, one)
        return None
