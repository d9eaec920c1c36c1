"""What a message means for an alert, given its earlier firings. It holds for every sender.

A firing is passed over only as a repeat of one that is known, or as a late copy of one that has
ended. Where an alert ends without its sender saying that it recovered, it is marked stale.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from graph.queries.alerts import Ending, Firing
from graph.records.base import digest
from graph.records.places import place_named
from graph.records.signals import Alert
from graph.records.stamps import LATEST_DELIVERY, SKEW

LATEST_RETRY = timedelta(minutes=10)
"""A sender that repeats its firings has stopped retrying an old message by then."""
_REPLACED = "it fired anew, and no resolution came between"
_LEFT_OUT = "its sender no longer lists it, so it has ended or is silenced"
_WHICH_PLACE = "it fired in several places, and its resolution did not say in which"
_BEFORE_ITS_END = "stamped before its last resolution, so timed at its arrival"
_LATE_COPY = "passed over as a late copy of a firing that has ended"
_CUT_OFF = "its sender truncated the message that would have resolved it"


@dataclass
class AlertWrites:
    """What to write for one delivery."""

    store: list[Alert] = field(default_factory=list)
    retire: list[str] = field(default_factory=list)
    """Ended firings whose id a new one needs."""
    end: list[Ending] = field(default_factory=list)
    restated: list[tuple[str, datetime]] = field(default_factory=list)
    """Firings that were repeated, each with the time that the repeat gave."""
    raised: list[tuple[str, str]] = field(default_factory=list)
    """Firings that have turned critical, each with its new summary."""
    notes: list[str] = field(default_factory=list)
    """What to tell the sender of messages that were not taken at their word."""


def addressed(alert: Alert, firing: Sequence[Alert]) -> list[Alert]:
    """Return a resolution once for each place where it ends a firing of its sender's id.

    One that names less of the place than the firings did ends all that it does not contradict.
    """
    if alert.status == "firing" or not alert.sender_id:
        return [alert]
    said = place_named(alert.labels)
    meant = {
        one.fingerprint
        for one in firing
        if (one.source, one.sender_id or one.fingerprint) == (alert.source, alert.sender_id)
        if all(said.get(part, name) == name for part, name in place_named(one.labels).items())
    }
    if alert.fingerprint in meant:
        meant &= {alert.fingerprint, alert.sender_id}
    stale = _WHICH_PLACE if len(meant - {alert.sender_id}) > 1 else None
    return [
        alert
        if one == alert.fingerprint
        else alert.model_copy(
            update={"id": digest(one, alert.id), "fingerprint": one, "stale": stale}
        )
        for one in sorted(meant)
    ] or [alert]


def reconcile(
    news: Sequence[Alert],
    known: Mapping[str, Sequence[Firing]],
    now: datetime,
    stale_after: timedelta,
) -> AlertWrites:
    """Decide what to write. `known` holds the stored firings of each fingerprint."""
    writes = AlertWrites()
    for alert in news:
        earlier = [one for one in known.get(alert.fingerprint, ()) if one.source == alert.source]
        if alert.status == "resolved":
            (_change_to_resolved if alert.transition else _resolution)(writes, alert, earlier, now)
        elif alert.transition:
            _change_to_firing(writes, alert, earlier, now, stale_after)
        else:
            _firing(writes, alert, earlier, now)
    return writes


def left_out(
    listed: Sequence[Alert], absent: Sequence[Firing], now: datetime
) -> Iterator[tuple[str, str, bool]]:
    """Yield each firing that its group's message omits, why it is stale, and whether it ends."""
    others = {alert.feed: alert.others for alert in listed}
    newest = max(alert.ended_at or alert.started_at for alert in listed)
    for one in absent:
        # A message that may have been written before the firing began says nothing about it.
        overtaken = one.started_at > newest and now - one.heard_at < LATEST_RETRY
        if (fate := others[one.feed or ""]) and not overtaken:
            yield one.id, _CUT_OFF if fate == "cut_off" else _LEFT_OUT, fate == "ended"


def _firing(writes: AlertWrites, alert: Alert, earlier: Sequence[Firing], now: datetime) -> None:
    """Take a firing from a sender that repeats it, and names it by its start."""
    same = next((one for one in earlier if one.id == alert.id), None)
    if same and same.is_firing:
        _repeat(writes, alert, same)
        return
    if same:
        replaced = any(one.is_firing and one.started_at > same.started_at for one in earlier)
        retried = alert.start_stamp and not same.lapsed and now - same.heard_at < LATEST_RETRY
        if replaced or retried:
            return
        writes.retire.append(same.id)
    _begin(writes, alert, [one for one in earlier if one.started_at < alert.started_at])


def _resolution(
    writes: AlertWrites, alert: Alert, earlier: Sequence[Firing], now: datetime
) -> None:
    same = next((one for one in earlier if one.id == alert.id), None)
    if same and not same.is_firing and not same.lapsed:
        return
    if not same:
        writes.store.append(alert)  # Its firing may yet arrive, late.
    # A sender that restarts gives a firing alert a new start, and resolves only that one.
    began = (same or alert).started_at
    for one in earlier:
        if (one is same and one.lapsed) or (
            one.is_firing and (one is same or one.started_at < began)
        ):
            writes.end.append(_ending(one, alert, now))


