"""The shop, its chat and the bot, wired together as anyone's own would be."""

import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.app.server import App, run_app
from bot.catalogue.imports import import_paths
from bot.settings import Settings
from demo.shop.catalogue import DOCUMENTS, TEAMS
from demo.shop.services import SCORING
from demo.shop.shop import Shop
from demo.stage import Stage


@dataclass(frozen=True)
class Company:
    shop: Shop
    stages: Sequence[Stage]
    app: App


def demo_settings(shop: Shop, folder: Path, overrides: Mapping[str, object] = {}) -> Settings:
    """Return a real set-up's settings, but with seconds where production takes minutes."""
    executor = {"type": "http", "url": shop.control_url, "secret_env": "SHOP_SECRET"}
    return Settings.model_validate(
        {
            "data": folder / "store",
            "listen": "127.0.0.1:0",
            "health": {"interval": "500ms", "watch": False},
            "incidents": {"channels_per_10_minutes": 100},
            "actions": {
                "enabled": True,
                "executors": {"shop": executor},
                "freezers": ["platform-1"],
                "settle": "1500ms",
                "verify_within": "8s",
            },
            **overrides,
        }
    )


def shop_checks(shop: Shop) -> dict[str, object]:
    """Return the checks that two teams have written for the requirement on totals."""
    return {
        name: {
            "service": service,
            "requirement": "order-totals.md",
            "http": {"url": f"{shop.urls[service]}/total/3/999", "fields": {"total": "29.97"}},
        }
        for name, service in (("order-total", "checkout"), ("cleared-amount", "fraud-check"))
    }


async def staff(shop: Shop, stages: Sequence[Stage], folder: Path) -> Path:
    """Put the shop's people and channels on each platform, and write the catalogue file."""
    catalogue = shop.write_catalogue(folder)
    text = catalogue.read_text()
    for stage in stages:
        for team in TEAMS:
            await stage.add_channel(f"team-{team}")
        for person in shop.people:
            wanted = getattr(person, stage.platform)
            text = text.replace(
                wanted, await stage.add_person(person.id, person.name, wanted, person.email)
            )
    catalogue.write_text(text)
    return catalogue


@asynccontextmanager
async def company(
    stages: Sequence[Stage], folder: Path, *, monitor: bool = True
) -> AsyncIterator[Company]:
    """Run the shop and the bot, with none of the user's own settings, tokens or store."""
    async with Shop(monitor=monitor, log_folder=folder / "logs") as shop:
        catalogue = await staff(shop, stages, folder)
        # Cards link to the console, so its port must be known before the bot starts.
        with socket.create_server(("127.0.0.1", 0)) as free:
            listen = f"127.0.0.1:{free.getsockname()[1]}"
        settings = demo_settings(
            shop,
            folder,
            {
                "checks": shop_checks(shop),
                "logs": {"files": {SCORING: str(folder / "logs" / "{service}.log")}},
                "listen": listen,
                "public_url": f"http://{listen}",
            },
        )
        adapters = [stage.adapter(settings) for stage in stages]
        async with run_app(settings, {"SHOP_SECRET": shop.secret}, adapters) as app:
            await import_paths(app.bot.store, [catalogue, DOCUMENTS], app.bot.clock())
            for stage in stages:
                await stage.ready()
            # Starting the bot can hold up the shop, which shares its process. That is no incident.
            await shop.reset()
            shop.hooks_url = app.url
            try:
                yield Company(shop, stages, app)
            finally:
                shop.hooks_url = None
