"""An incident as the HTTP API lists it."""

import asyncio

from bot.context import Bot
from bot.incidents.listing import IncidentView
from bot.views.secrecy import without_secrets
from graph.queries import crowds
from graph.records.incidents import Dossier


async def in_full(bot: Bot, dossier: Dossier) -> IncidentView:
    """With every alert, also those that a storm's sample leaves out."""
    if not dossier.sampled:
        return without_secrets(IncidentView.of(dossier), bot.environ)
    whole = dossier.model_copy(update={"alerts": await crowds.brief(bot.store, dossier.id)})
    return await asyncio.to_thread(lambda: without_secrets(IncidentView.of(whole), bot.environ))
