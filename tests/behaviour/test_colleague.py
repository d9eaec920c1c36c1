"""The bot as a colleague in the channel: roles, hints, and what was said."""

import asyncio
import json

import pytest

from bot.adapters.discord.checks import discord_checks
from bot.adapters.slack.checks import SlackChecks
from bot.setup.chats import check_platform
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import remarks
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Hint


@pytest.fixture
def remembered(world):
    """Wait until the incident's remarks pass a test, and return them."""

    async def remembered(test, incident="INC-1"):
        async with asyncio.timeout(10):
            while not test(found := await remarks.remarks_of(world.store, incident)):
                await world.settle()
        await world.settle()
        return found

    return remembered


def ending(text):
    return lambda found: found and found[-1].text == text


async def hints(world):
    return (await world.state()).incident.hints


def topic(stage, name):
    if stage.platform == "slack":
        return stage.slack.channel(name).topic
    return stage.env.backend.get_channel(stage.guild.channels[name].id).topic


async def test_people_run_an_incident_and_no_role_approves(world, stage, say, heard):
    await world.open(stage)
    await world.flag_incident()
    room = world.card().channel
    assert world.card().text.splitlines()[0].endswith("INC-1 · SEV2 · frontend errors")

    await say("platform-3", "lead", room)
    await say("platform-3", f"role comms {stage.at('payments-3')}", room)
    await asyncio.gather(say("risk-3", "role Approver", room), say("payments-2", "ack", room))
    await say("storefront-3", "ack", room)
    await say("risk-3", "title Cards are declined", room)
    await say("risk-3", "severity 1", room)
    await world.fire("catalog")
    assert (
        "lead: Platform Three · comms: Payments Three · approver: Risk Three · "
        "Payments Two and Storefront Three are on it"
    ) in world.card().text
    assert "SEV1 · Cards are declined" in world.card().text
    assert topic(stage, room) == "INC-1 · SEV1 · Cards are declined"

    for person in ("platform-3", "payments-3", "risk-3"):
        assert "Risk One" in (await stage.click(person, world.card(), "Approve")).text
    assert (await world.state()).proposals[-1].state == "proposed"

    await say("risk-3", "page fulfilment stock looks wrong", room)
    for place in ("@fulfilment-1", "team-fulfilment"):
        assert "Risk Three paged team fulfilment (Fulfilment One): stock looks" in heard(place)
    assert "Risk Three paged team fulfilment" in (await say("risk-2", "page inventory")).text
    assert heard("@fulfilment-1").count("paged team") == 1
    assert "Name a team" in (await say("risk-2", "page nobody-we-know")).text

    await say("risk-3", "mitigated moved traffic away", room)
    assert "mitigated · " in world.card().text and "Resolve" in world.card().buttons
    assert "INC-1 is mitigated: moved traffic away" in heard("incidents")
    await say("risk-3", "mitigated undo", room)
    assert "investigating · " in world.card().text
    await say("risk-3", "resolve frontend", room)
    assert "Stand down" in heard("@fulfilment-1")


async def test_the_lead_is_reminded_of_updates_and_of_the_end_of_their_shift(world, stage, say):
    def short_shift(catalogue):
        team = next(team for team in catalogue["teams"] if team["name"] == "risk")
        start = f"{world.clock():%Y-%m-%d %H:%M}"
        team["oncall"] = [
            {"rotation": {"people": ["risk-1", "risk-2"], "start": start, "every": "2h"}}
        ]

    def told(words):
        return [post.mentions for post in stage.posts() if words in post.text]

    await world.open(stage)
    await world.reimport(short_shift)
    await world.fire("notify")
    await say("risk-1", "lead")

    await world.advance(minutes=29)
    assert told("update is due") == []
    await world.advance(minutes=2)
    await say("risk-3", "ack")
    assert told("update is due") == [("risk-1",)]
    await say("risk-1", "update still looking; next update in 1 hour")
    await world.advance(minutes=59)
    assert len(told("update is due")) == 1 and told("has ended") == []
    await world.advance(minutes=31)
    assert len(told("update is due")) == 2
    assert told("has ended, and you still lead INC-1. On call now: Risk Two") == [("risk-1",)]


