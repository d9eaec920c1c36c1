"""Checks of the bot's own port, and of the tokens that guard it."""

import errno
from collections.abc import Iterator

import httpx

from bot.adapters.http.server import bind
from bot.settings import Settings
from bot.setup.findings import DoctorFinding, fault, ok, warning
from graph.records.base import BadInput
from graph.text import format_list

SHORTEST_SECRET = 16


async def check_listener(settings: Settings) -> DoctorFinding:
    try:
        bind(settings).close()
    except BadInput as error:
        if getattr(error.__cause__, "errno", None) != errno.EADDRINUSE:
            return fault("http", str(error))
        return await _ask_the_bot(settings)
    return ok("http", f"{settings.listen} is free for `firstcause serve`, which is not running.")


def check_webhooks(settings: Settings) -> Iterator[DoctorFinding]:
    """Check the tokens and secrets. Only a delivery shows whether a sender has the same one."""
    api, reads, hooks = (
        token.get_secret_value().strip() if token else ""
        for token in (settings.api_token, settings.read_token, settings.webhooks.token)
    )
    signed = settings.webhooks.secrets
    local = not (api or reads or hooks)
    ways = ["from this machine"] if local else ["with a token"] if api or hooks else []
    ways += [f"signed by {sender}" for sender in signed]
    if ways:
        yield ok("webhooks", f"Alerts and changes are taken {format_list(ways, 10, 'or')}.")
    else:
        text = "The only token is one that reads, so no alert can arrive."
        yield fault("webhooks", text, "Set FIRSTCAUSE_WEBHOOKS__TOKEN, and give it to the senders.")
    if signed and local:
        yield warning(
            "webhooks",
            "With no token, unsigned local posts are taken too, and a proxy's can look local.",
            "Set FIRSTCAUSE_API_TOKEN.",
        )
    if api and api in (hooks, *signed.values()):
        text = "A webhook secret is also the API token, so that sender can read everything."
        yield warning("webhooks", text, "Give it one of its own.")
    if reads and reads in (api, hooks, *signed.values()):
        text = "The reading token is also another token or secret, so it does more than read."
        yield warning("webhooks", text, "Give it one of its own.")
    named = {"api_token": api, "read_token": reads, "webhooks.token": hooks}
    named |= {f"webhooks.{sender}_secret": secret for sender, secret in signed.items()}
    if short := [name for name, secret in named.items() if 0 < len(secret) < SHORTEST_SECRET]:
        text = f"Short enough to guess: {format_list(short, 10)}."
        yield warning("webhooks", text, "Make one with: openssl rand -hex 32")


def own_url(settings: Settings) -> str:
    """Return the bot's address from this machine."""
    host, port = settings.address
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


async def _ask_the_bot(settings: Settings) -> DoctorFinding:
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=5) as http:
            parts = (await http.get(f"{own_url(settings)}/readyz")).json()
    except (httpx.HTTPError, ValueError):
        parts = None
    if not isinstance(parts, dict) or "store" not in parts:
        return fault(
            "http",
            f"Another program is using {settings.listen}.",
            "Stop it, or set `listen` to another host:port.",
        )
    if down := [name for name, state in parts.items() if state == "down" and name != "status"]:
        text = f"The bot is running, but is not connected to: {', '.join(down)}."
        return fault("http", text, "Its log says why.")
    return ok("http", f"The bot is running and ready on {settings.listen}.")
