"""Log patterns that are new or far more frequent, and usual lines that stopped."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graph.ranking import weights as w
from graph.ranking.findings import Finding, Findings, Onset, first_start, symptoms_of
from graph.ranking.hosts import Mentions
from graph.ranking.log_events import OLDEST, LogPattern
from graph.ranking.log_meanings import CALL_FAILED, Meaning, meaning_of, telling_part
from graph.ranking.measurements import Measurements
from graph.ranking.proportions import Rise, calm_level, find_rise
from graph.ranking.samples import Array
from graph.ranking.wording import quoted
from graph.records.logs import NewLog


class News(NamedTuple):
    """A troubled pattern that began, or grew, with the incident."""

    pattern: LogPattern
    strength: float
    since: Onset | None
    log: NewLog


class _Slots(NamedTuple):
    """The stretches of time, of one length, in which all of a service's lines were read."""

    starts: Array
    width: float

    def counts(self, times: Array) -> Array:
        ends = np.searchsorted(times, self.starts + self.width)
        return np.asarray(ends - np.searchsorted(times, self.starts))


def detect(seen: Measurements, found: Findings) -> Iterator[Finding]:
    if not seen.case.logs:
        return
    names = Mentions(seen.case.catalogue, seen.topology)
    times = np.array(seen.case.logs.time, float)
    everywhere = _periods(np.sort(times[(times <= seen.now) & (times >= seen.now - OLDEST)]))
    felt = first_start([one for name in seen.alerting for one in symptoms_of(found, name)])
    said: list[Finding] = []
    for name, patterns in seen.patterns.items():
        periods = seen.case.logs.read.get(name, everywhere)
        slots = _slots(periods, w.LOG_SLOT)
        for news in sorted(_news(seen, patterns, times, slots, felt), key=_worst_first):
            seen.new_logs.append(news.log)
            said += _findings(seen, found, names, news)
        said += _stopped(seen, name, patterns, times, periods)
    quiet = not felt and all(one.strength < w.SICK for one in said)
    if quiet and everywhere and everywhere[0][0] >= seen.alerted - w.LATEST_ALERT:
        said += [f for news in _steady(seen, times) for f in _findings(seen, found, names, news)]
    yield from (one for one in said if not _is_relayed(seen, one, said))


def _worst_first(news: News) -> tuple[bool, float]:
    return news.pattern.level != "error", -news.strength


def _periods(times: Array) -> list[tuple[float, float]]:
    """Guess what was read: all but the gaps in which every service of a busy log is silent."""
    if not len(times):
        return []
    gaps = np.diff(times, append=times[-1])
    breaks = np.flatnonzero(gaps > max(w.LOG_BREAK, w.CALM**2 * np.quantile(gaps, 0.99)))
    starts, ends = times[[0, *(breaks + 1)]], times[[*breaks, -1]]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _slots(periods: Sequence[tuple[float, float]], width: float) -> _Slots:
    periods = sorted(periods)
    width = max(width, sum(end - start for start, end in periods) / w.MOST_SLOTS)
    width = min(width, max((end - start for start, end in periods), default=0.0) or width)
    parts = (start + width * np.arange(round((end - start) / width)) for start, end in periods)
    return _Slots(np.concatenate([[], *parts]), width)