async def test_responders_teach_it_and_keep_the_dependency(world, stage, say, heard, remembered):
    await world.open(stage)
    await stage.add_person("guest", "A Guest", "U0GUEST", guest=True)
    await world.fire("frontend", "checkout", "payment")
    room, card = world.card().channel, world.card()

    await stage.write("guest", "it is catalog", room)
    assert "Guests can look" in (await say("guest", "hint it is catalog", room)).text
    for text in ("is it catalog?", "maybe it is catalog", "it is not catalog"):
        await stage.write("risk-3", text, room)
    await remembered(ending("it is not catalog"))
    assert await hints(world) == ()

    said = await stage.write("risk-3", "It's catalog.", room)
    await until(lambda: "Risk Three says that catalog is the cause" in heard(card), "the hint")
    await world.settle()
    state = await world.state()
    assert state.incident.hints == (Hint(service="catalog", by="Risk Three"),)
    assert state.suspects[0].service == "catalog" and "Risk Three" in world.card().text
    await stage.edit("risk-3", said, "it is notify")
    await until(lambda: "notify is the cause" in heard(card), "the edit")
    assert await hints(world) == (Hint(service="notify", by="Risk Three"),)
    await stage.delete(said)
    await until(lambda: "took back that notify" in heard(card), "the deletion")
    assert await hints(world) == ()

    await stage.write("risk-2", "it is orders", card)
    [offer] = await until(
        lambda: [one for one in stage.whispers("risk-2") if one.buttons], "a way back"
    )
    assert "took back that orders" in (await stage.click("risk-2", offer, "Take it back")).text

    bare = stage.platform == "slack"  # Discord's picker takes only a declared command.
    await say("risk-2", "it is inventory" if bare else "hint it is inventory", room)
    assert "took back that inventory is the cause" in (await say("risk-2", "retract", room)).text
    await stage.mention("risk-2", "payment calls catalog", card)
    await until(lambda: "says that payment calls catalog" in heard(card), "the mention")
    assert await hints(world) == (Hint(service="catalog", caller="payment", by="Risk Two"),)
    assert "already has" in (await say("risk-2", "hint checkout calls payment", room)).text

    await say("risk-2", "resolve catalog", room)
    await say("risk-2", "resolve catalog: it was slow", room)
    [offer] = [post for post in stage.posts() if "Keep: payment calls catalog" in post.buttons]
    assert ("payment", "catalog") not in (await world.bot.catalogue()).topology.links
    await stage.click("risk-3", offer, "Keep: payment calls catalog")
    await world.reimport()
    assert ("payment", "catalog") in (await world.bot.catalogue()).topology.links
    await say("risk-3", "retract payment calls catalog", room)
    assert ("payment", "catalog") not in (await world.bot.catalogue()).topology.links


async def test_it_remembers_what_was_said_in_the_incident_only(world, stage, say, remembered):
    await world.open(stage, memory={"retention": {"messages": "2d"}})
    await stage.add_person("vendor", "Vera Vendor", "U0VENDOR")
    await world.flag_incident()
    room, before = world.card().channel, await world.state()

    await stage.write("risk-3", "lunch at noon", "incidents")
    await stage.write("risk-3", "lunch at one", "team-risk")
    await stage.write("risk-1", "approve", room)
    secret = await stage.write("risk-3", f"try {world.shop.secret} or token=abc123def", room)
    wrong = await stage.write("vendor", "about 40 customers wrote in", world.card())
    await stage.write("risk-3", f"{stage.at('vendor')} ask {stage.at('risk-2')}", room)
    found = await remembered(lambda found: len(found) >= 4)

    assert [(one.author, one.text) for one in found] == [
        ("Risk One", "approve"),
        ("Risk Three", "try [redacted] or token=[redacted]"),
        ("Vera Vendor", "about 40 customers wrote in"),
        ("Risk Three", "@Vera Vendor ask @Risk Two"),
    ]
    assert found[2].url.startswith("https://") and wrong.id.replace(".", "") in found[2].url
    assert found[3].mentions == ("risk-2",)
    after = await world.state()
    assert (after.incident, after.proposals) == (before.incident, before.proposals)

    await stage.edit("vendor", wrong, "about 400 customers wrote in")
    await stage.delete(secret)
    await remembered(lambda found: len(found) == 3 and found[1].edited_at)
    timeline = (await say("risk-2", "timeline")).text
    assert "Vera Vendor: “about 400 customers wrote in” (edited)" in timeline
    assert "redacted" not in timeline and "lunch" not in timeline

    await say("risk-3", "resolve fraud-check", room)
    await stage.write("risk-3", "TODO add a timeout", room)
    await remembered(ending("TODO add a timeout"))
    await world.advance(days=2, hours=1)
    await world.advance(hours=25)
    assert await remarks.remarks_of(world.store, "INC-1") == []
    assert list(world.data.glob(f"archive/{world.tenant}/messages*")) == []


