import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from bot.incidents import replay
from bot.incidents.deep_evidence import DeepSources
from demo.slack.stage import SlackStage
from graph.queries import changes, investigations
from graph.ranking.ranker import rank
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.services import Dependency, Service, Target
from graph.records.signals import Alert, Change, NamedSeries, Series
from integrations.telemetry.interface import Readings
from tests.processes import Program, free_port

CASE = {"edges": [["web", "db"]], "alerts": [{"service": s, "time": 9} for s in ("web", "db")]}


async def test_a_record_after_a_fix_and_a_restart_ranks_as_the_card_did(world, tmp_path):
    await world.open(SlackStage(), measured=True)
    await asyncio.sleep(2)
    await world.flag_incident()
    await world.chat.click("risk-1", world.card(), "Approve")
    await world.settle()
    before = (await world.state()).suspects
    await world.clear()
    await world.chat.command("risk-1", "recheck INC-1")
    await world.restart()

    program = Program(tmp_path, FIRSTCAUSE_DATA=str(world.data), FIRSTCAUSE_TENANT=world.tenant)
    written = await asyncio.to_thread(program.json, "record", "inc-1", "-o", "case.json")
    ranked = await asyncio.to_thread(Program(tmp_path).json, "diagnose", "case.json")

    def gist(suspects):
        return [(s["service"], s["strength"], list(s["path"]), s["headline"]) for s in suspects]

    assert written["notes"] == []
    assert gist(ranked["suspects"]) == gist(s.model_dump() for s in before)
    case = json.loads((tmp_path / "case.json").read_text())
    assert case["series"]["fraud-check"]["latency"]["v"]
    assert [change["to"] for change in case["changes"]] == ["on"]
    assert {alert["status"] for alert in case["alerts"]} == {"firing"}
    assert not (tmp_path / ".firstcause").exists()


async def test_dead_sources_are_named_and_new_log_lines_are_shown_without_secrets(world, tmp_path):
    now, log = world.clock(), tmp_path / "fraud-check.log"
    lines = [(-600, "ERROR cache miss 1"), (-1, "ERROR cache miss 2")]
    lines += [(0, "ERROR model 3 refused key hunter2hunter2 password=abc")] * 4
    log.write_text("".join(f"{(now + timedelta(seconds=s)).isoformat()} {t}\n" for s, t in lines))
    world.environ["MODEL_TOKEN"] = "hunter2hunter2"
    dead = {"url": f"http://127.0.0.1:{free_port()}"}
    logs = {"files": {"fraud-check": str(log)}, "loki": dead}
    await world.open(SlackStage(), logs=logs, telemetry={"prometheus": dead})

    await world.flag_incident()

    why = await world.chat.command("risk-1", "why INC-1")
    for text in (world.card().text, why.text):
        assert "4×: “model 3 refused key [redacted] password=[redacted]”" in text
        assert "cache miss" not in text
        assert "Prometheus could not be reached" in text
        assert "Loki: could not be reached" in text
    assert not (await replay.recorded_replay(world.store, "1")).file.case.series
    with pytest.raises(BadInput, match="no incident 'INC-9'"):
        await replay.recorded_replay(world.store, "INC-9")
    for service, at, fault in (
        ("frontend", now, "could not be reached"),
        ("frontent", now, "Did you mean frontend"),
        ("frontend", now + timedelta(hours=1), "future"),
    ):
        with pytest.raises(BadInput, match=fault):
            await replay.replay_from_history(
                world.bot, world.bot.telemetry, DeepSources(), [service], at, timedelta(0)
            )


def test_a_large_case_keeps_the_series_that_decide_it(monkeypatch):
    names, times = [f"s{n}" for n in range(200)], tuple(map(float, range(0, 600, 10)))
    calm, slow = (Series(t=times, v=(0.02,) * 50 + (last,) * 10) for last in (0.02, 2.0))
    now = datetime.fromtimestamp(600, UTC)
    case = Case(
        catalogue=Catalogue(
            {name: Service(name=name) for name in names},
            [Dependency(caller=f"s{n // 3}", callee=f"s{n}") for n in range(1, 200)],
        ),
        alerts=[
            Alert(id="a", fingerprint="a", source="t", name="Slow", started_at=now, service="s2")
        ],
        now=now,
        series={n: {"latency": slow if n in ("s2", "s7", "s22") else calm} for n in names},
    )
    monkeypatch.setattr(replay, "MOST_SAMPLES", 60 * 50)

    kept, [note] = replay._bounded(case, rank(case))

    assert (len(kept.series), "150 services" in note) == (50, True)
    assert rank(kept).suspects == rank(case).suspects


async def test_only_the_latest_cases_and_their_topologies_are_kept(store, monkeypatch):
    monkeypatch.setattr(investigations, "KEPT", 2)
    for number, layout in enumerate("abb"):
        at = datetime.fromtimestamp(number, UTC)
        assert await investigations.save_case(
            store, f"INC-{number}", at, "gist", "evidence", layout, layout * 2
        )

    assert await investigations.load_case(store, "INC-0") is None
    assert await investigations.load_case(store, "INC-1") == ("evidence", "bb")
    assert await store.read("MATCH (t:KeptTopology) RETURN t.id") == [["b"]]
    assert not await investigations.save_case(store, "INC-3", at, "gist", "evidence", "a", None)


def test_diagnose_ranks_the_good_files_and_names_the_bad(tmp_path):
    (tmp_path / "good.json").write_text(json.dumps(CASE))
    (tmp_path / "bad.json").write_text("{")

    done = Program(tmp_path).run("diagnose", "bad.json", "good.json", "--json")

    line = json.loads(done.stdout)
    assert (done.returncode, line["id"], line["suspects"][0]["path"]) == (2, "good", ["web", "db"])
    assert "bad.json" in done.stderr
    assert "Traceback" not in done.stderr


async def test_all_that_was_read_is_kept_and_a_rollout_is_stored_once(world):
    await world.open(SlackStage())
    now = world.clock()
    flat = {"frontend": {"lag": Series(t=(now.timestamp(),), v=(1,))}}
    target = Target(kind="service", name="frontend")
    at = now.replace(microsecond=0) - timedelta(hours=11)
    rollout = Change(id="r", kind="deploy", target=target, at=at, after="v2", source="metrics")
    nodes, named = {"node-a": ("frontend",)}, {"lag": NamedSeries(means="backlog")}

    class Source:
        async def survey(self, asked):
            return Readings(flat, (), flat, {"yesterday": flat}, nodes, named, (rollout,))

    world.bot.telemetry.insert(0, Source())
    await world.fire("frontend")
    await world.fire("checkout")

    case = (await replay.recorded_replay(world.store, "1")).file.case
    assert (case.history, case.seasons) == (flat, {"yesterday": flat})
    assert (case.nodes, case.named, case.changes) == (nodes, named, (rollout,))
    assert (await changes.latest_on(world.store, target)).count(rollout) == 1
