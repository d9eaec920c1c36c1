import asyncio
import os
import pty
import re
import select
import signal
import subprocess
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import httpx
import pytest
from playwright.async_api import expect

from demo.play import BASELINE_SECONDS
from demo.show import open_page
from demo.slack.workspace import BOT_USER, SlackMessage
from tests.browser import PHONE, browsing
from tests.processes import PROGRAM, Program
from tests.world import alert

HTML = '<img src=x onerror="document.title=1"><b>bold</b>'


class Demo:
    def __init__(self, page, company, http):
        self.page, self.company, self.http = page, company, http
        self.slack = company.stages[0].slack

    async def state(self, person="risk-1"):
        return (await self.http.get("/page/state", params={"as": person})).json()

    async def act(self, person="risk-1", *, origin=None, **action):
        headers = {"Origin": origin or self.slack.url}
        return await self.http.post(f"/page/act?as={person}", json=action, headers=headers)

    async def send(self, text, person="risk-1", channel="incidents"):
        return await self.act(person, do="send", channel=self.slack.channel(channel).id, text=text)


@asynccontextmanager
async def opened(folder):
    async with (
        open_page(folder) as (page, company),
        httpx.AsyncClient(base_url=page.url, trust_env=False) as http,
    ):
        yield Demo(page, company, http)


def button(tab, name):
    return tab.get_by_role("button", name=name)


async def type_in(tab, text):
    await tab.get_by_role("textbox", name="Message").fill(text)
    await tab.keyboard.press("Enter")


async def test_only_the_page_itself_may_act_and_only_with_sense(tmp_path):
    async with opened(tmp_path) as demo:
        fault = {"do": "break", "scenario": "flag"}
        for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null"):
            assert (await demo.act(origin=origin, **fault)).status_code == 403
        assert (await demo.http.post("/page/act", json=fault)).status_code == 403
        renamed = await demo.http.get("/page/state", headers={"Host": "elsewhere.example"})
        assert renamed.status_code == 403
        assert "default-src 'none'" in (await demo.http.get("/")).headers["content-security-policy"]
        assert (await demo.http.get("/page/..%2Froutes.py")).status_code == 404

        assert (await demo.act("nobody", **fault)).status_code == 400
        assert (await demo.act(do="break", scenario="flga")).status_code == 400
        assert (await demo.act(do="dance")).status_code == 400
        assert "/incident help" in (await demo.send("/incidents list")).json()["error"]
        demo.page.watch_only = True
        assert (await demo.act(**fault)).status_code == 409
        assert not demo.company.shop.operations.flags["fraud_model_v2"].on


async def test_private_things_reach_only_their_person(tmp_path):
    async with opened(tmp_path) as demo:
        direct = demo.slack.workspace.direct(demo.company.stages[0].people["risk-1"].id).id
        await demo.send("a secret", channel=direct)
        await demo.send("/incident whoami")
        await demo.send("/incident open")
        workspace = demo.slack.workspace
        await demo.slack.wait_for(lambda: workspace.modals and workspace.ephemerals)

        mine, theirs = await demo.state("risk-1"), await demo.state("risk-2")

        for words in ("a secret", "You are Risk One", "What is wrong?"):
            assert words in str(mine)
            assert words not in str(theirs)
        assert (await demo.send("hello", "risk-2", direct)).status_code == 400
        assert (await demo.act("risk-2", do="answer", form=mine["form"]["id"])).status_code == 400


async def test_a_click_means_the_button_that_was_seen(tmp_path):
    async with opened(tmp_path) as demo:
        workspace, channel = demo.slack.workspace, demo.slack.channel("incidents").id
        approve = {"type": "button", "text": {"type": "plain_text", "text": "Approve"}}
        blocks = [
            {"type": "actions", "elements": [approve | {"action_id": "approve:0", "value": value}]}
            for value in ("first", "second")
        ]
        card = SlackMessage(workspace, channel, workspace.new_ts(), BOT_USER, "", blocks)
        click = {"do": "click", "channel": channel, "ts": workspace.add_message(card).ts}

        assert (await demo.act(**click, label="Approve", value="older")).status_code == 400
        assert (await demo.act(**click, label="Approve", value="second")).is_success

        [sent] = [e.payload for e in demo.slack.events.envelopes if e.type == "interactive"]
        assert sent["actions"][0]["value"] == "second"


async def test_the_rota_follows_a_handover_to_a_typed_name(tmp_path):
    async with opened(tmp_path) as demo:
        await demo.send("/incident oncall handover @risk three")
        await demo.slack.wait_for(lambda: demo.slack.workspace.ephemerals)

        levels = {person["id"]: person["level"] for person in (await demo.state())["people"]}

        assert [levels[f"risk-{n}"] for n in (1, 2, 3)] == [None, 2, 1]


async def test_the_console_is_linked_only_if_it_answers(tmp_path):
    async with opened(tmp_path) as demo:
        for url, linked in ((demo.slack.url, demo.page.url), (f"{demo.slack.url}/none", None)):
            await demo.page.open(replace(demo.company, app=replace(demo.company.app, url=url)))
            assert (await demo.state())["console"] == linked


