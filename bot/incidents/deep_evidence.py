"""Reading what metrics cannot show: an incident's spans, log lines and cluster objects."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import structlog

from bot.tenant import Tenant
from graph.records.diagnosis import Case, Diagnosis, KubernetesObject
from graph.records.logs import Logs
from graph.records.places import Location, WatchedPlaces, is_production, place_of
from graph.records.services import Service
from graph.records.spans import Spans
from graph.text import hide
from integrations.kubernetes.objects import MOST_NAMESPACES, ObjectListing
from integrations.kubernetes.reader import ClusterReader
from integrations.logs.interface import LogSource
from integrations.logs.sampling import KeptSlices, LogSample, sample_logs
from integrations.telemetry.neighbourhood import neighbourhood
from integrations.traces.sampling import ReferenceTraces, SpanSample, sample_spans
from integrations.traces.store import TraceStore

LEADING_SUSPECTS = 3
MOST_LOGGED = 15
MEASURED_DOUBT = timedelta(minutes=2)
ALERT_DOUBT = timedelta(minutes=15)
"""Stock alerts wait this long to fire. It counts where nothing measured shows an earlier onset."""
STANDS_IN_FOR = timedelta(minutes=10)
"""How long a source's last reading is used once the source has failed."""

log = structlog.get_logger()


@dataclass(frozen=True)
class DeepEvidence:
    spans: Spans = field(default_factory=Spans)
    logs: Logs = field(default_factory=Logs)
    kubernetes: Sequence[KubernetesObject] = ()
    gaps: tuple[str, ...] = ()

    def added_to(self, case: Case) -> Case:
        return replace(case, spans=self.spans, logs=self.logs, kubernetes=self.kubernetes)


@dataclass
class EarlierReadings:
    """What is kept of one incident's readings, so that a refresh asks for less and loses none."""

    traces: ReferenceTraces = field(default_factory=ReferenceTraces)
    logs: KeptSlices = field(default_factory=dict)
    latest: dict[str, tuple[datetime, Any]] = field(default_factory=dict)
    answered: tuple[object, datetime, DeepEvidence] | None = None
    """What was last asked, when, and all that came."""

    def answer_to(self, question: object, since: datetime) -> DeepEvidence | None:
        if not self.answered:
            return None
        asked, at, evidence = self.answered
        return evidence if asked == question and at > since else None

    def or_earlier[T](self, kind: str, found: T, failed: bool, now: datetime) -> T:
        """Return what was found, or the last reading if the source has just failed.

        Evidence that vanished with its source would hand the first place to another suspect.
        """
        if found or not failed:
            self.latest[kind] = now, found
        at, earlier = self.latest.get(kind, (now, found))
        return earlier if now - at <= STANDS_IN_FOR else found


