"""What a person may write about a service, in the catalogue file or in labels."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from graph.records.base import Record
from graph.records.services import Service, ServiceKind
from graph.records.text import names_a_secret, redact


def _one_or_many(value: object) -> object:
    if isinstance(value, str):
        return [part for part in value.split(",") if part.strip()]
    return value


def _web_address(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("expected an address that starts with http:// or https://")
    return url


def _holds_credentials(url: str) -> bool:
    if "@" in url or redact(url) != url:
        return True
    try:
        keys = [key.lower() for key, _ in parse_qsl(urlsplit(url).query)]
    except ValueError:
        return True
    return any(names_a_secret(key) or key.endswith(("key", "auth", "pass")) for key in keys)


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=253)]
OneOrMany = BeforeValidator(_one_or_many)
Names = Annotated[tuple[Name, ...], OneOrMany]
Paths = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
WebAddress = Annotated[str, AfterValidator(_web_address)]


class Entry(Record):
    """Something typed by hand, where a key left blank claims nothing."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v not in (None, "") or k not in cls.model_fields}


class ServiceDetails(Entry):
    team: Name | None = None
    kind: ServiceKind = "service"
    tier: int | None = Field(default=None, ge=0, le=1000)
    user_facing: bool = False
    collector: bool = False
    aliases: Names = ()
    path: str | None = None
    metrics_url: WebAddress | None = None
    health_url: WebAddress | None = None

    def service(self, name: str, file: Path, warnings: list[str]) -> Service:
        """The service with only the fields that were written."""
        written = self.model_fields_set & Service.model_fields.keys()
        claims = {field: getattr(self, field) for field in written}
        if self.path:
            claims["path"] = path_from(file.parent, self.path)
        for field in ("metrics_url", "health_url"):
            if _holds_credentials(claims.get(field, "")):
                del claims[field]
                warnings.append(
                    f"{file}: {field} of {name} holds credentials, so it was left out; "
                    "give an address that needs none"
                )
        return Service(**{**claims, "name": name})


def path_from(folder: Path, written: str) -> str:
    """A path as a file in `folder` means it, whichever way its slashes lean."""
    return os.path.normpath(folder / written.replace("\\", "/"))
