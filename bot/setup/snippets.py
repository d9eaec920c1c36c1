"""What to paste into Slack, Discord and Alertmanager."""

import json

from bot.settings import Settings
from bot.setup.init import SENDING_TOKEN
from bot.setup.listener import own_url

_ANY_APPLICATION = "1" * 18


def setup_snippets(settings: Settings, discord: str | None) -> dict[str, str]:
    """Return what to paste into other tools. Raises BadInput for a wrong Discord id."""
    from bot.adapters.discord.api import invite_link
    from bot.adapters.slack.manifest import manifest

    link = invite_link(discord or _ANY_APPLICATION)
    return {
        "slack_manifest": manifest(settings.command),
        "discord_invite": link if discord else link.replace(_ANY_APPLICATION, "APPLICATION_ID"),
        "alertmanager": alertmanager_receiver(own_url(settings), _token_file(settings)),
    }


def alertmanager_receiver(url: str, token_file: str | None) -> str:
    """Return the route and receiver that send every alert to the bot at `url`."""
    snippet = f"""\
route:
  routes:
    - receiver: firstcause
      group_wait: 5s
      continue: true
receivers:
  - name: firstcause
    webhook_configs:
      - url: {url}/hooks/alerts
        send_resolved: true
"""
    if not token_file:
        return snippet
    return f"""{snippet}\
        http_config:
          authorization:
            # It holds the token that sends. Put it where Alertmanager can read it.
            credentials_file: {json.dumps(token_file, ensure_ascii=False)}
"""


def _token_file(settings: Settings) -> str | None:
    made = (settings.own_data / SENDING_TOKEN).resolve()
    given = settings.webhooks.token or settings.api_token
    if made.exists() and (not given or given.get_secret_value() == made.read_text()):
        return str(made)
    return "/etc/alertmanager/firstcause-token" if given else None
