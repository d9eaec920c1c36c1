"""Reads a Markdown file as a runbook, decision, requirement or postmortem."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path, PurePath
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from graph.records.base import BadInput, digest
from graph.records.documents import Document, DocumentKind, DocumentText
from graph.text import redact, shorten
from integrations.parsing import as_text, parse_yaml, place_of, read_text
from integrations.webhooks import safe_url

_FRONT_MATTER = re.compile(
    r"\s*(---|\+\+\+)[ \t]*\n(?!\s*\n[^\n:=]*\n)(.*?)^(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_LABELLED = re.compile(r"(?im)^[|*_ ]{0,6}(status|date|version)[*_ ]{0,4}[:|][*_ ]{0,4}([^|\n]+)")
_NAMES: Mapping[DocumentKind, str] = {
    "postmortem": r"post[ -]?mortems?|incident (?:reports?|reviews?)|rcas?",
    "runbook": r"run ?books?",
    "decision": r"m?adrs?|(?:architecture )?decision(?:s| records?| log)?",
    "requirement": r"requirements?",
}
_FOLDERS: Mapping[DocumentKind, str] = {"postmortem": "incidents", "runbook": "playbooks"}
# A document of the kind has a heading that begins like each of these.
_HEADINGS: Mapping[DocumentKind, tuple[str, ...]] = {
    "postmortem": ("timeline", "root cause|lessons|action items|contributing|what went"),
    "decision": ("context", "decision", "status|consequences|considered options|decision outcome"),
    "runbook": ("meaning|symptom|diagnosis|triage|impact", "mitigation|remediation"),
    "requirement": ("acceptance criteria", "requirement"),
}
_FURNITURE = re.compile(
    r"change ?log|changes|history|contributing|licen[cs]e|code of conduct|security|authors"
    r"|summary|agents|claude|(?:\w+ )*template"
)
_REMOTE = re.compile(r'(?m)^\s*\[remote "([^"\n]+)"\][^[]*?^\s*url\s*=\s*"?([^\s"]+)')
_ADDRESS = re.compile(r"(?:(\w+)://)?(?:[^/]*@)?([\w.-]+)(:\d+(?=/))?[:/]([\w./~-]+?)(?:\.git)?/?")
# HEAD is the default branch, so a link outlives the branch that was checked out.
_VIEWS = {"github": "blob/HEAD", "gitlab": "-/blob/HEAD", "bitbucket.org": "src/HEAD"}
LONGEST = 200_000
"""Characters of a document that are kept."""
_MITIGATION = re.compile(
    r"(?:\d+ )*(?:(?:immediate|quick) )?"
    r"(?:mitigations?|mitigate|remediations?|resolution|fix|how to fix|what to do)(?: steps| it)?"
)
_PLACEHOLDER = re.compile(r"(?i)\W*(?:todo|tbd|n/a)\b")
_MOST_STEPS = 20
_KIND_KEYS = ("kind", "type")
_DECLARED = re.compile(r"(?im)^(?:kind|type) ?[:=](.*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d? \d{4}")


@dataclass(frozen=True)
class Outline:
    title: str
    sections: tuple[str, ...]
    """The headings of the level below the title."""
    headings: tuple[str, ...]
    """Those of every level."""
    stated: Mapping[str, str]
    """Status, date and version, from a line such as "Date: …" or a section of that name."""
    mitigation: tuple[str, ...] = ()


def split_front_matter(text: str) -> tuple[str, str]:
    """Split a document into the front matter, with its opening fence, and the rest."""
    found = _FRONT_MATTER.match(text)
    return (text[: found.end(2)], text[found.end() :]) if found else ("", text)


def parse_front_matter(text: str, where: str) -> dict[str, object]:
    """Parse YAML between `---`, or TOML between `+++`. Keys are lowercased."""
    # Only the fence is taken out, so that a fault's line number is the file's.
    inner = re.sub(r"---|\+\+\+", "", text, count=1)
    try:
        toml = text.lstrip().startswith("+")
        values = tomllib.loads(inner) if toml else parse_yaml(inner, where)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{where}: the front matter is not valid TOML: {error}") from None
    return {key.lower(): value for key, value in values.items()} if isinstance(values, dict) else {}


def outline(body: str) -> Outline:
    tokens = MarkdownIt().parse(body)
    headings: list[tuple[str, str]] = []
    stated: dict[str, str] = {}
    for opening, token in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        if token.type != "inline":
            continue
        if opening.type == "heading_open":
            headings.append((opening.tag, _plain(token)))
            continue
        under = headings[-1][1].casefold().rstrip(":") if headings else ""
        if under in ("status", "date"):
            # adr-tools leaves "Accepted" standing and adds the later news below it.
            if token.content.casefold().startswith("superseded by"):
                stated.pop(under, None)
            stated.setdefault(under, " ".join(token.content.split()))
        if len(headings) <= 1 or under in ("status", "metadata"):
            for label, value in _LABELLED.findall(token.content):
                stated.setdefault(label.casefold(), value.strip())
    titled = bool(headings) and headings[0][0] == "h1"
    rest = headings[titled:]
    level = "h2" if any(tag == "h2" for tag, _ in rest) else min(rest, default=("", ""))[0]
    return Outline(
        title=headings[0][1] if titled else "",
        sections=tuple(text for tag, text in rest if tag == level),
        headings=tuple(text for _, text in rest),
        stated=stated,
        mitigation=_mitigation(tokens),
    )


def _mitigation(tokens: Sequence[Token]) -> tuple[str, ...]:
    """Return the lines under the heading Mitigation or the like, as far as the next heading.

    A file with several such sections gives none, because each is for another fault.
    """
    sections: list[list[str]] = []
    inside, marker = False, ""
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            if inside := bool(_MITIGATION.fullmatch(_words(_plain(token)))):
                sections.append([])
        elif inside and token.type == "list_item_open":
            marker = f"{token.info}. " if token.info else "• "
        elif inside and token.type in ("fence", "code_block"):
            sections[-1].append(token.content.strip())
        elif inside and token.type == "inline":
            sections[-1].append(marker + _plain(token))
            marker = ""
    found = sections[0] if len(sections) == 1 else []
    lines = [shorten(line, 500) for line in found if line and not _PLACEHOLDER.match(line)]
    return (*lines[:_MOST_STEPS], "…") if lines[_MOST_STEPS:] else tuple(lines)


def _plain(inline: Token) -> str:
    parts = [
        t.content or " " * t.type.endswith("break")
        for t in inline.children or ()
        if t.type not in ("html_inline", "image")
    ]
    return " ".join(re.sub(r"\{#[\w-]+\}$", "", "".join(parts)).split())


def kind_named(text: str) -> DocumentKind | None:
    """Return the kind that a word stands for, such as `ADR` or `post-mortem`."""
    return next((kind for kind, name in _NAMES.items() if re.fullmatch(name, _words(text))), None)


def _kind_of_folder(path: PurePath) -> DocumentKind | None:
    """Tell a file's kind by the nearest of the three folders above it whose name says."""
    for folder in map(_words, reversed(path.parent.parts[-3:])):
        for kind, name in _NAMES.items():
            if re.fullmatch(rf"(?:\w+ )?(?:{name})", folder):
                return kind
    return next((kind for kind, name in _FOLDERS.items() if path.parent.name == name), None)


