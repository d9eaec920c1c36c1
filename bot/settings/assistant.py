"""The `assistant` section: which models answer questions, and within what budgets."""

from datetime import timedelta
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from graph.records.base import Record
from graph.records.time import Duration


class ModelSettings(Record):
    """One link of the chain. A name alone is a model at Anthropic."""

    name: str = Field(min_length=1)
    base_url: str | None = None
    """Any endpoint that speaks the Messages protocol."""
    key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The variable that holds its key. Anthropic's key goes to no `base_url` unless named here."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    max_tokens: int = Field(default=8000, ge=1, le=20_000)
    """For one reply, thinking included."""
    timeout: Duration = Field(default=timedelta(seconds=60), gt=timedelta(0))
    cache: bool = True

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, value: str | None) -> str | None:
        parts = urlsplit(value or "")
        if value is not None and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("write it like http://127.0.0.1:8080")
        return value


class AssistantSettings(Record):
    enabled: bool = True
    """When false, nothing is sent to any model, and questions get the plain answer."""
    models: tuple[ModelSettings, ...] = (
        ModelSettings(name="claude-sonnet-5-6"),
        ModelSettings(name="claude-haiku-5-5"),
    )
    """The first that has its key and is not cooling down is asked."""
    steps: int = Field(default=8, ge=1, le=50)
    """Replies in one run. The last may call no tool."""
    time: Duration = Field(default=timedelta(minutes=2), gt=timedelta(0))
    """How long one run may work. Pauses do not count."""
    patience: Duration = timedelta(seconds=90)
    """How long one run may wait for a busy model."""
    tokens_a_day: int = Field(default=5_000_000, ge=0)
    digs: int = Field(default=2, ge=0, le=10)
    """How often a model may look into one incident unasked."""
    dig_after: Duration = timedelta(seconds=45)
    """How long the ranking must first have stood."""
