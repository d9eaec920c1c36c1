"""Which chat doors to open."""

from collections.abc import Mapping
from typing import Protocol

from bot.cards.chat import Chat
from bot.commands.conversation import Desk
from bot.settings import Settings
from graph.records.base import BadInput


class Door(Protocol):
    @property
    def chat(self) -> Chat: ...

    async def run(self, desk: Desk) -> None: ...


def chat_doors(settings: Settings, environ: Mapping[str, str], pace: float = 1.0) -> list[Door]:
    """A door for each platform that has its tokens. An SDK that is not needed is not loaded."""
    doors: list[Door] = []
    slack = {name: environ.get(name, "").strip() for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN")}
    if any(slack.values()):
        if missing := [name for name, token in slack.items() if not token]:
            raise BadInput(f"{missing[0]} is not set. Slack needs both tokens: see docs/slack.md.")
        from bot.doors.slack.door import SlackDoor

        doors.append(
            SlackDoor(
                bot_token=slack["SLACK_BOT_TOKEN"],
                app_token=slack["SLACK_APP_TOKEN"],
                api_url=environ.get("SLACK_API_URL") or None,
                command=settings.command,
                main_channel=settings.slack.channel,
                pace=pace if settings.slack.paced else 0,
            )
        )
    if token := environ.get("DISCORD_TOKEN", "").strip():
        from bot.doors.discord.door import DiscordDoor

        doors.append(
            DiscordDoor(
                token=token,
                guild=settings.discord.guild,
                role=settings.discord.role,
                command=settings.command,
                main_channel=settings.discord.channel,
                pace=pace,
            )
        )
    return doors
