"""Opening, finding and updating issues in one GitHub repository."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from itertools import count
from typing import Any

from graph.records.base import Record
from graph.records.text import shorten
from integrations.exchanges import RequestFailed
from integrations.github.client import PAGE, GitHub

LONGEST_BODY = 60_000


class Issue(Record):
    number: int
    url: str


@dataclass(frozen=True)
class Issues:
    """Every method raises RequestFailed."""

    github: GitHub

    async def open(self, title: str, body: str, marker: str, labels: Sequence[str]) -> Issue:
        """`marker` is hidden in the body, for `find`."""
        fields = {"title": shorten(title, 250), "body": _body(body, marker), "labels": list(labels)}
        if not (opened := await self.github.write("POST", "/issues", **fields)):
            raise RequestFailed("GitHub's reply named no issue")
        return _issue(opened)

    async def rewrite(self, number: int, body: str, marker: str) -> None:
        if not await self.github.write("PATCH", f"/issues/{number}", body=_body(body, marker)):
            raise RequestFailed("GitHub's reply named no issue")

    async def find(self, marker: str, since: datetime) -> Issue | None:
        """From the list of issues, since GitHub's search lags behind what was just made."""
        after = f"{since:%Y-%m-%dT%H:%M:%SZ}"
        for page in count(1):
            rows = await self.github.get(
                "/issues", state="all", since=after, per_page=PAGE, page=page
            )
            for row in rows:
                if _hidden(marker) in (row.get("body") or "") and "pull_request" not in row:
                    return _issue(row)
            if len(rows) < PAGE:
                break
        return None


def is_refusal(error: RequestFailed) -> bool:
    """GitHub said no, and will until someone mends the settings. Other failures may pass."""
    return error.status is not None and error.status < HTTPStatus.INTERNAL_SERVER_ERROR


def _hidden(marker: str) -> str:
    return f"<!-- firstcause:{marker} -->"


def _body(markdown: str, marker: str) -> str:
    # No escape stops GitHub from notifying an @name or linking a #number. A word joiner does.
    inert = markdown.replace("@", "@\u2060").replace("\\#", "\\#\u2060")
    return f"{_hidden(marker)}\n{shorten(inert, LONGEST_BODY)}"


def _issue(row: Any) -> Issue:
    return Issue(number=row["number"], url=row["html_url"])