def _news(
    seen: Measurements,
    patterns: Sequence[LogPattern],
    times: Array,
    slots: _Slots,
    felt: Onset | None,
) -> Iterator[News]:
    onset = felt.at if felt else seen.began
    before = int(np.searchsorted(slots.starts, seen.alerted))
    compared = (slots.starts < onset - w.SLACK_RANGE[1]).sum() >= w.FEWEST_USUAL
    ordinary = [times[one.rows] for one in patterns if one.level == "info"]
    traffic = slots.counts(np.sort(np.concatenate([[], *ordinary])))
    for pattern in (one for one in patterns if one.level != "info"):
        at = times[pattern.rows]
        strength, since, start = 0.0, None, at[0]
        if compared and len(at) >= w.FEWEST_HITS and before:
            counts = slots.counts(at)
            usual = calm_level(counts, before, w.USUAL_LINES)
            rise = find_rise(slots.starts, counts > w.MUCH_MORE * usual, seen.alerted)
            if rise and not _follows_traffic(counts, traffic, slots.starts >= rise.start):
                strength, since, start = rise.strength(w.TELLING_SLOTS), rise.since, rise.start
        # A process may say only once why it stops, and earlier lines may be gone with it.
        first_said = at[0] >= onset - w.SLACK_RANGE[1] and at[0] <= seen.alerted + w.SETTLING
        if strength < w.SICK and (first_said or not compared):
            meaning = meaning_of(pattern.example)
            telling = meaning and (meaning.mechanism or (not compared and len(at) >= w.CRASHES))
            lasts = at[-1] >= seen.alerted - w.SETTLING
            strength = max(strength, w.UNCOMPARED if telling and lasts else w.FAINT * lasts)
        if strength >= w.FAINT:
            log = NewLog(
                service=pattern.service,
                example=telling_part(pattern.example, w.LONGEST_EXAMPLE),
                count=int((at >= start).sum()),
                at_least=_is_partly_read(seen.case.logs.read.get(pattern.service), at[at >= start]),
                compared=bool(compared),
            )
            yield News(pattern, strength, since, log)


def _is_partly_read(periods: Sequence[tuple[float, float]] | None, at: Array) -> bool:
    return periods is not None and not any(a <= at[0] and at[-1] <= b for a, b in periods)


def _steady(seen: Measurements, times: Array) -> Iterator[News]:
    """Yield the errors that never let up. The log may only begin after the fault did."""
    for pattern in (one for held in seen.patterns.values() for one in held):
        lasts = times[pattern.rows[-1]] >= seen.alerted - w.SETTLING
        if pattern.level == "error" and len(pattern.rows) >= w.EPISODE and lasts:
            example = telling_part(pattern.example, w.LONGEST_EXAMPLE)
            count = len(pattern.rows)
            log = NewLog(service=pattern.service, example=example, count=count, compared=False)
            yield News(pattern, w.MAYBE_OLD, None, log)


def _follows_traffic(counts: Array, traffic: Array, now: Array) -> bool:
    """Tell whether old noise only grew as the service's ordinary lines did."""
    usual, others = counts[~now].sum(), traffic[~now].sum()
    return bool(others and counts[now].sum() * others < w.MUCH_MORE * usual * traffic[now].sum())


def _findings(
    seen: Measurements, found: Findings, names: Mentions, news: News
) -> Iterator[Finding]:
    writer, text = news.pattern.service, news.pattern.example
    meaning = meaning_of(text)
    if not meaning and news.pattern.level == "error":
        # Their names are seldom plain words, so to be named in an error is to be complained of.
        named = names.dependency_in(text, writer)
        meaning = CALL_FAILED if named and seen.kind_of(named) != "service" else None
    subject = _subject(seen, names, writer, text, meaning) if meaning else writer
    old = "" if news.log.compared else " (no earlier lines to compare)"
    line = (
        f"{news.log.count:,}{'+' * news.log.at_least}× “{telling_part(text, w.LONGEST_QUOTE)}”{old}"
    )
    if subject != writer or not meaning or not meaning.mechanism:
        keeps = w.PLAIN_WARNING if news.pattern.level == "warning" and not meaning else w.LOGGED
        lead = "logs a new error" if news.log.compared else "logs errors"
        lead = lead if news.pattern.level == "error" else lead.replace("error", "warning")
        said = f"{lead}: {line}"
        yield Finding(writer, "logged", news.strength * keeps, said, "inheritable", news.since)
    if not meaning or (subject == writer and not meaning.mechanism):
        return
    if subject == writer:
        # Calls that wait on a slow dependency hold their connections.
        waits = meaning.mechanism == "contention"
        yield Finding(
            subject=writer,
            kind=meaning.mechanism or "logged",
            strength=news.strength,
            text=f"{meaning.summary}: {line}",
            scope="inheritable" if waits else "own",
            since=news.since,
            mechanism=meaning.mechanism,
            disabling=True,
        )
        return
    # One that measures healthy answers somebody, so the fault may be on the way to it.
    denied = seen.anomalies.get(subject, {}).get("error_rate") and not symptoms_of(found, subject)
    yield Finding(
        subject=subject,
        kind=meaning.mechanism or "accused",
        strength=news.strength * (w.DENIED if denied and not meaning.mechanism else 1.0),
        text=f"{meaning.summary}: {writer} logs {line}",
        scope="own" if meaning.mechanism else "inheritable",
        since=news.since,
        mechanism=meaning.mechanism or ("external" if seen.is_external(subject) else None),
        burdens=(writer,),
    )


