"""A fix's exact steps: each value checked, each target read, each dry run passed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from graph.queries import changes, proposals
from graph.records.actions import TargetState
from graph.records.incidents import IncidentState
from graph.records.manifests import SEEN_IN_CLUSTER
from graph.records.places import (
    Location,
    place_of,
    why_misplaced,
)
from graph.records.proposals import BoundStep, Proposal
from graph.records.services import Target
from graph.records.signals import Alert, Change
from graph.text import count, format_list, shorten
from integrations.executors.interface import NoAnswer, Refused, Rehearsal
from integrations.kubernetes.versions import (
    are_revisions,
    is_commit,
    is_same_version,
    without_suffix,
)
from integrations.telemetry.interface import SEEN_IN_METRICS
from playbooks.approval import may_go_to, restorable, rolled_back
from playbooks.context import FixContext
from playbooks.definitions import Parameter, Playbook, PlaybookStep

_SIGHTINGS = (SEEN_IN_METRICS, SEEN_IN_CLUSTER)
SAME_DEPLOY = timedelta(minutes=10)
"""A pipeline's report and the rollout that it made lie no further apart."""


@dataclass(frozen=True)
class IntendedFix:
    """A fix that someone has in mind, before it is bound."""

    playbook: Playbook
    target: Target
    suspect: str | None = None
    reverts: Change | None = None
    given: Mapping[str, str] = field(default_factory=dict)
    undoes: Proposal | None = None
    """Set when it is the playbook's undo, of this earlier fix."""
    replicas: int | None = None
    """How many the evidence asks for, should the playbook take a number of them."""

    @property
    def name(self) -> str:
        return f"{self.playbook.name}/undo" if self.undoes else self.playbook.name

    @property
    def script(self) -> Playbook:
        """What is to be run: the playbook, or its undo."""
        return (self.playbook.undoing() if self.undoes else None) or self.playbook

    @property
    def targets(self) -> list[Target]:
        named = (step.target for step in self.script.steps if step.target)
        return list(dict.fromkeys([self.target, *named]))

    @property
    def vague_values(self) -> dict[str, str]:
        """Words that stand in for each parameter's value until the target has been read."""
        if self.undoes:
            return dict(self.undoes.parameters)
        words = {"version": "the last good version", "flag-value": "its previous value"}
        words |= {"integer": "N", "replicas": str(self.replicas or "more")}
        parameters = self.playbook.parameters
        return {key: words.get(one.type, key.upper()) for key, one in parameters.items()}

    @property
    def in_words(self) -> str:
        return self.script.describe(self.target, self.vague_values)

    def was(self, proposal: Proposal) -> bool:
        return (proposal.playbook, proposal.target) == (self.name, self.target)


class NoSuchValue(Refused):
    """There is nothing safe to set the target to, so doing it by hand is no better."""


def check_given(fix: IntendedFix) -> None:
    """Check what can be told without asking the target. Raises NoSuchValue."""
    playbook = fix.playbook
    if not playbook.fits(fix.target):
        raise NoSuchValue(f"{playbook.name} is only for {format_list(playbook.patterns)}")
    if unknown := set(fix.given) - set(playbook.parameters):
        raise NoSuchValue(f"{playbook.name} takes no {shorten(format_list(sorted(unknown)), 100)}")
    for key in fix.given:
        if not playbook.parameters[key].reported:
            _chosen(key, playbook.parameters[key], fix)


