"""Finds the rota that a catalogue names, and reads its shifts and their people."""

import asyncio
import base64
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from graph.records.base import BadInput, digest
from graph.records.catalogue import Catalogue
from graph.records.people import RotaLink, Shift, Team, TimeSpan
from graph.text import redact, shorten
from integrations.credentials import secret_from
from integrations.http import NoReply, send_request
from integrations.pagerduty import PagerDuty
from integrations.parsing import MAX_FILE_BYTES, parse_yaml_documents, read_text
from integrations.rotas.duties import Assignee, Directory, Duty, Match, RotaUnreadable, uppermost

_ADDRESS = re.compile(r"""(?i)(?:https?|webcals?)://[^\s"']+""")
MOST_WARNINGS = 10
LATE = "it did not answer in time"


def link_to(
    team: str,
    level: int,
    *,
    ical: str | None,
    variable: str | None,
    policy: str | None,
    timezone: str | None,
    catalogue: Path,
    within: Path | None,
    source: str,
) -> RotaLink:
    """Build a team's link to a rota, reading and checking a calendar file now. Raises BadInput."""
    written = (ical or "").strip()
    if policy:
        fields = {"kind": "pagerduty", "place": policy}
    elif variable:
        fields = {"kind": "variable", "place": variable}
    elif re.search(r"://|\?.*=", written):
        if not written.lower().startswith(("http://", "https://", "webcal://", "webcals://")):
            raise BadInput("ical: an address starts with https://, http:// or webcal://")
        fields = {"kind": "url", "place": str(catalogue), "address": digest(written)}
    else:
        path = catalogue.parent / Path(written).expanduser()
        if within and not path.resolve().is_relative_to(within.resolve()):
            raise BadInput("ical: the file is outside the repository")
        # A fetched repository's folder does not last, so only the imported copy is read.
        place = "" if within else str(path)
        fields = {"kind": "file", "place": place, "imported": _packed(path, timezone)}
    key = digest(team, level, fields, timezone, source)
    return RotaLink.model_validate(
        {**fields, "key": key, "level": level, "timezone": timezone, "source": source}
    )


def calendar_file(path: Path) -> str:
    from integrations.rotas.calendars import essentials  # Most commands never need its parser.

    try:
        if not path.is_file():
            raise BadInput(f"{path}: no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: larger than the limit of 50 MB; export a shorter period")
        return essentials(path.read_bytes(), str(path))
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None


def imported_copy(link: RotaLink) -> str:
    return zlib.decompress(base64.b64decode(link.imported)).decode()


def address_of(link: RotaLink) -> str:
    """Look up a calendar's address in the catalogue file. Raises BadInput.

    The address is a password, so only its digest is stored.
    """
    advice = "Import it again, or name the address with ical_env"
    try:
        for address in _addresses(read_text(Path(link.place)), link.place):
            if digest(address) == link.address:
                return address
    except BadInput:
        raise BadInput(f"its address is in {link.place}, which cannot be read. {advice}") from None
    raise BadInput(f"its address is no longer in {link.place}. {advice}")


def _addresses(text: str, where: str) -> Iterator[str]:
    # Parsing a large catalogue takes seconds, so it is left for addresses with escapes in them.
    for found in _ADDRESS.findall(text):
        yield from (found, found.rstrip(",]}"))
    values = list(parse_yaml_documents(text, where))
    while values:
        value = values.pop()
        if isinstance(value, str):
            yield value.strip()
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value


def _packed(path: Path, timezone: str | None) -> str:
    from integrations.rotas.calendars import Calendar

    text, start = calendar_file(path), datetime(2000, 1, 1, tzinfo=UTC)
    # Expanding one day tries the calendar's rules, so that a broken one fails at import.
    Calendar(text, str(path), timezone).between(start, start + timedelta(days=1))
    return base64.b64encode(zlib.compress(text.encode())).decode()


@dataclass
class _FetchQueue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    began: float = float("-inf")


class RotaReader:
    def __init__(
        self, http: httpx.AsyncClient, environ: Mapping[str, str], pagerduty: PagerDuty
    ) -> None:
        self.pagerduty = pagerduty
        self._http, self._environ = http, environ
        self._queues: defaultdict[str, _FetchQueue] = defaultdict(_FetchQueue)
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
        """Return a rota's shifts, by the monotonic deadline `by`. Raises RotaUnreadable."""
        try:
            async with asyncio.timeout(by - time.monotonic()):
                if link.kind == "pagerduty":
                    return await self.pagerduty.on_call(link.place, start, end, by)
                data = b"" if link.kind == "file" else await self._download(link)
                return await asyncio.to_thread(self._expand, link, data, start, end)
        except TimeoutError:
            raise RotaUnreadable(LATE) from None
        except BadInput as error:
            raise RotaUnreadable(str(error).removesuffix(".")) from None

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
        """Fetch a calendar. No error quotes the address, or the reply, which may repeat it."""
        if link.kind == "url":
            address = await asyncio.to_thread(address_of, link)
        else:
            address = secret_from(self._environ, link.place, "ical_env", in_header=False)
        address = re.sub(r"(?i)^webcals?:", "https:", address)
        try:
            # Calendar hosts do redirect, and this request carries no credentials to lose.
            reply = await send_request(
                self._http, "GET", address, seconds=None, follow_redirects=True
            )
        except NoReply as error:
            raise RotaUnreadable(f"the calendar's server {error}") from None
        if not reply.is_success:
            advice = ": check its address" if reply.status < 429 else ""
            raise RotaUnreadable(f"the calendar's server answered {reply.status}{advice}")
        return reply.body


def assign(
    team: str, link: RotaLink, duties: Sequence[Duty], catalogue: Catalogue
) -> tuple[list[Shift], list[TimeSpan], list[str]]:
    """Return the shifts, the times of those that found nobody, and warnings about them."""
    directory = _directory(catalogue)
    found = {who: directory.find(who, team) for who in dict.fromkeys(one.who for one in duties)}
    # A shift of someone unknown still replaces those below it. What is no shift does not.
    duties = list(uppermost([duty for duty in duties if not found[duty.who].ignored]))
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
    """Warn of the shifts in these teams' calendar files that find nobody, at any time."""
    files = [(team.name, link) for team in teams for link in team.rotas if link.kind == "file"]
    if not files:
        return
    from integrations.rotas.calendars import Calendar

    directory = _directory(catalogue)
    for team, link in files:
        everyone = Calendar(imported_copy(link), link.place, link.timezone).everyone
        if not everyone:
            yield f"{about(team, link)}: the calendar has no events"
        yield from _warnings(team, link, {who: directory.find(who, team) for who in everyone})


def _directory(catalogue: Catalogue) -> Directory:
    return Directory(catalogue.people.values(), [*catalogue.teams, *catalogue.services])


def about(team: str, link: RotaLink) -> str:
    return f"level {link.level} of team {team}"


def _warnings(team: str, link: RotaLink, found: Mapping[Assignee, Match]) -> list[str]:
    lines = sorted(
        {
            redact(f'the shift "{shorten(" ".join(who.summary.split()), 80)}": {shorten(why, 200)}')
            for who, match in found.items()
            for why in (*match.unclear, *match.ignored)
        }
    )
    if len(lines) > MOST_WARNINGS:
        lines[MOST_WARNINGS:] = [f"{len(lines) - MOST_WARNINGS:,} more shifts find nobody"]
    return [f"{about(team, link)}: {line}" for line in lines]
