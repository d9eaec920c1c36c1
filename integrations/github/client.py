"""Requests to one GitHub repository, for its source, its executors and its issues."""

import asyncio
import base64
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import Field, HttpUrl

from graph.records.base import BadInput, Record
from integrations.exchanges import NoReply, RequestFailed, ServerUrl, exchange, json_in, reason_in
from integrations.files import parse_json

API_URL = HttpUrl("https://api.github.com")
PAGE = 100
_NOT_GITHUB = "the reply is not from GitHub: check the address of its API"
_JSON = "application/vnd.github+json"
_ADVICE = {
    301: "set `repository` to its new name",
    401: "renew the token",
    403: "check the token's permissions and rate limit",
    404: "check the settings, and what the token may see",
    429: "its rate limit was reached",
}


class GitHubOptions(Record):
    """Those of an executor that writes to a repository."""

    repository: str = Field(pattern=r"^[\w-]+/[\w.-]+$")
    branch: str | None = None
    token_env: str = "GITHUB_TOKEN"
    api_url: ServerUrl = API_URL


@dataclass(frozen=True)
class GitHub:
    """Paths are under the repository's. Every request is sent once, and raises RequestFailed."""

    http: httpx.AsyncClient
    api_url: HttpUrl | str
    repository: str
    token: str = field(repr=False)
    """Empty to read a public repository."""
    seconds: float = 20
    keep_alive: bool = False

    async def get(self, path: str, **query: str | int) -> Any:
        body = await self._send("GET", path, _JSON, params=query)
        try:
            reply = await asyncio.to_thread(parse_json, body.decode(errors="replace"), "GitHub")
        except BadInput:
            reply = None
        if not isinstance(reply, dict | list):
            raise RequestFailed(_NOT_GITHUB)
        return reply

    async def default_branch(self) -> str:
        try:
            return str((await self.get(""))["default_branch"])
        except (KeyError, TypeError):
            raise RequestFailed(_NOT_GITHUB) from None

    async def file(self, path: str, ref: str) -> tuple[str, str]:
        """Its text, with line ends as they are, and the id of that content."""
        found = await self.get(f"/contents/{quote(path)}", ref=ref)
        try:
            if found["encoding"] == "base64":
                return base64.b64decode(found["content"]).decode(), found["sha"]
        except (KeyError, TypeError, ValueError):
            pass
        why = f"{path} is not a UTF-8 file of at most 1 MB: check the settings"
        raise RequestFailed(why, HTTPStatus.UNPROCESSABLE_ENTITY)

    async def raw(self, path: str) -> bytes:
        return await self._send("GET", path, "application/vnd.github.raw+json")

    async def write(self, method: str, path: str, **body: object) -> Any:
        """None if the reply is empty."""
        return json_in(await self._send(method, path, _JSON, json=body or None))

    async def _send(self, method: str, path: str, accept: str, **request: Any) -> bytes:
        headers = {"Accept": accept, "X-GitHub-Api-Version": "2022-11-28"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        try:
            status, _, body = await exchange(
                self.http,
                method,
                f"{str(self.api_url).rstrip('/')}/repos/{self.repository}{path}",
                seconds=self.seconds,
                headers=headers,
                keep_alive=self.keep_alive,
                **request,
            )
        except NoReply as error:
            raise error.naming("GitHub") from None
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            said = reason_in(json_in(body), self.token)
            advice = f": {_ADVICE[status]}" if status in _ADVICE else ""
            why = f"GitHub answered {status} for {self.repository}{path} ({said}){advice}"
            raise RequestFailed(why, status)
        return body
