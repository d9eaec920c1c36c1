"""Asking a rota, of any kind, for its shifts, and finding their people."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import httpx

from graph.records.base import BadInput, digest
from graph.records.catalogue import Catalogue
from graph.records.people import RotaLink, Shift, Team
from graph.records.rotas import Span
from graph.records.text import redact, shorten
from integrations.credentials import secret_from
from integrations.exchanges import NoReply, exchange
from integrations.pagerduty import PagerDuty
from integrations.rotas.duties import Duty, Unread, Who
from integrations.rotas.links import address_of, calendar_file, imported_copy
from integrations.rotas.matching import Directory, Match

MOST_WARNINGS = 10
LATE = "it did not answer in time"


@dataclass
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    began: float = float("-inf")


class RotaReader:
    def __init__(
        self, http: httpx.AsyncClient, environ: Mapping[str, str], pagerduty: PagerDuty
    ) -> None:
        self.pagerduty = pagerduty
        self._http, self._environ = http, environ
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._expanded: dict[str, tuple[str, list[Duty]]] = {}

    async def together(self, key: str, by: float, work: Callable[[], Awaitable[object]]) -> bool:
        """Do the work, or wait for a run of it that began after this call. False if too late.

        So any number of clicks at once cost two fetches, and none is older than its click.
        """
        queue, asked = self._queues[key], time.monotonic()
        try:
            await asyncio.wait_for(queue.lock.acquire(), by - asked)
        except TimeoutError:
            return False
        try:
            if queue.began < asked:
                queue.began = time.monotonic()
                await work()
        finally:
            queue.lock.release()
        return True

    async def duties(self, link: RotaLink, start: datetime, end: datetime, by: float) -> list[Duty]:
        """`by` is a deadline on the monotonic clock. Raises Unread."""
        try:
            async with asyncio.timeout(by - time.monotonic()):
                if link.kind == "pagerduty":
                    return await self.pagerduty.on_call(link.place, start, end, by)
                data = b"" if link.kind == "file" else await self._download(link)
                return await asyncio.to_thread(self._expand, link, data, start, end)
        except TimeoutError:
            raise Unread(LATE) from None
        except BadInput as error:
            raise Unread(str(error).removesuffix(".")) from None

    def _expand(self, link: RotaLink, data: bytes, start: datetime, end: datetime) -> list[Duty]:
        from integrations.rotas.calendars import Calendar, essentials

        where = link.place if link.kind == "file" else "the calendar"
        if link.kind != "file":
            text = essentials(data, where)
        elif link.place and Path(link.place).exists(follow_symlinks=False):
            text = calendar_file(Path(link.place))
        else:  # It was imported on another machine.
            text = imported_copy(link)
        mark, held = digest(text, start, end), self._expanded.get(link.key)
        if not held or held[0] != mark:
            held = mark, Calendar(text, where, link.timezone).between(start, end)
            self._expanded[link.key] = held
        return held[1]

    async def _download(self, link: RotaLink) -> bytes:
        """No message here quotes the address or the reply, which may repeat it."""
        if link.kind == "url":
            address = await asyncio.to_thread(address_of, link)
        else:
            address = secret_from(self._environ, link.place, "ical_env", in_header=False)
        address = re.sub(r"(?i)^webcals?:", "https:", address)
        try:
            # Calendar hosts do redirect, and this request carries no credentials to lose.
            reply = await exchange(self._http, "GET", address, seconds=None, follow_redirects=True)
        except NoReply as error:
            raise Unread(f"the calendar's server {error}") from None
        if not reply.is_success:
            advice = ": check its address" if reply.status < 429 else ""
            raise Unread(f"the calendar's server answered {reply.status}{advice}")
        return reply.body


def assign(
    team: str, link: RotaLink, duties: Sequence[Duty], catalogue: Catalogue
) -> tuple[list[Shift], list[Span], list[str]]:
    """The shifts, the times of those that found nobody, and warnings about them."""
    directory = Directory(catalogue.people.values())
    found = {who: directory.find(who, team) for who in dict.fromkeys(one.who for one in duties)}
    shifts = [
        Shift(
            person=person,
            team=team,
            level=link.level + duty.span.step,
            start=duty.span.start,
            end=duty.span.end,
            source=link.source,
            rota=link.key,
        )
        for duty in duties
        for person in sorted(found[duty.who].people)
    ]
    strangers = [duty.span for duty in duties if found[duty.who].unclear]
    return list(dict.fromkeys(shifts)), strangers, _warnings(team, link, found)


def file_warnings(teams: Iterable[Team], catalogue: Catalogue) -> Iterator[str]:
    """For an import: the shifts in these teams' calendar files that find nobody, at any time."""
    files = [(team.name, link) for team in teams for link in team.rotas if link.kind == "file"]
    if not files:
        return
    from integrations.rotas.calendars import Calendar

    directory = Directory(catalogue.people.values())
    for team, link in files:
        everyone = Calendar(imported_copy(link), link.place, link.timezone).everyone
        if not everyone:
            yield f"{about(team, link)}: the calendar has no events"
        yield from _warnings(team, link, {who: directory.find(who, team) for who in everyone})


def about(team: str, link: RotaLink) -> str:
    return f"level {link.level} of team {team}"


def _warnings(team: str, link: RotaLink, found: Mapping[Who, Match]) -> list[str]:
    lines = sorted(
        {
            redact(f'the shift "{shorten(" ".join(who.summary.split()), 80)}": {shorten(why, 200)}')
            for who, match in found.items()
            for why in match.unclear
        }
    )
    if len(lines) > MOST_WARNINGS:
        lines[MOST_WARNINGS:] = [f"{len(lines) - MOST_WARNINGS:,} more shifts find nobody"]
    return [f"{about(team, link)}: {line}" for line in lines]