def _subject(seen: Measurements, names: Mentions, writer: str, text: str, meaning: Meaning) -> str:
    """Return whose fault a line reports."""
    if meaning.whose == "writer" or seen.kind_of(writer) == "datastore":
        return writer
    if named := names.dependency_in(text, writer):
        # An address that is nobody's is a mistake of the caller's.
        unknown = named not in seen.case.catalogue.services and not seen.is_external(named)
        return writer if unknown and meaning.mechanism == "routing" else named
    callees = seen.topology.callees.get(writer, ())
    if meaning.whose == "datastore":
        stores = [name for name in callees if seen.kind_of(name) == "datastore"]
        return stores[0] if len(stores) == 1 else writer
    if meaning is CALL_FAILED and (host := names.stranger_in(text)):
        vendors = [name for name in callees if seen.kind_of(name) == "external"]
        return vendors[0] if len(vendors) == 1 and "." not in vendors[0] else host
    return writer


def _is_relayed(seen: Measurements, finding: Finding, said: Sequence[Finding]) -> bool:
    """Tell whether a service only repeats what a dependency told it."""
    if not finding.mechanism:
        return False
    same = {one.subject for one in said if one.kind == finding.kind and one.strength >= w.SICK}
    same.discard(finding.subject)
    if not same:
        return False
    below, above = seen.topology.below(finding.subject), seen.topology.above(finding.subject)
    return any(name in below and name not in above for name in same)


def _stopped(
    seen: Measurements,
    name: str,
    patterns: Sequence[LogPattern],
    times: Array,
    periods: Sequence[tuple[float, float]],
) -> Iterator[Finding]:
    """Find a steady line that stopped, though the service has as much to do as before."""
    steady = [one for one in patterns if one.level == "info" and len(one.rows) >= w.STEADY_LINES]
    stops = [(one, rise) for one in steady if (rise := _stop(seen, times[one.rows], periods))]
    if not stops:
        return
    pattern, rise = max(stops, key=lambda stop: stop[1].surprise)
    at = times[pattern.rows]
    lost = int((at < rise.start).sum())
    slots = _slots(periods, w.LOG_SLOT)
    then = int(np.searchsorted(slots.starts, rise.start))
    now = len(slots.starts) - then
    goes_on = False
    for other in (one for one in patterns if one.level == "info" and one is not pattern):
        earlier = int((times[other.rows] < rise.start).sum())
        later = (len(other.rows) - earlier) * then / max(now, 1)
        if later >= w.FALLEN * lost and earlier < w.FAINT * later:
            return  # It is only worded anew.
        goes_on |= later >= w.FALL_STARTS * earlier and earlier / lost > w.FALL_STARTS
    requests = seen.anomalies.get(name, {}).get("requests")
    if requests and requests.normal and requests.level is not None:
        goes_on = requests.level >= w.FALL_STARTS * requests.normal
    text = f"has stopped logging “{quoted(pattern.example, w.LONGEST_QUOTE)}”"
    strength = rise.strength(1.0) * (w.LOGGED if goes_on else w.SILENT)
    yield Finding(
        name, "stopped" if goes_on else "silent", strength, text, "inheritable", rise.since
    )


def _stop(seen: Measurements, at: Array, periods: Sequence[tuple[float, float]]) -> Rise | None:
    if not periods or at[-1] > max(end for _, end in periods) - w.LOG_SLOT:
        return None
    slots = _slots(periods, max(w.LOG_SLOT, 2 * float(np.diff(at).mean())))
    rise = find_rise(slots.starts, slots.counts(at) == 0, seen.alerted)
    return rise if rise and rise.hits >= w.STOPPED * rise.total else None
