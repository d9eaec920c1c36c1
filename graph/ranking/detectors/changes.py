"""Changes to a service, each weighed by how well its time fits the start of the trouble."""

from datetime import timedelta

from graph.ranking import weights as w
from graph.ranking.detectors.traffic import surge_senders
from graph.ranking.findings import Finding, Onset
from graph.ranking.mechanisms import specific_finding
from graph.ranking.scene import Scene
from graph.ranking.timing import closeness, is_after, touched
from graph.records.signals import Change
from graph.records.time import format_duration

_WEAR = ("cpu_saturation", "contention", "overload")
"""What load or time brings about by itself, so that only a change just before it is blamed."""


def detect(scene: Scene, name: str) -> list[Finding]:
    return [weighed(scene, name, change) for change in scene.changes.get(name, ())]


def weighed(scene: Scene, name: str, change: Change, keeps: float = 1.0) -> Finding:
    """Weigh one change against a service's onset. One that is cleared weighs nothing."""
    shown = scene.condition(name).shown
    if any(one.change == change or one.releases == (change.after,) for one in shown):
        strength = w.TREND_START
    elif alibi(scene, name, change):
        strength = 0.0
    else:
        strength = keeps * max(closeness(change, onset) for onset in _onsets(scene, name))
    text = dated(scene, change, name)
    return Finding(name, "change", strength, text, "circumstantial", change=change)


def alibi(scene: Scene, name: str, change: Change) -> str | None:
    """Say why a change cannot be what is wrong with a service, if the evidence clears it."""
    condition, onsets = scene.condition(name), _onsets(scene, name)
    onset = max(onsets, key=lambda one: one.at)
    gap = format_duration(timedelta(seconds=onset.at - change.at.timestamp()))
    if is_after(change, onset):
        if onset.step is not None:
            return f"it came {gap} after the trouble began"
        waited = "the alert's rule had begun to wait" if onset.at < scene.alerted else "the alert"
        return f"it came {gap} after {waited}"
    shared = [one for one in condition.shown if len(one.releases) > 1]
    if (
        shared
        and change.kind == "deploy"
        and not any(len(f.releases) == 1 for f in condition.shown)
    ):
        return "its old pods have the trouble as much as its new ones"
    lasting = [finding for finding in condition.shown if not finding.warm_up]
    if name in scene.warmed_up and not lasting and change.kind != "flag":
        if not condition.shown:
            return f"{name} only warmed up after it"
        return f"so far, nothing at {name} is worse than new pods warming up"
    finding = specific_finding(scene, name)
    if not finding or finding.strength < w.CLEAR or finding.change == change:
        return None
    if finding.began is not None:
        return (
            "its memory was already climbing"
            if change.at.timestamp() > finding.began
            else ("its memory did not begin to climb with it")
        )
    if finding.kind == "overload" and not _only_retried(scene, name):
        return "the trouble came with more traffic, which a release of its own does not bring"
    if finding.kind == "disk_full" and finding.metric:
        return "a volume that is full stays full whichever release runs"
    if finding.kind in _WEAR and onset.step and closeness(change, onset) < w.TIGHT:
        return f"{name} ran normally for {gap} after it"
    return None


def _only_retried(scene: Scene, name: str) -> bool:
    """Tell whether a surge starts at its callers, who may merely be trying again."""
    _, entrances = surge_senders(scene.seen, name)
    return not entrances


def _onsets(scene: Scene, name: str) -> list[Onset]:
    # A start seen in metrics beats an alert's time, and the service's own beats the incident's.
    own = scene.onset_of(name)
    return [onset for onset in (own, scene.onset) if onset.step][:1] or [own, scene.onset]


def last_change(scene: Scene, name: str) -> Change | None:
    """Return the last change before the alert. Wrong answers are reported long after they begin."""
    earlier = [
        change
        for change in scene.case.changes
        if change.kind in ("deploy", "flag", "config") and change.proposal is None
        if change.at.timestamp() <= scene.alerted and name in touched(change, scene.case.catalogue)
    ]
    return max(earlier, key=lambda change: (change.at, change.id), default=None)


def dated(scene: Scene, change: Change, name: str = "") -> str:
    """Describe a change by its distance from the onset or, if that is unknown, from the alert."""
    onset = _onsets(scene, name)[0]
    if onset.step is not None:
        gap = onset.at - change.at.timestamp()
        if gap < 1 and not is_after(change, onset):
            return f"{change} just as the trouble began"
        side = "before" if gap > 0 else "after"
        whose = "the" if abs(onset.at - scene.onset.at) <= onset.step else "its own"
        return f"{change} {format_duration(timedelta(seconds=gap))} {side} {whose} trouble began"
    gap = scene.alerted - change.at.timestamp()
    if not scene.alerts:
        return f"{change} {format_duration(timedelta(seconds=gap))} ago"
    first = "the report" if scene.alerts[0].source == "person" else "the first alert"
    if abs(gap) < 1:
        return f"{change} at the time of {first}"
    side = "before" if gap > 0 else "after"
    return f"{change} {format_duration(timedelta(seconds=gap))} {side} {first}"
