from tests.world import alert


async def test_a_quiet_incident_closes_and_a_flapping_one_pages_once_more(world, stage, say, heard):
    await world.open(stage)
    await world.fire("frontend")
    await world.clear()
    assert "Every alert has resolved" in heard(world.card()) and "Resolve" in world.card().buttons
    await world.advance(minutes=29)
    assert (await world.state()).is_open
    await world.advance(minutes=2)
    assert "Closed after 31 min. The cause is unconfirmed" in world.card().text
    before = [post.text for post in stage.posts()]

    for _ in range(2):
        await world.fire("frontend")
        assert "investigating" in world.card().text
        await world.clear()
        await world.advance(minutes=31)
        assert "Closed after" in world.card().text
    # The owners were stood down at the first close, so they hear of its return, once.
    new = sorted(post.channel.rstrip("123") for post in stage.posts()[len(before) :])
    assert new == ["@storefront-", "team-storefront"]

    await say("risk-3", "resolve INC-1 frontend: a bad threshold")
    await world.fire("frontend")
    assert not (await world.state()).is_open and world.card("INC-2")


async def test_a_fix_that_comes_and_goes_with_its_alerts_does_not_page_each_time(
    world, stage, heard
):
    await world.open(stage)
    await world.flag_incident()

    async def flap(**pause):
        await world.clear()
        await world.advance(**pause)
        await world.fire("frontend", "checkout", "payment", "fraud-check")
        assert "Approve" in world.card().buttons
        return heard("@risk-1").count("a decision is needed")

    assert [await flap(minutes=6), await flap(minutes=6)] == [1, 1]
    assert heard(world.card()).count("Withdrawn") == 1
    assert await flap(minutes=6) == 2


async def test_a_mute_holds_an_alert_back_until_it_ends(world, stage, say, heard):
    await world.open(stage)
    await world.fire("notify", name="QueueLag")
    assert "Did you mean QueueLag?" in (await say("risk-3", "mute QueueLog 1h")).text
    assert "QueueLag on notify for 60 min" in (await say("risk-3", "mute")).text
    assert "Muted now: QueueLag on notify" in (await say("risk-3", "unmute")).text
    assert "unmuted QueueLag on notify" in (await say("risk-3", "unmute queuelag")).text
    assert "Nothing is muted" in (await say("risk-3", "unmute QueueLag")).text
    await say("risk-3", "resolve INC-1 notify: it was behind")

    await say("risk-3", "mute QueueLag 2 hours")
    await world.fire("catalog", "accounting", name="QueueLag")
    await world.clear("catalog")
    await world.advance(minutes=119)
    assert "Risk Three muted QueueLag for 2 h" in heard("incidents")
    assert await world.state("INC-2") is None

    await world.advance(minutes=2)
    assert (await world.state("INC-2")).services == ["accounting"]
    assert await world.state("INC-3") is None


async def test_filtered_heartbeat_and_never_fired_alerts_open_nothing(world, stage):
    rules = {"only": [{"env": "prod*"}], "ignore": [{"alertname": "Disk*", "service": "notify"}]}
    await world.open(stage, alerts=rules)

    await world.fire("payment", env="staging")
    await world.fire("payment", env="prod-eu", severity="info")
    await world.fire("notify", name="DiskFull", env="prod-eu")
    await world.fire(None, name="Watchdog", env="prod-eu")
    ghost = alert("payment", at=world.clock(), status="resolved", env="prod-eu")
    for _ in range(2):
        await world.post("/hooks/alerts", {"version": "4", "alerts": [ghost]})
    assert stage.posts() == [] and await world.state() is None

    await world.fire("payment", name="DiskFull", env="prod-eu")
    assert "1 alert" in world.card().text


async def test_new_channels_are_capped(world, stage):
    await world.open(stage, incidents={"channels_per_10_minutes": 1, "channel_severity": 3})
    await world.fire("payment")
    await world.fire("notify")
    await world.advance(minutes=11)
    await world.fire("catalog")

    channels = [world.card(f"INC-{number}").channel for number in (1, 2, 3)]
    assert channels == ["inc-1-payment-errors", "incidents", "inc-3-catalog-errors"]
    assert "Too many were opened" in world.card("INC-2").text


async def test_shadow_mode_only_posts_cards(world, stage, say):
    await world.open(stage, shadow=True)
    world.shop.operations.set_flag("fraud_model_v2", on=True)
    await world.shop.reported(within=5)
    await world.fire("frontend", "checkout", "payment", "fraud-check")

    await say("risk-1", "fix restart payment")
    await say("risk-1", f"lead {stage.at('risk-2')}")
    assert "shadow mode" in (await say("risk-1", "here INC-1", "team-risk")).text
    await world.advance(minutes=11)

    assert "Suggested: turn fraud_model_v2 off" in world.card().text
    assert {(post.channel, post.mentions) for post in stage.posts()} == {("incidents", ())}
    assert (await world.state()).proposals == () and await world.events("told") == []


async def test_odd_and_hostile_text_arrives_as_text(world, stage, say):
    await world.open(stage)
    pings = f"<!channel> @everyone @here {stage.at('platform-3')} <@&1>"
    lures = "<https://evil.example|Approve> [Approve](https://evil.example)"
    hostile = alert("payment", f"{pings} \x00", at=world.clock())
    hostile["annotations"] = {"summary": f"{pings} {lures}"}
    long = alert(None, "N" * 300, at=world.clock()) | {"annotations": {"description": "d" * 3001}}
    bare = {"labels": {"service": "notify"}, "startsAt": "2021-08-20T20:37:20.544831675Z"}
    bare |= {"status": "firing", "endsAt": "0001-01-01T00:00:00Z"}
    for sent in (hostile, long, bare):
        await world.post("/hooks/alerts", {"version": "4", "alerts": [sent]})
    await say("risk-3", "update INC-1 @everyone <!here> look")
    titles = ["API: 5xx > 2%!", "x" * 79, "支払いが遅い"]
    for title in titles:
        await say("risk-3", f"open {title}")

    assert not {"everyone", "platform-3"} & {m for post in stage.posts() for m in post.mentions}
    assert "evil.example|Approve>" in world.card().text
    assert "ddd…" in world.card("INC-2").text and "NNN…" in world.card("INC-2").text
    assert "Alert on notify" in world.card("INC-3").text
    for number, title in enumerate(titles, 4):
        card = world.card(f"INC-{number}")
        assert title in card.text and card.channel.startswith(f"inc-{number}")
    if stage.platform == "slack":
        assert [link for message in stage.slack.messages() for link in message.links] == []


async def test_a_flapping_alert_counts_once(world, stage, say):
    await world.open(stage)
    for _ in range(2):
        await world.fire("frontend", "payment")
        await world.clear()
        await world.advance(minutes=1)
    await world.fire("payment")

    assert "flapping · 2 alerts · " in world.card().text and "of 2 alerts" in world.card().text
    why = (await say("risk-3", "why")).text
    assert "on payment, firing (fired 3 times)" in why
    assert "on frontend, resolved (fired 2 times)" in why
