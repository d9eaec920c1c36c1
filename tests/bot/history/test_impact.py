from datetime import UTC, datetime, timedelta

import pytest

from bot.history.impact import MOST_SLICES, extended, impact_from, impact_lines, slices_of
from demo.slack.stage import SlackStage
from graph.records.catalogue import Catalogue
from graph.records.impact import TrafficLog
from graph.records.incidents import Incident, IncidentState
from graph.records.services import Dependency, Service
from graph.records.signals import Alert, Series
from integrations.telemetry.interface import TelemetryDown

OPENED = datetime(2026, 1, 5, 10, tzinfo=UTC)
STATE = IncidentState(
    incident=Incident(id="INC-1", number=1, title="t", severity=2, opened_at=OPENED),
    alerts=[Alert(id="a", fingerprint="a", source="t", name="E", started_at=OPENED, service="db")],
)


def metrics(errors, rate=10.0, minutes=(-30, 20), zero=OPENED, **more):
    """Sample functions of the minute every 15 s."""
    marks = [quarter / 4 for quarter in range(minutes[0] * 4 + 1, minutes[1] * 4 + 1)]
    times = [zero.timestamp() + 60 * minute for minute in marks]
    return {
        name: Series(t=times, v=[value(m) if callable(value) else value for m in marks])
        for name, value in {"requests": rate, "error_rate": errors, **more}.items()
    }


def outage(share, start=0, end=10, usual=0.0):
    return lambda minute: share if start < minute <= end else usual


def impact(facing=("web",), **measured):
    links = [("web", "api"), ("mobile", "api"), ("api", "db")]
    catalogue = Catalogue(
        services={
            n: Service(name=n, user_facing=n in facing) for n in ("web", "mobile", "api", "db")
        },
        dependencies=[Dependency(caller=caller, callee=callee) for caller, callee in links],
    )
    log = TrafficLog(slices={name: slices_of(one) for name, one in measured.items()})
    return impact_from(log, STATE, catalogue, OPENED + timedelta(minutes=20))


HALF = metrics(outage(0.5))
EARLIER_TOO = metrics(lambda minute: 0.5 * (-25 < minute <= -8 or 0 < minute <= 10))


@pytest.mark.parametrize(
    ("facing", "measured", "failed"),
    [
        (["web"], {"web": HALF, "api": HALF, "db": HALF}, 3000),
        (["web", "api"], {"web": HALF, "api": HALF}, 3000),
        (["web", "api"], {"web": metrics(0.0), "api": HALF}, 3000),
        (["web", "mobile"], {"web": HALF, "mobile": HALF, "api": HALF}, 6000),
        ([], {"api": HALF, "db": HALF}, 3000),
        (["web"], {"web": metrics(0.0), "db": HALF}, 0),
        (["web"], {"web": metrics(outage(0.5, usual=0.1))}, 2400),
        (["web"], {"web": metrics(0.1)}, 0),
        (["web"], {"web": metrics(outage(0.5, start=-5))}, 4500),
        (["web"], {"web": EARLIER_TOO}, 3000),
        (["web"], {"web": metrics(outage(0.005), rate=1000.0)}, 3000),
        (["web"], {"web": metrics(None)}, None),
        (["web"], {}, None),
    ],
)
def test_each_failed_request_beyond_the_usual_counts_once(facing, measured, failed):
    assert impact(facing, **measured).failed == pytest.approx(failed)


@pytest.mark.parametrize(
    ("measured", "words"),
    [
        ({"web": HALF}, "About 3,000 requests failed at web: 50% of the 6,000 received in 10 min."),
        ({"web": HALF}, "raised from 10:00:00 to 10:10:00 UTC."),
        ({}, "Failed requests were not measured: there are no request series for web."),
        ({"api": HALF}, "Not measured, though facing users: web."),
        ({"web": metrics(0.5, minutes=(0, 20))}, "usual errors were not measured"),
        ({"web": metrics(outage(0.5), minutes=(-30, 5))}, "At least 1,500 requests"),
        ({"web": metrics(0.0, minutes=(-30, 5))}, "than usual at web while it was measured."),
        ({"web": metrics(0.0, latency=outage(2.0, usual=0.05))}, "rose from 50 ms to 2"),
        ({"web": metrics(0.0, rate=outage(0.0, usual=10.0))}, "For 10 min, web got under a"),
        (
            {"web": metrics(0.0, rate=outage(None, usual=10.0), up=outage(0.0, usual=1.0))},
            "web did not answer for 10 min",
        ),
    ],
)
def test_it_says_what_was_measured_and_what_was_not(measured, words):
    assert words in " ".join(impact_lines(impact(**measured)))


def test_reads_that_overlap_and_forget_add_up_and_stay_bounded():
    kept = ()
    for end in range(7, 300, 7):
        read = metrics(0.5, minutes=(max(end - 60, 0), end))
        kept = extended(kept, slices_of(read))
    assert sum(one.failed for one in kept) == pytest.approx(294 * 60 * 5)
    assert len(kept) <= MOST_SLICES


class Source:
    name, down = "Prometheus", False

    def __init__(self, zero):
        self.zero = zero

    async def read(self, services, start, end):
        if self.down:
            raise TelemetryDown("it does not answer")
        until = int((end - self.zero).total_seconds() / 60)
        return {"frontend": metrics(outage(0.5, start=1, end=11), 10.0, (-30, until), self.zero)}


async def test_the_impact_outlasts_its_source_and_a_restart(world, say):
    await world.open(SlackStage())
    world.bot.telemetry.insert(0, source := Source(world.clock()))
    await world.fire("payment")
    await world.advance(minutes=12)
    source.down = True
    await world.advance(minutes=6)
    await world.restart()
    await say("resolve INC-1 payment")
    text = await say("postmortem INC-1")
    assert "At least 3,000 requests failed at frontend: 50% of the 6,000 received in 10 min" in text
    assert "For 6 min of the incident, frontend was not measured." in text
