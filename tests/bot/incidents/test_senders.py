"""The contract that every alert sender meets: each firing is heard, and each alert can end."""

import json
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from bot.incidents.grouping import group_alerts
from bot.incidents.intake import receive_alerts
from bot.incidents.lifecycle import review_incident
from bot.settings import Settings
from bot.tenant import Tenant
from graph.queries import alerts, incidents
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event
from graph.records.services import Service
from integrations.alerts.registry import SENDERS
from integrations.webhooks import Delivery

# Each sample takes the alert's own name, when the firing began and, to resolve it, when it ended.


def alertmanager(name, began, ended=None, **notes):
    status = "resolved" if ended else "firing"
    labels = {"alertname": name, "service": "checkout", "severity": "critical"}
    entry = {"status": status, "labels": labels, "annotations": notes, "startsAt": began}
    return {"status": status, "groupKey": name, "alerts": [entry | {"endsAt": ended}]}


def grafana(name, began, ended=None, **notes):
    return alertmanager(name, began, ended, **notes) | {"orgId": 1}


def pagerduty(name, began, ended=None):
    kind = "incident.resolved" if ended else "incident.triggered"
    data = {"id": name, "title": name, "incident_key": None, "service": {"summary": "checkout"}}
    event = {"event_type": kind, "resource_type": "incident", "occurred_at": ended or began}
    return {"event": event | {"data": data}}


def datadog(name, began, ended=None):
    body = {"monitor_id": name, "title": name, "scopes": "service:checkout", "date": ended or began}
    return body | {"alert_transition": "Recovered" if ended else "Triggered"}


def sentry(name, began, ended=None):
    body = {"action": "resolved" if ended else "triggered", "installation": {"uuid": "u"}}
    if ended:
        issue = {"id": name, "title": name, "firstSeen": began, "lastSeen": began}
        return body | {"data": {"issue": issue}}
    url = "https://sentry.example/api/0/projects/acme/checkout/events/1/"
    event = {"issue_id": name, "title": name, "timestamp": began, "project": 1, "url": url}
    return body | {"data": {"event": event | {"level": "fatal"}}}


def cloudwatch(name, began, ended=None, end="OK"):
    trigger = {"Dimensions": [{"name": "FunctionName", "value": "checkout"}]}
    body = {"AlarmName": name, "StateChangeTime": ended or began, "Trigger": trigger}
    return body | {"NewStateValue": end if ended else "ALARM"}


def plain(name, began, ended=None):
    body = {"name": name, "service": "checkout", "severity": "critical", "at": ended or began}
    return body | {"status": "resolved" if ended else "firing"}


SAMPLES = {
    "Alertmanager": alertmanager,
    "Grafana": grafana,
    "PagerDuty": pagerduty,
    "Datadog": datadog,
    "Sentry": sentry,
    "CloudWatch": cloudwatch,
    "a script": plain,
}
HOUR = timedelta(hours=1)


class Intake(SimpleNamespace):
    """A tenant with a real store, whose tasks the test runs."""

    watched_places = Tenant.watched_places

    def clock(self):
        return self.now

    async def catalogue(self):
        return Catalogue(services={"checkout": Service(name="checkout")})

    async def send(self, *bodies):
        for body in bodies:
            self.now += timedelta(seconds=1)
            sent = json.dumps(body, default=datetime.isoformat).encode()
            receipt = await receive_alerts(self, (), Delivery(sent, {}, self.now))
        return receipt

    async def open(self):
        """Run what is due, and return the open incidents, newest first."""
        while await group_alerts(self) == self.now:
            pass
        for state in await incidents.load_states(self.store, ["open"]):
            await review_incident(self, state.id)
        return await incidents.load_states(self.store, ["open"])

    async def firing(self, name):
        return [a for state in await self.open() for a in state.firing if a.name == name]

    async def said(self):
        await self.open()
        return "\n".join(event.text for event in await incidents.timeline(self.store, "INC-1"))

    async def resolve_by_hand(self):
        for state in await self.open():
            event = Event(at=self.now, kind="resolved", text="Resolved.", by="ann")
            await incidents.close(self.store, state.incident, event)


@pytest.fixture
def intake(store, tmp_path):
    now = datetime(2026, 3, 1, tzinfo=UTC)
    return Intake(store=store, settings=Settings(data=tmp_path), now=now)


@pytest.fixture(params=SENDERS)
def sample(request):
    made = SAMPLES[request.param]
    body = json.loads(json.dumps(made("A", "2026-03-01T00:00:00Z")))
    assert next(name for name, one in SENDERS.items() if one.recognises(body)) == request.param
    return made


