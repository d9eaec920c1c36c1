"""The `tenants` section: the allow-list of a bot that serves several organisations."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from graph.records.base import Record

SHARED = ("FIRSTCAUSE_DATA", "FIRSTCAUSE_GRAPH_URL", "FIRSTCAUSE_LISTEN")
_CHAT_TOKENS = ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "DISCORD_TOKEN")
_OWN = ("FIRSTCAUSE_", *_CHAT_TOKENS)


class TenantEntry(Record):
    config: Path | None = None
    """Its own settings file."""
    prefix: str = Field(pattern=r"^[A-Z][A-Z0-9_]*_$")
    """With `ACME_`, its `SLACK_BOT_TOKEN` is the variable `ACME_SLACK_BOT_TOKEN`."""
    workspace: str | None = Field(default=None, pattern=r"^T[A-Z0-9]+$")
    """The id of its Slack workspace. With it, the tenant can use the common `SLACK_APP_TOKEN`."""
    guild: str | None = Field(default=None, pattern=r"^[1-9][0-9]{14,18}$")
    """The id of its Discord server. With it, the tenant can use the common `DISCORD_TOKEN`."""


def environ_of(
    name: str, tenants: Mapping[str, TenantEntry], environ: Mapping[str, str]
) -> dict[str, str]:
    """A tenant sees its own variables, the common ones, and never another tenant's."""
    prefixes = tuple(entry.prefix for entry in tenants.values())
    common = {
        key: value for key, value in environ.items() if not key.startswith((*_OWN, *prefixes))
    }
    entry = tenants[name]
    for token, home in (("SLACK_APP_TOKEN", entry.workspace), ("DISCORD_TOKEN", entry.guild)):
        if home and token in environ:
            common[token] = environ[token]
    prefix = entry.prefix
    own = {
        key.removeprefix(prefix): value for key, value in environ.items() if key.startswith(prefix)
    }
    if entry.guild:
        own["FIRSTCAUSE_DISCORD__GUILD"] = entry.guild
    return common | {key: value for key, value in own.items() if key not in SHARED}
