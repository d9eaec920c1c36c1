import pytest

from bot.cards.postmortem import markdown
from bot.reports.postmortem import draft_postmortem, postmortem_facts
from bot.reports.publication import write_postmortem
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from graph.queries import postmortems


def posted(world, words="Postmortem: INC-1"):
    return [post for post in world.chat.posts() if words in post.text]


async def exported(world):
    return markdown(draft_postmortem(await postmortem_facts(world.bot, await world.state())))


@pytest.mark.parametrize("stage", [SlackStage, DiscordStage])
async def test_resolving_posts_a_whole_postmortem_once(world, say, fixed, stage):
    await world.open(stage())
    await fixed()
    await say("resolve INC-1 fraud-check: the new model is slow")
    await say("lesson INC-1 Load-test models first, unlike in INC-9")
    await write_postmortem(world.bot, None, world.bot.chats, "INC-1")
    await world.settle()

    [post] = posted(world)
    assert (post.channel, post.thread) == (world.card().channel, None)
    text = "\n".join(post.text for post in world.chat.posts())
    for words in (
        "The confirmed cause was fraud-check, after flag fraud_model_v2 turned on",
        "Path: frontend → checkout → payment → fraud-check",
        "approved by Risk One for team risk; telemetry showed recovery. This is what worked.",
        "To detect",
        "export: firstcause postmortem INC-1",
    ):
        assert words in text
    assert "unlike in INC-9" in await say("postmortem")


async def test_people_correct_it_and_keep_its_follow_ups(world, say, fixed):
    await world.open(SlackStage())
    await fixed()
    assert "still open" in await say("cause INC-1 payment")
    await say("resolve INC-1 fraud-check")
    assert [(u.lacks, u.owner) for u in await postmortems.unfinished(world.store)] == [
        (("lesson",), "Risk One")
    ]
    await say("cause INC-1 payment: <b>a</b> [short](http://x.example) timeout")
    [revised] = posted(world, "is revised")
    assert "first suspect, not confirmed, was fraud-check" in revised.text
    assert r"payment: \<b\>a\</b\> \[short\](http://x.example) timeout" in await exported(world)

    assert "INC-1.1: Raise it (Risk Two, open)" in await say("followup INC-1 add Raise it @risk-2")
    assert "INC-1.2: close the old pool (no" in await say("followup INC-1 close the old pool")
    assert "Raise it" in [p.text for p in world.chat.posts() if p.channel == "@risk-2"][-1]
    await say("followup assign INC-1.2 me")
    await say("followup INC-1 done 1")
    assert "done already" in await say("followup done INC-1.1")
    assert "There is no INC-1.7" in await say("followup done INC-1.7")
    assert "I do not know nobody" in await say("followup assign INC-1.2 nobody")
    assert "Which incident?" in await say("lesson Be careful")
    still_open = await postmortems.open_follow_ups(world.store)
    assert [(item.id, item.owner) for item in still_open] == [("INC-1.2", "risk-1")]
    await say("lesson INC-1 Timeouts need room")
    assert await postmortems.unfinished(world.store) == []


async def test_the_model_rewords_only_the_summary_and_only_while_it_is_true(
    world, say, fixed, monkeypatch
):
    async def reword(context, instruction, facts):
        return wordings.pop()

    wordings = ["A slow model in `fraud-check` held up orders.", "It held up 9,000 orders."]

    await world.open(SlackStage())
    await fixed()
    await say("resolve INC-1 fraud-check")
    monkeypatch.setattr("bot.reports.publication.write_prose", reword)
    while wordings:
        await postmortems.update(world.store, "INC-1", {"prose_of": None})
        await write_postmortem(world.bot, None, world.bot.chats, "INC-1")
        assert "9,000" not in await exported(world)
    assert "## Summary\n\nA slow model in fraud-check held up orders." in await exported(world)
    await say("reopen INC-1")
    assert "held up orders" not in await exported(world)


async def test_an_alert_that_came_and_went_unseen_gets_no_page(world):
    await world.open(SlackStage())
    await world.fire("catalog")
    await world.clear()
    await world.advance(minutes=31)
    assert not (await world.state()).is_open
    assert posted(world) == []
    assert "Nobody has confirmed the cause" in await exported(world)