@pytest.mark.parametrize("seed", range(3))
async def test_every_firing_is_heard_and_every_alert_ends(intake, sample, seed):
    """Outages follow one another, with repeats, late copies, wrong clocks and lost resolutions."""
    chance, past = random.Random(seed), []

    def stamp():
        return intake.now + chance.choice([0, 0, 3, -3]) * HOUR

    for _ in range(5):
        began = intake.now + (skew := stamp() - intake.now)
        await intake.send(*[firing := sample("A", began)] * chance.randint(1, 2))
        # Sentry's resolutions carry no time, so a late copy cannot be told from a new one.
        late = [body for body in past if body.get("action") != "resolved"]
        await intake.send(*chance.sample(late, min(2, len(late))), firing)
        [heard] = await intake.firing("A")
        assert heard.service == "checkout" and heard.started_at <= intake.now
        assert heard.start_stamp == began

        intake.now += timedelta(minutes=2)
        if chance.random() < 0.3:
            intake.now += 26 * HOUR
            past = []
            assert "Stale" in str(
                [await incidents.timeline(intake.store, s.id) for s in await intake.open()]
            )
        else:
            ended = chance.choice([intake.now + skew, stamp()])
            await intake.send(resolution := sample("A", began, ended), firing, resolution)
            past = [firing, resolution]
        assert not await intake.firing("A")
        if chance.random() < 0.3:
            await intake.resolve_by_hand()
        intake.now += timedelta(seconds=chance.randint(1, 90))


@pytest.mark.parametrize("seed", range(3))
async def test_any_order_of_delivery_leaves_the_last_outage_firing(intake, sample, seed):
    first, second = intake.now - timedelta(minutes=9), intake.now - timedelta(minutes=3)
    sent = [sample("A", first), sample("A", second)] * 2
    sent += [sample("A", first, first + timedelta(minutes=2))] * 2
    await intake.send(*random.Random(seed).sample(sent, len(sent)))
    assert await intake.firing("A")
    await intake.send(sample("A", second, intake.now))
    assert not await intake.firing("A")


async def test_a_firing_that_was_never_resolved_does_not_hide_next_weeks(intake, sample):
    await intake.send(sample("A", intake.now - timedelta(weeks=1)))
    await intake.open()
    await intake.send(sample("A", intake.now))
    new, old = await intake.open()
    assert len(new.firing) == 1 and not old.firing
    assert "Every alert has resolved" not in await intake.said()


async def test_a_resolved_incident_does_not_swallow_the_next_firing(intake, sample):
    await intake.send(first := sample("A", intake.now))
    await intake.resolve_by_hand()
    await intake.send(first)
    assert not await intake.open()
    await intake.send(sample("A", intake.now))
    assert [state.id for state in await intake.open()] == ["INC-2"]


async def test_repeats_keep_an_alert_fresh_and_bring_a_stale_one_back(intake, sample):
    firing = sample("A", intake.now)
    for _ in range(3):
        await intake.send(firing)
        intake.now += 20 * HOUR
        assert await intake.firing("A")
    intake.now += 6 * HOUR
    assert not await intake.firing("A")
    await intake.send(firing)
    assert await intake.firing("A")


async def test_an_alert_stamped_ahead_joins_its_fellows_and_says_so(intake, sample):
    await intake.send(sample("A", intake.now))
    receipt = await intake.send(sample("B", intake.now + 3 * HOUR))
    assert len(await intake.open()) == 1
    assert "3 h ahead" in receipt.warnings[0] and "3 h ahead" in await intake.said()


async def test_an_undated_firing_is_heard_after_a_resolution_stamped_ahead(intake):
    await intake.send(plain("A", None), plain("A", None, intake.now + 3 * HOUR))
    assert not await intake.firing("A")
    await intake.send(plain("A", None))
    assert await intake.firing("A")


@pytest.mark.parametrize("between", [None, "INSUFFICIENT_DATA"])
async def test_every_cloudwatch_alarm_is_a_new_firing(intake, between):
    began = intake.now - 6 * HOUR
    await intake.send(cloudwatch("A", began))
    if between:
        await intake.send(cloudwatch("A", began, began + HOUR, between))
        assert "its data stopped" in await intake.said() and not await intake.firing("A")
    await intake.send(cloudwatch("A", again := intake.now))
    assert [alert.started_at for alert in await intake.firing("A")] == [again]


