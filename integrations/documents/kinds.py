"""Telling a runbook, decision, requirement or postmortem from ordinary Markdown."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from graph.records.documents import DocumentKind
from integrations.documents.outline import Outline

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


def kind_named(text: str) -> DocumentKind | None:
    """The kind that this word stands for, such as `ADR` or `post-mortem`."""
    return next((kind for kind, name in _NAMES.items() if re.fullmatch(name, _words(text))), None)


def _kind_of_folder(path: PurePath) -> DocumentKind | None:
    """By the nearest of the three folders above the file whose name tells."""
    for folder in map(_words, reversed(path.parent.parts[-3:])):
        for kind, name in _NAMES.items():
            if re.fullmatch(rf"(?:\w+ )?(?:{name})", folder):
                return kind
    return next((kind for kind, name in _FOLDERS.items() if path.parent.name == name), None)


def is_furniture(path: PurePath) -> bool:
    """A changelog, a template or the like, which is no document wherever it lies."""
    templates = any(part.upper().endswith("_TEMPLATE") for part in path.parent.parts[-1:])
    return templates or _FURNITURE.fullmatch(_words(path.stem)) is not None


def is_front_page(path: PurePath) -> bool:
    return _words(path.stem) in ("readme", "index")


def guess_kind(path: PurePath, outline: Outline) -> DocumentKind | None:
    """By its headings, else its folder, else its name. A README or index, by headings alone."""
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
