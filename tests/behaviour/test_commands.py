from bot.commands.registry import COMMANDS
from demo.stage import until


async def test_a_newcomer_finds_their_way(world, stage, say):
    await world.open(stage)
    await stage.add_person("guest", "A Guest", "U0GUEST", guest=True)

    listing = (await say("risk-3", "help")).text
    assert [c.usage.name for c in COMMANDS if c.usage.summary not in listing] == []
    assert "/incident severity LEVEL" in (await say("risk-3", "help sev")).text
    assert "Did you mean status?" in (await say("risk-3", "stauts")).text
    assert "No incident is open" in (await say("risk-3", "status")).text
    assert "/incident open" in (await say("risk-3", "ack")).text
    assert "There is no INC-9" in (await say("risk-3", "why INC-9")).text
    assert "Did you mean payment?" in (await say("risk-3", "open paymnet")).text
    assert "Risk One (level 1)" in (await say("risk-3", "oncall fraud-check")).text
    assert "Guests can look" in (await say("guest", "open payment it is down")).text
    assert await world.state() is None


async def test_responders_share_the_work(world, stage, say, heard):
    await world.open(stage)
    await world.flag_incident()
    room = world.card().channel

    await say("risk-2", "ack", room)
    assert "Risk Two is on it" in world.card().text
    assert "You are already on INC-1" in (await say("risk-2", "ack")).text
    await say("risk-2", f"lead {stage.at('payments-2')}", room)
    await say("risk-2", "severity 1", room)
    await say("risk-2", f"note asked {stage.at('risk-3')} about the model", room)
    await say("risk-2", "update checkout is failing; next update in 30 min", room)
    await world.fire("catalog", severity="warning")

    assert "SEV1" in world.card().text and "lead: Payments Two" in world.card().text
    assert "SEV1" in heard("incidents") and "next update in 30 min" in heard("incidents")
    assert "Note from Risk Two: asked Risk Three about the model" in heard(world.card())
    assert "about the model" not in heard("incidents")
    assert [p for p in stage.posts() if "payments-2" in p.mentions and "the lead" in p.text]
    timeline = (await say("risk-3", "timeline")).text
    steps = [
        "Opened by 4 alerts",
        "Paged Risk One",
        "is on it",
        "to SEV1",
        "Note from",
        "Joined by",
    ]
    assert sorted(steps, key=timeline.index) == steps
    assert f"in #{room}" in (await say("risk-3", "list")).text
    assert "Approve" in (await say("risk-3", "status")).buttons


async def test_a_responder_steers_the_ranking(world, stage, say):
    await world.open(stage)
    deploy = {"kind": "deploy", "service": "notify", "version": "v1.2.1"}
    flag = {"kind": "flag", "flag": "fraud_model_v2", "to": "on", "author": "Risk-2@example.com"}
    await world.post("/hooks/changes", deploy)
    await world.post("/hooks/changes", flag)
    await world.fire("frontend", "checkout", "payment", "fraud-check")

    assert "The change was made by Risk Two" in world.card().text
    why = (await stage.click("risk-3", world.card(), "Why?")).text
    assert "for: explains 4 of 4 alerts" in why and "by Risk Two" in why
    assert "notify v1.2.1 deployed: not on any known path" in why.partition("Ruled out")[2]
    ranked, _, cleared = why.partition("Ruled out")
    assert "  payment" in ranked and "\npayment:" not in cleared

    await say("risk-3", "not fraud-check its latency is flat")
    assert "Likely cause: payment" in world.card().text
    assert "fraud-check: a responder ruled it out" in (await say("risk-3", "why")).text
    assert "Nobody has ruled out payment" in (await say("risk-3", "recheck payment")).text
    await say("risk-3", "recheck fraud-check")
    assert "Likely cause: fraud-check" in world.card().text
    assert "Ranking INC-1 again" in (await say("risk-3", "recheck")).text


async def test_resolving_asks_for_the_cause_and_reopening_takes_it_back(world, stage, say, heard):
    await world.open(stage)
    await world.flag_incident()
    room = world.card().channel
    causes = "MATCH (:Incident)-[:CAUSED_BY]->(cause) RETURN cause.name"

    form = await say("risk-2", "resolve", room)
    assert form.form["suspect"][0].startswith("fraud-check")
    assert "The cause is unconfirmed" in world.card().text and "Approve" not in world.card().buttons
    assert (await world.state()).proposals[0].state == "superseded"
    assert heard("incidents").endswith("resolved")
    await stage.submit("risk-2", form, {"suspect": "fraud-check", "note": "the model is slow"})
    await world.settle()
    assert "Confirmed cause: fraud-check: the model is slow" in world.card().text

    await say("risk-3", "resolve INC-1 payment: a bad retry loop")
    await say("risk-3", "resolve INC-1 retries without a limit")
    assert "with 4 alerts still firing" in heard(world.card())
    assert "Resolved by Risk Two" in world.card().text
    assert await world.store.read(causes) == [["payment"]]
    assert "put INC-1 after the command" in (await say("risk-3", "timeline")).text
    assert "INC-1" in (await say("risk-3", "list all")).text

    await say("risk-3", "reopen", room)
    assert "investigating" in world.card().text and not heard("incidents").endswith("resolved")
    assert await world.store.read(causes) == []
    assert "open already" in (await say("risk-3", "reopen INC-1")).text


async def test_a_command_never_lands_on_the_wrong_incident(world, stage, say):
    await world.open(stage)
    await world.fire("frontend")
    await world.fire("notify")
    room = world.card().channel

    assert "Which incident?" in (await say("risk-3", "ack")).text
    await say("risk-3", "severity 4 INC-2", room)
    await say("risk-3", "not notify INC-2", room)
    await say("risk-3", "note this looks unlike INC-2", room)
    await say("risk-3", "resolve 2", room)

    first, second = (await world.state()).incident, (await world.state("INC-2")).incident
    assert (first.status, first.severity, first.ruled_out) == ("open", 2, ())
    assert (second.status, second.severity, second.ruled_out) == ("resolved", 4, ("notify",))
    assert len(await world.events("note")) == 1


async def test_a_mention_in_a_thread_is_a_command_and_is_answered_once(world, stage, heard):
    await world.open(stage)
    await world.fire("notify")
    await world.fire("inventory", severity="warning")

    await stage.mention("risk-3", "ack", world.card())
    await until(lambda: "is on it" in heard(world.card()), "the acknowledgement")
    await stage.mention("risk-3", "timeline", world.card())
    await until(lambda: "Timeline" in heard(world.card()), "the timeline")

    assert heard(world.card()).partition("Timeline")[0].count("Risk Three is on it") == 1
    assert (await world.state("INC-2")).incident.acknowledged_by is None
