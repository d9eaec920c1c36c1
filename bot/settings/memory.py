"""The `memory` section of the settings: recall, postmortems on GitHub, and retention."""

from datetime import timedelta
from pathlib import Path

from pydantic import Field

from graph.records.base import Record
from graph.records.time import Duration

_SHORTEST = timedelta(days=14)
"""Grouping and the digest look this far back."""


class IssueSettings(Record):
    repository: str = Field(pattern=r"^[\w-]+/[\w.-]*[\w-]$")
    token_env: str = "GITHUB_TOKEN"
    """The variable that holds the token."""
    api_url: str = Field(default="https://api.github.com", pattern=r"^https?://")
    labels: tuple[str, ...] = ("postmortem",)


class RetentionSettings(Record):
    enabled: bool = True
    alerts: Duration = Field(default=timedelta(days=90), ge=_SHORTEST)
    steps: Duration = Field(default=timedelta(days=30), ge=timedelta(days=1))
    memories: Duration = Field(default=timedelta(days=730), ge=_SHORTEST)


class MemorySettings(Record):
    embeddings: bool = True
    """Used only where the `embeddings` extra is installed."""
    model_folder: Path | None = None
    """Holds the model's files, for a machine that cannot download them."""
    github: IssueSettings | None = None
    retention: RetentionSettings = RetentionSettings()
