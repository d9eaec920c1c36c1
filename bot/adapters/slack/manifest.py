"""The app manifest to paste into Slack, with only the scopes and events that the bot uses."""

import re

import yaml

from graph.records.base import BadInput

SCOPES = (
    "app_mentions:read",
    "channels:history",
    "channels:join",
    "channels:manage",
    "channels:read",
    "chat:write",
    "commands",
    "files:write",
    "groups:history",
    "groups:read",
    "groups:write",
    "im:history",
    "im:write",
    "users:read",
    "users:read.email",
)
MESSAGE_SCOPES = ("channels:history", "groups:history")
"""Without these, Slack sends no channel's messages. The rest of the bot works."""
EVENTS = (
    "app_mention",
    "member_joined_channel",
    "message.channels",
    "message.groups",
    "message.im",
)


def manifest(command: str) -> str:
    """Return the manifest as YAML. Raises BadInput if Slack would not take `command`."""
    name = command.removeprefix("/")
    if not re.fullmatch(r"[a-z0-9_-]{1,31}", name):
        raise BadInput(
            f"command: {command[:40]!r} cannot be a Slack command. "
            "Use up to 31 lowercase letters, digits, - and _."
        )
    document = {
        "display_information": {
            "name": "Firstcause",
            "description": "Follows the dependency graph from the alerts to the cause.",
        },
        "features": {
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
            "bot_user": {"display_name": "Firstcause", "always_online": False},
            "slash_commands": [
                {
                    "command": f"/{name}",
                    "description": "Open, follow and resolve incidents",
                    "usage_hint": "open | status | why | resolve | help",
                    "should_escape": True,
                }
            ],
        },
        "oauth_config": {"scopes": {"bot": list(SCOPES)}},
        "settings": {
            "event_subscriptions": {"bot_events": list(EVENTS)},
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
            "token_rotation_enabled": False,
        },
    }
    return yaml.safe_dump(document, sort_keys=False)
