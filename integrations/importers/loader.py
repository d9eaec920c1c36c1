"""From files and folders to each source's facts. Nothing here touches the store."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from graph.records.base import BadInput, Record, digest
from graph.records.facts import Facts
from graph.records.services import Service
from graph.text import clean, count, format_list
from integrations.importers import documents, kubernetes
from integrations.importers.interface import (
    ImportContext,
    Importer,
    ImportFile,
    OrdinaryMarkdown,
    Skipped,
)
from integrations.importers.registry import IMPORTERS
from integrations.importers.rendering.gitops import installer_of
from integrations.importers.rendering.helm import CHART_FILE
from integrations.importers.rendering.repository import (
    is_chart_part,
    is_entry_point,
    render_repository,
)
from integrations.parsing import NotText, parse_json, parse_yaml_documents, read_text

_YAML = (".yaml", ".yml")
_SUFFIXES = (*_YAML, ".json", ".jsonl", *documents.SUFFIXES)
_SETTINGS = ("firstcause.yaml", "firstcause.yml")
_OPEN_HIDDEN_FOLDERS = (".github", ".gitlab", ".docker", ".firstcause")
_FOREIGN_FOLDERS = ("node_modules", "vendor", "site-packages", "__pycache__", "__MACOSX")


class LoadedSources(Record):
    facts: tuple[Facts, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    ordinary: tuple[str, ...] = ()
    """The places of files that are no sources of their own, though they may have been."""
    rendered: tuple[str, ...] = ()
    """Each chart and overlay that was rendered, with the values that were chosen."""
    unrendered: tuple[str, ...] = ()
    """What could not be rendered, wholly or in part. The facts hold these warnings too."""


def read_sources(
    paths: Sequence[Path],
    known: Sequence[Service] = (),
    progress: Callable[[str], None] = lambda step: None,
    within: Path | None = None,
    environment: str = "",
) -> LoadedSources:
    """Read every source in these files and folders. `known` are the services already stored.

    Charts and overlays are rendered for `environment`, by default for production. Files from
    elsewhere come with a folder `within`: they may name nothing outside it, and are not rendered.
    Raises BadInput for a missing path, a named file in no known format, or a broken source.
    """
    skipped: list[Skipped] = []
    files: dict[Importer, list[ImportFile]] = {importer: [] for importer in IMPORTERS}
    candidates = _candidates(paths, skipped)
    met = {path.resolve() for path, _ in candidates}
    charts = {path.parent for path, _ in candidates if path.name == CHART_FILE}
    deployed: list[ImportFile] = []
    for number, (path, named) in enumerate(candidates, start=1):
        progress(f"Reading file {number:,} of {len(candidates):,}")
        if not (named or within) and path.suffix in _YAML and is_chart_part(path, charts):
            continue
        file = _load(path, named)
        installs = is_entry_point(path) or any(map(installer_of, file.documents))
        if not within and (installs or (path.suffix in _YAML and not named)):
            deployed.append(file)
        if importer := _importer_for(file):
            files[importer].append(file)
            for other in importer.leads_to(file):
                if (real := other.resolve()) not in met and real.is_relative_to(within or "/"):
                    met.add(real)
                    candidates.append((other, True))
        elif named and not installs:
            raise BadInput(file.fault or f"{path}: {_why_not(file)}")
        elif within or not installs:
            skipped.append(_skip(path, _why_not(file)))
    rendering = render_repository(deployed, environment, progress)
    used = rendering.used & {file.path for file in deployed}
    skipped = [*(one for one in skipped if Path(one.path) not in used), *rendering.skipped]
    files = {importer: [f for f in some if f.path not in used] for importer, some in files.items()}
    files[kubernetes.IMPORTER] += rendering.files
    facts: list[Facts] = []
    ordinary: list[Path] = []
    for importer, found in files.items():
        for result in (
            importer.read(found, ImportContext(tuple(facts), known, within)) if found else ()
        ):
            if isinstance(result, Skipped):
                skipped.append(result)
            elif isinstance(result, OrdinaryMarkdown):
                ordinary.append(result.path)
            else:
                facts.append(rendering.with_remarks(result))
    if ordinary:
        skipped.append(_skip_ordinary(ordinary))
    links = _links(paths, [path for path, _ in candidates])
    return LoadedSources(
        facts=tuple(
            one.from_source(links=tuple(links[p] for p in one.source.places if p in links))
            for one in facts
        ),
        skipped=tuple(sorted(set(skipped), key=lambda s: (s.path, s.why))),
        ordinary=tuple(str(path.resolve()) for path in (*ordinary, *sorted(used))),
        rendered=tuple(rendering.notes),
        unrendered=tuple(line for lines in rendering.warnings.values() for line in lines),
    )


def fingerprint(paths: Sequence[Path]) -> str:
    """Return a cheap digest that changes when a file that would be read does."""
    marks = []
    for path, _ in _candidates(paths, []):
        with suppress(OSError):
            status = path.stat()
            marks.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(marks)


def _links(given: Sequence[Path], files: Sequence[Path]) -> dict[str, str]:
    """Map each file's real path to the path that it was asked for by, if a link lies between.

    A ConfigMap's files, and a `current` release, are links whose targets move at every update.
    """
    folders = [(path.resolve(), os.path.abspath(path)) for path in given if path.is_dir()]  # noqa: PTH100
    asked = {os.path.realpath(path): os.path.abspath(path) for path in given}  # noqa: PTH100
    for file in files:
        within = (
            Path(name, file.relative_to(real))
            for real, name in folders
            if file.is_relative_to(real)
        )
        asked.setdefault(os.path.realpath(file), str(next(within, file)))
    return {real: name for real, name in asked.items() if real != name}


def _skip_ordinary(paths: Sequence[Path]) -> Skipped:
    names = format_list(sorted({path.name for path in paths}), 3)
    return _skip(
        Path(os.path.commonpath([path.parent for path in paths])),
        f"{count(len(paths), 'ordinary Markdown file')}: {names}. To import one, give it "
        "`kind: runbook`, `decision`, `requirement` or `postmortem` in its front matter",
    )


def _candidates(paths: Sequence[Path], skipped: list[Skipped]) -> list[tuple[Path, bool]]:
    """List each file once, however many ways lead to it, and whether it was named."""
    found: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a closed folder)
            raise BadInput(f"{clean(str(path))}: no such file or folder")
        if path.is_dir():
            for file in _walk(path.resolve(), skipped):
                found.setdefault(os.path.realpath(file), (file, False))
        else:
            found[os.path.realpath(path)] = (path.parent.resolve() / path.name, True)
    return list(found.values())


def _walk(root: Path, skipped: list[Skipped]) -> Iterator[Path]:
    folders, seen, others = [root], {root, *root.parents}, []
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            if folder == root:
                raise BadInput(f"{root}: cannot be read: {error.strerror}") from None
            skipped.append(_skip(folder, f"cannot be read: {error.strerror}"))
            continue
        for entry in entries:
            if os.path.isdir(entry):  # noqa: PTH112
                if why := _why_not_entered(entry):
                    skipped.append(_skip(entry, why))
                elif (real := entry.resolve()) not in seen:
                    seen.add(real)
                    folders.append(real)
            elif entry.name.startswith((".env", "._")):
                continue
            elif entry.suffix.lower() in _SUFFIXES or entry.name in ("CODEOWNERS", "Kustomization"):
                yield entry
            else:
                others.append(entry.name)
    if others:
        what = f"{count(len(others), 'file')} of other types: {format_list(others, 3)}"
        skipped.append(_skip(root, what))


def _why_not_entered(folder: Path) -> str | None:
    if folder.name in _FOREIGN_FOLDERS or os.path.exists(folder / "pyvenv.cfg"):  # noqa: PTH110
        return "a folder of installed or generated code"
    if folder.name.startswith(".") and folder.name not in _OPEN_HIDDEN_FOLDERS:
        return "a hidden folder"
    return None


def _load(path: Path, named: bool) -> ImportFile:
    text = ""
    try:
        if clean(str(path)) != str(path):
            raise BadInput(f"{clean(str(path))}: its name is not valid UTF-8; rename it")
        text = read_text(path)
        if path.suffix.lower() in documents.SUFFIXES:
            return ImportFile(path, named, text)
        if path.suffix.lower() in (".json", ".jsonl"):
            return ImportFile(path, named, text, _json_documents(text, str(path)))
        tags = [tag for importer in IMPORTERS for tag in importer.tags]
        return ImportFile(path, named, text, parse_yaml_documents(text, str(path), tags))
    except NotText as error:  # A source in the wrong encoding is broken, not some other file.
        return ImportFile(path, named, error.legible, fault=str(error), decoded=False)
    except BadInput as error:
        return ImportFile(path, named, text, fault=str(error))


def _json_documents(text: str, where: str) -> list[object]:
    """Parse one JSON value, or one on each line, as an OpenTelemetry collector writes them."""
    lines = [(n, line) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if len(lines) > 1 and all(line.startswith('{"resource') for _, line in lines):
        return [parse_json(line, f"{where}, export {number}") for number, line in lines]
    return [parse_json(text, where)]


def _importer_for(file: ImportFile) -> Importer | None:
    if file.path.name in _SETTINGS:
        return None
    # Even `compose.md` is no broken Compose file.
    if file.path.suffix.lower() in documents.SUFFIXES:
        return documents.IMPORTER if documents.IMPORTER.recognises(file) else None
    for importer in IMPORTERS:
        if importer.recognises(file):
            return importer
    template = "{{" in file.text and "templates" in file.path.parts[-4:]
    if len(file.documents) != 1 and not template:
        for importer in IMPORTERS:
            if importer.resembles(file):
                holds = count(len(file.documents), "YAML document")
                cause = f"holds {holds}" if file.documents else "is empty"
                raise BadInput(file.fault or f"{file.path}: {cause}; expected one {importer.title}")
    return None


def _why_not(file: ImportFile) -> str:
    if file.path.name in _SETTINGS:
        return "this name is kept for Firstcause's settings; put a catalogue in catalogue.yaml"
    if file.fault:
        if "{{" in file.text:
            return "a template, not plain YAML or JSON"
        return file.fault.removeprefix(str(file.path)).lstrip(",: ")
    if not file.documents:
        return "it is empty"
    return f"not a {format_list([importer.title for importer in IMPORTERS], 20, 'or')}"


def _skip(path: Path, why: str) -> Skipped:
    return Skipped(path=clean(str(path)), why=clean(why))
