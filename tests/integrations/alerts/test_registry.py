import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.services import Service
from integrations.alerts.matching import match_service
from integrations.alerts.registry import read_alerts
from integrations.webhooks import Delivery

NOW = datetime(2026, 12, 25, 12, tzinfo=UTC)


def read(body, at=NOW):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read_alerts(Delivery(data, {}, at))


def one(labels=None, at=NOW, **entry):
    (alert,) = read({"alerts": [{"labels": labels or {"alertname": "Slow"}, **entry}]}, at)
    return alert


@pytest.mark.parametrize("sender", ["alertmanager", "grafana"])
def test_samples_give_their_expected_alerts(shared, sender):
    folder = shared / "samples/alerts" / sender
    names = ["cartservice", "redis-cart", "redis", "kube-state-metrics", "grafana-ui"]
    catalogue = Catalogue(services={name: Service(name=name) for name in names})
    for file, expected in json.loads((folder / "expected.json").read_text()).items():
        for alert, want in zip(read((folder / file).read_bytes()), expected, strict=True):
            assert alert.source == sender
            assert alert.inert == (want["name"] == "TestAlert")
            assert want == {
                "name": alert.name,
                "state": alert.status,
                "id": want["id"] and alert.fingerprint,
                "at": f"{alert.started_at:%Y-%m-%dT%H:%M:%SZ}",
                "service": match_service(alert, catalogue),
            }


def test_ids_hold_through_repeats_truncation_and_resolution(shared):
    folder = shared / "samples/alerts/prometheus-to-alertmanager"
    bodies = {path.stem.removeprefix("alertmanager-"): path for path in folder.iterdir()}
    alerts = {name: read(path.read_bytes()) for name, path in bodies.items()}
    ids = {name: [alert.id for alert in found] for name, found in alerts.items()}
    assert len(set(ids["firing"])) == 3
    assert ids["firing"] == ids["firing-repeat"] == ids["resolved"]
    assert ids["truncated-firing"] == ids["truncated-resolved"] == ids["firing"][:1]
    assert alerts["api-posted-nanoseconds"][0].started_at.microsecond == 899135
    first = alerts["resolved"][0]
    assert (first.severity, first.summary) == ("critical", "Error ratio 0.42 on checkout")
    assert first.ended_at - first.started_at == timedelta(seconds=35)
    assert first.runbook_url == "https://example.com/runbooks/errors"
    assert first.url.startswith("http://127.0.0.1:19090/graph")


def test_nanoseconds_and_a_zero_end_are_still_firing():
    alert = one(startsAt="2021-08-20T20:37:20.544831675Z", endsAt="0001-01-01T00:00:00Z")
    assert (alert.status, alert.started_at.year, alert.ended_at) == ("firing", 2021, None)


def test_without_a_status_only_a_past_end_resolves():
    assert one(endsAt="2026-12-25T11:00:00Z").status == "resolved"
    assert one(endsAt="2026-12-25T13:00:00Z").status == "firing"


def test_id_is_stable_without_a_start_or_fingerprint():
    later = one(status="resolved", at=NOW + timedelta(hours=1))
    assert one().id == later.id != one({"alertname": "Slow", "pod": "b"}).id


def test_a_new_firing_has_a_new_id_and_the_same_fingerprint():
    first, second = one(startsAt="2026-01-01T00:00:00Z"), one(startsAt="2026-01-02T00:00:00Z")
    assert (first.id != second.id, first.fingerprint) == (True, second.fingerprint)
    assert first.id == one(startsAt="2026-01-01T02:00:00+02:00").id


def test_an_alert_with_only_a_service_gets_a_name():
    assert one({"service": "cart"}, annotations=None).name == "Alert on cart"


def test_unstorable_characters_are_replaced():
    assert one({"a\0": "x\0y\ud800"}).labels == {"a\ufffd": "x\ufffdy\ufffd"}


