"""Whatever a parser is given, it reads it or raises BadInput, and does so promptly."""

import json
import random
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest
import yaml
from structlog.testing import capture_logs

from bot.assistant.answers import Question
from bot.assistant.plain.responder import answer_plainly
from bot.cards.wire import to_text
from bot.chat.platform import ChatLocation
from bot.chat.requests import CommandRequest
from bot.commands.router import COMMANDS, CommandRouter
from bot.settings import load_settings
from demo.shop.catalogue import OWNERS, PEOPLE, catalogue_text
from graph.records.base import BadInput
from graph.records.people import Actor
from graph.store import backups
from integrations.alerts.registry import read_alerts
from integrations.cases import read_case
from integrations.changes.registry import read_changes
from integrations.importers.loader import read_sources
from integrations.rotas.calendars import Calendar, essentials
from integrations.telemetry.exposition import measure, read_exposition
from integrations.webhooks import Delivery
from playbooks.definitions import load_playbooks
from tests.drills.damage import ROUNDS, WORDS, Hang, damaged, no_hang, reworded

ROOT = Path(__file__).parents[2]
NOW = datetime(2026, 3, 1, tzinfo=UTC)
PAGE = b"""# TYPE http_requests_total counter
http_requests_total{code="200",path="/a"} 100
http_requests_total{code="500",path="/a"} 7 1700000000000
# TYPE http_request_duration_seconds histogram
http_request_duration_seconds_bucket{le="0.1"} 90
http_request_duration_seconds_bucket{le="+Inf"} 107
http_request_duration_seconds_sum 12.5
http_request_duration_seconds_count 107
process_cpu_seconds_total 3.5
process_resident_memory_bytes 1e8
"""
SETTINGS = b"""
data: store
folder: .
listen: 127.0.0.1:8400
alerts: {severities: [critical], ignore: [{alertname: "Test*"}]}
incidents: {window: 10m, channel_severity: 2}
health: {interval: 15s}
logs: {files: {payment: payment.log}}
telemetry: {prometheus: {url: "http://127.0.0.1:9090"}}
sources: {repo: {type: files, paths: [catalogue.yaml]}}
digest: {cron: 0 9 * * mon, timezone: Europe/Lisbon, teams: [risk]}
tenants: {acme: {prefix: ACME_, config: acme.yaml}}
actions:
  enabled: true
  executors: {shop: {type: http, url: "http://127.0.0.1:1", secret_env: S, services: ["*"]}}
  allow: [{services: ["*"], playbooks: [restart]}]
  freezes: [{from: fri 16:00, until: mon 08:00, timezone: UTC, except: [rollback]}]
"""
ALERT = {
    "service": "cart",
    "name": "Down",
    "severity": "critical",
    "at": str(NOW),
    "labels": {"a": "b"},
}
CHANGE = {"kind": "deploy", "service": "cart", "previous": "v1", "version": "v2", "at": str(NOW)}


def imported(path):
    return read_sources([path], within=path.parent)


def calendar(path):
    found = Calendar(essentials(path.read_bytes(), "rota"), "rota")
    return found.everyone, found.between(NOW, NOW + timedelta(days=30))


def hook(read):
    return lambda path: [
        one.model_dump_json() for one in read(Delivery(path.read_bytes(), {}, NOW))
    ]


def metrics_page(path):
    try:
        after = read_exposition(path.read_text(errors="replace"))
    except ValueError as refusal:  # This parser's way to refuse, which the scraper reports.
        raise BadInput from refusal
    before = read_exposition(PAGE.decode())
    return measure(before, after, 15), measure(after, before, 15)


def fuzz(read, seeds, folder, tries):
    """`seeds` are pairs of a file's name and its content."""
    faults, fates = {}, set()
    for number in range(tries * ROUNDS):
        name, good = seeds[number % len(seeds)]
        (path := folder / name).write_bytes(given := damaged(good, random.Random(number)))
        try:
            with no_hang():
                read(path)
            fates.add("read")
        except BadInput:
            fates.add("refused")
        except (Exception, Hang) as error:
            if origin(error) not in faults:
                (kept := folder.parent / f"{folder.name}-{number}-{name}").write_bytes(given)
                faults[origin(error)] = f"{error!r:.200} from {kept}"
        path.unlink()
    assert not faults, "\n".join(f"{place}: {fault}" for place, fault in faults.items())
    return fates


