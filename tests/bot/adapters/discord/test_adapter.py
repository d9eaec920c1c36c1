from datetime import UTC, datetime, timedelta

import discord
import pytest
from structlog.testing import capture_logs

from bot.adapters.discord import listeners
from bot.adapters.discord.adapter import DiscordAdapter
from bot.app.server import in_background
from bot.cards.card import Button, Buttons, Card, Code, Form, FormField, Picture, say, section
from bot.chat.interactions import STILL_WORKING
from bot.chat.platform import ChatDown, ChatLocation
from bot.chat.requests import CommandReply
from bot.settings import Settings, load_settings
from demo.stage import until

CARD = Card((section("Fix?"), Buttons((Button("Approve", "approve", "INC-1:P-1"),))))
CHOICES = (("", "Unknown"), ("1", "payment"))
FORM = Form(
    "Cause",
    "cause",
    "INC-1",
    (FormField("who", "Who?", choices=CHOICES), FormField("note", "Note")),
)


async def post(stage, chat):
    await chat.post(ChatLocation(await chat.find_channel("incidents")), CARD, "card")
    return stage.posts()[-1]


async def test_commands_reach_the_desk_as_text_and_are_answered_privately(stage, chat, desk):
    texts = [
        "whoami",
        "list all",
        "fix restart payment",
        f"handover {stage.at('ben')} 2h",
        "unmute a b",
    ]
    for text in texts:
        assert (await stage.command("ana", text)).text == "Done."
    assert [call[2] for call in desk.calls] == texts
    actor = desk.calls[0][1].actor
    assert (actor.name, actor.guest, actor.outsider) == ("Ana", False, False)
    assert stage.posts() == []
    intents = stage.env.bot.intents
    assert not (intents.members or intents.presences)


async def test_arguments_are_completed_by_the_desk(stage, chat):
    main = stage.guild.channels["incidents"]
    found = await stage.people["ana"].autocomplete(main, "incident oncall", "service", "pay")
    assert [choice["value"] for choice in found] == ["[service]=pay"]


async def test_buttons_and_forms_outlive_a_restart(stage, desk, serving):
    door = stage.adapter(Settings())
    desk.reply = CommandReply(say("Say why"), FORM)
    async with in_background(door.run(desk)):
        await stage.ready()
        card = await post(stage, door.chat)
        form = await stage.command("ana", "resolve")
    assert not door.chat.connected
    assert form.form == {"who": ["Unknown", "payment"], "note": []}
    desk.reply = CommandReply(say("Done."))
    async with serving():
        await stage.ready()
        assert (await stage.click("ana", card, "Approve")).text == "Done."
        assert (await stage.submit("ana", form, {"who": "pay"})).text == "Done."
    assert [call[2:] for call in desk.calls[1:]] == [
        ("approve", "INC-1:P-1", None),
        ("cause", "INC-1", {"who": "1", "note": ""}),
    ]


async def test_a_slow_answer_is_deferred_and_shows_its_card(stage, chat, desk):
    desk.delay, desk.reply = listeners.QUICK_SECONDS + 2, CommandReply(CARD, FORM)
    asked = await stage.command("ana", "resolve")
    assert (asked.form, asked.buttons) == (None, ("Approve",))


async def test_a_slow_click_is_told_what_silence_would_mean(stage, chat, desk, monkeypatch):
    card, seen = await post(stage, chat), []

    async def press(*_):
        messages = stage.env.backend.messages[card.handle.channel_id]
        seen.append(await until(lambda: STILL_WORKING in str(messages), "the warning"))
        return desk.reply

    monkeypatch.setattr(listeners, "QUICK_SECONDS", 0.01)
    monkeypatch.setattr(desk, "press", press)
    assert (await stage.click("ana", card, "Approve")).text == "Done." and seen


