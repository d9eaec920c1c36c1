import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from bot.app.bootstrap import store_for
from bot.catalogue.imports import replace_sources
from bot.settings import Settings
from bot.setup import backtest
from bot.setup.backtest_page import as_html, as_json, summary
from bot.setup.cli import _moment
from graph.queries import changes, incidents
from graph.records.base import BadInput
from graph.records.facts import Facts, Source
from graph.records.services import Dependency, Service, Target
from graph.records.signals import Change
from integrations.telemetry.alerting import AlertHistory, PastFiring, expanded
from integrations.telemetry.interface import Readings
from integrations.telemetry.prometheus import PrometheusTelemetry

START = datetime(2026, 1, 5, tzinfo=UTC)
SHOP = Facts(
    source=Source(kind="catalogue", places=("made up",)),
    services=tuple(Service(name=name) for name in ("web", "api", "mail")),
    dependencies=(Dependency(caller="web", callee="api"),),
)


def at(minutes):
    return START + timedelta(minutes=minutes)


def firing(service, start, end, name="Errors", **labels):
    labels = {"alertname": name, "service": service, "severity": "critical", **labels}
    return PastFiring(labels, at(start), end and at(end))


def deploy(version, minutes):
    target = Target(kind="service", name="api")
    return Change(id=version, kind="deploy", target=target, at=at(minutes), after=version)


async def test_a_week_is_grouped_as_it_happened_and_no_card_sees_its_future(
    data_folder, monkeypatch
):
    firings = [
        *(firing("web", 60, 90, pod=f"web-{n}") for n in range(3)),
        firing("api", 68, 90),  # After the first card was taken.
        firing("web", 135, 140, pod="web-0"),  # Closed at 120, and reopened.
        firing("mail", 600, 601, name="<script>hunter2hunter2"),
        firing("mail", 700, 710, severity="info"),
        firing("web", 2000, None, pod="web-0"),  # It fires for days, and is never repeated.
    ]
    read_until = []

    async def history(*_):
        return AlertHistory(firings, 0, ())

    async def survey(_, asked):
        read_until.append(asked.end)
        return Readings()

    async def nothing(*_):
        return []

    monkeypatch.setattr(backtest, "alert_history", history)
    monkeypatch.setattr(backtest, "first_data", nothing)
    monkeypatch.setattr(backtest, "alerting_rules", nothing)
    monkeypatch.setattr(PrometheusTelemetry, "survey", survey)
    telemetry = {"prometheus": {"url": "http://127.0.0.1:9"}}
    settings = Settings(data=data_folder, tenant=uuid4().hex, telemetry=telemetry)
    async with store_for(settings) as store:
        await replace_sources(store, [SHOP], START)
        for change in (deploy("v2", 58), deploy("v3", 73.5)):
            await changes.record(store, change)
        result = await backtest.run_backtest(settings, {}, START, at(7 * 24 * 60))
        assert await incidents.load_states(store, ["open", "resolved"]) == []

    lasting, brief, outage = result.incidents
    assert sorted(read_until) == [at(73), at(600.5), at(2005)]
    assert (len(outage.alerts), outage.pages_before, outage.pages_after) == (5, 3, 2)
    assert [change.after for change in outage.shown.suspects[0].changes] == ["v2"]
    assert (brief.ended_at, lasting.ended_at, result.set_aside) == (at(601), None, 1)
    assert summary(result).endswith("That is 4 pages, 1 fewer than without grouping.")
    page = as_html(result, ["hunter2hunter2"])
    assert "v3" not in as_json(result, ())["incidents"][2]["card"]
    assert "<script" not in page and "&lt;script" in page and "hunter2" not in page
    assert "hunter2" not in json.dumps(as_json(result, ["hunter2hunter2"])["incidents"][1]["card"])


async def test_without_a_graph_it_says_so_and_makes_no_store(tmp_path):
    settings = Settings(
        data=tmp_path / "a", telemetry={"prometheus": {"url": "http://127.0.0.1:9"}}
    )
    with pytest.raises(BadInput, match="graph is empty"):
        await backtest.run_backtest(settings, {}, START, at(60))
    assert not list(tmp_path.iterdir())


def test_a_period_is_a_duration_or_a_time():
    assert _moment("--since", "2h", START) == at(-120)
    assert _moment("--since", "2026-01-04", START) == at(-24 * 60)
    for text in ("30", "a month", "", "-3d"):
        with pytest.raises(BadInput, match="--since"):
            _moment("--since", text, START)


def test_a_rule_s_templates_are_filled_from_labels_or_left_out():
    templates = {"a": "{{ $labels.job }} in {{.Labels.zone}}", "b": "at {{ $value }}", "c": "x"}
    assert expanded(templates, {"job": r"\1", "zone": "eu"}) == {"a": r"\1 in eu", "c": "x"}
