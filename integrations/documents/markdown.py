"""From a Markdown file to a document."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from graph.records.base import BadInput, digest
from graph.records.documents import Document, DocumentKind, Page
from graph.records.text import redact, shorten
from integrations.documents.kinds import (
    guess_kind,
    is_front_page,
    is_furniture,
    kind_named,
)
from integrations.documents.outline import outline, parse_front_matter, split
from integrations.documents.remotes import web_address
from integrations.files import as_text, place_of
from integrations.webhooks import safe_url

LONGEST = 200_000
"""Characters of a document that are kept."""
_KIND_KEYS = ("kind", "type")
_DECLARED = re.compile(r"(?im)^(?:kind|type) ?[:=](.*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d? \d{4}")


def read_page(path: Path, text: str) -> Page | None:
    """None for ordinary Markdown. Raises BadInput for a document with broken front matter."""
    # Pasted text brings colour codes and no-break spaces, after which `#` starts no heading.
    text = _COLOUR.sub("", unicodedata.normalize("NFC", text)).replace("\xa0", " ")
    head, whole = split(text)
    declared = next(filter(None, map(kind_named, _DECLARED.findall(head))), None)
    if not whole.strip() and not declared:
        return None
    body = redact(whole[: LONGEST * 2]).strip()[:LONGEST]
    shape = outline(body)
    guessed = None if is_furniture(path) else guess_kind(path, shape)
    if not declared and not guessed:
        return None
    front = _FrontMatter(parse_front_matter(head, str(path)), str(path))
    kind = front.kind() or guessed
    if not kind:
        return None
    place = path.resolve()
    stated = {
        key: front.text(key) or shape.stated.get(key, "") for key in ("status", "date", "version")
    }
    title = (
        shape.title
        or front.text("title")
        or (path.parent.name if is_front_page(path) else path.stem)
    )
    mark = digest([line.rstrip() for line in body.splitlines()])[:8]
    document = Document(
        id=digest(str(place)),
        kind=kind,
        title=shorten(title, 200),
        place=str(place),
        url=front.url() or web_address(place),
        status=shorten(re.sub(r"(?i)^\W*(?:status\W+)?|[*_]+$", "", stated["status"]), 200) or None,
        date=_date(stated["date"]) or _date(path.stem) or _date(title),
        services=front.names("service", "services"),
        alerts=front.names("alert", "alerts", "alertname"),
        playbook=front.text("playbook") or None,
        version=f"{stated['version']}+{mark}" if stated["version"] else mark,
        headings=tuple(shorten(heading, 200) for heading in shape.sections[:100]),
    )
    return Page(document=document, body=body)


def _date(text: str) -> str | None:
    """Only forms that cannot be misread: 03/04/2024 is left out."""
    if found := _DATE.search(text.replace(",", "")):
        for form in ("%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"):
            with suppress(ValueError):
                return datetime.strptime(found[0], form).date().isoformat()  # noqa: DTZ007
    return None


class _FrontMatter:
    """Keys that are not Firstcause's belong to a site generator, and are left alone."""

    def __init__(self, values: Mapping[str, object], where: str) -> None:
        self._values, self._where = values, where

    def kind(self) -> DocumentKind | None:
        kinds = (kind_named(as_text(self._values.get(key))) for key in _KIND_KEYS)
        return next(filter(None, kinds), None)

    def text(self, key: str) -> str:
        return self._scalar(key, self._values.get(key))

    def names(self, *keys: str) -> tuple[str, ...]:
        """From a list, or from text with commas."""
        names = []
        for key in keys:
            value = self._values.get(key)
            items = value if isinstance(value, list) else self.text(key).split(",")
            names += [self._scalar(key, item) for item in items]
        return tuple(dict.fromkeys(filter(None, names)))

    def url(self) -> str | None:
        """A site generator's `url` is often a bare path, which leads nowhere from chat."""
        return safe_url(re.sub(r"(?<=://)[^/]*@", "", as_text(self._values.get("url")), count=1))

    def _scalar(self, key: str, value: object) -> str:
        if isinstance(value, dict | list):
            raise BadInput(f"{place_of(self._values, [key], self._where)}: expected text")
        return redact(" ".join(as_text(value).split()))
