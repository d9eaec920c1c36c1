from demo.company import company
from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage
from demo.stage import card_of, until


async def test_one_bot_serves_both_stages_at_once(tmp_path):
    async with (
        DiscordStage() as discord,
        SlackStage() as slack,
        company([discord, slack], tmp_path, monitor=False),
    ):
        form = await discord.command("risk-1", "open")
        opened = await discord.submit("risk-1", form, {"title": "Trying it out", "where": "A new"})
        assert "Opened INC-1" in opened.text
        await until(lambda: card_of(discord, "INC-1") and card_of(slack, "INC-1"), "both cards")
        await discord.command("risk-1", "ack")
        await until(lambda: "Risk One is on it" in card_of(slack, "INC-1").text, "Slack's edit")
        await slack.command("risk-1", "severity 1")
        await until(lambda: "SEV1" in card_of(discord, "INC-1").text, "Discord's edit")
        assert "Did you mean status" in (await discord.command("risk-1", "stauts")).text

        card = card_of(discord, "INC-1")
        await discord.say("risk-3", "hello", discord.guild.channels[card.channel])
        assert any(p.channel == "@risk-3" and "INC-1" in p.text for p in discord.posts())
        await discord.delete(card)
        await until(lambda: card_of(discord, "INC-1"), "the card to be posted again")