async def bind_steps(
    fixes: FixContext, fix: IntendedFix, incident: IncidentState | None = None
) -> tuple[dict[str, str], tuple[BoundStep, ...]]:
    """Return the parameters' values and the dry-run steps. Raises Refused or NoAnswer."""
    check_given(fix)
    read: list[tuple[PlaybookStep, Target, str, TargetState]] = []
    for step in fix.script.steps:
        target = step.target or fix.target
        if not (name := step.executor or fixes.policy.executor_for(target)):
            raise Refused(f"no executor is set up for {target}")
        if name in fixes.policy.executors and not fixes.policy.executors[name].serves(target):
            raise Refused(f"the executor {name} is not set up for {target}")
        state = await fixes.executor(name).read(target)
        check_place(target, state, incident.alerts if incident else ())
        read.append((step, target, name, state))
    undone = {target: await undone_versions(fixes, target) for target in fix.targets}
    values = dict(fix.undoes.parameters) if fix.undoes else {}
    also_undone: list[str] = []
    for key, parameter in () if fix.undoes else fix.playbook.parameters.items():
        _, target, _, state = next((one for one in read if one[0].uses(key)), read[0])
        blamed = fix.reverts if target == fix.target and key not in fix.given else None
        if blamed and parameter.type == "version":
            releases = await _releases(fixes, target, incident)
            blamed = as_target_names_it(blamed, releases, state)
            later = [change for change in releases if change.at > blamed.at]
            began = incident.incident.opened_at if incident else fixes.clock()
            values[key], also_undone = last_good(blamed, later, began, state, undone[target])
        elif parameter.reported:
            values[key] = _reported(key, parameter, fix, target, state, undone[target])
        elif parameter.type == "replicas" and key not in fix.given:
            values[key] = str(_replicas(key, parameter, fix, target, state.replicas))
        else:
            values[key] = _chosen(key, parameter, fix)
    steps = []
    for step, target, name, state in read:
        previous = {"previous": _previous(fix, target)} if step.uses("previous") else {}
        action = step.action(fix.target, values | previous)
        if not may_go_to(action, state, undone[target]):
            raise NoSuchValue(f"{action.target} cannot go to {action.parameters['to']}")
        try:
            preview = await fixes.executor(name).dry_run(action, state)
        except (Refused, NoAnswer) as error:
            raise Refused(f"its dry run failed: {error}") from error
        rehearsed = isinstance(preview, Rehearsal)
        if also_undone and action.verb == "rollback" and target == fix.target:
            preview = f"This also undoes {format_list(also_undone)}. {preview}"
        steps.append(
            BoundStep(
                action=action, executor=name, state=state, preview=preview, rehearsed=rehearsed
            )
        )
    return values, tuple(steps)


def check_place(target: Target, state: TargetState, alerts: Sequence[Alert]) -> None:
    """Refuse a fix that would land somewhere other than where the alerts are."""
    own = [place_of(alert) for alert in alerts if alert.service == target.name]
    every = [place_of(alert) for alert in alerts]
    here = Location(cluster=state.cluster, namespace=state.namespace)
    if why := why_misplaced(target, here, own, every):
        raise Refused(why)


def as_target_names_it(blamed: Change, releases: Sequence[Change], state: TargetState) -> Change:
    """Return a deploy that names only a commit under the target's own tag, if that is proved.

    Its sender named the tag too, or one rollout was seen at that time and no other deploy was.
    """
    names = (state.value, *state.commits, *state.choices)
    if not is_commit(blamed.after) or any(is_same_version(blamed.after, one) for one in names):
        return blamed
    if any(is_same_version(blamed.ref, one) for one in names):
        return blamed.model_copy(update={"after": blamed.ref})
    others = [
        change
        for change in releases
        if abs(change.at - blamed.at) <= SAME_DEPLOY
        and place_of(change).may_affect(place_of(blamed))
        if not is_same_version(change.after, blamed.after)
    ]
    seen = [change for change in others if change.source in _SIGHTINGS and change.kind == "deploy"]
    if blamed.failed or not seen or any(c.proposal or c.after != seen[0].after for c in others):
        return blamed
    return seen[0].model_copy(update={"at": max(change.at for change in (blamed, *others))})


def last_good(
    blamed: Change,
    later: Sequence[Change],
    began: datetime,
    state: TargetState,
    undone: frozenset[str],
) -> tuple[str, list[str]]:
    """Return the version that undoes a release, and the later ones that go with it.

    The target must run the blamed version, or one that `later` shows was built on it before the
    incident `began`. One deployed since then may be the cure. Raises NoSuchValue.
    """
    target, bad, before = blamed.target, blamed.after, blamed.before
    allowed, on_top = restorable(state, undone), []
    if not allowed:
        raise NoSuchValue(f"{target} reports no earlier version that was not itself rolled back")
    guessed = blamed.source in _SIGHTINGS and are_revisions(before, bad)
    if not bad or guessed:
        # With no name to compare, it must be the newest release, and not yet undone.
        other_tag = bad and not is_same_version(without_suffix(bad), state.value)
        previous = next(choice for choice in state.choices if choice != state.value)
        if later or other_tag or previous not in allowed:
            raise NoSuchValue(f"{target} is now at {state.value}, which may not be what is blamed")
        return previous, []
    if not any(is_same_version(bad, name) for name in (state.value, *state.commits)):
        on_top = _built_on(blamed, [change for change in later if change.at < began], state.value)
        if not on_top or any(is_same_version(bad, v) for v in (*state.rolled_back, *undone)):
            raise NoSuchValue(f"{target} is now at {state.value}, no longer at {bad}")
        newer = [n for n, choice in enumerate(state.choices) if is_same_version(bad, choice)]
        older = state.choices[newer[-1] + 1 :] if newer else ()
        allowed = [v for v in allowed if v in older or (not newer and is_same_version(before, v))]
    allowed = [v for v in allowed if not any(is_same_version(v, one) for one in (bad, *on_top))]
    named = [version for version in allowed if is_same_version(before, version)]
    # An edit of settings left the version alone, so another one would not undo it.
    if not (found := named or ([] if blamed.kind == "config" else allowed)):
        raise NoSuchValue(f"{target} reports no good version from before {bad}")
    return found[0], on_top


