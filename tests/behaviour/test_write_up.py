"""What people say and decide, as the postmortem tells it."""

from bot.cards.postmortem import markdown
from bot.reports.postmortem import draft_postmortem, postmortem_facts
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import postmortems


async def exported(world):
    return markdown(draft_postmortem(await postmortem_facts(world.bot, await world.state())))


async def test_it_follows_the_talk_and_people_decide_its_follow_ups(world, stage, say, heard):
    await world.open(stage)
    await world.fire("payment")
    room, two = world.card().channel, stage.at("risk-2")

    async def write(person, text):
        before = len((await postmortem_facts(world.bot, await world.state())).remarks)
        post = await stage.write(person, text, room)
        while len((await postmortem_facts(world.bot, await world.state())).remarks) == before:
            await world.settle()
        return post

    await write("platform-3", "hello all")
    await world.advance(minutes=3)
    await write("risk-3", "I raised the pool to 50 by hand [x](http://x.example)")
    await write("storefront-3", "on it")
    regretted = await write("payments-3", "Customer Acme is furious")
    await write("risk-3", f"TODO: {two} alert on the pool by 2099-01-15\nTODO rewrite it all")
    await world.advance(minutes=4)
    await say("risk-3", "mitigated a larger pool", room)
    await say("risk-1", f"role comms {two}", room)
    await world.advance(minutes=5)
    await say("risk-1", "resolve payment", room)

    for words in (
        "Failed requests were not measured",
        "Risk Three: “I raised the pool to 50 by hand",
        "Payments Three: “Customer Acme is furious”",
        "Risk Three reported it mitigated: “a larger pool”",
        "To acknowledge: 3 min after it opened, by Risk Three",
        "To mitigate: 7 min after it opened",
        "To resolve: 12 min after it opened",
        "Comms: Risk Two",
        "Proposed: alert on the pool (Risk Two, due Thu 2099-01-15), from Risk Three",
    ):
        assert words in heard(room)
    [responded] = [line for line in heard(room).splitlines() if "Also responded" in line]
    assert "Storefront Three" in responded and "Platform Three" not in responded
    assert "[Risk Three](http" in await exported(world) and r"\[x\](" in await exported(world)
    assert await postmortems.follow_ups(world.store, "INC-1") == []

    await stage.delete(regretted)
    await until(lambda: "Acme" not in heard(room), "the postmortem without the deleted message")
    assert "Acme" not in await exported(world)

    [offer] = [post for post in stage.posts() if "Proposed follow-ups" in post.text]
    added = await stage.click("risk-1", offer, "Accept: alert on the pool")
    assert "INC-1.1: alert on the pool (Risk Two, due Thu 2099-01-15, open)" in added.text
    await world.settle()
    assert "Dropped: rewrite it all" in (await say("risk-1", "followup drop all", room)).text
    assert "decided already" in (await say("risk-1", "followup accept all", room)).text
    assert "rewrite it all" not in heard(room) and "alert on the pool" in heard("@risk-2")

    dated = await say("risk-1", f"followup add Load-test it {two} by Friday", room)
    assert "INC-1.2: Load-test it (Risk Two, due Fri " in dated.text
    assert "no such day" in (await say("risk-1", "followup add x by 2099-02-30", room)).text
    assert "Give a date" in (await say("risk-1", "followup due 2 whenever", room)).text
    await say("risk-1", "followup due 2 2020-01-06", room)
    assert "due Mon 2020-01-06, overdue)" in (await say("risk-1", "followup")).text
    assert heard(room).count("Postmortem: INC-1") == 1 and "INC-1.2: Load-test it" in heard(room)


async def test_a_private_channels_words_stay_there_even_when_it_is_archived(world, say, heard):
    await world.open(stage := SlackStage())
    await stage.people["risk-3"].invite_bot(stage.slack.add_channel("vault", private=True))
    await say("risk-3", "open here payment keys leaked", "vault")
    await stage.write("risk-3", "I rotated the sesame key. TODO burn the sesame key", "vault")
    await until(lambda: all(one.acks for one in stage.slack.events.envelopes), "the bot")
    assert "rotated the sesame" in (await say("risk-3", "postmortem", "vault")).text
    for command in ("postmortem INC-1", "followup INC-1", "followup INC-1 accept all"):
        assert "sesame" not in (await say("payments-3", command)).text

    stage.slack.archive("vault")
    await say("risk-3", "resolve INC-1 payment")
    await say("risk-3", "lesson INC-1 Keep keys out of logs")
    assert "Lesson\nKeep keys out of logs" in heard("incidents")
    assert "sesame" not in heard("incidents") + await exported(world)