def _change_to_firing(
    writes: AlertWrites,
    alert: Alert,
    earlier: Sequence[Firing],
    now: datetime,
    stale_after: timedelta,
) -> None:
    """Take a firing from a sender that reports changes of state."""
    same = next((one for one in earlier if one.id == alert.id), None)
    current = next((one for one in earlier if one.is_firing), None)
    if same and same.is_firing:
        _repeat(writes, alert, same)
    elif (same and (current or not same.lapsed)) or any(
        _already_over(one, alert, now) for one in earlier
    ):
        writes.notes.append(f"{alert.name}: {_LATE_COPY}")
    elif current and not _follows(current, alert, stale_after):
        _repeat(writes, alert, current)
    else:
        writes.retire += [same.id] if same else []
        if any(_stamped_before_end(one, alert) for one in earlier):
            alert = alert.model_copy(update={"started_at": now, "caveat": _BEFORE_ITS_END})
            writes.notes.append(f"{alert.name}: {_BEFORE_ITS_END}")
        _begin(writes, alert, earlier)


def _already_over(one: Firing, alert: Alert, now: datetime) -> bool:
    """Tell whether a message belongs to a firing that has ended. An early stamp is no proof.

    It repeats what was heard of that firing, its sender calls it a reminder, or it is the firing
    that a resolution overtook.
    """
    if alert.repeat and alert.start_stamp and one.end_stamp:
        return alert.start_stamp <= one.end_stamp <= one.heard_at + SKEW
    if not (stamp := alert.start_stamp) or not _stamped_before_end(one, alert):
        return False
    overtaken = one.started_at == one.end_stamp
    was_heard = one.started_at < stamp <= one.restated_at
    just_ended = now - one.heard_at < LATEST_RETRY
    return (was_heard and stamp == one.restated_at) or (just_ended and (overtaken or was_heard))


def _stamped_before_end(one: Firing, alert: Alert) -> bool:
    stamp, end = alert.start_stamp, one.end_stamp
    return bool(stamp and end and stamp <= end <= one.heard_at)


def _fired_since(current: Firing, resolution: Alert) -> bool:
    """Tell whether a sound clock says that the alert fired after this resolution was written."""
    if current.start_stamp != current.started_at:
        return False
    if seen := resolution.last_seen:
        return current.restated_at - seen > SKEW
    end = resolution.end_stamp
    return bool(end and current.started_at < end < current.restated_at <= end + LATEST_DELIVERY)


def _follows(current: Firing, alert: Alert, stale_after: timedelta) -> bool:
    """Tell whether a message begins another firing, though the last was never resolved."""
    gap = alert.started_at - current.restated_at
    if alert.start_stamp and -LATEST_DELIVERY <= gap <= timedelta(0):
        return False
    return current.closed or (alert.fresh and gap > timedelta(0)) or gap > stale_after


def _change_to_resolved(
    writes: AlertWrites, alert: Alert, earlier: Sequence[Firing], now: datetime
) -> None:
    stamp = alert.end_stamp
    if stamp and any(one.end_stamp == stamp for one in earlier):
        return
    current = next((one for one in earlier if one.is_firing), None)
    if current and _fired_since(current, alert):
        writes.notes.append(f"{alert.name}: it has fired since this resolution, so it fires on")
        return
    if current and not (stamp and stamp < current.started_at):
        writes.end.append(_ending(current, alert, now))
        return
    at = stamp or now
    before = [one for one in earlier if one.started_at <= at]
    last = max(before, key=lambda one: one.started_at, default=None)
    if last and last.lapsed:
        writes.end.append(_ending(last, alert, now))
    elif current and not (
        current.start_stamp == current.started_at and current.started_at - at <= LATEST_DELIVERY
    ):
        writes.end.append(_ending(current, alert, now))
    elif all(one.id != alert.id for one in earlier) and not (last and not stamp):
        writes.store.append(alert)  # Its firing may yet arrive, late.


def _begin(writes: AlertWrites, alert: Alert, earlier: Sequence[Firing]) -> None:
    writes.store.append(alert)
    writes.end += [
        Ending(one.id, max(alert.started_at, one.started_at), None, _REPLACED, lapsed=True)
        for one in earlier
        if one.is_firing
    ]


def _repeat(writes: AlertWrites, alert: Alert, of: Firing) -> None:
    writes.restated.append((of.id, max(alert.started_at, of.restated_at)))
    if alert.severity == "critical" and of.severity != "critical":
        writes.raised.append((of.id, alert.summary))


def _ending(one: Firing, resolution: Alert, now: datetime) -> Ending:
    at = resolution.ended_at or now
    at = at if at >= one.started_at else max(now, one.started_at)
    return Ending(one.id, at, resolution.end_stamp, resolution.stale, lapsed=False)
