"""One browser serves all of these, and one bot all that change nothing, at both widths."""

import asyncio
import re
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytest_asyncio
from playwright.async_api import expect

from bot.app.server import run_tenants
from bot.cards.card import WEB_ADDRESS, Link, Section, Time, plain
from bot.cards.details import why_card
from bot.cards.incident import incident_card
from bot.catalogue.imports import import_paths, replace_sources
from bot.chat.publisher import card_data
from bot.settings import load_settings
from demo.bench.estate import estate
from demo.company import DOCUMENTS, shop_checks
from demo.slack.stage import SlackStage
from graph.queries import incidents, remarks
from graph.records.incidents import Event
from graph.records.people import Ownership, Person, Shift, Team
from graph.records.remarks import Remark
from graph.records.services import Service, Target
from tests.browser import DESKTOP, PHONE, chromium, tab_at
from tests.processes import Program
from tests.rota_servers import calendar, shift
from tests.world import World, alert

pytestmark = [pytest.mark.live, pytest.mark.asyncio(loop_scope="module")]
shared_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")

ZONE = ZoneInfo("Asia/Kathmandu")
DAY = timedelta(days=1)
TOMORROW = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + DAY
TWINS = [f"customer-notification-dispatcher-{end}" for end in ("europe", "america")]
HTML = '</script><!--<img src=x onerror="document.title=1"><b>bold</b>'
CHAIN = ["frontend", "checkout", "payment", "fraud-check"]


def region(tab, name):
    return tab.get_by_role("region", name=name, exact=True)


def link(tab, name):
    return tab.get_by_role("link", name=name, exact=True)


async def lights(tab, names):
    await expect(tab.locator(".node.lit .name")).to_have_text(names)


async def is_sound(tab):
    """No outside text became markup, and nothing sticks out of a phone."""
    await expect(tab.locator("main img, main b, a[href^=javascript]")).to_have_count(0)
    await tab.set_viewport_size(PHONE["viewport"])
    assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    await tab.set_viewport_size({"width": 1200, "height": 900})


@shared_fixture
async def browser():
    async with chromium() as launched:
        yield launched


@pytest_asyncio.fixture(loop_scope="module")
async def world(tmp_path, data_folder):
    made = World(tmp_path, data_folder)
    yield made
    await made.close()


def large_estate():
    """Team `big` has 85 services and two holes in its rota. 25 services have no owner."""
    facts = estate(500)
    owners = [o.model_copy(update={"team": "big"}) for o in facts.owners[:85]]
    owners += facts.owners[85:475]
    owners += [Ownership(team="twins", target=Target(kind="service", name=n)) for n in TWINS]
    spans = ((-2, 1), (2, 3), (5, 30))
    shifts = [
        Shift(team="big", person="ann", start=TOMORROW + a * DAY, end=TOMORROW + b * DAY)
        for a, b in spans
    ]
    more = {
        "services": (*facts.services, *(Service(name=name) for name in TWINS)),
        "teams": (*facts.teams, Team(name="big"), Team(name="twins", escalates_to="risk")),
        "people": (Person(id="ann"),),
    }
    return facts.model_copy(update={**more, "owners": tuple(owners), "shifts": tuple(shifts)})


