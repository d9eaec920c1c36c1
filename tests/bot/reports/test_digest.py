import asyncio
from datetime import timedelta
from functools import partial
from uuid import uuid4

from bot.reports.digest import digest_up_to_now, send_digest
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import incidents, postmortems
from graph.records.incidents import Event
from tests.processes import Program


def digests(stage):
    return [post for post in stage.posts() if "Digest" in post.text.partition("\n")[0]]


async def resolve(world, incident, cause=None):
    await world.clear()
    event = Event(at=world.clock(), kind="resolved", text="Resolved.", by="Risk One")
    await incidents.close(world.store, (await world.state(incident)).incident, event, cause=cause)
    await world.settle()


async def test_each_period_is_sent_once_through_restarts_downtime_and_replicas(world):
    await world.open(SlackStage())
    assert digests(world.chat) == []
    await world.advance(days=7)
    [quiet] = digests(world.chat)
    assert quiet.channel == "incidents"
    assert "no incidents" in quiet.text and "\n" not in quiet.text

    await world.restart()
    await world.settle()
    assert len(digests(world.chat)) == 1

    await world.stop()
    world.clock.ahead += timedelta(days=21)
    await world.start()
    await asyncio.gather(*(send_digest(world.bot, frozenset(world.bot.chats)) for _ in range(3)))
    await world.settle()
    _, late = digests(world.chat)
    assert late.text.split(" from ")[1].split(" to ")[0] in quiet.text.split(" to ")[1]


def has_picture(stage):
    return any(post.pictures for post in digests(stage) if post.channel == "incidents")


async def test_teams_get_their_own_part_on_both_platforms(world):
    await world.open(
        SlackStage(), DiscordStage(), digest={"teams": "all"}, incidents={"pictures": True}
    )
    await world.fire("fraud-check")
    await resolve(world, "INC-1", "fraud-check")
    await world.advance(days=7)
    for stage in world.stages:
        await until(partial(has_picture, stage), "the picture")
        by_channel = {post.channel: post for post in digests(stage)}
        assert len(by_channel) == len(digests(stage))
        assert "Cause: fraud-check" in by_channel["incidents"].text
        assert by_channel["incidents"].pictures == 1
        assert "INC-1" in by_channel["team-risk"].text
        assert "no incidents" in by_channel["team-platform"].text


async def test_a_digest_on_request_covers_the_time_up_to_now(world):
    await world.open(SlackStage())
    await world.fire("fraud-check")
    await world.advance(minutes=20)
    await resolve(world, "INC-1", "fraud-check")
    await world.advance(days=8)
    for incident, cause in (("INC-2", "fraud-check"), ("INC-3", "payment"), ("INC-4", None)):
        await world.advance(hours=2)
        await world.fire("fraud-check")
        await world.advance(minutes=10)
        await resolve(world, incident, cause)
    event = Event(at=world.clock(), kind="follow-up", text="Added.")
    await postmortems.add_follow_up(
        world.store, "INC-1", {"text": "Add a timeout", "owner": "risk-1"}, event
    )

    late = {"text": "Rotate the key", "owner": "risk-2", "due": world.clock().date() - timedelta(2)}
    await postmortems.add_follow_up(world.store, "INC-1", late, event)
    await world.chat.command("risk-1", "lesson INC-1 Test the fallback")
    await world.settle()
    await world.store.write("MATCH (m:Memory) SET m.mechanism = 'memory_leak'")

    text = (await world.chat.command("risk-1", "digest")).text
    name = (await world.bot.catalogue()).name_of("risk-1")
    for line in (
        "3 incidents (1 in the period before)",
        "to resolve 10 min (was 20 min)",
        "confirmed cause in 1 of 2 incidents",
        "Cause: not confirmed · Fix: none recorded",
        "fraud-check, 2 times: INC-2 and INC-1",
        "INC-4: needs a cause and a lesson · Risk One",
        f"INC-1.1: Add a timeout · {name}",
        "HighErrorRate on fraud-check: 3 times",
        "Overdue follow-ups\n• INC-1.2: Rotate the key · Risk Two · was due ",
        "Lessons\n• INC-1: Test the fallback",
        "memory leak, 3 times, in payment and fraud-check: INC-3, INC-2 and INC-1",
    ):
        assert line in text
    assert "4 incidents" in (await world.chat.command("risk-1", "digest Risk 30 days")).text
    assert "no team called nope" in (await world.chat.command("risk-1", "digest nope")).text
    await world.advance(days=8)
    quiet = (await world.chat.command("risk-1", "digest")).text
    assert "no incidents" in quiet and "Rotate the key" in quiet and "fallback" not in quiet


async def test_an_incident_shows_its_fix_and_is_carried_over_while_open(world):
    await world.open(SlackStage())
    proposal = await world.flag_incident()
    await world.chat.click(proposal.deciders[0], world.card(), "Approve")
    await world.settle()
    await world.advance(hours=2)
    digest = await digest_up_to_now(world.bot, world.bot.fixes.platforms, timedelta(hours=1), None)
    [entry] = digest.incidents
    assert entry.earlier and entry.seconds is None and digest.times[-1].incidents == 0
    assert entry.fixes[0].startswith("turn fraud_model_v2 off (")


def test_the_terminal_shows_a_quiet_week_in_one_line(tmp_path, data_folder):
    program = Program(tmp_path, FIRSTCAUSE_DATA=str(data_folder), FIRSTCAUSE_TENANT=uuid4().hex)
    [line] = program.run("digest").stdout.splitlines()
    assert line.startswith("Digest: no incidents from ")
    wrong = program.run("digest", "--last", "soon")
    assert wrong.returncode == 2 and "--last" in wrong.stderr
