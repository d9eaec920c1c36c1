"""A fix that someone asks for by name. It becomes a proposal like any other."""

from collections.abc import Mapping
from difflib import get_close_matches

from graph.records.catalogue import Catalogue, spelling
from graph.records.incidents import Dossier
from graph.records.people import Actor
from graph.records.proposals import Advice, Proposal
from graph.records.services import Target
from graph.records.text import listed, shorten
from integrations.executors.interface import Refused
from playbooks.binding import Fix, propose
from playbooks.decisions import authorise, refuse
from playbooks.definitions import Playbook
from playbooks.paging import expire
from playbooks.toolkit import Toolkit


async def request_fix(
    kit: Toolkit,
    dossier: Dossier,
    playbook_name: str,
    target_name: str,
    given: Mapping[str, str],
    by: str,
    actor: Actor | None = None,
) -> Proposal | Advice:
    """Raises Refused. A fix that was rejected can be asked for again only by who may decide."""
    playbook = kit.playbooks.get(playbook_name)
    if not playbook:
        known = listed(list(kit.playbooks), 20)
        raise Refused(f"There is no playbook {shorten(playbook_name, 60)}. There are {known}.")
    target = find_target(playbook, target_name, await kit.catalogue())
    fix = Fix(playbook, target, given=given)
    for suspect in reversed(dossier.suspects):
        blamed = [
            c for c in suspect.changes if (c.target, c.kind) == (target, playbook.when.change)
        ]
        is_it = blamed or (target.kind, target.name) == ("service", suspect.service)
        if is_it and suspect.service not in dossier.incident.ruled_out:
            fix = Fix(playbook, target, suspect.service, next(iter(blamed), None), given)
    for earlier in filter(fix.was, dossier.proposals):
        if earlier.state == "proposed" and earlier.expires_at <= kit.clock():
            await expire(kit, earlier)
    for rejected in [p for p in dossier.proposals_in("rejected") if fix.was(p)][-1:]:
        why = (
            f"{rejected.decided_by} rejected that fix, so only who may decide can ask for it again."
        )
        if actor is None:
            raise Refused(why)
        try:
            await authorise(kit, actor, rejected)
        except Refused as refusal:
            await refuse(kit, actor, rejected, "propose again", str(refusal))
            raise Refused(f"{why} {refusal}") from None
    return await propose(kit, dossier, fix, by)


def find_target(playbook: Playbook, name: str, catalogue: Catalogue) -> Target:
    """Only a name that the catalogue holds can become a target. Raises Refused."""
    if playbook.target == "service":
        found, near = catalogue.service_named(name), catalogue.services_like(name)
    else:
        alike = [flag for flag in catalogue.flags if spelling(flag) == spelling(name)]
        found = name if name in catalogue.flags else alike[0] if len(alike) == 1 else None
        near = get_close_matches(name[:100], catalogue.flags)
    if found is None:
        hint = f" Did you mean {listed(near, last='or')}?" if near else ""
        raise Refused(f"I know no {playbook.target} called {shorten(name, 80)}.{hint}")
    return Target(kind=playbook.target, name=found)
