"""Drawing an incident's evidence picture in a task of its own, so that the text never waits."""

import asyncio
from datetime import datetime

from bot.cards.card import Picture
from bot.cards.incident import Scene
from bot.cards.picture.evidence import draw, picture_key
from bot.context import Bot
from graph.queries import incidents, tasks
from graph.records.work import Task

KEPT = 50


def drawn(bot: Bot, scene: Scene) -> Picture | None:
    """The picture, if it has been drawn and is still true."""
    picture = bot.pictures.get(scene.dossier.id)
    current = picture and picture.key == picture_key(scene.dossier, scene.catalogue)
    return picture if current else None


async def want_picture(bot: Bot, scene: Scene) -> None:
    dossier = scene.dossier
    wanted = bot.settings.incidents.pictures and not dossier.incident.merged_into
    if wanted and picture_key(dossier, scene.catalogue) and not drawn(bot, scene):
        await tasks.enqueue(bot.store, Task(kind="draw", subject=dossier.id))


async def draw_picture(bot: Bot, incident: str) -> datetime | None:
    dossier = await incidents.dossier(bot.store, incident)
    if dossier and (picture := await asyncio.to_thread(draw, dossier, await bot.catalogue())):
        bot.pictures.pop(incident, None)
        bot.pictures[incident] = picture
        for oldest in list(bot.pictures)[:-KEPT]:
            del bot.pictures[oldest]
        await tasks.enqueue(bot.store, Task(kind="show", subject=incident))
    return None
