"""Checking each chat platform: tokens, scopes, channels and accounts, and the test card."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Protocol
from uuid import uuid4

from bot.cards.card import Card, section
from bot.chat.platform import Chat, ChatDown, ChatLocation, ChatRefused
from bot.settings import Settings
from bot.setup.findings import DoctorFinding, fault, ok, warning
from graph.records.catalogue import Catalogue

_SLACK_TOKENS = ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN")
_UNREACHABLE = "Check the network and any proxy, then try again."


class PlatformChecks(Protocol):
    @property
    def chat(self) -> Chat: ...

    async def token(self) -> str: ...

    async def messages(self) -> str: ...

    async def channel(self, name: str) -> None: ...


async def check_chats(
    settings: Settings,
    environ: Mapping[str, str],
    catalogue: Catalogue,
    test_card: bool,
    workspace: str,
) -> AsyncIterator[DoctorFinding]:
    slack = [environ.get(name, "").strip() for name in _SLACK_TOKENS]
    discord = environ.get("DISCORD_TOKEN", "").strip()
    if not any(slack) and not discord:
        yield (fault if test_card else warning)(
            "chat",
            "No chat tokens are set, so no card can be posted.",
            "Set SLACK_BOT_TOKEN and SLACK_APP_TOKEN (docs/platforms.md), or DISCORD_TOKEN "
            "(docs/platforms.md).",
        )
    if any(slack) and not all(slack):
        missing = _SLACK_TOKENS[slack.index("")]
        yield fault("slack", f"{missing} is not set.", "Slack needs both: see docs/platforms.md.")
    elif all(slack):
        from bot.adapters.slack.checks import SlackChecks

        url = environ.get("SLACK_API_URL") or None
        app = SlackChecks(slack[0], slack[1], url, settings.slack.channel, workspace)
        yield await _tried("slack", app.app_token())
        async for finding in check_platform(app, app.scopes, settings, catalogue, test_card):
            yield finding
    if discord:
        from bot.adapters.discord.checks import discord_checks

        try:
            async with discord_checks(discord, settings) as bot:
                async for finding in check_platform(
                    bot, bot.permissions, settings, catalogue, test_card
                ):
                    yield finding
        except (ChatDown, ChatRefused) as error:
            yield _failure("discord", error)


async def check_platform(
    checks: PlatformChecks,
    rights: Callable[[], Awaitable[str]],
    settings: Settings,
    catalogue: Catalogue,
    test_card: bool,
) -> AsyncIterator[DoctorFinding]:
    chat = checks.chat
    token = await _tried(chat.platform, checks.token())
    yield token
    if token.status != "ok":
        return
    yield await _tried(chat.platform, rights())
    if settings.incidents.keep_messages:
        try:
            yield ok(chat.platform, await checks.messages())
        except (ChatDown, ChatRefused) as error:
            yield warning(chat.platform, str(error), "Everything else works without it.")
    for name in _channels(chat, settings, catalogue):
        yield await _tried(chat.platform, _channel(checks, name))
    if test_card:
        yield await _tried(chat.platform, _post(chat, settings))


def _channels(chat: Chat, settings: Settings, catalogue: Catalogue) -> Sequence[str]:
    names = [chat.main_channel, settings.digest.channel]
    names += [team.channel_on(chat.platform) for team in catalogue.teams.values()]
    # In shadow mode the bot keeps to the main channel, so checking must not join the others.
    wanted = names[:1] if settings.shadow else names
    return list(dict.fromkeys(name.removeprefix("#") for name in wanted if name))


async def _channel(checks: PlatformChecks, name: str) -> str:
    await checks.channel(name)
    return f"The bot can use #{name}."


async def _post(chat: Chat, settings: Settings) -> str:
    words = section(
        "Nothing is wrong. Someone ran firstcause doctor to see that cards arrive here.",
        f"While the bot runs, try: /{settings.command} help",
    )
    place = ChatLocation(await chat.find_channel(chat.main_channel))
    await chat.post(place, Card((words,), "Test card from Firstcause", "good"), uuid4().hex)
    return f"Posted a test card in #{chat.main_channel.removeprefix('#')}."


async def _tried(platform: str, check: Awaitable[str]) -> DoctorFinding:
    try:
        return ok(platform, await check)
    except (ChatDown, ChatRefused) as error:
        return _failure(platform, error)


def _failure(platform: str, error: ChatDown | ChatRefused) -> DoctorFinding:
    return fault(platform, str(error), _UNREACHABLE if isinstance(error, ChatDown) else "")
