"""A page waits for nothing else, and a storm of them becomes one summary."""

import asyncio

import pytest

from bot.adapters.slack.chat import SlackChat
from bot.cards.card import Picture
from bot.chat.platform import ChatDown, ChatRefused
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import incidents
from graph.records.incidents import Event


def direct(world, person="risk-1"):
    return [post.text for post in world.chat.posts() if post.channel == f"@{person}"]


async def paged_for(world, title, severity=4):
    draft = {"title": title, "severity": severity, "opened_at": world.clock()}
    opened = Event(at=world.clock(), kind="opened", text="Opened.")
    incident = await incidents.create(world.store, draft, [], opened)
    page = Event(at=world.clock(), kind="told", text="Yours.", direct=("risk-1",))
    await incidents.update(world.store, incident, {"told": ("risk",)}, [page])
    return incident


@pytest.mark.parametrize("stage", [SlackStage, DiscordStage])
async def test_a_storm_is_one_summary_and_holds_no_critical_page_back(world, stage):
    await world.open(stage())
    storm = [await paged_for(world, f"Disk {number}") for number in range(7)]
    await world.settle()
    await paged_for(world, "Checkout is down", severity=1)
    storm += [await paged_for(world, f"Queue {number}") for number in range(5)]
    await world.settle()

    *singles, summary, critical = direct(world)
    assert len(singles) == 3 and "Checkout is down" in critical
    assert "paged for 12 incidents" in summary and "Queue 4" in summary and "4 more" in summary

    for incident in storm:
        resolved = Event(at=world.clock(), kind="resolved", text="Resolved.")
        await incidents.close(world.store, (await world.state(incident)).incident, resolved)
    await world.settle()
    [end] = direct(world)[5:]
    assert end.startswith("Stand down")

    await world.advance(minutes=16)
    await paged_for(world, "Something new")
    await world.settle()
    assert "Something new" in direct(world)[6]


async def test_a_folded_incident_that_becomes_critical_pages_once(world):
    await world.open(SlackStage())
    for number in range(4):
        incident = await paged_for(world, f"Disk {number}")
        await world.settle()
    for severity in (2, 1):
        await incidents.update(world.store, incident, {"severity": severity})
        await world.settle()
    [page] = direct(world)[4:]
    assert "Disk 3" in page and "has become critical" in page


@pytest.mark.parametrize("slow", ["open_channel", "find_channel", "invite"])
async def test_a_page_does_not_wait_for_a_slow_call_and_then_links_to_the_card(
    world, monkeypatch, slow
):
    done, call = asyncio.Event(), getattr(SlackChat, slow)

    async def held(*arguments):
        await done.wait()
        return await call(*arguments)

    await world.open(SlackStage())
    monkeypatch.setattr(SlackChat, slow, held)
    opening = asyncio.create_task(world.flag_incident())
    try:
        await until(lambda: direct(world), "the page", 15)
    finally:
        done.set()
        await opening
    [page] = direct(world)
    assert "a decision is needed" in page and "#inc-1-frontend-errors" in page


async def test_a_page_does_not_wait_for_a_rate_limited_thread(world, monkeypatch):
    post = SlackChat.post

    async def limited(chat, place, *rest):
        if place.thread:
            raise ChatDown("slow down", 300)
        return await post(chat, place, *rest)

    monkeypatch.setattr(SlackChat, "post", limited)
    await world.open(SlackStage())
    await world.flag_incident()
    assert "a decision is needed" in direct(world)[0]


@pytest.mark.parametrize("error", [ChatRefused("no files"), ChatDown("the upload failed")])
async def test_a_picture_that_fails_never_freezes_the_card(world, monkeypatch, error):
    edit, tried = SlackChat.edit, []

    async def without_pictures(chat, place, message, card):
        if any(isinstance(block, Picture) for block in card.blocks):
            tried.append(card)
            raise error
        await edit(chat, place, message, card)

    monkeypatch.setattr(SlackChat, "edit", without_pictures)
    await world.open(SlackStage(), incidents={"pictures": True})
    await world.flag_incident()
    assert tried and "Approve" in world.card().buttons
    await world.chat.click("risk-1", world.card(), "Reject")
    await world.settle()
    assert "Approve" not in world.card().buttons and world.card().channel.startswith("inc-1")


async def test_a_storm_of_critical_pages_is_folded_after_the_first_few(world):
    await world.open(SlackStage())
    storm = [await paged_for(world, "Down 0", severity=2)]
    await world.settle()
    assert "Down 0" in direct(world)[0]
    storm += [await paged_for(world, f"Down {number}", severity=2) for number in range(1, 8)]
    await world.settle()
    assert len(direct(world)) == 4 and "paged for 8 incidents" in direct(world)[3]

    storm += [await paged_for(world, f"Everything {number}", severity=1) for number in range(2)]
    await world.settle()
    [worst] = direct(world)[4:]
    assert "Everything" in worst

    await world.advance(minutes=6)
    storm += [await paged_for(world, f"Later {number}", severity=2) for number in range(4)]
    await world.settle()
    [later] = direct(world)[5:]
    assert "Later" in later and "paged for 14 incidents" in direct(world)[3]

    for incident in storm[::-1]:
        resolved = Event(at=world.clock(), kind="resolved", text="Resolved.")
        await incidents.close(world.store, (await world.state(incident)).incident, resolved)
    await world.settle()
    assert len(direct(world)[6:]) <= 5 and "Stand down" in direct(world)[-1]
