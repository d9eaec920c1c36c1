"""Calls to Discord: the tenant's server, the permissions needed there, and how calls fail."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import discord

from bot.adapters.discord.markup import snowflake
from bot.cards.card import Card, section
from bot.chat.platform import ChatDown, ChatRefused, MessageGone
from bot.chat.shared_apps import tag_buttons
from graph.records.base import BadInput
from graph.text import format_list, redact, shorten

# By discord.py's name, and as Discord's own settings show them.
PERMISSIONS = {
    "view_channel": "View Channel",
    "send_messages": "Send Messages",
    "send_messages_in_threads": "Send Messages in Threads",
    "create_public_threads": "Create Public Threads",
    "read_message_history": "Read Message History",
    "attach_files": "Attach Files",
    "manage_channels": "Manage Channels",
}


BAD_TOKEN = "DISCORD_TOKEN is wrong. Reset it on the application's Bot page, and start again."
GRANT_INTENT = "Turn on Message Content Intent on the application's Bot page, and start again."
UNKNOWN_CHANNEL = 10003
UNKNOWN_MESSAGE = 10008

_INVITE = "Open the link that `firstcause manifest --discord CLIENT_ID` prints."
_DEADLINE_SECONDS = 20
_ADVICE = {
    UNKNOWN_CHANNEL: "The Discord channel no longer exists.",
    10013: "Discord knows no such user. Check their `discord:` id in the catalogue.",
    30013: "The Discord server has too many channels. Delete some old ones.",
    50007: "They take no direct messages from this Discord server's members. They can allow "
    "that in the server's Privacy Settings.",
    50083: "The Discord thread is archived. Reopen it.",
    160005: "The Discord thread is locked. Unlock it.",
    200000: "Discord's AutoMod blocked the message. Exempt the bot's role from the rule.",
}


def invite_link(client_id: str) -> str:
    """Return the link that adds the bot to a server.

    Raises BadInput, which does not repeat the value: it may be a token pasted by mistake.
    """
    if not (application := snowflake(client_id.strip())):
        raise BadInput(
            "--discord: give the Application ID, a long number on the General Information page "
            "of your application in Discord's developer portal."
        )
    permissions = discord.Permissions(**dict.fromkeys(PERMISSIONS, True))
    return discord.utils.oauth_url(application, permissions=permissions)


def is_bad_token(error: BaseException | None) -> bool:
    return isinstance(error, discord.LoginFailure) or getattr(error, "code", 0) == 4004


def permission_names(permissions: Sequence[str]) -> str:
    return format_list([PERMISSIONS[permission] for permission in permissions])


class DiscordRefusal(ChatRefused):
    def __init__(self, advice: str, error: discord.HTTPException) -> None:
        super().__init__(advice)
        self.status, self.code = error.status, error.code


class DiscordApi:
    def __init__(self, guild: str | None, role: str | None = None, *, listed: bool = False) -> None:
        self.current: discord.Client | None = None
        self._guild = (guild or "").strip()
        self._role = (role or "").strip().removeprefix("@")
        self.listed = self._guild if listed else ""
        """The server's id, if the allow-list names it. Then the bot may serve others too."""
        self.reword: Callable[[Card], Card] = lambda card: card

    def shown(self, card: Card, *, direct: bool = False) -> Card:
        """Adapt a card for Discord. A direct one names its server, as several may share it."""
        if direct and self.listed and self.current:
            home = self.current.get_guild(int(self.listed))
            origin = section(f"From {home.name if home else self.listed}", small=True)
            card = replace(card, blocks=(*card.blocks, origin))
        return tag_buttons(self.reword(card), self.listed)

    @property
    def client(self) -> discord.Client:
        if not self.current or not self.current.is_ready():
            raise ChatDown("the bot is not connected to Discord")
        return self.current

    @property
    def home(self) -> discord.Guild:
        """Return the tenant's server. Raises ChatDown while there is none, so messages wait."""
        guilds = self.client.guilds
        if not guilds:
            raise ChatDown(f"The bot is in no Discord server. {_INVITE}")
        if not self._guild and len(guilds) == 1:
            # Settled once, so whoever adds the bot to another server later gains nothing.
            self._guild = str(guilds[0].id)
        if guild := self.client.get_guild(snowflake(self._guild) or 0):
            if guild.unavailable:
                raise ChatDown("The Discord server is unavailable.")
            return guild
        if self.listed:  # The other servers' names are not this tenant's to see.
            raise ChatDown(f"The bot is not in the Discord server {self.listed}. {_INVITE}")
        known = format_list([f"{guild.id} ({guild.name})" for guild in guilds], last="or")
        fault = (
            f"not in the Discord server {self._guild}"
            if self._guild
            else "in several Discord servers"
        )
        raise ChatDown(f"The bot is {fault}. Set `discord.guild` to the id of yours: {known}.")

    def required_role(self) -> discord.Role | None:
        """Return the responders' role. Raises ChatRefused, barring all, if it is not one role."""
        if not self._role:
            return None
        found = [
            role
            for role in self.home.roles
            if self._role.casefold() in (str(role.id), role.name.removeprefix("@").casefold())
        ]
        if len(found) != 1:
            raise ChatRefused(
                f"The Discord server has {'several roles' if found else 'no role'} called "
                f"{self._role}. Set `discord.role` to the id of the role that responders hold."
            )
        return found[0]

    @asynccontextmanager
    async def calling(
        self, *needs: str, where: object = None, seconds: float = _DEADLINE_SECONDS
    ) -> AsyncIterator[None]:
        """Turn failures into chat errors. `needs` are the permissions used in the channel."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except discord.RateLimited as error:
            raise ChatDown("Discord asks the bot to slow down", error.retry_after) from None
        except discord.HTTPException as error:
            raise _translated(error, needs, where) from None
        except (OSError, aiohttp.ClientError) as error:
            # Only the kind: the text of an HTTP error can hold an address with a token in it.
            raise ChatDown(f"Discord did not answer ({type(error).__name__})") from None


def _translated(error: discord.HTTPException, needs: tuple[str, ...], where: object) -> Exception:
    if error.status == 429 or error.code == 30046:
        return ChatDown("Discord asks the bot to slow down", 10)
    if error.status >= 500:
        return ChatDown(f"Discord answered {error.status}")
    if error.status == 401:
        return ChatDown(BAD_TOKEN)
    if error.code == UNKNOWN_MESSAGE:
        return MessageGone("The Discord message was deleted.")
    if error.code in _ADVICE:
        return DiscordRefusal(_ADVICE[error.code], error)
    if error.status == 403 and needs:
        place = ""
        if isinstance(where, discord.Thread):
            where = where.parent
        if isinstance(where, discord.abc.GuildChannel):
            held, place = where.permissions_for(where.guild.me), f" in #{where.name}"
            missing = tuple(need for need in needs if not getattr(held, need))
            needs = (missing if held.view_channel else ("view_channel",)) or needs
        return DiscordRefusal(
            f"Grant the bot's Discord role {permission_names(needs)}{place}.", error
        )
    return DiscordRefusal(
        f"Discord refused ({error.code}): {shorten(redact(error.text), 200)}", error
    )
