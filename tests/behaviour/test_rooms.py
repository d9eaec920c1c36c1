from bot.chat import publisher
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import chat, remarks
from graph.records.remarks import Remark


async def test_people_open_incidents_by_form_and_in_their_own_channels(world, stage, say, heard):
    await world.open(stage)

    form = await say("risk-3", "open", "team-risk")
    answers = {"title": "scores look wrong", "service": "Fraud_Check", "where": "This"}
    assert "Opened INC-1" in (await stage.submit("risk-3", form, answers)).text
    await world.settle()
    assert world.card().channel == "team-risk" and "Resolve" in world.card().buttons
    assert "fraud-check scores look wrong in #team-risk" in heard("incidents")
    assert "INC-1 is already open" in (await say("risk-2", "open fraud-check")).text
    assert (
        "INC-1 is already being run here" in (await say("risk-2", "open here x", "team-risk")).text
    )

    await say("risk-3", "here INC-1", "team-payments")
    assert world.card().channel == "team-payments"
    assert "This continues in #team-payments" in heard("team-risk")
    assert "in #team-payments" in heard("incidents")

    await say("risk-3", "open here the office wifi is down")
    await say("risk-3", "open here so is the lift")
    assert [world.card(name).channel for name in ("INC-2", "INC-3")] == ["incidents"] * 2
    assert "Which incident?" in (await say("risk-3", "resolve")).text


async def test_a_minor_incident_keeps_to_a_thread_until_it_gets_worse(world, stage, heard):
    await world.open(stage)
    await world.fire("payment", name="Slow", severity="warning")
    assert world.card().channel == "incidents" and "SEV3" in world.card().text
    assert "Team payments owns the first suspect" in heard("team-payments")

    await world.fire("frontend")

    assert world.card().channel == "inc-1-frontend-errors" and "SEV2" in world.card().text
    assert "This continues in #inc-1-frontend-errors" in heard("incidents")
    assert heard("team-payments").count("owns the first suspect") == 1


async def test_the_owner_is_told_once_even_with_no_fix_to_offer(world, stage, heard):
    await world.open(stage, actions={"enabled": False})
    await world.fire("checkout", "inventory")
    await world.fire("frontend")

    for place in ("team-fulfilment", "@fulfilment-1"):
        assert heard(place).count("Team fulfilment owns the first suspect, inventory") == 1
    assert heard("@fulfilment-2") == heard("team-storefront") == ""


async def test_a_latecomer_is_caught_up_privately_in_the_words_of_catch_me_up(world, stage):
    await world.open(stage)
    await world.flag_incident()

    await stage.join("platform-3", world.card().channel)
    text = (await until(lambda: stage.whispers("platform-3"), "a catch-up"))[0].text

    # On Discord, joining is a first message, which may be quoted after these lines.
    what, impact, why, waiting = text.splitlines()[:4]
    assert "INC-1" in what and "Customers are affected" in impact
    assert "fraud-check" in why and "Only Risk One can approve" in waiting
    asked = await stage.command("platform-3", "ask catch me up", world.card().channel)
    assert f"{impact}\n{why}\n{waiting}" in asked.text  # The first line's age moves on.


async def test_a_catch_up_by_direct_message_quotes_no_private_channel(world):
    await world.open(stage := DiscordStage())
    await world.flag_incident()
    room, now = (await chat.placements(world.store, "INC-1"))["discord"].channel, world.bot.clock()
    for text, private in (("the vault is sealed", True), ("the shop is slow", False)):
        where = {"incident": "INC-1", "channel": room, "private": private}
        await remarks.add(world.store, Remark(id=text, at=now, author="Ann", text=text, **where))

    await stage.join("platform-3", world.card().channel)
    text = (await until(lambda: stage.whispers("platform-3"), "a catch-up"))[0].text
    assert "the shop is slow" in text and "vault" not in text
    asked = await stage.command("platform-3", "ask catch me up", world.card().channel)
    assert "vault" in asked.text


async def test_invited_to_a_slack_channel_the_bot_asks_which_incident_it_is(world):
    await world.open(stage := SlackStage())
    await world.flag_incident()
    person, room = stage.people["risk-3"], stage.slack.add_channel("war-room", private=True)

    await person.invite_bot(room)
    [offer] = await until(lambda: person.ephemerals, "the offer")
    await person.click(offer, "INC-1")
    await world.settle()

    assert world.card().channel == "war-room"
    assert stage.people["risk-1"].id in room.members


async def test_incidents_merge_by_themselves_and_by_hand_and_a_split_holds(
    world, stage, say, heard
):
    await world.open(stage)
    await world.fire("payment")
    await world.fire("catalog")
    await world.fire("notify")
    first, second = world.card().channel, world.card("INC-2").channel
    await say("risk-3", "lead", second)

    await world.fire("frontend")
    assert (await world.state()).services == ["catalog", "frontend", "payment"]
    assert f"Merged into INC-1 in #{first}" in heard(second)
    assert "lead: Risk Three" in world.card().text
    assert "INC-1: Risk Two is on it" in (await say("risk-2", "ack", second)).text

    assert "merged INC-3 into INC-1" in (await say("risk-2", "merge INC-3", first)).text
    assert "Name two incidents" in (await say("risk-2", "merge INC-1", first)).text
    assert "two different, open" in (await say("risk-2", "merge INC-2 INC-1")).text
    assert len(await world.events("opened")) == 3

    assert "catalog, frontend, notify and payment" in (await say("risk-2", "split orders")).text
    assert "to INC-4" in (await say("risk-2", "split catalog, notify", first)).text
    await world.fire("frontend", name="Slow")
    assert (await world.state()).services == ["frontend", "payment"]
    assert (await world.state("INC-4")).services == ["catalog", "notify"]
    assert "2 alerts" in world.card("INC-4").text
    held = "MATCH (:Incident)-[:HAS]->(a:Alert) RETURN count(a), count(DISTINCT a)"
    assert await world.store.read(held) == [[5, 5]]
    strays = "MATCH (i:Incident)-[:HAS]->(p:Proposal) WHERE p.incident <> i.id RETURN p.id"
    assert await world.store.read(strays) == []


async def test_a_deleted_card_comes_back_and_the_picture_follows_the_text(
    world, stage, monkeypatch
):
    draw, seen_first = publisher.draw, []

    def watched(*arguments):
        seen_first.append(world.card())
        return draw(*arguments)

    monkeypatch.setattr(publisher, "draw", watched)
    await world.open(stage, incidents={"pictures": True})
    await world.flag_incident()
    await until(lambda: world.card().pictures, "the picture")
    card = world.card()
    assert (seen_first[0].id, seen_first[0].pictures, card.pictures) == (card.id, 0, 1)

    await stage.delete(card)

    again = await until(world.card, "the card")
    assert again.id != card.id and "Approve" in again.buttons
