import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.catalogue.imports import import_paths
from bot.incidents import replay
from bot.tools.registry import call_tool
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.ranking.ranker import rank
from integrations.cases import read_case, write_case

TICKET = "open A customer says that Checkout, on the frontend, charged 29.00 instead of 29.97"


@pytest.fixture
async def till():
    """What the checks ask. It is apart from the shop, so that a rollback need not mend it."""

    async def answer(request):
        made.asked.append(request.match_info["service"])
        await made.open.wait()
        return web.json_response({"total": made.total}, status=made.status)

    app = web.Application()
    app.router.add_get("/{service}", answer)
    async with TestServer(app, host="127.0.0.1") as made:
        made.asked, made.total, made.status, made.open = [], 29, 200, asyncio.Event()
        made.open.set()
        yield made


@pytest.fixture
def start(world, till, tmp_path):
    def check(service):
        http = {"url": str(till.make_url(f"/{service}")), "fields": {"total": "29.97"}}
        return {"service": service, "requirement": "totals", "http": http}

    async def start(**options):
        checks = {"amount": check("fraud-check"), "mail": check("notify")}
        await world.open(SlackStage(), checks=checks, **options)
        await require(world, tmp_path, "To the cent.")
        await deploy(world, "fraud-check")
        await deploy(world, "payment")

    return start


async def require(world, folder, text):
    (path := folder / "docs/requirements/totals.md").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\nkind: requirement\n---\n# Right totals\n\n{text}\n")
    await import_paths(world.store, [folder / "docs"], world.clock())
    await world.settle()


async def deploy(world, service):
    world.shop.operations.deploy(service)
    await world.shop.reported(within=5)
    await world.settle()


async def say(world, text):
    answer = await world.chat.command("risk-1", text)
    await world.settle()
    return answer.text


async def test_a_ticket_leads_to_the_failing_check_after_the_first_card(
    world, start, till, tmp_path
):
    await start()
    till.open.clear()

    await world.chat.command("risk-1", TICKET)
    await until(lambda: world.card() and " evidence: " in world.card().text, "a ranked card")
    assert "Checks under way: amount (fraud-check)" in world.card().text
    till.open.set()
    await world.settle()

    dossier = await world.state()
    assert (dossier.services, till.asked) == (["frontend"], ["fraud-check"])
    assert [p.target.name for p in dossier.proposals] == ["fraud-check"]
    why = await say(world, "why")
    for text in (world.card().text, why):
        assert "expected total = 29.97, observed total = 29" in text
    assert "requirement: Right totals" in why
    assert await world.store.read(
        "MATCH (o:Observation)-[:OF]->(:Check)-[:VERIFIES]->(d:Document) RETURN o.version, d.title"
    ) == [["v1.2.1", "Right totals"]]
    write_case(tmp_path / "case.json", (await replay.recorded_replay(world.store, "1")).file)
    first = rank(read_case(tmp_path / "case.json").case).suspects[0]
    assert (first.service, first.strength, first.symptoms) == ("fraud-check", "strong", ("check",))


async def test_an_observation_is_reused_only_while_nothing_has_changed(
    world, start, till, tmp_path
):
    await start()
    await say(world, TICKET)

    await world.fire("frontend")
    await deploy(world, "catalog")
    assert len(till.asked) == 1
    await deploy(world, "fraud-check")
    assert len(till.asked) == 2
    await require(world, tmp_path, "To the cent, with tax.")
    assert len(till.asked) == 3
    await world.advance(minutes=3)
    assert len(till.asked) == 4
    await say(world, "recheck INC-1")
    assert len(till.asked) == 5


async def test_a_deploy_marks_it_stale_with_no_incident_open(world, start):
    await start()
    await say(world, TICKET)
    await say(world, "resolve INC-1 fraud-check")
    assert "stale" not in (await call_tool(world.bot, "get_checks", {})).summary

    await deploy(world, "fraud-check")

    assert await world.store.read("MATCH (o:Observation) RETURN o.stale") == [[True]]
    assert "now stale" in (await call_tool(world.bot, "get_checks", {})).summary


async def test_a_check_that_cannot_run_blames_nobody(world, start, till):
    await start()
    till.status = 403

    await say(world, TICKET)

    assert "Checks could not run: amount (fraud-check)" in world.card().text
    assert (await world.state()).suspects[0].service != "fraud-check"
    assert not any(r.term == "check" for s in (await world.state()).suspects for r in s.reasons)


@pytest.mark.parametrize(
    ("total", "status", "state"),
    [(29.97, 200, "recovered"), (29, 200, "not_recovered"), (29.97, 403, "cannot_verify")],
)
async def test_healthy_metrics_alone_do_not_verify_a_fix(world, start, till, total, status, state):
    times = {"settle": "100ms", "verify_within": "10s" if state == "recovered" else "2s"}
    await start(measured=True, actions=times, health={"interval": "300ms"})
    await say(world, TICKET)
    card = await until(lambda: "Approve" in world.card().buttons and world.card(), "a proposal")

    await world.chat.click("risk-1", card, "Approve")
    till.total, till.status = total, status

    async with asyncio.timeout(15):
        while not (fix := (await world.state()).proposals[0]).ended_at:
            await asyncio.sleep(0.1)
    assert (fix.target.name, fix.state) == ("fraud-check", state)
    assert "the check amount" in fix.outcome