async def test_a_lent_private_channel_keeps_its_words_and_names_to_itself(world, say):
    world.environ["KEY"] = "a-key"
    source = {"type": "github", "repository": "acme/payment", "pseudonyms": True}
    source |= {"pseudonym_key_env": "KEY", "token_env": "UNSET_SO_NOTHING_IS_FETCHED"}
    await world.open(stage := SlackStage(), sources={"code": source})
    room = stage.slack.add_channel("vault", private=True)
    await stage.people["risk-3"].invite_bot(room)
    await say("risk-3", "open here payment keys leaked", "vault")

    async def write(text):
        await stage.write("risk-3", text, "vault")
        await until(lambda: all(one.acks for one in stage.slack.events.envelopes), "the bot")

    await write(f"rotating now with {stage.at('risk-2')}")
    assert "rotating now" in (await say("risk-3", "timeline", "vault")).text
    assert "rotating now" not in (await say("payments-3", "timeline")).text
    await say("risk-3", "resolve payment", "vault")
    await write("back to other business")

    [[stored]] = await world.store.read("MATCH (r:Remark) RETURN properties(r)")
    assert stored["author"].startswith("author-") and "with @author-" in stored["text"]
    assert "risk" not in json.dumps(stored).lower()


async def test_without_leave_to_read_messages_all_else_works_and_doctor_says_why(world, stage, say):
    async def findings(checks, rights):
        found = check_platform(checks, rights, world.settings, Catalogue(), test_card=False)
        return [(one.status, one.text) async for one in found if one.status != "ok"]

    stage.withhold_messages()
    await world.open(stage)
    await world.fire("frontend")

    await stage.write("risk-3", "it is catalog", world.card().channel)
    await stage.mention("risk-3", "it is payment", world.card())
    await until(lambda: [p for p in stage.posts() if "payment is the cause" in p.text], "the hint")
    assert await hints(world) == (Hint(service="payment", by="Risk Three"),)
    assert await remarks.remarks_of(world.store, "INC-1") == []

    await world.stop()
    if stage.platform == "slack":
        app = SlackChecks(*stage.environ.values(), "incidents", "")
        [(status, text)], grant = await findings(app, app.scopes), "channels:history"
    else:
        async with discord_checks("simcord", world.settings, stage.simulation.gateway) as bot:
            [(status, text)], grant = await findings(bot, bot.permissions), "Message Content Intent"
    assert status == "warning" and grant in text and "does not reach its timeline" in text


async def test_a_flapping_incident_says_so_and_holds_still(world, stage, heard):
    await world.open(stage)
    for _ in range(2):
        await world.fire("frontend")
        await world.clear()
        await world.advance(minutes=1)
    await world.fire("frontend")
    still = world.card().text
    assert "flapping" in still and "🔴" in still

    for _ in range(2):
        await world.clear()
        assert world.card().text == still
        await world.advance(minutes=1)
        await world.fire("frontend")
        assert world.card().text == still
    assert heard(world.card()).count("keep coming and going") == 1
    await world.advance(minutes=16)
    assert "investigating" in world.card().text


async def test_a_merge_keeps_the_earliest_start_and_one_postmortem_follows_the_form(
    world, stage, say, heard, remembered
):
    await world.open(stage)
    await world.fire("frontend")
    await stage.click("risk-3", world.card(), "I'm on it")
    await stage.click("risk-2", world.card(), "I'm on it")
    await say("risk-3", "role comms")
    await stage.write("risk-3", "restarted it by hand", world.card().channel)
    await remembered(ending("restarted it by hand"))
    await world.advance(minutes=4)
    form = await say("payments-3", "open")
    answers = {"title": "mail is late", "service": "notfy"}
    assert "Did you mean notify?" in (await stage.submit("payments-3", form, answers)).text
    await world.settle()
    room = world.card("INC-2").channel

    await say("risk-3", "merge INC-1 INC-2")
    assert "mail is late" in world.card("INC-2").text
    assert "comms: Risk Three · Risk Two is on it" in world.card("INC-2").text
    timeline = (await say("risk-3", "timeline INC-2")).text
    assert "[INC-1] Risk Two is on it" in timeline and "[INC-2]" not in timeline
    assert "[INC-1] Risk Three: “restarted it by hand”" in timeline

    form = await say("risk-3", "resolve", room)
    assert "after 4 min" in world.card("INC-2").text and "Postmortem" not in heard(room)
    await stage.submit("risk-3", form, {"suspect": "frontend", "note": "a bad cache"})
    await world.settle()
    assert heard(room).count("Postmortem: INC-2") == 1 and "a bad cache" in heard(room)
    await world.advance(minutes=6)
    assert heard(room).count("Postmortem: INC-2") == 1 and "revised" not in heard(room)


async def test_a_split_report_keeps_its_reporter_and_an_unanswered_form_only_delays(
    world, say, heard
):
    await world.open(SlackStage())
    await say("risk-3", "open notify mail is late")
    await world.fire("catalog")
    await say("risk-3", "merge INC-2 into INC-1")
    await say("risk-2", "split notify")
    assert "reported by Risk Three" in world.card("INC-3").text

    await say("risk-3", "resolve INC-1")
    await world.advance(minutes=6)
    assert "Postmortem: INC-1" in heard(world.card().channel)
