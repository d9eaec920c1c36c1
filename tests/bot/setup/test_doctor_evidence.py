"""`doctor`'s checks of traces, environments, alert rules and what the sources leave open."""

from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest
import yaml

from bot.app.bootstrap import open_bot
from bot.catalogue.current import current_claims
from bot.catalogue.sources import SourceRefresher
from bot.settings import Settings
from bot.setup import rules
from bot.setup.catalogue import check_environments
from bot.setup.doctor import run_checks
from bot.setup.evidence import check_traces
from graph.catalogue.merge import merge_facts
from graph.queries import changes
from graph.records.services import Target
from graph.records.signals import Change
from integrations.http import RequestFailed
from integrations.prometheus import Prometheus
from integrations.telemetry.alerting import AlertingRule

NOWHERE = {"url": "http://127.0.0.1:9"}
COMPOSE = "services: {web: {image: a, environment: [PAY_URL=https://pay.example.com]}}"


@pytest.fixture
def opened(tmp_path, data_folder):
    """Opens a bot on one store, whose only source is a folder with a Compose file."""
    (tmp_path / "compose.yaml").write_text(COMPOSE)
    (tmp_path / "catalogue.yaml").write_text("services: [{name: mail}]")
    given = {"data": data_folder, "tenant": uuid4().hex, "listen": "127.0.0.1:0"}
    given["sources"] = {"files": {"type": "files", "paths": [str(tmp_path)]}}
    return lambda **more: open_bot(Settings(**given, **more), {})


async def filled(bot):
    await SourceRefresher(bot, bot.http, {}).refresh_source("files")


async def test_traces_are_checked_for_an_answer_for_spans_and_for_strangers(opened, monkeypatch):
    async with opened(traces={"jaeger": NOWHERE}) as bot:
        await filled(bot)

        async def found(answer):
            async def service_names(*_):
                if isinstance(answer, Exception):
                    raise answer
                return answer

            monkeypatch.setattr(type(bot.traces), "service_names", service_names)
            return [finding async for finding in check_traces(bot)]

        [down] = await found(RequestFailed("answered 503", 503))
        assert (down.status, down.text) == ("fault", "Jaeger answered 503.")
        assert "traces.jaeger" in down.fix
        [empty] = await found([])
        assert (empty.status, empty.text) == ("warning", "Jaeger has no spans.")
        known, strangers = await found(["Web", "mailer"])
    assert (known.status, known.text) == ("ok", "Jaeger has spans of 1 service.")
    [line] = yaml.safe_load("\n".join(strangers.lines))["services"]
    assert (strangers.names, line["aliases"]) == (("mailer",), ["mailer"])


async def test_several_environments_in_a_week_are_named_until_one_is_chosen(opened):
    async def found(bot):
        return [finding async for finding in check_environments(bot)]

    async def deploy(bot, environment, days):
        target, at = Target(kind="service", name="web"), bot.clock() - timedelta(days=days)
        made = Change(id=environment, kind="deploy", target=target, at=at, environment=environment)
        await changes.record(bot.store, made)

    async with opened() as bot:
        await deploy(bot, "prod-eu", 1)
        await deploy(bot, "prod-asia", 8)
        assert await found(bot) == []
        await deploy(bot, "prod-us", 6)
        [several] = await found(bot)
    assert several.names == ("prod-eu", "prod-us")
    async with opened(**yaml.safe_load(several.lines[0])) as bot:
        assert await found(bot) == []


async def test_a_rule_with_no_series_now_is_judged_by_its_past_alerts(opened, monkeypatch):
    past = [{"alertname": "Site"}, {"alertname": "Errors", "service": "web"}]

    async def instant(_, query, at):
        return SimpleNamespace(rows=[SimpleNamespace(labels=s) for s in past if "ALERTS" in query])

    async def alerting_rules(_):
        return [AlertingRule(name, "errors > 1", {}, {}) for name in ("Site", "Errors", "New")]

    monkeypatch.setattr(Prometheus, "instant", instant)
    monkeypatch.setattr(rules, "alerting_rules", alerting_rules)
    async with opened(telemetry={"prometheus": NOWHERE}) as bot:
        await filled(bot)
        [lost] = [finding async for finding in rules.check_rules(bot)]
    assert lost.names == ("Site",) and "1 more gave no series" in lost.text


async def test_an_edit_counts_before_the_bot_has_read_it(opened, tmp_path):
    async def warnings(bot):
        found = [finding async for finding in run_checks(bot.settings, {})]
        return [f for f in found if f.status != "ok" and f.check in ("catalogue", "source files")]

    async with opened() as bot:
        await filled(bot)
        [undeclared] = await warnings(bot)
        assert undeclared.names == ("pay.example.com",)
        mistake = "  - {name: web, team: nobody}"
        (tmp_path / "catalogue.yaml").write_text("\n".join([*undeclared.lines, mistake]))

        [conflict] = await warnings(bot)
        assert "team nobody is not among the teams" in conflict.text
        catalogue, _ = merge_facts(await current_claims(bot.store, bot.settings))
        assert list(catalogue.topology.callees["web"]) == ["pay.example.com"]
        assert "mail" not in catalogue.services and "mail" in (await bot.catalogue()).services