@shared_fixture
async def company(tmp_path_factory, data_folder):
    """The shop beside 500 services. INC-1 is past, INC-2 its frozen repeat, and INC-3 elsewhere."""
    world = World(tmp_path_factory.mktemp("company"), data_folder)
    try:
        await world.open(SlackStage())
        await world.restart(checks=shop_checks(world.shop))
        await import_paths(world.store, [DOCUMENTS], world.clock())
        (world.folder / "rota.ics").write_text(
            calendar(shift("Dee", TOMORROW - 2 * DAY, TOMORROW + DAY))
        )

        def edit(catalogue):
            [team] = [one for one in catalogue["teams"] if one["name"] == "fulfilment"]
            team["oncall"] = [{"ical": "rota.ics"}, {"person": "fulfilment-2"}]

        async def say(person, text):
            await world.chat.command(person, text)
            await world.settle()

        await world.reimport(edit)
        await replace_sources(world.store, [large_estate()], world.clock())
        world.shop.operations.deploy("fraud-check", miscounts=True)
        await world.shop.reported(within=5)
        await world.fire("frontend")
        await world.clear()
        await say("risk-1", "resolve INC-1 fraud-check: cents were dropped")
        await say("risk-1", "lesson INC-1 Compare totals in the canary")
        again = alert("frontend", "WrongTotals", at=world.clock())
        again["annotations"]["runbook_url"] = "https://wiki.example/totals"
        await world.post("/hooks/alerts", {"version": "4", "alerts": [again]})
        await say("platform-1", "freeze 2h")
        room = world.card("INC-2").channel
        for person, text in (
            ("risk-2", "lead"),
            ("risk-3", "ack"),
            ("risk-3", "hint it is fraud-check"),
        ):
            await world.chat.command(person, text, room)
        for number in range(11):
            said = {"text": f"remark {number} {HTML}", "private": number == 10, "channel": "C"}
            await remarks.add(
                world.store,
                Remark(id=str(number), incident="INC-2", at=world.clock(), author="Ann", **said),
            )
        await world.fire("service-84")
        yield world
    finally:
        await world.close()


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["desktop", "phone"])
async def visit(request, browser, company):
    """Goes to an address of the company's console, and returns the tab."""
    device, url = PHONE if request.param == "phone" else DESKTOP, company.app.url
    async with tab_at(browser, f"{url}/#/none", timezone_id=ZONE.key, **device) as tab:

        async def visit(path):
            await tab.evaluate("location.hash = '#/none'")
            await expect(tab.get_by_text("There is no such page")).to_be_visible()
            await tab.evaluate("path => location.hash = path", f"#/{path}")
            await expect(tab.locator("h1")).to_be_visible()
            width = device["viewport"]["width"]
            assert await tab.evaluate("document.documentElement.scrollWidth") <= width
            return tab

        yield visit


@asynccontextmanager
async def unfolded(place, summary):
    control = place.locator("summary", has_text=summary).first
    await control.click()
    yield control.locator("..")
    await control.click()