@pytest.mark.parametrize("reason", ["Error", "NoData"])
async def test_a_monitors_own_failure_is_not_the_services(intake, reason):
    began = intake.now
    await intake.send(grafana("A", began, grafana_state_reason=reason))
    assert all(state.incident.severity > 2 for state in await intake.open())
    await intake.send(grafana("A", began))
    [state] = await intake.open()
    assert (state.incident.severity, state.incident.title) == (2, "checkout: A")


@pytest.mark.parametrize("reason", ["MissingSeries", "NoData", "Error", "Paused", ""])
async def test_only_a_real_recovery_is_plainly_resolved(intake, reason):
    began = intake.now
    await intake.send(grafana("A", began))
    await intake.open()
    await intake.send(grafana("A", began, intake.now, grafana_state_reason=reason))
    said = await intake.said()
    assert ("Every alert has resolved" in said, "Stale" in said) == (not reason, bool(reason))


@pytest.mark.parametrize(
    ("ended", "more", "expected"),
    [
        (False, {}, ("firing", True)),
        (False, {"truncatedAlerts": 1}, ("firing", False)),
        (True, {}, ("resolved", True)),
        (True, {"truncatedAlerts": 1}, ("firing", True)),
        (
            True,
            {"truncatedAlerts": 1, "notification_reason": "all alerts resolved"},
            ("resolved", True),
        ),
        (True, {"externalURL": "http://another.example"}, ("firing", False)),
    ],
)
async def test_an_alert_that_its_group_leaves_out_is_stale(intake, ended, more, expected):
    await intake.send(alertmanager("A", intake.now))
    other = alertmanager("B", intake.now, intake.now if ended else None)
    await intake.send(other | {"groupKey": "A"} | more)
    [left] = [a for state in await intake.open() for a in state.alerts if a.name == "A"]
    assert (left.status, bool(left.stale)) == expected
    assert ("Stale" in await intake.said()) == expected[1]


@pytest.mark.parametrize("bad", [{"startsAt": "soon"}, {"status": "maybe"}, {"annotations": 3}])
async def test_one_bad_alert_costs_a_batch_nothing(intake, bad):
    [good], [other] = (alertmanager(name, intake.now)["alerts"] for name in "AB")
    receipt = await intake.send({"alerts": [good, other | bad]})
    assert next(iter(bad)) in receipt.warnings[0]
    assert await intake.firing("A") and await intake.firing("B")


async def test_an_alert_that_had_ended_when_it_first_came_has_its_service(intake):
    await intake.send(alertmanager("A", intake.now, intake.now))
    assert await intake.store.read("MATCH (a:Alert) RETURN a.service") == [["checkout"]]
    assert not await alerts.at_stage(intake.store, "new")


async def test_a_firing_stamped_before_its_last_resolution_is_heard(intake, sample):
    began = intake.now - timedelta(minutes=9)
    await intake.send(sample("A", began), sample("A", began, intake.now))
    assert not await intake.firing("A")
    await intake.send(sample("A", again := intake.now - timedelta(minutes=2)))
    assert await intake.firing("A")
    await intake.send(sample("A", again, intake.now))
    assert not await intake.firing("A")


@pytest.mark.parametrize("kind", ["Re-Triggered", "Re-Warn", "Renotify"])
async def test_a_reminder_reopens_an_alert_only_if_it_is_newer_than_its_end(intake, kind):
    def reminder(at):
        return datadog("A", at) | {"alert_transition": kind, "title": "[Re-Triggered] A"}

    began = intake.now - timedelta(minutes=20)
    await intake.send(datadog("A", began), datadog("A", began, intake.now))
    await intake.send(reminder(intake.now - timedelta(minutes=2)))
    assert not await intake.firing("A")
    await intake.send(reminder(intake.now))
    assert await intake.firing("A")


async def test_a_late_resolution_does_not_end_the_firing_after_it(intake, sample):
    first, second = intake.now - timedelta(minutes=9), intake.now - timedelta(minutes=3)
    late = sample("A", first, first + timedelta(minutes=2))
    await intake.send(sample("A", first), sample("A", second), late)
    assert await intake.firing("A")


async def test_the_sender_is_told_of_a_firing_that_is_passed_over(intake):
    firing = plain("A", intake.now)
    receipt = await intake.send(firing, plain("A", None, intake.now + timedelta(seconds=1)), firing)
    assert "late copy" in receipt.warnings[0]