def is_boilerplate(path: PurePath) -> bool:
    """Tell whether a file is a changelog, a template or the like, and so no document."""
    templates = any(part.upper().endswith("_TEMPLATE") for part in path.parent.parts[-1:])
    return templates or _FURNITURE.fullmatch(_words(path.stem)) is not None


def is_front_page(path: PurePath) -> bool:
    return _words(path.stem) in ("readme", "index")


def guess_kind(path: PurePath, outline: Outline) -> DocumentKind | None:
    """Guess a kind by headings, then folder, then name; a README or index by headings alone."""
    headings = [_words(heading).lstrip("0123456789 ") for heading in outline.headings]
    for kind, wanted in _HEADINGS.items():
        if all(any(re.match(start, heading) for heading in headings) for start in wanted):
            return kind
    if is_front_page(path):
        return None
    if folder := _kind_of_folder(path):
        return folder
    stem, title = _words(path.stem), _words(outline.title)
    for kind in ("postmortem", "runbook"):
        name = _NAMES[kind]
        if re.search(rf"^(?:{name})\b|\b(?:{name})(?<!s)$", stem) or re.match(
            rf"(?i)(?:{name}) ?[:–—-]", outline.title
        ):
            return kind
    return "decision" if any(re.match(r"adr ?\d", text) for text in (stem, title)) else None


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def web_address(path: Path) -> str | None:
    """Return a checked-out file's address on GitHub, GitLab or Bitbucket, or else None."""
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


