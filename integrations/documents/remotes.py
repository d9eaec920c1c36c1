"""A file's address on the web, from the remote of the git checkout that it is in."""

import re
from pathlib import Path
from urllib.parse import quote

from graph.records.base import BadInput
from integrations.files import read_text

_REMOTE = re.compile(r'(?m)^\s*\[remote "([^"\n]+)"\][^[]*?^\s*url\s*=\s*"?([^\s"]+)')
_ADDRESS = re.compile(r"(?:(\w+)://)?(?:[^/]*@)?([\w.-]+)(:\d+(?=/))?[:/]([\w./~-]+?)(?:\.git)?/?")
# HEAD is the default branch, so a link outlives the branch that was checked out.
_VIEWS = {"github": "blob/HEAD", "gitlab": "-/blob/HEAD", "bitbucket.org": "src/HEAD"}


def web_address(path: Path) -> str | None:
    """None outside a checkout, and for hosts other than GitHub, GitLab and Bitbucket."""
    try:
        root = next((folder for folder in path.parents if (folder / ".git").exists()), None)
        remotes = dict(_REMOTE.findall(read_text(_config(root)))) if root else {}
    except (OSError, BadInput):
        return None
    found = _ADDRESS.fullmatch(remotes.get("origin") or next(iter(remotes.values()), ""))
    if not root or not found:
        return None
    scheme, host, port, repository = found.groups()
    view = next((view for name, view in _VIEWS.items() if name in host), None)
    if scheme in ("http", "https"):
        site = f"{scheme}://{host}{port or ''}"
    else:
        # `github.com-work` is how people name a second SSH identity.
        site = "https://" + re.sub(r"^(?:ssh\.)?(git(?:hub|lab)\.com)(?:-\w+)?$", r"\1", host)
    return view and f"{site}/{repository}/{view}/{quote(path.relative_to(root).as_posix())}"


def _config(root: Path) -> Path:
    git = root / ".git"
    if git.is_file():  # A worktree or a submodule.
        git = root / read_text(git).removeprefix("gitdir:").strip()
        if (git / "commondir").exists():
            git /= read_text(git / "commondir").strip()
    return git / "config"
