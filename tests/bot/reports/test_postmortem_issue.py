"""The GitHub issue, against a stand-in on loopback."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bot.reports.publication import IssueFiler
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import postmortems


class GitHub:
    def __init__(self):
        self.issues, self.faults = [], []
        self.made, self.answer = asyncio.Event(), asyncio.Event()

    async def create(self, request):
        fault = self.faults.pop(0) if self.faults else None
        if request.headers["Authorization"] != "Bearer the-token" or fault == "refuse":
            return web.json_response({"message": "Bad credentials"}, status=401)
        if fault != "drop":
            number = len(self.issues) + 1
            url = f"https://github.example/acme/ops/issues/{number}"
            self.issues.append({**await request.json(), "number": number, "html_url": url})
        if fault == "hang":
            self.made.set()
            await self.answer.wait()
        return web.json_response(None if fault else self.issues[-1], status=502 if fault else 201)

    async def list(self, request):
        size, page = int(request.query["per_page"]), int(request.query["page"])
        return web.json_response(self.issues[::-1][size * (page - 1) : size * page])

    async def edit(self, request):
        issue = self.issues[int(request.match_info["number"]) - 1]
        issue.update(await request.json())
        return web.json_response(issue)


@pytest.fixture
async def github(world):
    made, app, path = GitHub(), web.Application(), "/repos/acme/ops/issues"
    app.router.add_post(path, made.create)
    app.router.add_get(path, made.list)
    app.router.add_patch(path + "/{number}", made.edit)
    async with TestServer(app) as server:
        world.environ["GITHUB_TOKEN"] = "the-token"
        settings = {"repository": "acme/ops", "api_url": str(server.make_url(""))}
        await world.open(SlackStage(), memory={"github": settings})
        await world.fire("catalog")
        yield made
        made.answer.set()


async def test_one_issue_is_opened_and_kept_up_to_date(world, say, github):
    await say("resolve INC-1 catalog")
    await say("lesson INC-1 Ask @everyone about #12")
    await say("reopen INC-1")
    await say("resolve INC-1 inventory")
    [issue] = github.issues
    assert issue["title"].startswith("Postmortem: INC-1")
    assert "Confirmed: inventory" in issue["body"]
    assert "Ask @\u2060everyone about \\#\u206012" in issue["body"]
    assert sum(issue["html_url"] in post.text for post in world.chat.posts()) == 1


async def test_a_message_joins_the_issue_as_text_and_leaves_it_when_deleted(world, say, github):
    await say("resolve INC-1 catalog")
    [issue] = github.issues
    post = await world.chat.write("risk-3", "I tried @acme/ops ![x](y)", world.card().channel)
    await until(lambda: "I tried @\u2060acme/ops !\\[x\\](y)" in issue["body"], "the quote")
    await world.chat.delete(post)
    await until(lambda: "I tried" not in issue["body"], "the quote to go")


@pytest.mark.parametrize("fault", ["lose the answer", "drop", "refuse"])
async def test_a_failed_request_ends_in_exactly_one_issue(world, say, github, fault):
    github.faults = [fault]
    await say("resolve INC-1 catalog")
    await say("lesson INC-1 Wait")
    assert len(github.issues) == (fault == "lose the answer")
    await world.advance(minutes=61)
    [issue] = github.issues
    assert "Wait" in issue["body"]
    told = [post.text for post in world.chat.posts() if "cannot file" in post.text]
    assert ["renew the token" in text for text in told] == [True] * (fault == "refuse")
    told = "\n".join(post.text for post in world.chat.posts())
    assert ("Bad credentials" in told) == (fault == "refuse")


async def test_dying_before_the_answer_does_not_make_a_second(world, github):
    github.faults = ["hang"]
    await world.store.write("MATCH (i:Incident) SET i.status = 'resolved'")
    filer = IssueFiler(world.bot, world.bot.http, world.bot.environ)
    dying = asyncio.create_task(filer.file_issue("INC-1"))
    await asyncio.wait_for(github.made.wait(), 10)
    dying.cancel()
    github.issues += [{"number": number, "body": None} for number in range(2, 152)]
    await world.advance(hours=2)

    await asyncio.gather(filer.file_issue("INC-1"), filer.file_issue("INC-1"))
    assert len(github.issues) == 151
    assert (await postmortems.postmortem(world.store, "INC-1")).issue_number == 1
