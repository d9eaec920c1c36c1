"""CODEOWNERS of GitHub and GitLab: the team that owns a service's path owns the service."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codeowners import path_to_regex

from graph.catalogue.merge import merge_facts
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.facts import Facts
from graph.records.people import Ownership
from graph.records.services import Target
from graph.text import format_list
from integrations.importers.interface import ImportContext, Importer, ImportFile, Skipped, source_of

# A repository's one file in force is the first found in these folders; "" is its root.
_FOLDERS = (".github", "", "docs", ".gitlab")
_RULE = re.compile(r"\S+(?:\s+@[\w./-]+)+\s*(?:#.*)?")
_HEADING = re.compile(r"(\^?)\[([^\]]+)\]\]?(?:\[[^\]]*\])?(?:\s+(.*))?")
_OWNER = re.compile(r"@@?\w[\w.-]*(?:/\w[\w.-]*)*|[^\s@]+@[^\s@]+\.\w+")
_CLASS = re.compile(r"(?<!\\)\[[^\]/]+\]")
_COMMENT = re.compile(r"(?<!\\)\s#.*")
# Matching time grows steeply with each wildcard.
_MOST_WILDCARDS = 6


@dataclass(frozen=True)
class _Rule:
    line: int
    pattern: re.Pattern[str]
    owners: Sequence[str]
    excludes: bool = False

    def matches(self, parts: Sequence[str], is_file: bool) -> bool:
        # Rules match files, so a folder is judged by a file in it whose name no rule singles out.
        return bool(self.pattern.search("/".join(parts if is_file else (*parts, "\0"))))

    def depth(self, parts: Sequence[str]) -> int:
        """Count the folders down to the first that the rule gives away whole."""
        return next((n for n in range(len(parts)) if self.matches(parts[:n], False)), len(parts))


@dataclass
class _Section:
    """Rules that are judged apart from the others. A file for GitHub has only one."""

    optional: bool = False
    rules: defaultdict[tuple[str, ...], list[_Rule]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By the folder that they are confined to, so that a path meets few."""

    def rule_for(self, parts: tuple[str, ...], is_file: bool) -> _Rule | None:
        near = (r for depth in range(len(parts) + 1) for r in self.rules.get(parts[:depth], ()))
        found = [rule for rule in near if rule.matches(parts, is_file)]
        if any(rule.excludes for rule in found):  # No later rule takes a path back in.
            return None
        return max(found, key=lambda rule: rule.line, default=None)


def _recognises(file: ImportFile) -> bool:
    if file.path.name == "CODEOWNERS":
        return True
    if not file.named or file.mapping:
        return False
    lines = [line for line in map(str.strip, file.text.split("\n")) if line and line[0] != "#"]
    return bool(lines) and all(_RULE.fullmatch(line) for line in lines)


def _read(files: Sequence[ImportFile], context: ImportContext) -> Iterator[Facts | Skipped]:
    fresh = merge_facts(context.facts)[0]
    located = _located(context, fresh)
    groups = set(map(normalise_name, fresh.teams)) - set(map(normalise_name, fresh.people))
    in_force: dict[Path, Path] = {}
    for file in sorted(files, key=lambda file: _FOLDERS.index(_folder(file))):
        if file.fault and not (file.text and file.decoded):
            raise BadInput(file.fault)
        root = file.path.parents[1 if _folder(file) else 0]
        if in_force.setdefault(root, file.path) == file.path:
            yield _facts(file, root, located, groups)
        else:
            yield Skipped(path=str(file.path), why=f"{in_force[root]} takes precedence")


def _folder(file: ImportFile) -> str:
    return file.path.parent.name if file.path.parent.name in _FOLDERS else ""


def _located(context: ImportContext, fresh: Catalogue) -> list[tuple[Path, list[str]]]:
    """List each service's path and names: its own, then those that it gets beside a namesake."""
    services = {fresh.service_named(old.name) or old.name: old for old in context.known}
    services |= {name: service for name, service in fresh.services.items() if service.path}
    projects = defaultdict(list)
    for facts in context.facts:
        for name in facts.origins:
            folder = Path(facts.source.places[0]).parent
            # A fetched repository's folder has another name each time.
            projects[name].append(
                facts.project or (folder.name if folder != context.within else "")
            )
    located = []
    for name, service in sorted(services.items()):
        prefixes = filter(None, () if "/" in name else (service.namespace, *projects[name]))
        if service.path:
            located.append((Path(service.path), [name, *(f"{one}/{name}" for one in prefixes)]))
    return located