def origin(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [f for f in frames if "site-packages" not in f.filename and str(ROOT) in f.filename]
    ours = [f for f in ours if "/tests/" not in f.filename] or frames
    return f"{ours[-1].filename}:{ours[-1].lineno}"


def files(folder, pattern):
    found = [path for path in sorted(folder.glob(pattern)) if "expected" not in path.name]
    assert found, pattern
    return [(path.name, path.read_bytes()) for path in found]


OWN = {
    "catalogue": (
        imported,
        [("catalogue.yaml", catalogue_text(dict.fromkeys(OWNERS, "http://a")).encode())],
        100,
    ),
    "documents": (imported, files(ROOT, "demo/shop/docs/*/*.md"), 150),
    "alerts": (hook(read_alerts), [("body", json.dumps(ALERT).encode())], 300),
    "changes": (hook(read_changes), [("body", json.dumps(CHANGE).encode())], 300),
    "settings": (lambda path: load_settings(path, {}), [("firstcause.yaml", SETTINGS)], 300),
    "playbooks": (
        lambda path: load_playbooks([path.parent]),
        files(ROOT, "playbooks/library/*.yaml"),
        150,
    ),
    "metrics": (metrics_page, [("page", PAGE)], 400),
}
PUBLIC = {
    "alerts": (hook(read_alerts), "samples/alerts/*/*.json", 900),
    "changes": (hook(read_changes), "samples/changes/*/*.json", 250),
    "calendars": (calendar, "samples/oncall/*/*.ics", 200),
    "backstage": (imported, "samples/topology/backstage-example/[acrs][ceoy]*/*.yaml", 250),
    "kubernetes": (imported, "samples/topology/online-boutique/*.yaml", 30),
    "compose": (imported, "samples/topology/otel-demo/compose*.yaml", 45),
    "flagd": (imported, "samples/topology/otel-demo/src/flagd/*.json", 80),
    "codeowners": (imported, "samples/topology/otel-demo/.github/CODEOWNERS", 80),
    "traces": (imported, "samples/traces/*/*.json", 150),
    "documents": (imported, "samples/knowledge/**/*.md", 60),
}


@pytest.mark.parametrize("kind", OWN)
def test_our_own_formats(kind, tmp_path):
    read, seeds, tries = OWN[kind]
    assert "read" in fuzz(read, seeds, tmp_path, tries)


@pytest.mark.parametrize("kind", PUBLIC)
def test_other_peoples_formats(kind, tmp_path, shared):
    read, pattern, tries = PUBLIC[kind]
    assert "read" in fuzz(read, files(shared, pattern), tmp_path, tries)


def test_case_files(tmp_path):
    case = {
        "edges": [["web", "cart"], ["cart", "db"]],
        "alerts": [{"service": "web", "metric": "latency", "time": 1772323200}],
        "changes": [CHANGE],
        "flags": {"new-index": ["db"]},
        "links": {"web": {"cart": {"kind": "calls", "optional": True}}},
        "series": {"cart": {"latency": {"t": [1772323100, 1772323200], "v": [0.1, 2.5]}}},
    }
    seeds = [("case.json", json.dumps(case).encode())]
    assert fuzz(read_case, seeds, tmp_path, 400) == {"read", "refused"}


async def test_backups(store, tmp_path):
    await backups.back_up(store, good := tmp_path / "good", NOW)
    label, _, dump = good.read_bytes().partition(b"\n")

    def read_whole(path):
        assert backups.read_backup(path)[1] == dump

    def read_label(path):
        path.write_bytes(path.read_bytes() + b"\n" + dump)
        read_whole(path)

    assert "refused" in fuzz(read_whole, [("whole", good.read_bytes())], tmp_path, 100)
    assert fuzz(read_label, [("label", label)], tmp_path, 200) == {"read", "refused"}


async def test_commands(world):
    await world.open()
    await world.flag_incident()
    router, chance = CommandRouter(world.bot, world.bot.quotas), random.Random(0)
    fitting = (
        "INC-1",
        "INC-" + "9" * 30,
        "#1",
        "payment",
        "fraud_model_v2",
        "2h",
        "3",
        "me",
        "all",
    )
    fitting += ("restart", "scale", "replicas=²", "except=", "handover", "take", "into", "for")
    fitting += (f"<@{PEOPLE[0].slack}>", "<@>", "risk", "HighErrorRate", "3000000d", "off")
    faults = {}
    for number in range(len(COMMANDS) * 10 * ROUNDS):
        words = [chance.choice(chance.choice((fitting, fitting, WORDS))) for _ in range(3)]
        text = " ".join(
            [COMMANDS[number % len(COMMANDS)].usage.name, *words[: chance.randint(1, 3)]]
        )
        actor = Actor(platform="slack", id=chance.choice(PEOPLE[6::6]).slack)
        with no_hang(), capture_logs() as logs:
            reply = await router.command(
                CommandRequest(uuid4().hex, actor, ChatLocation("C1")), text
            )
        if reply and "went wrong on my side" in to_text(reply.card):
            faults[text[:80]] = logs
    assert faults == {}


async def test_questions_without_a_model(world):
    await world.open()
    await world.flag_incident()
    asked = yaml.safe_load((ROOT / "demo/bench/questions/questions.yaml").read_text())
    periods = [f"what changed in payment {when}" for when in ("in the last 3 days", "since 14:30")]
    periods += ["who was on call for risk on 2026-01-05 at 09:00", "incidents 2 weeks ago"]
    seeds = [*(one["ask"] for one in asked), *periods * 20]
    chance, shapes = random.Random(0), set()
    for text in seeds * 2 * ROUNDS:
        with no_hang():
            question = Question.model_construct(text=reworded(text, chance, (*WORDS, *OWNERS)))
            shapes.add((await answer_plainly(world.bot, question)).shape)
    assert {"answered_with_path", "not_in_the_graph"} <= shapes
