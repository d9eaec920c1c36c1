"""Whether something happens to a greater share of requests than it did, and since when.

Counting puts slow calls, failures and log lines on one scale, and copes with five requests.
"""

from typing import NamedTuple

import numpy as np

from graph.ranking import weights as w
from graph.ranking.findings import Onset
from graph.ranking.samples import Array


class Rise(NamedTuple):
    """`hits` of `total` since `start`, against `usual_hits` of `usual_total` before."""

    surprise: float
    """Minus the log of the chance of it, less what trying many starts would find anyway."""
    start: float
    since: Onset | None
    """None if it began while nothing was sampled."""
    hits: int
    total: int
    usual_hits: int
    usual_total: int

    def strength(self, telling: float) -> float:
        """Rate it from 0 to 1, given the rise in share that is plainly a fault."""
        beyond = max(self.surprise - w.BY_LUCK, 0.0)
        gain = self.hits / self.total - self.usual_hits / self.usual_total
        return float(beyond / (beyond + w.HALF_SURPRISE) * min(1.0, gain / telling) ** 0.5)

    def share(self, noun: str) -> str:
        before = f"{self.usual_hits:,} of {self.usual_total:,}" if self.usual_hits else "none"
        return f"{self.hits:,} of {self.total:,} {noun} ({before} before)"


def find_rise(times: Array, hits: Array, alerted: float) -> Rise | None:
    """Return the clearest rise in the share of hits that lasts until the alert.

    `times` are in order. Alerts are late, so every start up to the alert is tried.
    """
    total, at = len(times), np.flatnonzero(hits)
    if len(at) < w.FEWEST_HITS:
        return None
    alert = int(np.searchsorted(times, alerted))
    # What has stopped by the alert is an earlier fault.
    tail = min(alert, total - max(total // 20, w.FEWEST_STEPS))
    if tail <= 0 or at[-1] < tail:
        return None
    lately = float(hits[tail:].mean())
    # It did not last through a calm stretch that its present share would not leave.
    calms = np.flatnonzero((np.diff(at) * lately > w.CALM) & (at[1:] <= alert))
    starts = at[calms[-1] + 1 :] if len(calms) else at
    starts = np.append(starts[starts < alert], [alert] * (alert < total)).astype(int)
    starts = starts[starts >= w.FEWEST_USUAL]
    if not len(starts):
        return None
    earlier = at[: calms[-1] + 1] if len(calms) else at[:0]
    episode = _episode(earlier, int(starts[0]))
    usual_hits = np.searchsorted(at, starts)
    now_hits, now = len(at) - usual_hits, total - starts
    usual_hits, usual = usual_hits - len(earlier) * bool(episode), starts - episode
    surprises = surprise(now_hits, now, usual_hits, usual) - w.ANY_START * (starts != alert)
    best = int(surprises.argmax())
    if surprises[best] <= 0 or now_hits[best] < w.FEWEST_HITS:
        return None
    start = int(starts[best])
    if lately * w.STILL_RAISED < now_hits[best] / now[best]:
        return None
    counts = (int(part[best]) for part in (now_hits, now, usual_hits, usual))
    onset = _onset(times, at[at >= start], start, alerted)
    return Rise(float(surprises[best]), float(times[start]), onset, *counts)


def surprise(hits: Array, total: Array, usual_hits: Array, usual_total: Array) -> Array:
    """Return minus the log of the chance that these hits fall so unevenly. 0 unless they rose."""
    both = total + usual_total
    logs = np.concatenate([[0.0], np.log(np.arange(1, both.max() + 1)).cumsum()])

    def ways(among: Array, chosen: Array) -> Array:
        return np.asarray(logs[among] - logs[chosen] - logs[among - chosen])

    chance = ways(total, hits) + ways(usual_total, usual_hits) - ways(both, hits + usual_hits)
    rose = hits * usual_total >= w.MUCH_MORE * usual_hits * total
    return np.where(rose & (hits > 0), -chance, 0.0)


def calm_level(values: Array, before: int, share: float) -> float:
    """Return a quantile of the calmest part of the first values, which may hold a fault too."""
    parts = int(np.clip(before // w.FEWEST_IN_PART, 1, w.PARTS))
    rows = np.sort(values[: before // parts * parts].reshape(parts, -1), axis=1)
    return float(rows[:, round(share * (rows.shape[1] - 1))].min())


def _episode(earlier: Array, usual: int) -> int:
    """Return the length of the one dense stretch that holds these hits, or 0 if they are noise."""
    length = int(earlier[-1] - earlier[0]) + 1 if len(earlier) >= w.EPISODE // 2 else 0
    unbroken = length and np.diff(earlier).max() * len(earlier) <= w.CALM * length
    return length if unbroken and length <= w.LONGEST_EPISODE * usual else 0


def _onset(times: Array, at: Array, start: int, alerted: float) -> Onset | None:
    if times[start] - times[start - 1] > w.LONGEST_UNSEEN:
        return None
    apart = float(np.median(np.diff(times[at[: w.EPISODE]])))
    step = max(w.FINEST_STEP, 2 * apart, float(times[start] - times[start - 1]))
    return Onset(min(float(times[at[0]]), alerted), step)