def _facts(
    file: ImportFile, root: Path, located: Sequence[tuple[Path, list[str]]], groups: Collection[str]
) -> Facts:
    warnings: list[str] = []
    sections = _sections(file, _is_for_gitlab(file, root), warnings)

    def team_in(rule: _Rule) -> str | None:
        handles = [owner[1:] for owner in rule.owners if re.match(r"@\w", owner)]
        # On GitLab, a group at the top is written as a person is.
        named = groups if _folder(file) != ".github" else ()
        return next((one for one in handles if "/" in one or normalise_name(one) in named), None)

    owners = []
    remarks = defaultdict(list)
    inside = [(path, names) for path, names in located if path.is_relative_to(root)]
    for path, names in inside:
        parts, is_file = path.relative_to(root).parts, path.is_file()
        # Every section's owners review a change. The one that singles the service out runs it.
        ranked = sorted(
            ((-rule.depth(parts), section.optional), rule.line, team_in(rule))
            for section in sections
            if (rule := section.rule_for(parts, is_file)) and rule.owners
        )
        if teams := [(rank, line, team) for rank, line, team in ranked if team]:
            best, line, team = teams[0]
            owners += [Ownership(team=team, target=Target(kind="service", name=n)) for n in names]
            if any(rank == best and other != team for rank, _, other in teams):
                remarks[line, "owns {}, as the first of several sections that do"].append(names[0])
        elif ranked:
            remarks[ranked[0][1], "names no @org/team, so it gives {} no owner"].append(names[0])
    warnings += [
        f"{file.path}, line {line}: {remark.format(format_list(names))}"
        for (line, remark), names in remarks.items()
    ]
    if not inside:
        warnings.append(
            f"{file.path}: no known service has its path under {root}; "
            "import it with, or after, the files that declare them"
        )
    source = source_of("codeowners", file)
    return Facts(source=source, owners=tuple(owners), warnings=tuple(warnings))


def _is_for_gitlab(file: ImportFile, root: Path) -> bool:
    """Tell by its folder, by syntax that only GitLab has, or by the repository's other files."""
    if _folder(file) in (".github", ".gitlab"):
        return _folder(file) == ".gitlab"
    lines = [line for line in map(str.strip, file.text.split("\n")) if not line.startswith("#")]
    if any(_HEADING.fullmatch(x) or x.startswith(("!", "\\#")) or " @@" in x for x in lines):
        return True
    return (root / ".gitlab-ci.yml").exists() and not (root / ".github").exists()


def _sections(file: ImportFile, gitlab: bool, warnings: list[str]) -> list[_Section]:
    sections = {"": (section := _Section())}
    defaults: list[str] = []
    for number, line in enumerate(map(str.strip, file.text.split("\n")), start=1):
        if not line or line.startswith("#"):
            continue
        if gitlab and (heading := _HEADING.fullmatch(line)):
            section = sections.setdefault(heading[2].strip().casefold(), _Section(optional=True))
            section.optional &= bool(heading[1])
            defaults = _OWNER.findall(heading[3] or "")
            continue
        # GitLab has no comments at a line's end, and passes over words that are no owners.
        pattern, *words = re.split(
            r"(?<!\\)\s+", line if gitlab else _COMMENT.sub("", line).strip()
        )
        owners = _OWNER.findall(" ".join(words))
        unread = pattern.startswith(("!", "\\#")) or "[" in pattern or owners != words
        written = pattern.removeprefix("!")
        if gitlab and not written.startswith("/"):
            written = f"**/{written}"
        if (unread and not gitlab) or not (regex := _compiled(written)):
            warnings.append(f"{file.path}, line {number}: not a valid rule, so it was skipped")
            continue
        folder = []
        for part in written.strip("/").split("/") if "/" in written[:-1] else ():
            if re.search(r"[*?\\\[]", part):
                break
            folder.append(part)
        rule = _Rule(number, regex, owners or defaults, pattern.startswith("!"))
        section.rules[tuple(folder)].append(rule)
    return list(sections.values())


def _compiled(pattern: str) -> re.Pattern[str] | None:
    # The library reads no ranges, so each class passes through it as a stand-in character.
    classes = iter(_CLASS.findall(pattern))
    plain = _CLASS.sub("\x01", pattern.replace("\x01", ""))
    if len(re.findall(r"\*+", pattern)) > _MOST_WILDCARDS or re.search(r"(?<!\\)\[", plain):
        return None

    def restored(_: re.Match[str]) -> str:
        return fnmatch.translate(next(classes).replace("[^", "[!"))[:-2]  # Without its anchor.

    return re.compile(re.sub("\x01", restored, path_to_regex(plain).pattern))


IMPORTER = Importer("CODEOWNERS file", _recognises, _read)
