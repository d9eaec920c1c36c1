"""The routes that the console reads. None of them writes."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query

from bot.context import Bot
from bot.digest.gathering import digest_up_to_now
from bot.sources.gaps import find_gaps
from bot.views.map import Listed, Map, find_services, service_map, with_health
from bot.views.paging import Page, page_of
from bot.views.secrecy import without_secrets
from bot.views.setup import Duty, SourceView, duties, sources
from bot.views.story import Story, story_of
from bot.work.quotas import VIEWS
from graph.queries import incidents
from graph.records.digest import Digest, Gap

Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Words = Annotated[str, Query(max_length=300)]


def view_routes(bot: Bot) -> APIRouter:
    async def count() -> None:
        bot.tally.take(VIEWS, "http")

    routes = APIRouter(prefix="/api", dependencies=[Depends(count)])

    @routes.get("/map")
    async def get_map(service: Words = "", team: Words = "") -> Map:
        """Every service of a small graph or of a team. Of a large graph, a neighbourhood."""
        return without_secrets(await service_map(bot, service, team), bot.environ)

    @routes.get("/services")
    async def list_services(
        q: Words = "", team: Words = "", limit: Limit = 100, offset: Offset = 0
    ) -> Page[Listed]:
        """Those whose name or alias holds `q`, by name."""
        return await find_services(bot, q, team, limit, offset)

    @routes.get("/teams")
    async def list_teams(limit: Limit = 100, offset: Offset = 0) -> Page[str]:
        return page_of(sorted((await bot.catalogue()).teams), limit, offset)

    @routes.get("/incidents/{incident}/story")
    async def get_story(incident: str) -> Story:
        """Its rankings, fixes and timeline. While it is open, its map has the health of now."""
        if not (dossier := await incidents.dossier(bot.store, incident.upper())):
            raise HTTPException(404, "There is no such incident.")
        story = await story_of(bot.store, await bot.catalogue(), dossier)
        if dossier.is_open:
            story = story.model_copy(update={"map": await with_health(bot, story.map)})
        return without_secrets(story, bot.environ)

    @routes.get("/digest")
    async def get_digest(days: Annotated[int, Query(ge=1, le=366)] = 7) -> Digest:
        """The last period's digest, with repeat causes and the times of eight such periods."""
        return without_secrets(await digest_up_to_now(bot, timedelta(days), None), bot.environ)

    @routes.get("/sources")
    async def list_sources(limit: Limit = 100, offset: Offset = 0) -> Page[SourceView]:
        """Failing ones first."""
        return without_secrets(page_of(await sources(bot), limit, offset), bot.environ)

    @routes.get("/on-call")
    async def list_duties(
        limit: Annotated[int, Query(ge=1, le=100)] = 25, offset: Offset = 0
    ) -> Page[Duty]:
        """Who is on call now, by team, with handovers."""
        return await duties(bot, limit, offset)

    @routes.get("/gaps")
    async def list_gaps(limit: Limit = 100, offset: Offset = 0) -> Page[Gap]:
        """What is missing from the graph, as `firstcause doctor` finds it."""
        return without_secrets(page_of(await find_gaps(bot), limit, offset), bot.environ)

    return routes