def _built_on(blamed: Change, later: Sequence[Change], running: str | None) -> list[str]:
    """List the releases that lead forward from the blamed one to what runs, if any do."""
    line = [blamed.after]
    for change in later:
        again = [n for n, name in enumerate(line) if is_same_version(change.after, name)]
        if again:  # A return to one of them, or a second report of the last.
            del line[again[-1] + 1 :]
        elif change.proposal or is_same_version(change.after, blamed.before):
            return []
        elif change.after and (not change.before or is_same_version(change.before, line[-1])):
            line.append(change.after)
    return [name for name in line[1:] if name] if is_same_version(line[-1], running) else []


async def _releases(
    fixes: FixContext, target: Target, incident: IncidentState | None
) -> list[Change]:
    """Return the target's releases, oldest first, with those that only metrics showed."""
    known = await changes.latest_on(fixes.store, target)
    if incident and incident.investigation:
        known += [one.change for one in incident.investigation.diagnosis.cleared_changes]
        known += [change for suspect in incident.suspects for change in suspect.changes]
    found = {
        change.id: change
        for change in known
        if change.target == target
        if change.kind == "deploy" or are_revisions(change.before, change.after)
    }
    return sorted(found.values(), key=lambda change: change.at)


async def undone_versions(fixes: FixContext, target: Target) -> frozenset[str]:
    reported = rolled_back(await changes.latest_on(fixes.store, target))
    return reported | await proposals.versions_rolled_back(fixes.store, target)


def _previous(fix: IntendedFix, target: Target) -> str:
    steps = fix.undoes.steps if fix.undoes else ()
    value = next((step.state.value for step in steps if step.action.target == target), None)
    if value is None:
        raise NoSuchValue(f"{target} reported no value to go back to")
    return value


def _chosen(key: str, parameter: Parameter, fix: IntendedFix) -> str:
    given = fix.given.get(key, parameter.default)
    if given is None or (value := parameter.checked(given)) is None:
        raise NoSuchValue(f"it needs {key}={parameter.bounds}")
    return value


def _replicas(
    key: str, parameter: Parameter, fix: IntendedFix, target: Target, now: int | None
) -> int:
    """Return what the evidence asks for, or else twice as many. Only an undoing gives fewer."""
    asked = fix.replicas if target == fix.target else None
    wanted = asked or 2 * (now or 0)
    allowed = min(max(wanted, parameter.min), parameter.max)
    # Cut down to the bound, it could be fewer than an unknown number that run now.
    if not wanted or (now is None and allowed < wanted):
        raise NoSuchValue(f"it needs {key}={parameter.bounds}")
    if now is None:
        return allowed
    if asked and fix.reverts:
        if fix.reverts.after not in (None, str(now)):
            raise NoSuchValue(f"{target} is now at {now}, no longer at {fix.reverts.after}")
        if allowed == wanted:
            return allowed
    if allowed <= now:
        most = f", and {fix.playbook.name} stops at {parameter.max}" * (allowed < wanted)
        raise NoSuchValue(f"{target} already has {count(now, 'replica')}{most}")
    return allowed


def _reported(
    key: str,
    parameter: Parameter,
    fix: IntendedFix,
    target: Target,
    state: TargetState,
    undone: frozenset[str],
) -> str:
    given = fix.given.get(key)
    is_version = parameter.type == "version"
    allowed = restorable(state, undone if is_version else frozenset())
    if not allowed:
        other = "earlier version that was not itself rolled back" if is_version else "other value"
        raise NoSuchValue(f"{target} reports no {other}")
    if given is not None:
        if given not in allowed:
            if given == state.value:
                raise NoSuchValue(f"{target} is already at {given}")
            raise NoSuchValue(
                f"{target} cannot go to {given}, only to {format_list(allowed, last='or')}"
            )
        return given
    change = fix.reverts if target == fix.target else None
    if change and state.value != change.after:
        # A webhook may spell values its own way. Only the target's own words prove it moved on.
        moved_on = state.value == change.before or change.after in state.choices
        if moved_on:
            raise NoSuchValue(f"{target} is now at {state.value}, no longer at {change.after}")
    if change and change.before in allowed:
        return str(change.before)
    # An edit of settings left the value alone, so another one would not undo it.
    if (is_version or len(allowed) == 1) and not (change and change.kind == "config"):
        return allowed[0]
    raise NoSuchValue(f"it needs {key}={format_list(allowed, last='or')}")
