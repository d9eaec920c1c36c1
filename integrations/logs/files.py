"""Logs from the files that the settings name. Only a bounded part of each is read."""

import asyncio
import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fnmatch import fnmatchcase
from pathlib import Path

import webencodings  # type: ignore[import-untyped]

from graph.records.catalogue import normalise_name
from graph.records.places import place_in
from graph.records.services import Service
from integrations.logs.interface import NEWEST, LogLine, LogQuery, LogsDown, Tail, within_limit
from integrations.logs.lines import only_trouble, read_events, read_lines, unwrapped
from integrations.logs.namesakes import foreign_labels, is_foreign, refuse_mixture

TAIL_BYTES = 512 * 1024
PROBE_BYTES = 16 * 1024
PROBE_LINES = 200
"""Allows for the lines before a period that a search by halves leaves in."""
MOST_FILES = 8
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_KUBELET = re.compile(r"/containers/[^/_]+_([^/_]+)_[^/]+$|/pods/([^/_]+)_[^/_]+_[^/_]+/")
"""Finds the namespace in the paths that a node gives to its pods' logs."""


class LogFiles:
    """Reads logs by globs for each service or pattern of names. `{service}` is the name."""

    name = "log files"

    def __init__(
        self,
        files: Mapping[str, Sequence[str]],
        zone: tzinfo | None = None,
        environments: Sequence[str] = (),
    ) -> None:
        self._files, self._environments = files, environments
        self._zone = zone or UTC

    async def read(
        self,
        service: Service,
        start: datetime,
        end: datetime | None = None,
        query: LogQuery = NEWEST,
    ) -> Tail | None:
        names = [normalise_name(name) for name in (service.name, *service.aliases)]
        globs = [
            place.replace("{service}", service.name)
            for key, places in self._files.items()
            if any(fnmatchcase(name, normalise_name(key)) for name in names)
            for place in places
            # A name comes from an imported file, so it must not steer the path.
            if "{service}" not in place or _PLAIN_NAME.fullmatch(service.name)
        ]
        if not globs:
            return None
        if not (written := await asyncio.to_thread(_last_written, globs)):
            # A pattern such as `*` also takes in the vendors and datastores, which write no file.
            if service.kind != "service" and set(names).isdisjoint(
                map(normalise_name, self._files)
            ):
                return None
            raise LogsDown(f"no file matches {', '.join(globs)}")
        places = {path: _labels(path) for path in written}
        foreign = foreign_labels(service, places.values(), self._environments, query.places)
        own = {path: at for path, at in written.items() if not is_foreign(places[path], foreign)}
        refuse_mixture(service, {place_in(places[p]) for p in own}, query.places, "logs.files")
        return await asyncio.to_thread(_read, own, start, end, query, self._zone)


def _last_written(globs: Sequence[str]) -> dict[Path, datetime]:
    written = {}
    for pattern in globs:
        for name in glob.iglob(pattern, recursive=True):  # noqa: PTH207  Patterns are absolute.
            path = Path(name)
            try:
                if path.is_file() and path.suffix not in _PACKED:
                    written[path.resolve()] = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            except OSError:  # Rotated away meanwhile.
                continue
    return written


def _labels(path: Path) -> dict[str, str]:
    found = _KUBELET.search(path.as_posix())
    return {"namespace": found[1] or found[2]} if found else {}


def _read(
    written: Mapping[Path, datetime],
    start: datetime,
    end: datetime | None,
    query: LogQuery,
    zone: tzinfo,
) -> Tail:
    recent = sorted((path for path in written if written[path] >= start), key=written.__getitem__)
    lines: list[LogLine] = []
    gaps, doubts, beginnings = [], [], []
    cut = len(recent) > MOST_FILES
    first, last = start, end or datetime.max.replace(tzinfo=UTC)
    for path in recent[-MOST_FILES:]:
        near = written[path]
        try:
            texts, more = _part(path, start if query.oldest else end, query.oldest, zone, near)
        except OSError as error:
            gaps.append(f"{path.name} could not be read: {error.strerror}")
            continue
        raw = list(unwrapped(texts))
        if query.oldest and len(raw) > (enough := query.limit + PROBE_LINES):
            found = read_events(raw[:enough], zone, near)
            lines += read_events(only_trouble(raw[enough:]), zone, near)
            more = True
        else:
            found = read_events(raw, zone, near)
        if not query.oldest and _in_another_zone(texts, zone, near, end):
            doubts.append(
                f"the times in {path.name} are in a zone that is not understood, so lines may be "
                "missing or misplaced; set logs.timezone"
            )
        times = [line.at for line in found if line.at]
        beginnings += times[:1]
        if more and times and query.oldest:
            cut, last = cut or times[-1] < last, min(last, times[-1])
        elif more and not (times and times[0] < start):
            cut, first = True, max([first, *times[:1]])
        lines += [line if line.at or not times else replace(line, at=times[0]) for line in found]
    if gaps and len(gaps) == len(recent[-MOST_FILES:]):
        raise LogsDown("; ".join(gaps))
    undated = [] if query.oldest else [line for line in lines if not line.at][-query.limit :]
    dated = [
        line for line in lines if line.at and line.at >= start and not (end and line.at >= end)
    ]
    # Before a file's first line, nobody knows what was logged.
    first = max(first, min(beginnings, default=first))
    kept, whole = within_limit(dated, (first, last), query)
    trusted = whole and whole[0] < whole[1] and not (gaps or doubts or undated)
    return Tail(
        undated + kept, cut or len(kept) < len(dated), gaps + doubts, whole if trusted else None
    )


def _in_another_zone(
    texts: Sequence[str], zone: tzinfo, written: datetime, end: datetime | None
) -> bool:
    """Tell whether the last time names no zone, and is a zone's distance from the last write."""

    def last(assumed: tzinfo) -> datetime | None:
        return next((one.at for one in reversed(read_lines(texts[-200:], assumed)) if one.at), None)

    at = last(zone)
    if (
        not at
        or (end and end < written - timedelta(minutes=5))
        or at == last(timezone(timedelta(minutes=1)))
    ):
        return False
    return timedelta(minutes=45) < abs(at - written) < timedelta(hours=15)


def _part(
    path: Path, edge: datetime | None, forwards: bool, zone: tzinfo, near: datetime
) -> tuple[list[str], bool]:
    """Return whole lines up to about `edge`, or on from it, and whether there are more beyond."""
    with path.open("rb") as file:
        encoding = webencodings.decode(file.read(3), "utf-8")[1].name

        def lines_at(offset: int, size: int) -> list[str]:
            file.seek(offset)
            text = file.read(size).decode(encoding, errors="replace")
            return re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))[1 if offset else 0 :]

        size = file.seek(0, 2)
        low, stop = 0, size
        # An outage's flood of errors can push the time before it far from the end of the file.
        while edge and stop - low > PROBE_BYTES // 4:
            middle = (low + stop) // 4 * 2
            texts = lines_at(middle, PROBE_BYTES)[:-1]
            dated = (one.at for text in texts for one in read_lines([text], zone, near) if one.at)
            at = next(dated, None)
            low, stop = (low, middle) if at and at >= edge else (middle, stop)
        if forwards:
            texts, more = lines_at(low, TAIL_BYTES), low + TAIL_BYTES < size
            return texts[:-1] if more else texts, more
        skipped = max(stop - TAIL_BYTES, 0) // 2 * 2
        return lines_at(skipped, stop - skipped + PROBE_BYTES), bool(skipped)
