"""Each changed service against itself, before and after its change.

A canary serves a small share of the requests, so its fault can stay inside the normal range.
"""

import math
from collections.abc import Iterator

import numpy as np

from graph.ranking import weights as w
from graph.ranking.findings import Finding, Findings, Onset, symptoms_of
from graph.ranking.measurements import Measurements
from graph.ranking.proportions import surprise
from graph.ranking.samples import start_up_time
from graph.ranking.wording import movement

_METRICS = {"error_rate": "errors", "latency": "latency", "latency_p90": "latency"}


def detect(seen: Measurements, found: Findings) -> Iterator[Finding]:
    for name, changes in seen.changes.items():
        made = [c.at.timestamp() for c in changes if w.CHANGE_KINDS[c.kind] >= w.TIGHT]
        if made := [at for at in made if at <= seen.alerted]:
            for metric, kind in _METRICS.items():
                if not symptoms_of(found, name, kind):
                    yield from _worse(seen, name, metric, made[-1])


def _worse(seen: Measurements, name: str, metric: str, changed: float) -> Iterator[Finding]:
    if not (samples := seen.samples(name, metric)) or seen.usual(name, metric, changed):
        return
    before = samples.between(changed - w.OLD_NEWS, changed - 1)
    warm = changed + start_up_time(samples.step) * (metric != "error_rate")
    after = samples.between(warm + 1)
    if min(len(before), len(after)) < w.FEWEST_STEPS:
        return
    ceiling, floor = np.quantile(before, w.USUAL_TIME), w.SCALES[metric].floor
    counts = [(after > ceiling).sum(), len(after), (before > ceiling).sum(), len(before)]
    beyond = surprise(*(np.array([one]) for one in counts))[0] - w.BY_LUCK
    normal, level = float(np.median(before)), float(np.median(after))
    excess = math.log((level + floor) / (ceiling + floor) / w.WORSE_RELEASE)
    # It went wrong with the change, and not later for some other reason.
    first = samples.between(changed + 1, changed + w.SETTLING)
    if beyond > 0 and excess > 0 and (first > ceiling).any():
        yield Finding(
            subject=name,
            kind=_METRICS[metric],
            strength=min(w.FAIR, w.SICK + excess) * min(1.0, beyond / w.HALF_SURPRISE),
            text=f"{movement(metric, normal, level)} since its change",
            scope="inheritable",
            since=Onset(changed + samples.step, samples.step),
            metric=metric,
        )