async def test_a_question_is_new_only_when_an_edit_changes_its_words(
    stage, chat, desk, monkeypatch
):
    ana, bot = stage.people["ana"], stage.env.bot.user.mention
    message = await ana.send(stage.guild.channels["incidents"], f"{bot} why paymnet?")
    for text in ("why payment?", "why  payment?"):
        await ana.edit(message, f"{bot} {text}")
    ids = [request.id for _, request, _ in desk.calls]
    assert [ids.index(id) for id in ids] == [0, 1, 1]
    monkeypatch.setattr(discord.utils, "utcnow", lambda: datetime.now(UTC) + timedelta(days=3))
    await ana.edit(message, f"{bot} why payment?")
    assert len(desk.calls) == 3


async def test_a_private_reply_has_its_picture_and_lasting_buttons(stage, chat, desk):
    desk.reply = CommandReply(Card((*CARD.blocks, Picture("k", b"png", "path"))))
    assert len((await stage.command("ana", "status")).handle.attachments) == 1
    desk.reply = CommandReply(CARD)
    shown = await stage.command("ana", "status")
    await stage.env.advance_time(3600)
    await stage.click("ana", shown, "Approve")
    assert desk.calls[-1][2] == "approve"


async def test_a_reply_that_discord_no_longer_takes_goes_by_direct_message(stage, chat):
    stage.env.inject_error("POST", "/interactions/*", status=404, code=10062)
    await stage.people["ana"].slash(stage.guild.channels["incidents"], "incident status")
    assert [(post.channel, post.text) for post in stage.posts()] == [("@ana", "Done.")]


async def test_a_mention_in_a_thread_names_the_parent_and_the_top_message(stage, chat, desk):
    card = await post(stage, chat)
    await stage.mention("ana", f"lead <@!{stage.people['ben'].id}>", card)
    [(kind, request, text)] = desk.calls
    assert (kind, text) == ("mention", f"lead {stage.at('ben')}")
    assert request.place == ChatLocation(await chat.find_channel("incidents"), card.id)


async def test_a_first_message_brings_one_private_catch_up(stage, chat, desk):
    desk.catch_up = CommandReply(say("So far"))
    for _ in range(2):
        await stage.say("ben", "what is going on", stage.guild.channels["incidents"])
    assert [(post.channel, post.text) for post in stage.posts()] == [("@ben", "So far")]


async def test_guests_and_outsiders_are_told_apart(stage, chat, desk):
    await stage.add_person("new", "New", "", guest=True)
    await stage.command("new", "status")
    await stage.people["ana"].user.send_dm("status")
    await stage.env.create_user("stranger").send_dm("status")
    other = stage.env.create_guild("Other")
    visitor = other.add_member(stage.people["ana"].user)
    await visitor.send(other.create_text_channel("x"), f"{stage.env.bot.user.mention} status")
    seen = [(call[1].actor.guest, call[1].actor.outsider) for call in desk.calls]
    assert seen == [(True, False), (False, False), (False, True), (False, True)]


async def test_a_click_in_a_direct_message_checks_membership_anew(stage, chat, desk):
    await chat.post(ChatLocation(await chat.direct_channel(str(stage.people["ana"].id))), CARD, "k")
    [card] = stage.posts()
    stage.env.inject_error("GET", "/guilds/*/members/*")
    assert "did nothing" in (await stage.click("ana", card, "Approve")).text
    await stage.click("ana", card, "Approve")
    stage.guild.remove_member(stage.people["ana"])
    await stage.click("ana", card, "Approve")
    assert [call[1].actor.outsider for call in desk.calls] == [False, True]


async def test_with_several_servers_one_must_be_named(stage, desk, serving):
    other = stage.env.create_guild("Other")
    door = stage.adapter(Settings())
    with capture_logs() as logs:
        async with in_background(door.run(desk)):
            await until(lambda: logs, "a complaint")
            assert "`discord.guild`" in logs[0]["fix"] and str(other.id) in logs[0]["fix"]
            assert not door.chat.connected
            with pytest.raises(ChatDown, match="several"):
                await door.chat.find_channel("incidents")
    async with serving(discord={"guild": str(stage.guild.id)}):
        await stage.ready()
        assert (await stage.command("ana", "status")).text == "Done."