@pytest.mark.live
async def test_a_visitor_runs_a_whole_incident(tmp_path):
    async with opened(tmp_path) as demo, browsing(demo.page.url) as tab:
        shop, feed = demo.company.shop, tab.locator("#feed")
        refusal = tab.locator(".private", has_text="Nothing was changed")
        await expect(tab.get_by_text("Local stand-in, not Slack")).to_be_visible()
        await asyncio.sleep(BASELINE_SECONDS)

        await button(tab, "harmless release of notify").click()
        await expect(tab.locator("#verdict")).to_contain_text("unwell")
        await expect(tab.locator("#place")).to_contain_text("# inc-1")
        await expect(feed).to_contain_text("Proposed: turn fraud_model_v2 off")
        await expect(feed.locator("h3")).to_be_in_viewport()
        await expect(feed.locator("img")).not_to_have_js_property("naturalWidth", 0)

        await button(tab, "Approve").click()
        await expect(refusal).to_contain_text("Only Risk One can decide")
        assert not shop.executions

        await button(tab, "Become Risk One").click()
        await expect(refusal).to_have_count(0)
        await button(tab, "Approve").click()
        await expect(feed).to_contain_text("Recovered:")
        await expect(tab.locator("#verdict")).to_have_text("healthy")
        assert len(shop.executions) == 1

        await button(tab, re.compile(r"\d replies")).click()
        await expect(tab.locator("#place")).to_contain_text("Thread")
        await expect(feed.locator("article").nth(2)).to_be_visible()

        await button(tab, "/incident resolve INC-1").click()
        await tab.locator("dialog select[name=suspect]").select_option(index=1)
        await tab.locator("dialog .primary").click()
        await expect(tab.locator("#hint")).to_contain_text("No incident is open")
        await expect(feed).to_contain_text("Confirmed cause: fraud-check")


@pytest.mark.live
async def test_html_in_alerts_and_messages_stays_text(tmp_path):
    async with opened(tmp_path) as demo, browsing(demo.page.url) as tab:
        fired = alert("frontend", HTML, at=demo.company.app.bot.clock())
        body = {"version": "4", "alerts": [fired | {"annotations": {"summary": HTML}}]}
        await demo.http.post(f"{demo.company.app.url}/hooks/alerts", json=body)
        await expect(tab.locator("#place")).to_contain_text("# inc-1")
        await expect(tab.locator("h3").first).to_contain_text("<img src=x")

        await type_in(tab, HTML)

        await expect(tab.locator("article").last).to_contain_text(HTML)
        await expect(tab.locator("img[src=x], main b")).to_have_count(0)
        assert await tab.title() == "Firstcause demo"


@pytest.mark.live
async def test_forms_mentions_and_the_shop_work_on_a_dark_phone(tmp_path):
    async with (
        opened(tmp_path) as demo,
        browsing(demo.page.url, color_scheme="dark", **PHONE) as tab,
    ):
        await tab.get_by_label("You are").select_option(label="Risk One · team risk · on call")
        await type_in(tab, "/incident open")
        await button(tab, "Cancel").click()
        await expect(tab.get_by_role("dialog")).to_be_hidden()
        await type_in(tab, "/incident open")
        await tab.get_by_label("What is wrong?").fill("Baskets are empty")
        await tab.locator("dialog .primary").click()
        await expect(tab.locator("#place")).to_contain_text("# inc-1-baskets-are-empty")

        await type_in(tab, "@Firstcause oncall fraud-check")
        await expect(tab.locator("#feed")).to_contain_text("Team risk owns fraud-check")

        assert (await tab.locator("#feed").bounding_box())["height"] >= 720 * 0.65
        for choice, verdict in (
            ("connections, and nothing", "unwell"),
            ("Put it right", "healthy"),
        ):
            await tab.locator("summary").click()
            assert (await tab.locator("#feed").bounding_box())["height"] >= 720 * 0.45
            await expect(tab.locator("#composer")).to_be_in_viewport(ratio=1)
            await button(tab, choice).click()
            await expect(tab.locator("#verdict")).to_contain_text(verdict)
        assert await tab.evaluate("document.documentElement.scrollWidth") == 390
        await expect(tab.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")


@contextmanager
def on_a_terminal(folder, *arguments):
    """Yields the demo's process, and a function that reads its screen up to a pattern."""
    ours, its = pty.openpty()
    process = subprocess.Popen(
        [PROGRAM, "demo", *arguments],
        env=Program(folder, TMPDIR=str(folder), NO_COLOR="1", TERM="dumb").environ,
        stdin=its,
        stdout=its,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    screen = bytearray()

    def read(pattern):
        while not (found := re.search(pattern, screen.decode(errors="replace"))):
            assert select.select([ours], [], [], 60)[0], screen.decode(errors="replace")
            screen.extend(os.read(ours, 65536))
        return found

    try:
        yield process, read
    finally:
        process.terminate()
        process.communicate(timeout=30)
        os.close(ours)
        os.close(its)


@pytest.mark.parametrize("lead", ["Watch in a browser:", "Your turn"])
def test_on_a_terminal_the_demo_stays_until_ctrl_c(lead, tmp_path):
    with on_a_terminal(tmp_path) as (process, read):
        url = read(rf"{lead}.* (http://\S+/)\s")[1]
        state = httpx.get(f"{url}page/state", trust_env=False).json()
        assert state["watchOnly"] == (lead != "Your turn")

        os.killpg(process.pid, signal.SIGINT)

        assert process.wait(30) == 0
        assert process.stderr.read() == b""
        assert list(tmp_path.iterdir()) == []


@pytest.mark.live
def test_no_stay_ends_by_itself_on_a_terminal(tmp_path):
    with on_a_terminal(tmp_path, "--no-stay") as (process, read):
        assert "in a browser" not in read("/incident resolve").string
        assert process.wait(30) == 0


def test_only_slack_has_a_page_to_stay_for(tmp_path):
    done = Program(tmp_path).run("demo", "--stay", "--platform", "discord")
    assert done.returncode == 2
    assert "--platform slack" in done.stderr