async def test_an_incident_is_followed_through_every_view_and_then_as_a_file(
    browser, world, tmp_path
):
    await world.open(SlackStage(), measured=True)
    await import_paths(world.store, [DOCUMENTS], world.clock())
    async with tab_at(browser, f"{world.app.url}/#/incidents") as tab:
        await expect(tab.get_by_text("No incident is open.")).to_be_visible()
        await asyncio.sleep(1.5)  # The shop is measured in real time.
        await world.flag_incident()
        marked = alert("payment", HTML, at=world.clock())
        marked |= {"annotations": {"summary": HTML}, "generatorURL": "javascript:alert(1)"}
        await world.post("/hooks/alerts", {"version": "4", "alerts": [marked]})

        await link(tab, "Map").click()
        await tab.get_by_role("searchbox").press_sequentially("paym")
        await link(region(tab, "Matches"), "payment").press("Enter")
        await expect(region(tab, "payment")).to_contain_text("Blast radius: 2 services")
        await lights(tab, CHAIN[:3])
        await is_sound(tab)
        await tab.get_by_label("Team", exact=True).select_option("risk")
        await expect(tab.locator(".node .name")).to_have_text(["fraud-check"])
        await tab.get_by_role("link", name="fraud-check, sick, team risk").press("Enter")
        await expect(region(tab, "fraud-check")).to_contain_text("fraud_model_v2 turned on")
        await expect(link(region(tab, "fraud-check"), "payment")).to_have_count(2)  # Not drawn.

        await link(region(tab, "fraud-check"), "INC-1").click()
        await lights(tab, CHAIN)
        await expect(region(tab, "Alerts")).to_contain_text(HTML)
        await expect(region(tab, "Fixes")).to_contain_text("waiting for a decision")
        await expect(region(tab, "Ruled out")).not_to_contain_text("payment:")  # It has a rank.
        await expect(tab.locator(".chart .mark text")).to_have_text(["change", "onset"])
        await expect(tab.get_by_role("button")).to_have_count(0)
        await is_sound(tab)
        await link(region(tab, "Suspects"), "payment").press("Enter")
        await lights(tab, CHAIN[:3])
        await world.chat.click("risk-1", world.card(), "Approve")
        await expect(region(tab, "Fixes")).to_contain_text("Decided by Risk One")
        await expect(region(tab, "Fixes")).to_contain_text("Authority: ")
        await expect(link(region(tab, "Suspects"), "payment")).to_be_focused()

        await link(tab, "Replay").click()
        await lights(tab, ["fraud-check"])
        await tab.get_by_role("slider").press("ArrowRight")
        await expect(region(tab, "Replay")).to_contain_text("Opened by")
        await lights(tab, CHAIN)
        await is_sound(tab)
        async with tab.expect_download() as saving:
            await tab.get_by_role("button", name="Export").click()
        exported = tmp_path / f"exported-{(await saving.value).suggested_filename}"
        await (await saving.value).save_as(exported)

        await world.clear()
        await world.chat.command("risk-1", "resolve INC-1 fraud-check: the new model")
        await link(tab, "Memory").click()
        await expect(region(tab, "Past incidents")).to_contain_text("fraud-check: the new model")
        await expect(region(tab, "Past incidents")).to_contain_text("turn fraud_model_v2 off")
        await tab.get_by_role("searchbox").fill("fraud")
        await expect(region(tab, "Documents")).to_contain_text("runbook")
        await is_sound(tab)

        await link(tab, "Set-up").click()
        await expect(region(tab, "On call now")).to_contain_text("Risk One (level 1)")
        await expect(region(tab, "Sources")).to_contain_text(world.catalogue_file.name)
        await is_sound(tab)

        await tab.goto(f"{world.app.url}/#/incidents/INC-9")
        await expect(tab.get_by_text("There is no such incident.")).to_be_visible()
        await tab.goto(f"{world.app.url}/#/incidents/INC-1")
        await expect(region(tab, "Suspects")).to_be_visible()
        draft = {"title": "t", "severity": 2, "opened_at": world.clock()}
        event = Event(at=world.clock(), kind="opened", text="")
        part = await incidents.create(world.store, draft, [], event)
        await incidents.reopen(
            world.store, "INC-1", Event(at=world.clock(), kind="reopened", text="Again")
        )
        assert await incidents.merge(
            world.store, part, "INC-1", Event(at=world.clock(), kind="merged", text="Both")
        )
        await world.stop()
        await expect(tab.get_by_role("alert")).to_contain_text("This is how things stood at")

    program = Program(tmp_path, FIRSTCAUSE_DATA=str(world.data), FIRSTCAUSE_TENANT=world.tenant)
    written = await asyncio.to_thread(program.json, "record", part, "--html")
    assert written["id"] == "INC-1"
    async with tab_at(browser, (tmp_path / written["path"]).as_uri(), offline=True, **PHONE) as tab:
        await lights(tab, ["fraud-check"])
        await tab.get_by_role("button", name="Next", exact=True).click()
        await lights(tab, CHAIN)
        await tab.get_by_role("slider").press("End")
        await expect(region(tab, "Replay")).to_contain_text(f"Step {written['steps']} of")
        await expect(region(tab, "Alerts")).to_contain_text(HTML)
        await is_sound(tab)
        await tab.goto(exported.as_uri())
        await lights(tab, ["fraud-check"])
        await expect(region(tab, "Alerts")).to_contain_text(HTML)
        await expect(region(tab, "The card")).to_contain_text("approved by Risk One")


