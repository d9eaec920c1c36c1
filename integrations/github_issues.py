"""Opening, finding and updating issues in one GitHub repository."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any

import httpx

from graph.records.base import Record
from graph.records.text import redact, shorten
from integrations.exchanges import NoReply, exchange

LONGEST_BODY = 60_000
SECONDS = 20
_PAGE = 100


class Issue(Record):
    number: int
    url: str


class IssueRefused(Exception):
    """GitHub said no, so nothing was made."""


class IssueUnsure(Exception):
    """There was no clear answer. What was asked may have been done."""


@dataclass(frozen=True)
class Issues:
    http: httpx.AsyncClient
    api_url: str
    repository: str
    token: str = field(repr=False)

    async def open(self, title: str, body: str, marker: str, labels: Sequence[str]) -> Issue:
        """`marker` is hidden in the body, for `find`."""
        fields = {"title": shorten(title, 250), "body": _body(body, marker), "labels": list(labels)}
        return _issue(await self._ask("POST", "", json=fields))

    async def rewrite(self, number: int, body: str, marker: str) -> None:
        await self._ask("PATCH", f"/{number}", json={"body": _body(body, marker)})

    async def find(self, marker: str, since: datetime) -> Issue | None:
        """From the list of issues, since GitHub's search lags behind what was just made."""
        query = {"state": "all", "since": f"{since:%Y-%m-%dT%H:%M:%SZ}", "per_page": _PAGE}
        for page in count(1):
            rows = await self._ask("GET", "", params={**query, "page": page})
            for row in rows:
                if _hidden(marker) in (row.get("body") or "") and "pull_request" not in row:
                    return _issue(row)
            if len(rows) < _PAGE:
                break
        return None

    async def _ask(self, method: str, path: str, **sent: Any) -> Any:
        url = f"{self.api_url.rstrip('/')}/repos/{self.repository}/issues{path}"
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/vnd.github+json"}
        try:
            reply = await exchange(self.http, method, url, seconds=SECONDS, headers=headers, **sent)
            if reply.is_success:
                return json.loads(reply.body)
        except NoReply as error:
            raise IssueUnsure(f"GitHub {error}") from None
        except ValueError:
            raise IssueUnsure("GitHub sent a reply that is not JSON") from None
        said = shorten(redact(reply.body.decode(errors="replace").replace(self.token, "")), 200)
        kind = IssueUnsure if reply.status >= 500 else IssueRefused
        raise kind(f"GitHub answered {reply.status} for {self.repository}: {said}")


def _hidden(marker: str) -> str:
    return f"<!-- firstcause:{marker} -->"


def _body(markdown: str, marker: str) -> str:
    # No escape stops GitHub from notifying an @name or linking a #number. A word joiner does.
    inert = markdown.replace("@", "@\u2060").replace("\\#", "\\#\u2060")
    return f"{_hidden(marker)}\n{shorten(inert, LONGEST_BODY)}"


def _issue(row: Any) -> Issue:
    return Issue(number=row["number"], url=row["html_url"])
