"""What planning, deciding, running and verifying a fix need."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from graph.queries import authority, imports, proposals
from graph.records.catalogue import Catalogue
from graph.records.proposals import Freeze, Proposal
from graph.records.services import Target
from graph.records.signals import HealthLimits
from graph.records.time import Clock
from graph.store.connection import Store
from integrations.executors.interface import Executor, Refused
from integrations.telemetry.interface import Telemetry
from playbooks.approval import Authority, why_barred, why_drifted
from playbooks.checks import Checker
from playbooks.definitions import Playbook
from playbooks.policy import Policy


@dataclass(frozen=True)
class FixContext:
    store: Store
    clock: Clock
    catalogue: Callable[[], Awaitable[Catalogue]]
    policy: Policy
    playbooks: Mapping[str, Playbook]
    executors: Mapping[str, Executor]
    telemetry: Sequence[Telemetry]
    checker: Checker
    limits: HealthLimits
    sample_interval: timedelta
    platforms: frozenset[str]
    """The chat platforms in use. Someone with an account on none of them cannot be reached."""
    patience: timedelta = timedelta(seconds=10)
    """How long a telemetry source has to answer."""
    _invitees: dict[str, tuple[object, list[str]]] = field(default_factory=dict, init=False)

    async def authority(self, target: Target, incident: str, now: datetime) -> Authority:
        """Traverse the graph, now, for who may decide on a target."""
        await imports.trust(self.store, self.policy.trusted_sources, now)
        return Authority(
            standing=await authority.authority_facts(self.store, target, now),
            target=target,
            incident=incident,
            now=now,
            trusted=frozenset(self.policy.trusted_sources),
            platforms=self.platforms,
        )

    async def first_on_call(self, service: str, incident: str) -> list[str]:
        """Return whom to tell about a service. An owner that gives no authority is still told."""
        found = await self.authority(Target(kind="service", name=service), incident, self.clock())
        sources = {owner.source for owner in found.standing.owners}
        ladder = replace(found, trusted=found.trusted | sources).ladder
        return [holder.person for level in ladder[:1] for holder in level.holders]

    async def invitees(self, services: Sequence[str], incident: str) -> list[str]:
        """Return the first on call for each service, for an invitation and never for a decision.

        Every edit of a card asks, so an answer is kept until the epoch, a shift or the minute ends.
        """
        catalogue, epoch = await self.catalogue(), await authority.current_epoch(self.store)
        now, people = self.clock(), []
        for service in services:
            if not (team := catalogue.teams.get(catalogue.team_of(service) or "")):
                continue
            shifts = [catalogue.on_call(name, now) for name in (team.name, team.escalates_to or "")]
            version = epoch, team, shifts, now.replace(second=0, microsecond=0)
            known, found = self._invitees.get(service, (None, []))
            if known != version:
                found = await self.first_on_call(service, incident)
                self._invitees[service] = version, found
            people += found
        return people

    async def freezes(self) -> list[Freeze]:
        """Return the freezes in force: one that a person set, and those on the schedule."""
        now = self.clock()
        found = [await authority.freeze(self.store), *(one.at(now) for one in self.policy.freezes)]
        return [freeze for freeze in found if freeze and not (freeze.until and freeze.until <= now)]

    def executor(self, name: str) -> Executor:
        """Return an executor. Raises Refused if it has been taken out of the settings."""
        if name not in self.executors:
            raise Refused(f"the executor {name} is no longer in the settings")
        return self.executors[name]

    async def why_barred(self, proposal: Proposal, freezes: Sequence[Freeze]) -> str | None:
        """Read the targets' last hour of fixes, and say which freeze or limit bars a proposal."""
        now, limited = self.clock(), proposal.targets if self.policy.per_target_per_hour else ()
        last_hour = {t: await proposals.fixes_in_last_hour(self.store, t, now) for t in limited}
        return why_barred(proposal, self.policy, freezes, last_hour, now)

    async def read_drift(self, proposal: Proposal) -> str | None:
        """Read the targets again, and say what has changed. Raises Refused or NoAnswer."""
        playbook = self.playbooks.get(proposal.family)
        current = [await self.executor(s.executor).read(s.action.target) for s in proposal.steps]
        return why_drifted(proposal, playbook.hash if playbook else None, current)
