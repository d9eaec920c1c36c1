import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from bot.catalogue.imports import replace_sources
from bot.settings import Settings
from demo.bench.estate import estate
from demo.slack.stage import SlackStage
from graph.queries import incidents, postmortems, runs
from graph.records.facts import Facts, Source
from graph.records.incidents import Event
from graph.records.runs import Run, Step
from graph.records.services import Dependency
from tests.processes import Program
from tests.world import alert

LISTS = ("services", "teams", "sources", "on-call", "gaps")
TOKEN = {"Authorization": "Bearer open-sesame"}


async def read(world, path, **values):
    response = await world.http.get(f"{world.app.url}/api/{path}", params=values)
    assert response.is_success, response.text
    return response.json()


async def test_data_needs_the_token_and_is_documented_while_the_page_holds_none(world):
    await world.open(api_token="open-sesame")
    described = (await world.http.get(f"{world.app.url}/openapi.json")).json()["paths"]

    for path in (*LISTS, "map", "digest", "memory", "incidents/{incident}/story"):
        assert (await world.http.get(f"{world.app.url}/api/{path}")).status_code == 401
        [(method, route)] = described[f"/api/{path}"].items()
        assert method == "get"
        assert "$ref" in route["responses"]["200"]["content"]["application/json"]["schema"]
    page = await world.http.get(f"{world.app.url}/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert (await world.http.get(f"{world.app.url}/console/..%2Fpages.py")).status_code == 404

    api = f"{world.app.url}/api"
    cookie = (await world.http.post(f"{api}/session", headers=TOKEN)).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "sesame" not in cookie
    held = {"Cookie": cookie.partition(";")[0]}
    world.http.cookies.clear()

    async def status(method, path, headers=held):
        return (await world.http.request(method, world.app.url + path, headers=headers)).status_code

    assert await status("GET", "/api/map") == 200
    for path in ("/api/session", "/api/tools/propose_fix", "/hooks/alerts", "/mcp"):
        assert await status("POST", path) == 401
    for wrong in (
        held["Cookie"].replace("=", "=9"),
        "firstcause_session=",
        "firstcause_session=1.",
    ):
        assert await status("GET", "/api/map", {"Cookie": wrong}) == 401
    world.clock.ahead = timedelta(days=30, seconds=1)
    assert await status("GET", "/api/map") == 401
    world.clock.ahead = timedelta(0)
    await world.restart(api_token="changed-since")
    assert await status("GET", "/api/map") == 401
    await world.stop()  # MCP, which a token turns on, must stop in the task that started it.


async def test_a_large_graph_is_paged_and_drawn_around_what_alerts(world):
    await world.open()
    await replace_sources(world.store, [estate(240)], world.clock())
    await world.fire("service-100")

    drawn = await read(world, "map")
    states = {node["name"]: node["state"] for node in drawn["nodes"]}
    topology = (await world.bot.catalogue()).topology
    assert drawn["around"] == ["service-100"]
    assert len(states) == 30
    assert {*topology.callees["service-100"], *topology.callers["service-100"]} <= set(states)
    assert states.pop("service-100") == "sick"
    assert set(states.values()) == {"unknown"}
    team = (await world.bot.catalogue()).team_of("service-100")
    links = (await read(world, "map", service="service-100", team=team))["links"]
    assert links["depends_on"]["items"] == sorted(topology.callees["service-100"])
    assert links["needed_by"]["items"] == sorted(topology.callers["service-100"])
    for name in LISTS:
        whole, second = await read(world, name), await read(world, name, limit=1, offset=1)
        assert second == {"total": whole["total"], "items": whole["items"][1:2]}
    assert (await read(world, "services", q="Service_10"))["items"][0]["name"] == "service-10"
    for wrong in ("service", "team"):
        refusal = await world.http.get(f"{world.app.url}/api/map", params={wrong: "nothing"})
        assert refusal.status_code == 400
        assert "nothing" in refusal.json()["detail"]


async def test_a_story_says_what_each_step_touched_and_holds_no_score_or_secret(world):
    world.environ["DB_PASSWORD"] = "hunter2hunter2"
    await world.open(SlackStage(), public_url="https://bot.example/t/acme/")
    await world.flag_incident()
    leaky = alert("payment", "Login", at=world.clock())
    leaky["annotations"] = {"summary": "refused hunter2hunter2"}
    await world.post("/hooks/alerts", {"version": "4", "alerts": [leaky]})
    now, touched = world.clock(), ("service:orders", "team:risk")
    await runs.begin(world.store, Run(id="r", kind="dig", began_at=now, incident="INC-1"))
    step = Step(run="r", number=1, kind="tool", at=now, tool="get_logs", touched=touched)
    await runs.add_step(world.store, step)

    story = await read(world, "incidents/inc-1/story")

    lit = {moment["kind"]: moment["touched"] for moment in story["moments"]}
    assert lit["change"] == lit["proposed"] == ["fraud-check"]
    assert lit["ranking"] == ["frontend", "checkout", "payment", "fraud-check"]
    assert lit["model"] == ["orders"]
    assert "score" not in story["rankings"][-1]["suspects"][0]
    assert "refused" in str(story["alerts"])
    assert "hunter2" not in str(story)
    assert "https://bot.example/t/acme/#/incidents/INC-1" in str(world.card().handle.blocks)

    await world.chat.click("risk-1", world.card(), "Approve")
    await world.shop.reported(within=5)
    await world.settle()
    nodes = {node["name"]: node for node in (await read(world, "map"))["nodes"]}
    assert [change["text"] for change in nodes["fraud-check"]["changes"]] == [
        "flag fraud_model_v2 turned off by Risk One",
        "flag fraud_model_v2 turned on",
    ]

    await replace_sources(world.store, [later_link()], world.clock())
    await world.clear()
    link = {"caller": "frontend", "callee": "fraud-check", "optional": False, "undeclared": False}
    assert link in (await read(world, "map"))["edges"]
    story = await read(world, "incidents/INC-1/story")
    assert story["map_as_ranked"]
    assert link not in story["map"]["edges"]


def later_link():
    link = Dependency(caller="frontend", callee="fraud-check")
    return Facts(source=Source(kind="catalogue", places=("later",)), dependencies=(link,))


async def test_memory_finds_incidents_and_counts_them_by_the_readers_days(world):
    await world.open()
    # Auckland's clocks went back on the 5th, and its 6th began at noon UTC on the 5th.
    first = datetime(2026, 4, 5, 11, 30, tzinfo=UTC)
    for number in range(12):
        at, title = first + timedelta(hours=number), "Ärger 100%" if number == 3 else "web errors"
        event = Event(at=at, kind="opened", text="")
        draft = {"title": title, "severity": 2, "opened_at": at}
        name = await incidents.create(world.store, draft, [], event)
        if number < 10:
            cause = {"cause": "ledger", "cause_note": "a Slow query"} if number == 1 else {}
            await incidents.update(
                world.store, name, {"status": "resolved", "resolved_at": at, **cause}
            )
    await postmortems.update(world.store, "INC-3", {"lesson": "Canary first"})
    await incidents.merge(world.store, "INC-12", "INC-11", Event(at=at, kind="merged", text="Both"))

    for text, numbers in {
        "inc-1": [1],
        "#12": [12],
        "äRGER 100%": [4],
        "ledger slow": [2],
        "canary": [3],
        "web": [11, 10, 9, 8, 7, 6, 5, 3, 2, 1],
        "canary ledger": [],
        "') RETURN 1 //": [],
        " ": range(10, 0, -1),
    }.items():
        found = (await read(world, "memory", q=text))["items"]
        assert [one["incident"]["id"] for one in found] == [f"INC-{n}" for n in numbers], text
    page = await read(world, "memory", limit=1, offset=7)
    assert (page["total"], [one["lesson"] for one in page["items"]]) == (10, ["Canary first"])

    world.clock.ahead = at - world.clock()
    days = (await read(world, "digest", days=1, zone="Pacific/Auckland"))["times"][-2:]
    assert [(datetime.fromisoformat(day["start"]), day["incidents"]) for day in days] == [
        (datetime(2026, 4, 4, 11, tzinfo=UTC), 1),
        (datetime(2026, 4, 5, 12, tzinfo=UTC), 10),
    ]
    for wrong in ("Mars/Olympus", "../etc", "Europe"):
        refusal = await world.http.get(f"{world.app.url}/api/digest", params={"zone": wrong})
        assert refusal.status_code == 422


async def test_an_incidents_title_holds_no_secret(world):
    world.environ["DB_PASSWORD"] = "hunter2hunter2"
    await world.open()
    leaky = alert("payment", at=world.clock())
    leaky["annotations"] = {"summary": "refused hunter2hunter2"}
    await world.post("/hooks/alerts", {"version": "4", "alerts": [leaky]})

    for path in ("incidents", "incidents/INC-1"):
        said = str(await read(world, path))
        assert "refused" in said
        assert "hunter2" not in said


async def test_a_replay_that_cannot_be_written_says_why(world, tmp_path):
    await world.open()
    await world.fire("payment")
    program = Program(tmp_path, FIRSTCAUSE_DATA=str(world.data), FIRSTCAUSE_TENANT=world.tenant)

    done = await asyncio.to_thread(program.run, "record", "1", "--html", "-o", "absent/a.html")

    assert done.returncode == 2
    assert "absent/a.html: cannot be written" in done.stderr


@pytest.mark.parametrize(
    "address", ["bot.example", "javascript:x", "https://me:pw@bot.example", "https://b.example?t=1"]
)
def test_a_public_url_is_a_plain_web_address(address):
    with pytest.raises(ValidationError, match="write it like"):
        Settings(public_url=address)