def read_page(path: Path, text: str) -> DocumentText | None:
    """Read a document, or return None for ordinary Markdown. Raises BadInput if it is broken."""
    # Pasted text brings colour codes and no-break spaces, after which `#` starts no heading.
    text = _COLOUR.sub("", unicodedata.normalize("NFC", text)).replace("\xa0", " ")
    head, whole = split_front_matter(text)
    declared = next(filter(None, map(kind_named, _DECLARED.findall(head))), None)
    if not whole.strip() and not declared:
        return None
    body = redact(whole[: LONGEST * 2]).strip()[:LONGEST]
    shape = outline(body)
    guessed = None if is_boilerplate(path) else guess_kind(path, shape)
    if not declared and not guessed:
        return None
    front = _FrontMatter(parse_front_matter(head, str(path)), str(path))
    kind = front.kind() or guessed
    if not kind:
        return None
    place = path.resolve()
    stated = {
        key: front.text(key) or shape.stated.get(key, "") for key in ("status", "date", "version")
    }
    title = (
        shape.title
        or front.text("title")
        or (path.parent.name if is_front_page(path) else path.stem)
    )
    mark = digest([line.rstrip() for line in body.splitlines()])[:8]
    document = Document(
        id=digest(str(place)),
        kind=kind,
        title=shorten(title, 200),
        place=str(place),
        url=front.url() or web_address(place),
        status=shorten(re.sub(r"(?i)^\W*(?:status\W+)?|[*_]+$", "", stated["status"]), 200) or None,
        date=_date(stated["date"]) or _date(path.stem) or _date(title),
        services=front.names("service", "services"),
        alerts=front.names("alert", "alerts", "alertname"),
        playbook=front.text("playbook") or None,
        version=f"{stated['version']}+{mark}" if stated["version"] else mark,
        headings=tuple(shorten(heading, 200) for heading in shape.sections[:100]),
        mitigation=shape.mitigation if kind == "runbook" else (),
    )
    return DocumentText(document=document, body=body)


def _date(text: str) -> str | None:
    """Read a date only in forms that cannot be misread: 03/04/2024 is left out."""
    if found := _DATE.search(text.replace(",", "")):
        for form in ("%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"):
            with suppress(ValueError):
                return datetime.strptime(found[0], form).date().isoformat()  # noqa: DTZ007
    return None


class _FrontMatter:
    """A document's front matter. Keys that are not ours belong to a site generator."""

    def __init__(self, values: Mapping[str, object], where: str) -> None:
        self._values, self._where = values, where

    def kind(self) -> DocumentKind | None:
        kinds = (kind_named(as_text(self._values.get(key))) for key in _KIND_KEYS)
        return next(filter(None, kinds), None)

    def text(self, key: str) -> str:
        return self._scalar(key, self._values.get(key))

    def names(self, *keys: str) -> tuple[str, ...]:
        """Read names from a list, or from text with commas."""
        names = []
        for key in keys:
            value = self._values.get(key)
            items = value if isinstance(value, list) else self.text(key).split(",")
            names += [self._scalar(key, item) for item in items]
        return tuple(dict.fromkeys(filter(None, names)))

    def url(self) -> str | None:
        """Return the page's address, unless it is a bare path, which leads nowhere from chat."""
        return safe_url(re.sub(r"(?<=://)[^/]*@", "", as_text(self._values.get("url")), count=1))

    def _scalar(self, key: str, value: object) -> str:
        if isinstance(value, dict | list):
            raise BadInput(f"{place_of(self._values, [key], self._where)}: expected text")
        return redact(" ".join(as_text(value).split()))
