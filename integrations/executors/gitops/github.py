"""Signed requests to one GitHub repository, for the executors that write to it."""

import base64
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import Field, HttpUrl

from graph.records.base import BadInput, Record
from integrations.exchanges import ServerUrl
from integrations.github import Repository
from integrations.kubernetes.client import ClusterError, exchange, for_a_card, json_in

SECONDS = 20
_JSON = "application/vnd.github+json"
_ADVICE = {
    301: "set `repository` to its new name",
    401: "renew the token",
    403: "check the token's permissions and rate limit",
    404: "check the settings, and what the token may see",
}


class GitHubOptions(Record):
    repository: str = Field(pattern=r"^[\w-]+/[\w.-]+$")
    branch: str | None = None
    token_env: str = "GITHUB_TOKEN"
    api_url: ServerUrl = HttpUrl("https://api.github.com")


class GitHub:
    """Every request is sent once, and raises ClusterError."""

    def __init__(self, options: GitHubOptions, token: str, http: httpx.AsyncClient) -> None:
        self.repository = options.repository
        self._url = f"{str(options.api_url).rstrip('/')}/repos/{options.repository}"
        self._branch = options.branch
        self._token = token
        self._http = http

    async def branch(self) -> str:
        try:
            return self._branch or (await Repository(self._get).about()).default_branch
        except BadInput:
            raise ClusterError("the reply is not from GitHub: check `api_url`") from None

    async def get(self, path: str, **query: str | int) -> Any:
        if (reply := json_in(await self._get(path, query, _JSON))) is None:
            raise ClusterError("the reply is not from GitHub: check `api_url`")
        return reply

    async def write(self, method: str, path: str, **body: object) -> Any:
        """None if the reply is empty."""
        return json_in(await self._send(method, path, _JSON, json=body or None))

    async def file(self, path: str, ref: str) -> tuple[str, str]:
        """Its text, with line ends as they are, and the id of that content."""
        found = await self.get(f"/contents/{quote(path)}", ref=ref)
        try:
            if found["encoding"] == "base64":
                return base64.b64decode(found["content"]).decode(), found["sha"]
        except (KeyError, TypeError, ValueError):
            pass
        why = f"{path} is not a UTF-8 file of at most 1 MB: check the settings"
        raise ClusterError(why, HTTPStatus.UNPROCESSABLE_ENTITY)

    async def _get(self, path: str, query: Mapping[str, str | int], accept: str) -> bytes:
        return await self._send("GET", path, accept, params=query)

    async def _send(self, method: str, path: str, accept: str, **request: Any) -> bytes:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Accept": accept,
            "X-GitHub-Api-Version": "2022-11-28",
        }
        asked = httpx.Request(method, self._url + path, headers=headers, **request)
        status, body = await exchange(self._http, asked, "GitHub", SECONDS)
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            reply = json_in(body)
            said = for_a_card(isinstance(reply, dict) and reply.get("message"), self._token)
            advice = f": {_ADVICE[status]}" if status in _ADVICE else ""
            why = f"GitHub answered {status} for {self.repository}{path} ({said}){advice}"
            raise ClusterError(why, status)
        return body
