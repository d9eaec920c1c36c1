"""A GitHub repository: its files, and its merged pull requests as changes."""

import asyncio
import hmac
import json
from collections.abc import Mapping, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase

from pydantic import Field

from graph.records.base import Record, digest
from graph.records.facts import Facts
from graph.records.signals import Change
from integrations.catalogues.entries import Paths
from integrations.changes.reported import reported
from integrations.exchanges import RequestFailed, ServerUrl
from integrations.files import MAX_FILE_BYTES
from integrations.github.client import API_URL, GitHub
from integrations.github.repository import Entry, PullRequest, Repository
from integrations.sources.asking import SECONDS
from integrations.sources.checkout import facts_in, homes, is_readable, services_touched
from integrations.sources.interface import Fetched, Run, SourceFailed, SourceType

MOST_FILES = 500
LOOKBACK = timedelta(days=2)
_OVERLAP = timedelta(minutes=2)


class Options(Record):
    repository: str = Field(pattern=r"^[\w-][\w.-]*/\.?[\w-][\w.-]*$")
    branch: str | None = None
    url: ServerUrl = API_URL
    token_env: str | None = None
    paths: Paths = ()
    """Patterns or folders to read. With none, whatever looks readable."""
    services: Mapping[str, str] = Field(default_factory=dict)
    """Each service's folder, where neither the files nor the folder's name say so."""
    pseudonyms: bool = False
    pseudonym_key_env: str | None = None

    def reads(self, path: str) -> bool:
        if not self.paths or path.endswith("CODEOWNERS"):
            return is_readable(path)
        inside = any(path.startswith(f"{folder.strip('/')}/") for folder in self.paths)
        named = any(fnmatchcase(path, pattern) for pattern in self.paths)
        return named or (inside and is_readable(path))


async def _fetch(options: Options, run: Run) -> Fetched:
    token = run.secret(options.token_env) if options.token_env else ""
    github = GitHub(run.http, options.url, options.repository, token, SECONDS, keep_alive=True)
    try:
        return await _read(Repository(github), options, run)
    except RequestFailed as error:
        raise SourceFailed(str(error)) from None


async def _read(repository: Repository, options: Options, run: Run) -> Fetched:
    about = await repository.about()
    branch = options.branch or about.default_branch
    tree = await repository.tree(branch)
    files = [entry for entry in tree.entries if entry.is_file]
    wanted = [entry for entry in files if options.reads(entry.path)]
    if len(wanted) > MOST_FILES or sum(entry.size for entry in wanted) > MAX_FILE_BYTES:
        raise SourceFailed(f"it has over {MOST_FILES} files or 50 MB to read: name some in `paths`")
    known = homes(run.catalogue, options.repository, (entry.path for entry in files))
    known |= {name: path.strip("/") for name, path in options.services.items()}

    state = {**run.state, "files": digest([(e.path, e.sha) for e in wanted], known)}
    facts = None
    if state["files"] != run.state.get("files"):
        address = f"{about.html_url}/blob/{branch}"
        facts = await _facts(repository, wanted, address, known)
        declared = {(s.name, s.path) for one in facts for s in one.services if s.path}
        paths = sorted((name, path.removeprefix(address).strip("/")) for name, path in declared)
        state["paths"] = json.dumps(paths)
        if not all(one.is_empty for one in facts):
            state["has_facts"] = "yes"

    places = [*known.items(), *map(tuple, json.loads(state["paths"]))]
    since = max(run.clock() - LOOKBACK, (run.since or run.clock() - LOOKBACK) - _OVERLAP)
    changes = [
        _change(pull, service, options, run)
        for pull in await repository.merged(branch, since)
        for service in sorted(services_touched(await repository.touched(pull), places))
    ]
    return Fetched(
        # A repository that never had any may be listed for its pull requests alone.
        facts=facts if "has_facts" in state else None,
        changes=tuple(changes),
        state=state,
        warnings=("GitHub listed only some of its files",) if tree.truncated else (),
    )


async def _facts(
    repository: Repository, wanted: Sequence[Entry], address: str, known: Mapping[str, str]
) -> tuple[Facts, ...]:
    downloads = [asyncio.create_task(repository.content(entry)) for entry in wanted]
    try:
        contents = await asyncio.gather(*downloads)
    finally:
        for download in downloads:
            download.cancel()
    files = {entry.path: content for entry, content in zip(wanted, contents, strict=True)}
    return tuple(await asyncio.to_thread(facts_in, files, address, known))


def _change(pull: PullRequest, service: str, options: Options, run: Run) -> Change:
    author = pull.user.login if pull.user else ""
    if author and options.pseudonyms:
        # With no key, anyone who knows the logins could work the pseudonyms out.
        option = "pseudonym_key_env" if options.pseudonym_key_env else "token_env"
        variable = options.pseudonym_key_env or options.token_env
        key = run.secret(variable, option) if variable else ""
        author = f"author-{hmac.digest(key.encode(), author.lower().encode(), 'sha256').hex()[:8]}"
    return reported(
        "github",
        "merge",
        service,
        key=pull.merge_commit_sha or f"{options.repository}#{pull.number}",
        at=pull.merged_at or pull.updated_at,
        version=pull.merge_commit_sha or "",
        summary=f"#{pull.number} {pull.title}",
        author=author,
        url=pull.html_url or "",
    )


SOURCE = SourceType(Options, _fetch, every=timedelta(minutes=2))