def test_long_text_is_visibly_shortened():
    labels = {f"extra_label_{n}": "v" for n in range(500)} | {"alertname": "n" * 300}
    alert = one(labels, annotations={"description": "d" * 3001})
    assert (alert.name, alert.description) == ("n" * 199 + "…", "d" * 1999 + "…")
    assert len(alert.labels) == 100
    assert "alertname" in alert.labels


def test_secrets_are_not_kept():
    entry = {
        "labels": {"api_key": "hunter2222", "dsn": "postgres://app:swordfish@db/x"},
        "annotations": {"summary": "hunter2222 refused", "description": "x " * 990 + "pwd=letmein"},
        "generatorURL": "https://example.com/?q=hunter2222",
    }
    (alert,) = read({"alerts": [entry], "groupKey": '{}:{credentials="hunter2222"}'})
    assert not any(word in repr(alert) for word in ("hunter2222", "swordfish", "letmein"))
    assert alert.summary == "[redacted] refused"


@pytest.mark.parametrize(
    "url",
    [
        "javascript:alert(1)",
        "?orgId=1",
        "https://me:pw@example.com/",
        "https://example.com/?token=abc",
        "http://[bad",
        "https://example.com/\nx",
    ],
)
def test_unsafe_links_are_dropped(url):
    alert = one(generatorURL=url, annotations={"runbook_url": url, "dashboard_url": url})
    assert (alert.url, alert.runbook_url, alert.dashboard_url) == (None, None, None)


def test_a_dashboard_is_kept_beside_the_graph():
    graph, board = "https://example.com/graph", "https://example.com/d/1"
    for where in ({"panelURL": board}, {"annotations": {"dashboard_url": board}}):
        alert = one(generatorURL=graph, **where)
        assert (alert.url, alert.dashboard_url) == (graph, board)


@pytest.mark.parametrize(
    ("name", "inert"),
    [
        *[(n, True) for n in ("Watchdog", "DeadMansSwitch", "InfoInhibitor", "test_alert")],
        *[(n, True) for n in ("DatasourceNoData", "DatasourceError")],
        *[(n, False) for n in ("HeartbeatMissing", "WatchdogDown", "LoadTestFailing")],
    ],
)
def test_heartbeats_tests_and_query_notices_are_inert(name, inert):
    assert one({"alertname": name}).inert is inert


@pytest.mark.parametrize(
    ("word", "severity"),
    [
        *[(word, "critical") for word in ("CRITICAL", "page", "P1", "sev-2", 1)],
        *[(word, "warning") for word in ("warn", "P3", "unheard-of", None)],
        *[(word, "info") for word in ("none", "low", "Info")],
    ],
)
def test_severity_spellings(word, severity):
    assert one({"Severity": word}).severity == severity


@pytest.mark.parametrize("label", ["env", "environment", "deployment.environment.name"])
def test_environment_comes_from_labels(label):
    assert one({label: "staging"}).environment == "staging"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_encodings_read_the_same(encoding):
    body = {"alerts": [{"labels": {"alertname": "Café"}}]}
    assert read(json.dumps(body, ensure_ascii=False).encode(encoding)) == read(body)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "empty"),
        (b"{", "line 1"),
        ([], "'alerts'"),
        ({"alerts": 3}, "alerts: expected a list"),
        ({"alerts": [{}]}, "alerts[0].labels: is required"),
        ({"alerts": [{"labels": {"a": []}}]}, "alerts[0].labels.a"),
        ({"alerts": [{"labels": {}, "status": "maybe"}]}, "alerts[0].status"),
    ],
)
def test_a_bad_body_names_the_field(body, said):
    with pytest.raises(BadInput) as error:
        read(body)
    assert said in str(error.value)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
KEYS = ["labels", "annotations", "status", "fingerprint", "startsAt", "endsAt", "generatorURL"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_is_read_or_refused_by_name(key, value):
    try:
        assert read({"alerts": [{"labels": {}, key: value}]})[0].name
    except BadInput as error:
        assert key in str(error)
