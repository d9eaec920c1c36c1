"""The `logs` section of the settings: where each service's logs are."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from bot.settings.telemetry import Label, Match
from graph.records.base import Record
from integrations.prometheus import Endpoint

type Globs = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class LokiSettings(Endpoint):
    label: Label = "service_name"
    """The stream label that holds a service's name or alias."""
    match: Match = Field(default_factory=dict)


class LogSettings(Record):
    loki: LokiSettings | None = None
    files: Mapping[str, Globs] = Field(default_factory=dict)
    """By service, or by a pattern of names. In a path, `{service}` stands for the name."""

    def files_from(self, folder: Path) -> dict[str, list[str]]:
        """With relative paths taken from the folder of the settings file."""
        base = Path(glob.escape(str(folder)))
        return {
            service: [str(base / Path(place).expanduser()) for place in places]
            for service, places in self.files.items()
        }