async def test_it_keeps_trying_and_never_logs_the_token(stage, desk):
    failures = [discord.LoginFailure("s3cret"), OSError("s3cret")]

    async def gateway(client, token):
        if failures:
            raise failures.pop(0)
        await stage.simulation.gateway(client, token)

    stage.env.inject_error("PUT", "/applications/*")
    door = DiscordAdapter(
        token="s3cret",
        guild=None,
        command="incident",
        main_channel="incidents",
        pace=0,
        gateway=gateway,
    )
    with capture_logs() as logs:
        async with in_background(door.run(desk)):
            await until(lambda: door.chat.connected, "the connection")
    assert "DISCORD_TOKEN" in logs[0]["fix"]
    assert "s3cret" not in str(logs)


async def test_the_incident_option_goes_first_and_must_be_an_id(stage, chat, desk):
    main, ana = stage.guild.channels["incidents"], stage.people["ana"]
    await ana.slash(main, "incident note", text="looks like INC-2", incident="7")
    await ana.slash(main, "incident resolve", service="payment", incident="#7")
    await ana.slash(main, "incident fix", playbook="restart", target="payment", incident="inc7")
    wrong = await ana.slash(main, "incident resolve", incident="payment")
    assert "payment is no incident's id" in str(wrong.response.components)
    assert [call[2] for call in desk.calls] == [
        "note INC-7 looks like INC-2",
        "resolve INC-7 payment",
        "fix INC-7 restart payment",
    ]


async def test_help_names_what_is_under_more_and_nothing_urgent_is(stage, chat):
    said = (await stage.command("ana", "help")).text
    tucked = set(said.partition("under /incident more: ")[2].rstrip(".").split(", "))
    assert {"handover", "postmortem"} <= tucked
    assert not tucked & {"ack", "fix", "take", "freeze", "unfreeze", "mute", "resolve", "whoami"}


async def test_hints_name_the_command_where_discord_has_it(stage, chat, desk):
    hints = say("Try /incident digest all or /incident ack, see a/incident digest. ")
    desk.reply = CommandReply(Card((*hints.blocks, section((Code("/incident lesson INC-1"),)))))
    await chat.post(ChatLocation(await chat.find_channel("incidents")), desk.reply.card, "k")
    for shown in (stage.posts()[-1], await stage.command("ana", "status")):
        assert "/incident more digest all or /incident ack, see a/incident digest" in shown.text
        assert "/incident more lesson INC-1" in shown.text


@pytest.mark.parametrize("named", [lambda role: "@responders", lambda role: str(role.id)])
async def test_a_member_without_the_required_role_is_an_outsider(stage, desk, serving, named):
    role = stage.guild.create_role("Responders")
    stage.people["cy"] = stage.guild.add_member(stage.env.create_user("cy"), roles=[role])
    async with serving(discord={"role": named(role)}):
        await stage.ready()
        assert (await stage.command("cy", "status")).text == "Done."
        await stage.people["cy"].user.send_dm("status")
        assert "takes the role Responders" in (await stage.command("ana", "status")).text
        await stage.people["ana"].user.send_dm("status")
        await stage.mention("ana", "status")
    assert [call[1].actor.outsider for call in desk.calls] == [False, False, True, True, True]


async def test_a_required_role_that_does_not_exist_lets_nobody_in(stage, desk, serving):
    with capture_logs() as logs:
        async with serving(discord={"role": "typo"}):
            await stage.ready()
            assert "did nothing" in (await stage.command("ana", "resolve")).text
    assert desk.calls == [] and "no role called typo" in str(logs)


def test_ids_in_the_settings_need_no_quotes(tmp_path):
    path = tmp_path / "firstcause.yaml"
    path.write_text("discord: {guild: 110000000000000001, role: 110000000000000002}")
    found = load_settings(path, {}).discord
    assert (found.guild, found.role) == ("110000000000000001", "110000000000000002")