async def test_a_tenants_console_asks_for_the_token_once_and_shows_part_of_a_large_graph(
    browser, tmp_path
):
    (tmp_path / "f.yaml").write_text("listen: 127.0.0.1:0\ntenants: {acme: {prefix: ACME_}}")
    root = load_settings(tmp_path / "f.yaml", {})
    async with (
        run_tenants(root, {"ACME_FIRSTCAUSE_API_TOKEN": "open-sesame"}) as [app],
        tab_at(browser, app.url) as tab,
    ):
        asked = []
        tab.on("request", lambda request: asked.append(request.url))
        for token, answer in (("wröng", "not accepted"), ("open-sesame", "The graph is empty")):
            await tab.get_by_label("API token").fill(token)
            await tab.keyboard.press("Enter")
            await expect(tab.get_by_text(answer)).to_be_visible()

        await link(tab, "Set-up").click()
        await expect(region(tab, "Gaps")).to_contain_text("nothing to check")

        await replace_sources(app.bot.store, [estate(600)], app.bot.clock())
        await link(tab, "Map").click()
        named = (await tab.get_by_role("heading", name="Around").text_content()).split()[1][:-1]
        await expect(tab.get_by_role("link", name=f"{named}, unknown")).to_be_in_viewport(ratio=1)
        await tab.evaluate("location.hash = '#/map?service=service-300'")
        await expect(tab.get_by_text("Around service-300: 30 of 600 services")).to_be_visible()
        await expect(tab.locator(".node.unknown")).to_have_count(30)
        await expect(tab.locator(".node.chosen")).to_be_in_viewport()

        kept = [await tab.context.storage_state(), await tab.evaluate("({...sessionStorage})")]
        assert "open-sesame" not in str([asked, tab.url, kept, await tab.content()])
        assert all(url.startswith(f"{app.url}/") for url in asked)
        other = await tab.context.new_page()
        await other.goto(f"{app.url}/#/incidents")
        await expect(other.get_by_text("No incident is open.")).to_be_visible()
        await other.get_by_role("button", name="Sign out").click()
        await expect(other.get_by_label("API token")).to_be_focused()
        assert await tab.context.cookies() == []


# These come last, so that their bot does not run beside those above.


async def test_every_fact_on_the_card_is_on_the_page(company, visit):
    tab = await visit("incidents/INC-2")
    data = await card_data(company.bot, await company.state("INC-2"))
    shown = region(tab, "The card")

    def words(span):
        return f"{span.at.astimezone(ZONE):%H:%M:%S}" if isinstance(span, Time) else plain(span)

    async with unfolded(shown, "Why?"):
        lines = [
            re.sub(r"\d+ \w+ (?=\d\d:\d\d:)", "", ln)
            for ln in await shown.locator("p").all_text_contents()
        ]
        addresses = await shown.locator("a").evaluate_all(
            "all => all.map(a => a.getAttribute('href'))"
        )
    for card in (incident_card(data), why_card(data)):
        for line in (ln for one in card.blocks if isinstance(one, Section) for ln in one.lines):
            assert re.sub(r"\d+ \w+ (?=\d\d:\d\d:)", "", "".join(map(words, line))) in lines
        links = {s.url for s in card.spans() if isinstance(s, Link) and WEB_ADDRESS.match(s.url)}
        assert links <= set(addresses)
    for fact in ("frozen", "inc-1", "runbook", "cleared-amount", "expires", "payment", "is on it"):
        assert fact in "\n".join(lines).lower()
    await expect(tab.get_by_role("link", name="fraud-check, sick")).to_be_visible()

    await expect(region(tab, "Fixes")).to_contain_text("cannot be approved now")

    people = region(tab, "People")
    await expect(people).to_contain_text("lead: Risk Two · Risk Three is on it")
    await expect(people).to_contain_text("Risk Three says that it is fraud-check")
    async with unfolded(people, "2 earlier messages"):
        await expect(people.locator(".said")).to_have_text(
            [f"remark {n} {HTML}" for n in range(10)]
        )
    story = await company.http.get(f"{company.app.url}/api/incidents/INC-2/story?whole=true")
    assert "remark 9" in story.text and "remark 10" not in story.text


