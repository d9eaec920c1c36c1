from demo.slack.stage import SlackStage


async def test_a_fix_that_a_split_drops_stays_or_the_thread_says_why_it_went(world):
    await world.open(SlackStage())
    await world.flag_incident()
    for words in ("fix restart payment", "split INC-1 frontend", "merge INC-2 into INC-1"):
        await world.chat.command("risk-1", words, "incidents")
        await world.settle()

    assert [fix.playbook for fix in (await world.state()).proposals_in("proposed")] == ["set-flag"]
    said = [event.text for event in await world.events("superseded") if event.in_thread]
    assert said.count("Withdrawn: restart payment, because the incident was split.") == 1
