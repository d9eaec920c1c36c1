"""The link that adds the bot to a Discord server, and the permissions that it asks for."""

from collections.abc import Sequence

import discord

from bot.doors.discord.markup import snowflake
from graph.records.base import BadInput
from graph.records.text import listed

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


def invite_link(client_id: str) -> str:
    """Raises BadInput, which does not repeat the value: it may be a token pasted by mistake."""
    if not (application := snowflake(client_id.strip())):
        raise BadInput(
            "--discord: give the Application ID, a long number on the General Information page "
            "of your application in Discord's developer portal."
        )
    permissions = discord.Permissions(**dict.fromkeys(PERMISSIONS, True))
    return discord.utils.oauth_url(application, permissions=permissions)


def named(permissions: Sequence[str]) -> str:
    return listed([PERMISSIONS[permission] for permission in permissions])