@pytest.mark.parametrize("order", [1, -1])
async def test_an_alert_stamped_hours_back_joins_its_fellows_and_says_so(intake, sample, order):
    for body in [sample("A", intake.now), sample("B", intake.now - 3 * HOUR)][::order]:
        await intake.send(body)
        await intake.open()
    [state] = await intake.open()
    assert all(intake.now - alert.started_at < HOUR for alert in state.alerts)
    assert "3 h before" in await intake.said()


async def test_an_alert_that_was_silenced_for_hours_keeps_its_start(intake):
    began = intake.now - timedelta(hours=3, minutes=17)
    await intake.send(alertmanager("A", intake.now), alertmanager("B", began))
    assert [alert.started_at for alert in await intake.firing("B")] == [began]


async def test_a_quiet_incident_does_not_swallow_another_outage(intake, sample):
    await intake.send(sample("A", began := intake.now))
    await intake.open()
    await intake.send(sample("A", began, intake.now))
    await intake.send(sample("B", intake.now))
    assert [[a.name for a in state.alerts] for state in await intake.open()] == [["B"], ["A"]]


@pytest.mark.parametrize(("minutes", "told"), [(2, ("shop",)), (20, ())])
async def test_an_outage_that_returns_after_a_long_quiet_pages_again(intake, minutes, told):
    await intake.send(plain("A", None))
    await intake.open()
    await incidents.update(intake.store, "INC-1", {"told": ("shop",)})
    await intake.send(plain("A", None, intake.now))
    await intake.open()
    intake.now += timedelta(minutes=minutes)
    await intake.send(plain("A", None))
    [state] = await intake.open()
    assert state.incident.told == told


@pytest.mark.parametrize("part", ["environment", "cluster", "region"])
async def test_one_id_in_two_places_is_two_alerts(intake, part):
    def body(place, status="firing"):
        return plain("A", None) | {"id": "disk", "status": status, "labels": {part: place}}

    await intake.send(body("prod-eu"), body("prod-us"), body("EU_Production", "resolved"))
    assert [alert.labels[part] for alert in await intake.firing("A")] == ["prod-us"]
    await intake.send(body("", "resolved"))
    assert not await intake.firing("A") and "Stale" not in await intake.said()

    await intake.send(body("prod-eu"), body("prod-us"))
    assert len(await intake.firing("A")) == 2
    await intake.send(body("", "resolved"))
    assert not await intake.firing("A") and "did not say in which" in await intake.said()


async def test_a_resolution_with_a_place_ends_a_firing_that_was_stored_by_its_id_alone(intake):
    body = plain("A", None) | {"id": "disk", "environment": "prod-eu"}
    await intake.send(body)
    await intake.store.write("MATCH (a:Alert) SET a.fingerprint = 'disk', a.sender_id = NULL")
    await intake.send(body | {"status": "resolved"})
    assert not await intake.firing("A")


@pytest.mark.parametrize("part", ["env", "cluster"])
@pytest.mark.parametrize("seed", range(3))
async def test_no_incident_holds_two_places(intake, part, seed):
    places = random.Random(seed).sample(["prod-eu", "prod-us", "production-eu", "prod", ""], 5)
    for number, place in enumerate(places):
        await intake.send(plain(f"A{number}", None) | {"labels": {part: place}})
        if seed:
            await intake.open()
    held = [" ".join(a.labels.get(part, "") for a in state.alerts) for state in await intake.open()]
    assert sorted((said.count("-eu"), said.count("-us")) for said in held) == [(0, 1), (2, 0)]


@pytest.mark.parametrize("namespace", ["data-staging", "ab-testing", "dev-tools", "link-preview"])
async def test_an_outage_in_a_namespace_with_a_products_name_is_critical(intake, namespace):
    await intake.send(plain("A", None) | {"labels": {"namespace": namespace}})
    await intake.send(plain("B", None) | {"labels": {"namespace": namespace, "env": "staging"}})
    [alert] = await intake.firing("A")
    assert (alert.service, alert.severity) == ("checkout", "critical")
    assert not await intake.firing("B")


@pytest.mark.parametrize("namespace", ["ml-staging", "search-dev"])
async def test_an_outage_in_a_namespace_that_sounds_like_staging_is_shown(intake, namespace):
    body = plain("A", None) | {"labels": {"namespace": namespace}}
    await intake.send(body)
    [alert] = await intake.firing("A")
    assert (alert.service, alert.severity) == (None, "warning")
    assert f"{namespace} may be staging" in await intake.said()
    await intake.send(body | {"status": "resolved", "severity": "warning"})
    assert not await intake.firing("A")
