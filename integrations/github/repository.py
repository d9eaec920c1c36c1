"""Reading a GitHub repository: its files, and its merged pull requests."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import quote

from pydantic import BaseModel, Field

from graph.records.time import Instant
from integrations.files import validate
from integrations.github.client import PAGE, GitHub

MOST_PAGES = 30
_AT_ONCE = 4


class Entry(BaseModel):
    path: str
    sha: str
    mode: str
    size: int = 0

    @property
    def is_file(self) -> bool:
        """Not a folder, a link or a submodule, and not a way out of the repository."""
        steps = self.path.replace("\\", "/").split("/")
        return self.mode.startswith("100") and not {"", ".", ".."} & set(steps)


class Tree(BaseModel):
    entries: Sequence[Entry] = Field(alias="tree")
    truncated: bool = False


class _User(BaseModel):
    login: str


class PullRequest(BaseModel):
    number: int
    title: str = ""
    html_url: str | None = None
    user: _User | None = None
    updated_at: Instant
    merged_at: Instant | None = None
    merge_commit_sha: str | None = None


class _Touched(BaseModel):
    filename: str
    previous_filename: str | None = None


class _About(BaseModel):
    default_branch: str
    html_url: str


class Repository:
    """Every method raises RequestFailed, and BadInput for a reply that is not GitHub's."""

    def __init__(self, github: GitHub) -> None:
        self._github = github
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def about(self) -> _About:
        return validate(_About, await self._github.get(""), "GitHub's reply")

    async def tree(self, branch: str) -> Tree:
        reply = await self._github.get(f"/git/trees/{quote(branch, safe='')}", recursive=1)
        return await asyncio.to_thread(validate, Tree, reply, "GitHub's list of files")

    async def content(self, entry: Entry) -> bytes:
        async with self._turns:
            return await self._github.raw(f"/git/blobs/{quote(entry.sha, safe='')}")

    async def merged(self, branch: str, since: datetime) -> list[PullRequest]:
        found: list[PullRequest] = []
        order = {"state": "closed", "base": branch, "sort": "updated", "direction": "desc"}
        for number in range(1, MOST_PAGES + 1):
            page = await self._page(PullRequest, "/pulls", number, **order)
            found += [pull for pull in page if pull.merged_at and pull.merged_at >= since]
            if len(page) < PAGE or page[-1].updated_at < since:
                break
        return found

    async def touched(self, pull: PullRequest) -> list[str]:
        """The paths that it changed, with both names of a file that it moved."""
        paths: list[str] = []
        for number in range(1, MOST_PAGES + 1):
            page = await self._page(_Touched, f"/pulls/{pull.number}/files", number)
            paths += [path for f in page for path in (f.filename, f.previous_filename) if path]
            if len(page) < PAGE:
                break
        return paths

    async def _page[M: BaseModel](
        self, model: type[M], path: str, number: int, **query: str
    ) -> list[M]:
        reply = await self._github.get(path, per_page=PAGE, page=number, **query)
        items = reply if isinstance(reply, list) else [reply]
        return [validate(model, item, f"GitHub's reply to {path}") for item in items]
