"""A case laid out on its graph: who shows symptoms, and what connects them."""

import heapq
from collections.abc import Mapping, Sequence
from functools import cached_property

from graph.ranking import weights as w
from graph.ranking.condition import UNMEASURED, Condition, conditions_of
from graph.ranking.findings import REQUESTS, Finding, Findings, Onset, first_start, symptoms_of
from graph.ranking.measurements import Measurements
from graph.ranking.reach import Reach
from graph.ranking.samples import settling_time
from graph.ranking.timing import by_service, closeness, find_onset, recent_changes, touched
from graph.ranking.warm_up import without_warm_ups
from graph.records.checks import Observation
from graph.records.services import Dependency
from graph.records.signals import Alert, Change
from graph.records.topology import Topology


class Scene:
    def __init__(self, seen: Measurements, detected: Findings) -> None:
        self.seen, self.case = seen, (case := seen.case)
        self.alerts, self.alerted, self.alerting = seen.alerts, seen.alerted, seen.alerting
        alarming = (one for name in self.alerting for one in symptoms_of(detected, name))
        felt = find_onset((f for f in alarming if f.kind not in ("cpu", "memory")), self.alerted)
        found = without_warm_ups(seen, detected, felt)
        self.warmed_up = {
            name
            for name in seen.changes.keys() & detected.keys()
            if len(symptoms_of(detected, name))
            > sum(not f.warm_up for f in symptoms_of(found, name))
        }
        self.topology = _along_the_faults(seen.topology, found)
        self._conditions = conditions_of(seen, found)
        self.sick = sorted(name for name, found in self._conditions.items() if found.symptoms)
        self.faint = sorted(
            name
            for name, found in self._conditions.items()
            if w.FAINT <= found.strength(*found.findings) < w.SICK
        )
        self.showing = {*self.sick, *self.alerting}
        # Where the search starts: the alerts, or the sick services if no alert names one.
        self.entries = sorted(self.alerting) or self.sick
        self._reach = Reach(self.topology, self.entries)
        shown = [
            one for name in self.sick if self.on_path(name) for one in self.condition(name).shown
        ]
        starts = [start for start in (find_onset(shown, self.alerted), felt) if start]
        self.onset = min(starts, key=lambda start: start.at, default=self._dated_by(self.alerts))
        self.recent = recent_changes(case, self.onset, self.alerted)
        trends = {one.change.id: one.change for one in shown if one.change}
        self.recent += [change for change in trends.values() if change not in self.recent]
        self.changes = by_service(self.recent, case.catalogue)
        self.observations = [one for one in case.observations if not one.stale]
        self.failing: dict[str, list[Observation]] = {}
        for one in sorted(self.observations, key=lambda one: (one.service, one.check)):
            if one.outcome == "failed" and self.on_path(one.service):
                self.failing.setdefault(one.service, []).append(one)
        self._below: dict[str, dict[str, float]] = {}
        self._trails = dict.fromkeys(self.entries, 1.0)
        self._trail_ends = [(-1.0, name) for name in self.entries]

    def condition(self, name: str) -> Condition:
        return self._conditions.get(name, UNMEASURED)

    def state(self, name: str) -> str:
        return "sick" if name in self.showing else self.condition(name).state

    def on_path(self, name: str) -> bool:
        return self._reach.mask(name) != 0

    def entries_above(self, name: str) -> list[str]:
        mask = self._reach.mask(name)
        return [entry for bit, entry in enumerate(self.entries) if mask >> bit & 1]

    def coverage(self, name: str) -> float:
        """Return the share of the alerting services that depend on it, itself included."""
        return self._reach.mask(name).bit_count() / max(len(self.entries), 1)

    def onset_of(self, name: str) -> Onset:
        """Return when a service's own trouble began. A second fault has its own start."""
        if start := first_start(self.condition(name).shown):
            return start
        return self._dated_by(self.alerting[name]) if name in self.alerting else self.onset

    def is_late(self, name: str, beside: Finding | None = None) -> bool:
        """Tell whether its trouble began too late to explain a finding, or any that alerts."""
        shown = self.condition(name).shown
        start, others = first_start(shown), [beside] if beside else self._alarms
        if not start or not others or any(finding.began for finding in shown):
            return False
        return all(self._is_older(finding, start) for finding in others)

    def in_step(self, name: str, other: str) -> bool:
        """Tell whether two services were seen to fall sick at the same moment."""
        one, two = (first_start(self.condition(each).shown) for each in (name, other))
        return bool(one and two and abs(one.at - two.at) <= settling_time(one.step or 0.0))

    def callees(self, name: str) -> Sequence[str]:
        return self.topology.callees.get(name, ())

    def callers(self, name: str) -> Sequence[str]:
        return self.topology.callers.get(name, ())

    def carries(self, caller: str, callee: str) -> float:
        return w.OPTIONAL if self.topology.links[caller, callee].optional else 1.0

    def next_below(self, name: str) -> Mapping[str, float]:
        """Return the link to each dependency, and to theirs where they are not measured."""
        if name not in self._below:
            found: dict[str, float] = {}
            frontier = {name: 1.0}
            for _ in range(w.LONGEST_GAP):
                reached: dict[str, float] = {}
                for caller, weight in frontier.items():
                    for callee in self.callees(caller):
                        link = weight * self.carries(caller, callee)
                        if callee != name and link > found.get(callee, 0.0):
                            found[callee] = link
                            if self.state(callee) in ("unknown", "idle"):
                                reached[callee] = link * w.THROUGH_UNSEEN
                frontier = reached
            self._below[name] = found
        return self._below[name]

    def trail(self, name: str) -> float:
        """Rate, from 0 to 1, how unbroken the best line of symptoms from an alert to it is."""
        if not self.on_path(name):
            return 0.0
        # Best first, and only as far as is asked for: most suspects are next to an alert.
        while self._trail_ends and -self._trail_ends[0][0] > self._trails.get(
            name, w.FAINTEST_TRAIL
        ):
            self._extend_trail()
        return self._trails.get(name, w.FAINTEST_TRAIL)

    def path_to(self, name: str) -> tuple[str, ...]:
        """Return the path from the outermost alert, keeping to services with symptoms."""
        if not self.on_path(name):
            return (name,)
        # Searched upwards, where only services that an alert reaches need be looked at.
        towards = {name: name}
        queue = [(0, 0, name)]
        outermost = (0, name)
        waiting = set(self.entries_above(name))
        while queue and waiting:
            quiet, hops, callee = heapq.heappop(queue)
            if quiet > w.LONGEST_GAP and outermost[1] in self.entries:
                break
            if callee in waiting:
                waiting.remove(callee)
                if hops > outermost[0]:
                    outermost = (hops, callee)
            for caller in self.callers(callee):
                if caller not in towards and self.on_path(caller):
                    towards[caller] = callee
                    heapq.heappush(queue, (quiet + (caller not in self.showing), hops + 1, caller))
        path = [outermost[1]]
        while path[-1] != name:
            path.append(towards[path[-1]])
        return tuple(path)

    @cached_property
    def unplaced_flags(self) -> Sequence[Change]:
        """Flag changes close to the onset that could have hit any service, for all we know."""
        return [
            change
            for change in self.recent
            if not touched(change, self.case.catalogue)
            if closeness(change, self.onset) >= w.NEAR_FLAG
        ]

    @cached_property
    def lone_flag(self) -> Change | None:
        """The one such flag, if the graph holds it and it changed before the onset."""
        if len({change.target for change in self.unplaced_flags}) != 1:
            return None
        change = self.unplaced_flags[0]
        before = change.at.timestamp() <= self.onset.at
        return change if before and change.target.name in self.case.catalogue.flags else None

    @cached_property
    def _alarms(self) -> list[Finding]:
        shown = (finding for name in self.alerting for finding in self.condition(name).shown)
        return [one for one in shown if one.since and one.kind not in ("cpu", "memory")]

    def _is_older(self, finding: Finding, start: Onset) -> bool:
        """Tell whether a finding began well before `start`, and grew no worse then."""
        since = finding.since
        if not since or start.at - since.at <= settling_time(max(since.step or 0, start.step or 0)):
            return False
        measured = finding.kind in REQUESTS and self.seen.samples(
            finding.subject, finding.metric or ""
        )
        if not measured:
            return True
        before, after = measured.between(since.at, start.at - 1), measured.between(start.at)
        return not (len(before) and len(after) and after.mean() > w.WORSENED * before.mean())

    def _dated_by(self, alerts: Sequence[Alert]) -> Onset:
        return Onset(self.seen.waited_since(alerts))

    def _extend_trail(self) -> None:
        best = self._trails
        negative, name = heapq.heappop(self._trail_ends)
        onward = -negative * self._passes(name)
        if -negative < best[name] or onward <= w.FAINTEST_TRAIL:
            return
        for callee in self.callees(name):
            weight = onward * self.carries(name, callee)
            if weight > best.get(callee, w.FAINTEST_TRAIL):
                best[callee] = weight
                heapq.heappush(self._trail_ends, (-weight, callee))

    def _passes(self, name: str) -> float:
        if name in self.showing:
            return 1.0
        return w.THROUGH_HEALTHY if self.state(name) == "healthy" else w.THROUGH_UNSEEN


def _along_the_faults(topology: Topology, found: Findings) -> Topology:
    """Point the links at where faults start: a failed node, a flooder, a stalled consumer."""
    burdening = [one for name in sorted(found) for one in found[name].values() if one.burdens]
    burdening = [one for one in burdening if one.strength >= w.SICK or one.kind == "stalled"]
    if not burdening:
        return topology
    return topology.rewired(
        [(one.subject, other) for one in burdening for other in (*one.refs, *one.burdens)],
        [
            Dependency(caller=other, callee=one.subject)
            for one in burdening
            for other in one.burdens
        ],
    )