async def test_memory_finds_an_incident_and_has_it_in_todays_row(company, visit):
    tab = await visit("memory?days=1")
    opened = (await company.state("INC-1")).incident.opened_at.astimezone(ZONE)
    row = region(tab, "Trends").get_by_role("row", name=re.compile(f"^{opened.day} {opened:%b}"))
    await expect(row.get_by_role("cell").nth(1)).not_to_have_text("0")
    for text, found in (
        ("canary", "Lesson: Compare"),
        ("zebra", "No incident"),
        ("inc-1", "cents"),
    ):
        await tab.get_by_role("searchbox").fill(text)
        await expect(region(tab, "Matching incidents")).to_contain_text(found)
    await expect(region(tab, "Documents")).to_have_count(0)


async def test_a_blast_radius_is_whole_and_can_be_opened(company, visit):
    above = set((await company.bot.catalogue()).topology.above("service-499"))
    assert len(above) > 300
    tab = await visit("map?service=service-499")
    details = region(tab, "service-499")
    await expect(details).to_contain_text(re.compile("User-facing among them: .*Teams hit: .*big"))
    async with unfolded(details, f"{len(above) - 13} more"):
        assert above - {"service-499"} <= set(await details.locator("a").all_text_contents())

    tab = await visit("map?service=service-499&team=big")
    hit = {f"service-{number}" for number in range(85)} & above
    lit, unlit = (tab.locator(f".node{kind} .name") for kind in (".lit", ":not(.lit)"))
    assert len(await lit.all_text_contents()) > 40
    assert not hit & set(await unlit.all_text_contents())


async def test_a_large_teams_sick_service_is_drawn_and_the_rest_are_listed(visit):
    tab = await visit("map?team=big")
    await expect(link(region(tab, "Sick"), "service-84")).to_be_in_viewport()
    await expect(tab.locator(".node.sick .name")).to_have_text(["service-84"])
    async with unfolded(region(tab, "Team big: 60 of 85 services"), "25 more") as rest:
        await expect(rest.get_by_role("link")).to_have_count(25)


async def test_a_search_points_beyond_the_team_and_enter_opens_its_one_match(visit):
    tab = await visit("map?team=twins")
    assert len(set(await tab.locator(".node .name").all_text_contents())) == 2
    for one in await tab.locator(".bar a").all():
        assert (await one.bounding_box())["height"] < 50
    await tab.get_by_role("searchbox").fill("invent")
    matches = region(tab, "Matches")
    await expect(matches).to_contain_text("Not in this team: inventory (team fulfilment)")
    await expect(link(matches, "inventory")).to_have_attribute("href", "#/map?service=inventory")
    await tab.keyboard.press("Enter")
    for fact in ("level 1 could not be read", '"Dee"', "Paged first: Fulfilment Two"):
        await expect(region(tab, "inventory")).to_contain_text(fact)

    tab = await visit(f"map?service={TWINS[0]}&team=twins")
    await expect(region(tab, TWINS[0])).to_contain_text("Paged first: Risk One of team risk")


async def test_set_up_names_every_hole_and_every_unowned_service(visit):
    tab = await visit("setup")
    gaps = region(tab, "Gaps")
    holes = gaps.get_by_role("listitem").filter(has_text="Team big has nobody").locator("li")
    await expect(holes).to_have_text([re.compile(f"05:45.* for {n}") for n in ("24 h", "2 days")])
    await expect(region(tab, "On call now")).to_contain_text('the shift "Dee"')
    await link(gaps, "Next →").click()
    await expect(gaps).to_contain_text(", ".join(f"service-{n}" for n in range(475, 500)))
    await expect(gaps.get_by_role("heading")).to_be_in_viewport()


async def test_the_map_stays_while_the_bot_is_slow_or_gone(visit):
    tab = await visit("map?team=risk")
    gone = asyncio.Event()

    async def stall(route):
        await gone.wait()
        await route.abort()

    await tab.route("**/api/map*", stall)
    await tab.get_by_role("searchbox").fill("pay")
    await expect(tab.locator("#loading")).to_be_in_viewport()
    gone.set()
    await expect(tab.get_by_role("alert")).to_contain_text("This is how things stood at")
    await expect(tab.locator("main.stale .node .name")).to_have_text(["fraud-check"])
    await expect(tab.locator("#loading")).to_be_hidden()
    await tab.unroute_all(behavior="wait")
