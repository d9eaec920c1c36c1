import json
import socket
from datetime import timedelta
from uuid import uuid4

import discord
import pytest
import yaml

from bot.adapters.discord.checks import discord_checks
from bot.chat.platform import ChatRefused
from bot.settings import Settings
from bot.setup.chats import check_platform
from bot.setup.doctor import run_checks
from bot.setup.findings import by_importance, verdict
from bot.setup.listener import check_webhooks
from bot.setup.store import engine_risks
from demo.claude import ClaudeStandIn, Say
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from graph.queries import tasks
from graph.records.catalogue import Catalogue
from graph.records.people import Team
from graph.records.time import system_clock
from graph.records.work import Task
from graph.store.connection import ServerInfo, open_store
from tests.processes import Program
from tests.world import overlaid


@pytest.fixture
def closed_port():
    """Ours, and with nothing listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def doctor(world, environ=(), test_card=False, **overrides):
    settings = overlaid(world.settings.model_dump(exclude_unset=True), overrides)
    environ = {"SHOP_SECRET": world.shop.secret, **world.chat.environ, **dict(environ)}
    found = run_checks(Settings.model_validate(settings), environ, test_card=test_card)
    return [finding async for finding in found]


def said(findings, status):
    return "\n".join(f"{f.check}: {f.text} {f.fix}" for f in findings if f.status == status)


async def test_a_sound_set_up_has_no_fault_and_gets_its_test_card(world):
    await world.open(SlackStage(), measured=True)
    findings = await doctor(world, test_card=True)
    assert said(findings, "fault") == ""
    assert "executor shop: It can read" in said(findings, "ok")
    assert "approval: Someone could approve" in said(findings, "ok")
    [card] = world.chat.posts()
    assert card.channel == "incidents" and "Test card" in card.text


async def test_every_fault_is_found_in_one_run_and_no_secret_is_shown(world, closed_port):
    await world.open(SlackStage())
    nowhere = f"http://127.0.0.1:{closed_port}"
    await world.reimport(lambda c: c["services"].append({"name": "lost", "health_url": nowhere}))
    world.chat.slack.revoke("files:write")
    now = system_clock()
    await tasks.enqueue(world.store, Task(kind="stuck"))
    [claim] = await tasks.claim(world.store, ["stuck"], now, now + timedelta(minutes=1), 1)
    await tasks.release(world.store, claim, None, error="KeyError: 7")

    world.catalogue_file.touch()
    findings = await doctor(
        world,
        {"SHOP_SECRET": "not-the-secret", "SLACK_APP_TOKEN": "xapp-1-not-the-token"},
        slack={"channel": "absent"},
        listen="0.0.0.0:0",
        sources={"repo": {"type": "files", "paths": [str(world.folder / "gone")]}},
        telemetry={"prometheus": {"url": nowhere}},
        logs={"loki": {"url": nowhere}},
        memory={"github": {"repository": "shop/incidents", "api_url": nowhere}},
    )
    faults = said(findings, "fault")
    for expected in (
        "The task stuck fails: KeyError: 7",
        "gone: no such file or folder",
        "No usable answer from lost",
        "telemetry: Prometheus",
        "logs: ",
        "GITHUB_TOKEN",
        "executor shop: ",
        "Set FIRSTCAUSE_API_TOKEN",
        "Slack refused the app token",
        "lacks files:write",
        "no Slack channel #absent",
    ):
        assert expected in faults
    assert "Edited since it was read" in said(findings, "warning")
    assert "not-the-" not in repr(findings)
    assert [f.names for f in findings if f.check == "approval"] == [("lost",)]


async def test_a_team_without_a_rota_can_approve_nothing_unless_its_escalation_may(world):
    await world.open(SlackStage())

    async def unapprovable(**changes):
        await world.reimport(
            lambda c: next(t for t in c["teams"] if t["name"] == "risk").update(changes)
        )
        return [name for f in await doctor(world) if f.check == "approval" for name in f.names]

    assert "fraud-check" in await unapprovable(oncall=[], escalates_to="platform")
    assert await unapprovable(escalation_may_approve=True) == []


async def test_a_rota_that_cannot_be_read_is_a_fault_and_not_a_hole(world, closed_port):
    await world.open(SlackStage())
    rota = {"oncall": [{"ical": f"http://127.0.0.1:{closed_port}/private.ics"}]}
    await world.reimport(lambda c: c["teams"][0].update(rota, routing_key_env="PAGER_KEY"))
    findings = [finding for finding in await doctor(world) if finding.check == "rota"]
    assert [finding.status for finding in findings] == ["fault", "fault", "warning"]
    assert "routing_key_env" in findings[1].text and "could not be read" in findings[2].text
    assert "private.ics" not in repr(findings)


def test_a_store_that_is_down_exits_1_and_hides_its_password(tmp_path, closed_port):
    url = f"redis://me:hunter2hunter2@127.0.0.1:{closed_port}"
    program = Program(tmp_path, FIRSTCAUSE_GRAPH_URL=url, FIRSTCAUSE_LISTEN="127.0.0.1:0")
    done = program.run("doctor", "--json", SLACK_BOT_TOKEN="xoxb-alone")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False)
    assert [c["check"] for c in report["checks"] if c["status"] == "fault"] == ["store", "slack"]
    assert "hunter2" not in done.stdout + done.stderr


async def test_an_external_store_is_asked_for_its_version_and_its_log(tmp_path):
    async with open_store(tmp_path / "server", None, "own") as store:

        async def risks():
            url = f"unix://{store.server.socket}"
            settings = Settings(graph_url=url, tenant=uuid4().hex, listen="127.0.0.1:0")
            return [
                f async for f in run_checks(settings, {}) if f.check == "store" and f.status != "ok"
            ]

        assert await risks() == []
        assert (await store.engine()).version >= (4, 22, 0)
        old = ServerInfo(version=(4, 16, 3), keeps_log=False, evicts=False)
        version, log = engine_risks(old)
        assert "4.16.3" in version.text and "appendonly yes" in log.fix


async def test_a_server_that_cuts_replies_short_is_named(tmp_path):
    async with open_store(tmp_path, None, "own") as store:
        await store.client.execute_command("GRAPH.CONFIG", "SET", "RESULTSET_SIZE", 10000)
        [risk] = engine_risks(await store.engine())
    assert "10,000 rows" in risk.text and "RESULTSET_SIZE" in risk.fix


def test_weak_webhook_secrets_are_named_and_never_shown():
    def warnings(**settings):
        return said(list(check_webhooks(Settings(**settings))), "warning")

    assert warnings(api_token="a" * 32, webhooks={"token": "b" * 32}) == ""
    assert "also the API token" in warnings(api_token="a" * 32, webhooks={"token": "a" * 32})
    weak = warnings(webhooks={"github_secret": "hunter2"})
    assert "unsigned" in weak and "webhooks.github_secret" in weak and "hunter2" not in weak


async def test_a_model_is_asked_with_its_key(data_folder):
    settings = Settings(
        data=data_folder,
        tenant=uuid4().hex,
        listen="127.0.0.1:0",
        assistant={"models": ["claude-haiku-5-5"]},
    )
    async with ClaudeStandIn() as claude:
        claude.play(Say("Yes."))
        good = [finding async for finding in run_checks(settings, claude.environ)]
        wrong = claude.environ | {"ANTHROPIC_API_KEY": "another-key"}
        bad = [finding async for finding in run_checks(settings, wrong)]
    assert "claude-haiku-5-5 answers" in said(good, "ok")
    assert "Correct ANTHROPIC_API_KEY" in said(bad, "fault")


async def test_discord_is_checked_for_its_server_permissions_and_channels():
    settings = Settings()
    catalogue = Catalogue(teams={"risk": Team(name="risk", channel="#team-risk")})
    async with DiscordStage() as stage:
        for role in stage.env.backend.get_guild(stage.guild.id).roles.values():
            role.permissions &= ~discord.Permissions(manage_channels=True).value
        async with discord_checks("simcord", settings, stage.simulation.gateway) as bot:
            found = check_platform(bot, bot.permissions, settings, catalogue, test_card=True)
            findings = [finding async for finding in found]
        assert [f.status for f in findings] == ["ok", "fault", "ok", "ok", "fault", "ok"]
        assert "Manage Channels" in findings[1].text and "#team-risk" in findings[4].text
        assert "Test card" in stage.posts()[0].text


async def test_a_wrong_discord_token_is_named():
    async def refusing(client, token):
        raise discord.LoginFailure

    with pytest.raises(ChatRefused, match="DISCORD_TOKEN is wrong"):
        async with discord_checks("wrong", Settings(), refusing):
            pass


async def test_its_own_lines_mend_what_it_finds_before_the_bot_has_ever_run(tmp_path, data_folder):
    (tmp_path / "compose.yaml").write_text(
        "services: {broker: {image: rabbitmq}, 'no': {image: a, environment: [URL=amqp://broker]}}"
    )
    (tmp_path / "rota.ics").write_text(
        "BEGIN:VCALENDAR\nVERSION:2.0\nBEGIN:VEVENT\nUID:1\nSUMMARY:me@example.com\n"
        "DTSTART:20200101T000000Z\nDURATION:P1D\nRRULE:FREQ=DAILY\nEND:VEVENT\nEND:VCALENDAR\n"
    )
    sources = {"files": {"type": "files", "paths": [str(tmp_path)]}}
    settings = Settings(data=data_folder, tenant=uuid4().hex, listen="127.0.0.1:0", sources=sources)

    async def findings(environ):
        return by_importance([finding async for finding in run_checks(settings, environ)])

    before = await findings({})
    missing = {f.check: f for f in before if f.status == "warning"}
    assert list(missing) == ["chat", "telemetry", "queue", "owner", "approval"]
    assert "0 faults, 5 warnings. Start with chat: " in verdict(before)
    owned, consuming = (
        yaml.safe_load("\n".join(missing[check].lines))["services"] for check in ("owner", "queue")
    )
    catalogue = {
        "people": [{"id": "me", "email": "me@example.com"}],
        "teams": [{"name": "TEAM", "oncall": [{"ical": "rota.ics"}]}],
        "services": [owned[0], owned[1] | consuming[0]],
    }
    (tmp_path / "catalogue.yaml").write_text(yaml.safe_dump(catalogue))
    async with SlackStage() as stage:
        stage.slack.add_user("U01ME", email="me@example.com")
        after = await findings(stage.environ)
    assert [f.check for f in after if f.status != "ok"] == ["telemetry"]
    assert "Read 1 rota" in said(after, "ok") and "Someone could approve" in said(after, "ok")