@dataclass(frozen=True)
class DeepSources:
    """A tenant's trace store, log sources and clusters."""

    traces: TraceStore | None = None
    logs: Sequence[LogSource] = ()
    clusters: Sequence[ClusterReader] = ()
    secrets: Sequence[str] = field(default=(), repr=False)

    @property
    def kinds(self) -> list[str]:
        """What there is to read, as a card names it."""
        held = {"traces": self.traces, "logs": self.logs, "cluster objects": self.clusters}
        return [name for name, source in held.items() if source]

    async def read(
        self,
        tenant: Tenant,
        case: Case,
        lead: Diagnosis,
        timeout: timedelta,
        earlier: EarlierReadings | None = None,
    ) -> DeepEvidence:
        """Read around a case's alerts. `lead` is a ranking that gives the onset and first suspects.

        The sources are read at once, each for at most `timeout`. One that fails is a gap.
        """
        earlier, watched = earlier or EarlierReadings(), await tenant.watched_places()
        services = await asyncio.to_thread(_worth_reading, case, lead)
        places = list(dict.fromkeys(map(place_of, case.alerts)))
        alerted = min((alert.started_at for alert in case.alerts), default=lead.onset)
        onset, now = lead.onset, case.now
        doubt = MEASURED_DOUBT if onset < alerted else ALERT_DOUBT
        hidden = partial(hide, secrets=self.secrets)

        async def spans() -> SpanSample:
            if not (self.traces and services):
                return SpanSample()
            return await sample_spans(
                self.traces,
                services,
                watched,
                places,
                onset,
                doubt,
                now,
                timeout,
                hidden,
                earlier.traces,
            )

        # The slices that were read are used again only while the onset stays the same.
        logged, minute = services[:MOST_LOGGED], onset.replace(second=0, microsecond=0)
        logs = sample_logs(
            self.logs, logged, minute, doubt, now, timeout, hidden, places, kept=earlier.logs
        )
        objects = read_clusters(self.clusters, services, watched, places, timeout)
        traced, lines, listing = await asyncio.gather(
            _or_gap("traces", spans(), partial(SpanSample, Spans())),
            _or_gap("logs", logs, partial(LogSample, Logs())),
            _or_gap("cluster objects", objects, partial(ObjectListing, ())),
        )
        return DeepEvidence(
            earlier.or_earlier("spans", traced.spans, bool(traced.gaps), now),
            earlier.or_earlier("logs", lines.logs, bool(lines.gaps), now),
            earlier.or_earlier("objects", listing.objects, bool(listing.gaps), now),
            (*traced.gaps, *lines.gaps, *listing.gaps),
        )


async def read_clusters(
    clusters: Sequence[ClusterReader],
    services: Iterable[Service],
    watched: WatchedPlaces,
    places: Sequence[Location],
    timeout: timedelta,
) -> ObjectListing:
    """Read the services' namespaces, in the clusters where the alerts are."""
    homes = [service.namespace for service in services if service.namespace]
    named = dict.fromkeys(homes or (place.namespace for place in places if place.namespace))
    namespaces = [name for name in named if not watched.outside(Location(namespace=name))]
    if named and not namespaces:
        return ObjectListing((), ())
    where = [(Location(cluster=one.options.context or ""), one) for one in clusters]
    where = [(place, one) for place, one in where if not watched.outside(place)]
    near = [one for place, one in where if any(map(place.may_affect, places))]
    # A lone context such as `admin` is the alerts' cluster by another name. `prod-us` is not.
    lone = [one for place, one in where if len(where) == 1 and not is_production(place.cluster)]
    chosen = (near or lone) if places else [one for _, one in where]
    listings = await asyncio.gather(
        *(one.read(namespaces[:MOST_NAMESPACES], timeout.total_seconds()) for one in chosen)
    )
    return ObjectListing(
        tuple(found for listing in listings for found in listing.objects),
        tuple(
            f"{one.name}: {gap}" if len(clusters) > 1 else gap
            for one, listing in zip(chosen, listings, strict=True)
            for gap in listing.gaps
        ),
    )


async def _or_gap[T](what: str, reading: Awaitable[T], empty: Callable[[tuple[str]], T]) -> T:
    try:
        return await reading
    except Exception as error:  # Whatever a server sends, the ranking must not stay provisional.
        log.exception("evidence could not be read", kind=what)
        return empty((f"{what} could not be read ({type(error).__name__}): see the log",))


def _worth_reading(case: Case, lead: Diagnosis) -> list[Service]:
    """Return the neighbourhood: first the leading suspects and any that responders name."""
    services = case.catalogue.services
    first = [suspect.service for suspect in lead.suspects[:LEADING_SUSPECTS]]
    first += [hint.service for hint in case.hints]
    seeds = [*(alert.service for alert in case.alerts if alert.service), *first]
    changed = [c.target.name for c in reversed(case.changes) if c.target.kind == "service"]
    near = [service.name for service in neighbourhood(case.catalogue, seeds, changed)]
    return [services[name] for name in dict.fromkeys([*first, *near]) if name in services]
