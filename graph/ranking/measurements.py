"""A case as the detectors see it: its alerts in order, and each series against its own normal."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from graph.ranking import weights as w
from graph.ranking.anomalies import ABSURD, Anomaly, find_anomalies
from graph.ranking.hosts import is_public
from graph.ranking.log_events import LogPattern, find_patterns
from graph.ranking.samples import Samples, settling_time
from graph.ranking.timing import by_service
from graph.ranking.visits import Visits
from graph.records.alert_rules import AlertRule, is_about_node, node_of, rule_of
from graph.records.diagnosis import Case
from graph.records.logs import NewLog
from graph.records.services import Dependency
from graph.records.signals import Alert, Change, HealthLimits, NamedSeries, Series, distinct
from graph.records.topology import Topology

_BUILT_IN = {
    "backlog": NamedSeries(means="backlog"),
    "pool_used": NamedSeries(means="pool", limit=1),
}
_NEVER_SEASONAL = ("error_rate", "up")


class Measurements:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.now = case.now.timestamp()
        self.visits = Visits(case.spans, self.now, case.catalogue) if case.spans else None
        self.topology = self._with_observed(case.catalogue.topology)
        self.named: Mapping[str, NamedSeries] = {**_BUILT_IN, **case.named}
        firings = sorted((a for a in case.alerts if not a.inert), key=lambda a: a.started_at)
        # With alerts alone, an earlier firing is all that dates a fault that comes and goes.
        measured = case.series or case.spans or case.logs
        self.alerts = distinct(_of_this_fault(firings) if measured else firings)
        self.alerted = (self.alerts[0].started_at if self.alerts else case.now).timestamp()
        self.rules: dict[str, AlertRule] = {a.id: r for a in self.alerts if (r := rule_of(a))}
        self.began = self.waited_since(self.alerts)
        self.new_logs: list[NewLog] = []
        """Filled in by the detector of logs."""
        self.nodes = set(case.nodes)
        self.alerting: dict[str, list[Alert]] = {}
        for index, alert in enumerate(self.alerts):
            if is_about_node(alert) and (node := alert.service or node_of(alert)):
                self.nodes.add(node)
                self.alerts[index] = alert = alert.model_copy(update={"service": node})
            if alert.service is not None:
                self.alerting.setdefault(alert.service, []).append(alert)
        rising = {name for name, series in self.named.items() if series.bad == "high"}
        self.anomalies = find_anomalies(case.series, rising, self.alerted, self.now)
        for name, of in self.anomalies.items():
            if name in case.history or case.seasons:
                of.update({metric: self._in_context(name, metric, of[metric]) for metric in of})
            of.update({m: self._from_its_foot(name, m, a) for m, a in of.items() if a.excess})

    def samples(self, name: str, metric: str, *, history: bool = False) -> Samples | None:
        """Return a series' known samples up to now, with the hours before it if asked."""
        fine = self._known(self.case.series.get(name, {}).get(metric))
        coarse = self._known(self.case.history.get(name, {}).get(metric)) if history else None
        if not fine or not coarse:
            return fine or coarse
        before = coarse.t < fine.t[0]
        return Samples(
            *(np.concatenate([old[before], new]) for old, new in zip(coarse, fine, strict=True))
        )

    def ever(self, name: str, metric: str) -> Samples | None:
        """Return the samples of a count, unless it was zero throughout."""
        series = self.case.series.get(name, {}).get(metric)
        return self.samples(name, metric) if series and any(series.v) else None

    def usual(self, name: str, metric: str, since: float) -> list[float]:
        """Return the level that a series held from this time of day on, yesterday and last week."""
        days = (self._known(day.get(name, {}).get(metric)) for day in self.case.seasons.values())
        spans = (day.between(min(since, self.now - day.step)) for day in days if day)
        return [float(np.quantile(values, 0.75)) for values in spans if len(values)]

    def is_old(self, name: str, metric: str) -> bool:
        """Tell whether what held from a series' first sample on is no news, being so old."""
        times = self.case.series[name][metric].t
        return name not in self.alerting and self.alerted - times[0] >= w.OLD_NEWS

    def waited_since(self, alerts: Sequence[Alert]) -> float:
        """Return the latest time that a fault can have begun: a rule waits before it fires."""
        waits = {key: rule.pending.total_seconds() for key, rule in self.rules.items()}
        starts = (alert.started_at.timestamp() - waits.get(alert.id, 0.0) for alert in alerts)
        return min(starts, default=self.alerted)

    def is_external(self, name: str) -> bool:
        """Tell a vendor by its kind or, if only the evidence knows it, by its address."""
        known = self.case.catalogue.services.get(name)
        return known.kind == "external" if known else is_public(name)

    def is_well_traced(self, name: str) -> bool:
        """Tell whether enough of its requests were traced lately for a fault of its own to show."""
        return bool(self.visits and (self.visits.starts_of(name) >= self.began).sum() >= w.EPISODE)

    def sees_every_call(self, name: str) -> bool:
        """Tell whether a service's spans would show which of its dependencies is at fault."""
        named = self.visits.names if self.visits else ()
        return all(callee in named for callee in self.topology.callees.get(name, ()))

    def fed_by(self, name: str) -> set[str]:
        """Return those whose work comes through a service or queue, itself included."""
        links = self.topology.links
        callers = self.topology.callers.get(name, ())
        return {
            *self.topology.below(name),
            *(c for c in callers if links[c, name].kind == "consumes"),
        }

    def kind_of(self, name: str) -> str:
        service = self.case.catalogue.services.get(name)
        return "host" if name in self.nodes else service.kind if service else "service"

    @cached_property
    def patterns(self) -> Mapping[str, Sequence[LogPattern]]:
        found: dict[str, list[LogPattern]] = {}
        for pattern in find_patterns(self.case.logs, self.now, self.changes):
            found.setdefault(pattern.service, []).append(pattern)
        return found

    @cached_property
    def changes(self) -> Mapping[str, Sequence[Change]]:
        """By the service that they landed on, oldest first, without the bot's own fixes."""
        theirs = (change for change in self.case.changes if not change.proposal)
        return by_service(sorted(theirs, key=lambda one: (one.at, one.id)), self.case.catalogue)

    def _with_observed(self, known: Topology) -> Topology:
        """Add the links that spans show, and those that responders have told."""
        links = [*self.visits.dependencies()] if self.visits else []
        links += [
            Dependency(caller=h.caller, callee=h.service) for h in self.case.hints if h.caller
        ]
        new = [link for link in links if (link.caller, link.callee) not in known.links]
        return known.rewired((), new) if new else known

    def _known(self, series: Series | None) -> Samples | None:
        if not series or len(series.t) != len(series.v):
            return None
        t, v = np.array(series.t, float), np.array(series.v, float)
        known = (t <= self.now) & (v >= 0) & (v < ABSURD)
        return Samples(t[known], v[known]) if known.any() else None

    def _in_context(self, name: str, metric: str, anomaly: Anomaly) -> Anomaly:
        """Judge a series against the hours before it, and against the same hour on other days."""
        if anomaly.level is None:
            return anomaly
        past_limit = anomaly.level > limit_of(metric, self.case.limits)
        backlog = metric in self.named and self.named[metric].means == "backlog"
        if not anomaly.excess and (past_limit or backlog) and metric != "up":
            anomaly = self._against_history(name, metric, anomaly, anomaly.level)
        if not anomaly.excess or past_limit or metric in _NEVER_SEASONAL:
            return anomaly
        if not (usual := self.usual(name, metric, anomaly.since)):
            return anomaly
        floor, least = anomaly.scale
        beyond = math.log(((anomaly.level or 0.0) + floor) / (max(usual) + floor) / least)
        excess = min(anomaly.excess, max(beyond, 0.0))
        return anomaly._replace(excess=excess, seasonal=anomaly.excess - excess)

    def _from_its_foot(self, name: str, metric: str, anomaly: Anomaly) -> Anomaly:
        """Date a gradual rise from where it left its normal, not from where it grew clear."""
        samples = self.samples(name, metric)
        if not samples or not anomaly.seen_start or anomaly.normal is None or metric == "up":
            return anomaly
        risen = (samples.t >= anomaly.since) & (
            samples.v >= anomaly.normal + w.RISEN * anomaly.rise
        )
        took = samples.t[risen][0] - anomaly.since if risen.any() else 0.0
        if took < settling_time(anomaly.step):
            return anomaly
        felt = samples.t[
            (samples.t >= anomaly.since) & (samples.v > anomaly.normal + w.FAINT * anomaly.rise)
        ]
        seen_rising = metric == "error_rate" and felt[0] > samples.t[0]
        if seen_rising and anomaly.since + took - felt[0] <= 2 * anomaly.step:
            return anomaly._replace(since=float(felt[0]))  # A jump, after a run of stray failures.
        # Noise dips below the normal soon enough, but the day's slow drift may not.
        calm = (samples.v <= anomaly.normal) | (samples.t < anomaly.since - 2 * took)
        before = np.flatnonzero(calm & (samples.t < anomaly.since))
        return anomaly._replace(since=float(samples.t[before[-1] + 1])) if len(before) else anomaly

    def _against_history(self, name: str, metric: str, anomaly: Anomaly, level: float) -> Anomaly:
        """Find a fault that looks normal among the fine samples, being older or having crept up."""
        samples = self.samples(name, metric, history=True)
        if name not in self.case.history or not samples:
            return anomaly
        floor, least = anomaly.scale
        normal = float(np.median(samples.v[samples.t <= (3 * samples.t[0] + self.now) / 4]))
        ratio = (level + floor) / (normal + floor)
        spell = samples.spell(samples.v + floor > (normal + floor) * ratio ** (1 / 3), self.alerted)
        if ratio < w.CREEP or not spell:
            return anomaly
        return anomaly._replace(
            normal=normal,
            excess=math.log(ratio / least),
            since=spell.start,
            seen_start=spell.seen_start,
            step=samples.step_at(spell.start),
            raised=spell.samples,
        )


def _of_this_fault(alerts: list[Alert]) -> list[Alert]:
    """Leave out the alerts of an earlier fault, which were over before any that fires began."""
    firing = next((alert.started_at for alert in alerts if alert.status == "firing"), None)
    if firing is None:
        return alerts
    ends = [(a.ended_at or a.started_at).timestamp() for a in alerts if a.started_at < firing]
    over = max(ends, default=0.0) < firing.timestamp() - w.SETTLING
    return [alert for alert in alerts if alert.started_at >= firing] if over else alerts


def limit_of(metric: str, limits: HealthLimits) -> float:
    """Return the value past which a metric is sick with no history to compare it with."""
    if metric in ("latency", "latency_p50", "latency_p90", "latency_client"):
        return limits.latency_seconds
    return {"error_rate": limits.error_rate, "up": 0.5}.get(metric, math.inf)
