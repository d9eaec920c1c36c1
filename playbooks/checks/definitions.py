"""A check as the operator writes it. Every address and argument is fixed here."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, model_validator

from graph.records.base import Record
from graph.records.text import names_a_secret
from graph.records.time import Duration


def _matching(pattern: str, advice: str) -> AfterValidator:
    def validated(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(validated)


def _as_list(value: object) -> object:
    if isinstance(value, str):
        raise ValueError("write a list, like [./check-totals, --quick]: no shell is used")
    return value


CheckName = Annotated[str, _matching(r"[\w.-]{1,60}", "use up to 60 letters, digits, - _ and .")]
HeaderName = Annotated[str, _matching(r"[A-Za-z0-9_-]+", "that is not a header's name")]
HeaderValue = Annotated[str, _matching(r"[!-~]+(?: +[!-~]+)*", "a header holds one line of ASCII")]
JsonPath = Annotated[
    str,
    _matching(
        r"\$|(?:\$\.)?[^.\[\]$]+(?:\.[^.\[\]]+|\[\d+\])*|\$?(?:\[\d+\])+(?:\.[^.\[\]]+|\[\d+\])*",
        "write a path like order.items[0].price",
    ),
]


class HttpProbe(Record):
    url: HttpUrl
    method: Annotated[
        Literal["GET", "HEAD", "POST"],
        BeforeValidator(lambda method: method.upper() if isinstance(method, str) else method),
    ] = "GET"
    safe: bool = False
    """The operator's word that this POST changes nothing."""
    body: str | None = None
    headers: Mapping[HeaderName, HeaderValue] = Field(default_factory=dict)
    headers_env: Mapping[HeaderName, str] = Field(default_factory=dict)
    """Headers whose values are secrets, by the variables that hold them."""
    token_env: str | None = None
    status: int = Field(default=200, ge=200, le=599)
    text: str | None = None
    """What the answer must contain."""
    fields: Mapping[JsonPath, str] = Field(default_factory=dict)
    """What must stand at each path of a JSON answer."""

    @model_validator(mode="after")
    def _only_reads(self) -> Self:
        if self.method == "POST" and not self.safe:
            raise ValueError("a check must change nothing: add `safe: true` if this POST does not")
        if self.body is not None and self.method != "POST":
            raise ValueError("only a POST has a body")
        if self.method == "HEAD" and (self.text or self.fields):
            raise ValueError("the answer to a HEAD has no text or fields: use GET")
        if self.url.username or self.url.password or any(map(names_a_secret, self.headers)):
            raise ValueError("keep secrets out of the settings: use token_env or headers_env")
        return self

    @property
    def expected(self) -> str:
        parts = [f"{path} = {value}" for path, value in self.fields.items()]
        parts += [f"“{self.text}” in the answer"] if self.text else []
        return " and ".join(parts) or f"status {self.status}"


class PromqlProbe(Record):
    query: str = Field(min_length=1)
    min: float | None = Field(default=None, allow_inf_nan=False)
    max: float | None = Field(default=None, allow_inf_nan=False)

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is over max, so it could never pass")
        return self

    @property
    def expected(self) -> str:
        bounds = (("at least", self.min), ("at most", self.max))
        return " and ".join(f"{word} {bound:.12g}" for word, bound in bounds if bound is not None)


class CommandProbe(Record):
    run: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = Field(min_length=1)
    pass_env: tuple[str, ...] = ()
    """The only variables of the bot's that it gets."""
    text: str | None = None
    """What it must print."""
    failure_codes: tuple[Annotated[int, Field(ge=1, le=255)], ...] = (1, 2)
    """Any other but 0 means that it could not tell, as for a Nagios plugin."""
    memory_mib: int = Field(default=256, ge=8)

    @property
    def expected(self) -> str:
        return f"“{self.text}” in its output" if self.text else "exit code 0"


type Probe = HttpProbe | PromqlProbe | CommandProbe


class Check(Record):
    service: str = Field(min_length=1)
    requirement: str = Field(min_length=1)
    """An imported document's title, or the end of its path."""
    http: HttpProbe | None = None
    promql: PromqlProbe | None = None
    command: CommandProbe | None = None
    timeout: Duration = Field(
        default=timedelta(seconds=5), gt=timedelta(0), le=timedelta(minutes=1)
    )
    lifetime: Duration = Field(default=timedelta(minutes=2), ge=timedelta(seconds=1))
    """How long an observation can be reused."""
    version: str = ""
    """To be changed along with anything that the settings do not show, such as a script."""

    @model_validator(mode="after")
    def _has_one_probe(self) -> Self:
        if len(self._probes) != 1:
            raise ValueError("give exactly one of http, promql and command")
        return self

    @property
    def _probes(self) -> list[Probe]:
        return [probe for probe in (self.http, self.promql, self.command) if probe]

    @property
    def probe(self) -> Probe:
        return self._probes[0]
