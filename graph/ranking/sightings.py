"""Testing whether more traces than before have some trait, and making a finding of it."""

from typing import NamedTuple

import numpy as np

from graph.ranking import weights as w
from graph.ranking.findings import Finding
from graph.ranking.measurements import Measurements
from graph.ranking.proportions import Rise, find_rise, surprise
from graph.ranking.samples import Array
from graph.ranking.visits import NOBODY, Visits, grouped
from graph.records.diagnosis import Mechanism


class Sighting(NamedTuple):
    visits: Visits
    rise: Rise
    rows: Array
    """The spans that have the trait, since it began."""
    spared: Array
    """Their like that do not."""

    def finding(
        self,
        subject: str,
        kind: str,
        strength: float,
        text: str,
        *,
        mechanism: Mechanism | None = None,
        own: bool = True,
    ) -> Finding:
        visits, rows = self.visits, self.rows
        code = visits.names.index(subject)
        calls = rows[(visits.service[rows] == code) & np.isin(rows, visits.calls)]
        near = visits.service[np.append(visits.parent[calls], rows[visits.peer[rows] == code])]
        callers = {visits.names[code] for code in near.tolist()} - {subject}
        release, compared = self._release(subject)
        return Finding(
            subject=subject,
            kind=kind,
            strength=strength,
            text=text + compared,
            scope="own" if own else "inheritable",
            since=self.rise.since,
            mechanism=mechanism,
            burdens=tuple(sorted(callers)),
            trace=str(visits.spans.trace[rows[len(rows) // 2]]),
            releases=release,
        )

    def _release(self, subject: str) -> tuple[tuple[str, ...], str]:
        """Return the releases that have the trait, if several ran side by side, and say so."""
        visits = self.visits
        rows = np.concatenate([self.rows, self.spared])
        ours = visits.service[rows] == visits.names.index(subject)
        hits, versions = (np.arange(len(rows)) < len(self.rows))[ours], visits.version[rows[ours]]
        sizes = np.bincount(versions[versions != NOBODY])
        ran = np.flatnonzero(sizes >= w.EPISODE)
        if len(ran) < 2:
            return (), ""
        struck = np.array([hits[versions == one].sum() for one in ran])
        shares, sizes = struck / sizes[ran], sizes[ran]
        apart = surprise(struck, sizes, struck.sum() - struck, sizes.sum() - sizes)
        if apart.max() > w.BY_LUCK:
            worst = visits.versions[ran[apart.argmax()]]
            others = (struck.sum() - struck[apart.argmax()]) / (sizes.sum() - sizes[apart.argmax()])
            return (worst,), f"; {shares[apart.argmax()]:.0%} on {worst}, {others:.0%} on the rest"
        if struck.min() >= w.CRASHES and shares.max() < w.MUCH_MORE * shares.min():
            return tuple(visits.versions[one] for one in ran), "; old and new pods alike"
        return (), ""


def sighting(seen: Measurements, rows: Array, trait: Array) -> Sighting | None:
    """Test spans, in order of time. The spans of one trace share their fate, so it counts once."""
    visits, marked = seen.visits, trait[rows]
    if not visits or marked.sum() < w.FEWEST_HITS:
        return None
    _, firsts, which = np.unique(visits.trace[rows], return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    hits = np.bincount(which, marked)[order] > 0
    rise = find_rise(visits.start[rows[firsts[order]]], hits, seen.alerted)
    if not rise:
        return None
    lately = visits.start[rows] >= rise.start
    return Sighting(visits, rise, rows[lately & marked], rows[lately & ~marked])


def sighting_by_operation(seen: Measurements, rows: Array, trait: Array) -> Sighting | None:
    """Test a service's visits together and for each operation, and return the clearest."""
    if not seen.visits or trait[rows].sum() < w.FEWEST_HITS:
        return None
    groups = [alike for _, alike in grouped(seen.visits.operation[rows], rows)]
    tested = [
        sighting(seen, one, trait) for one in [rows, *groups[: len(groups) * (len(groups) > 1)]]
    ]
    return max(filter(None, tested), key=lambda one: one.rise.surprise, default=None)
