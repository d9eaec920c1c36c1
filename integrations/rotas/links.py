"""How the catalogue file names a rota, and how its calendar is found again.

A calendar's address is a password. Only its digest is stored, and the address itself is looked
up in the catalogue file each time that it is needed.
"""

import base64
import re
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from graph.records.base import BadInput, digest
from graph.records.people import RotaLink
from integrations.files import MAX_FILE_BYTES, parse_yaml_documents, read_text

_ADDRESS = re.compile(r"""(?i)(?:https?|webcals?)://[^\s"']+""")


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
    """A calendar file is read and checked now. Raises BadInput."""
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
    """Raises BadInput."""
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
    Calendar(text, str(path), timezone).between(
        start, start + timedelta(days=1)
    )  # Tries its rules.
    return base64.b64encode(zlib.compress(text.encode())).decode()
