"""Decides which of a repository's charts and overlays make one environment, and renders them.

What Argo CD or Flux installs comes first. Any other chart or overlay counts unless it is part of
another, belongs to another environment, or is one more way to deploy the same workloads.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from graph.records.base import digest
from graph.records.facts import Facts
from graph.text import format_list
from integrations.importers.interface import ImportFile, Skipped
from integrations.importers.kubernetes_objects import ORIGIN, WORKLOADS
from integrations.importers.rendering.environments import (
    SAMPLES,
    EnvironmentChoice,
    stem_of,
    words_of,
)
from integrations.importers.rendering.gitops import (
    Installation,
    installations_of,
    installer_of,
    origin_of,
)
from integrations.importers.rendering.helm import (
    CHART_FILE,
    HelmRelease,
    LocalCharts,
    Manifests,
    PublishedChart,
    release_name,
    render_release,
)
from integrations.importers.rendering.kustomize import (
    KUSTOMIZATION_FILES,
    Overlay,
    OverlayCopy,
    kustomization_in,
)
from integrations.importers.rendering.programs import NotRendered, installed, read_tree
from integrations.importers.trees import Tree, text_at

_CHART_PARTS = ("templates", "crds", "ci", "files", "tests")
_NO_VALUES = re.compile(r"secret|compose|example|sample")
_MOST_ROUNDS = 8


@dataclass
class Rendering:
    """What came of the charts and overlays among some files."""

    files: list[ImportFile] = field(default_factory=list)
    """One for each chart or overlay, holding the objects that it makes."""
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """By the place of the chart or overlay that they are about."""
    failed: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    """What was rendered, and with which values."""
    skipped: list[Skipped] = field(default_factory=list)
    used: set[Path] = field(default_factory=set)
    """The files that are not to be imported on their own."""

    def with_remarks(self, facts: Facts) -> Facts:
        """Return a source's facts, with what went wrong in rendering it."""
        place = facts.source.places[0]
        if not self.warnings.get(place):
            return facts
        warnings = (*self.warnings[place], *facts.warnings)
        return facts.model_copy(update={"warnings": warnings, "unread": place in self.failed})


def is_entry_point(path: Path) -> bool:
    return path.name in (CHART_FILE, *KUSTOMIZATION_FILES)


def is_chart_part(path: Path, charts: Collection[Path]) -> bool:
    """Tell whether a file is one that only Helm can make sense of."""
    return any(one.name in _CHART_PARTS and one.parent in charts for one in path.parents)


def render_repository(
    files: Sequence[ImportFile], environment: str, progress: Callable[[str], None]
) -> Rendering:
    """Render what these YAML files deploy to an environment, by default to production."""
    if not any(is_entry_point(f.path) or any(map(installer_of, f.documents)) for f in files):
        return Rendering()
    return _Repository(files, EnvironmentChoice(environment), progress).render()


@dataclass
class _Result:
    installation: Installation
    place: Path
    """The file that it is imported under."""
    made: Manifests
    parts: set[Path] = field(default_factory=set)
    """The folders that it was made from."""
    failed: bool = False

    @property
    def workloads(self) -> set[str]:
        runs = (one for one in self.made.objects if one.get("kind") in (*WORKLOADS, "HelmRelease"))
        return {text_at(one, "metadata.name") for one in runs}


class _Repository:
    def __init__(
        self,
        files: Sequence[ImportFile],
        choice: EnvironmentChoice,
        progress: Callable[[str], None],
    ) -> None:
        self._files, self._choice, self._progress = files, choice, progress
        self._root = Path(os.path.commonpath([file.path.parent for file in files]))
        self._out = Rendering()
        self._results: list[_Result] = []
        self._in_use: set[Path] = set()
        self._done: set[str] = set()
        self._passed_over: set[Path] = set()
        self._around: list[Tree] = []
        charts: dict[Path, Tree] = {}
        for file in (file for file in files if file.path.name == CHART_FILE):
            charts[file.path.parent] = {}
            with suppress(NotRendered):  # It is reported when the chart is rendered.
                charts[file.path.parent] = read_tree(file.path)
        self._local = LocalCharts(charts)
        self._overlays: dict[Path, OverlayCopy | None] = {}
        for folder in (file.path.parent for file in files if file.path.name in KUSTOMIZATION_FILES):
            self._overlays[folder] = None
            with suppress(NotRendered, OSError):
                self._overlays[folder] = OverlayCopy(Overlay(folder))
        self._out.used = {path for copy in self._overlays.values() if copy for path in copy.files}
        self._out.used |= {file.path for file in files if self._is_ours(file.path)}
        self._tops = self._find_tops()
        self._value_files = [file.path for file in files if _may_hold_values(file)]

    def render(self) -> Rendering:
        loose = [file for file in self._files if file.path not in self._out.used]
        installers = [file.path for file in loose if any(map(installer_of, file.documents))]
        tops = self._tops
        chosen = set(self._choice.choose([*tops, *installers]))
        self._passed_over |= {*tops, *installers} - chosen
        documents = [
            installed(document, "", {ORIGIN: str(file.path)})
            for file in loose
            if self._choice.rank(self._names(file.path)) < 2 or file.path in chosen
            if file.path not in self._passed_over
            for document in file.documents
            if isinstance(document, dict)
        ]
        self._follow(documents)
        for folder in sorted(chosen & tops, key=self._preference):
            if not self._is_covered(folder) and folder not in self._passed_over:
                self._render_top(folder)
        return self._finish()

    def _is_ours(self, path: Path) -> bool:
        """Tell whether a file is a chart's or an overlay's own, or holds a chart's values."""
        inside = (path.relative_to(one) for one in path.parents if one in self._local.charts)
        return is_entry_point(path) or any("values" in str(part) for part in inside)

    def _find_tops(self) -> set[Path]:
        """Return the charts and overlays that are part of no other."""
        charts, parts = self._local.charts, set()
        for folder in charts:
            with suppress(NotRendered):
                parts |= self._local.used_by(folder)
        for folder, copy in self._overlays.items():
            if copy:
                bases = (copy.folders | copy.charts) - {folder}
                parts |= {base for base in bases if self._replaces(folder, base)}
                parts |= {folder} if copy.is_component else set()
        runnable = (folder for folder in charts if charts[folder].get("type") != "library")
        return {*runnable, *self._overlays} - parts

    def _replaces(self, overlay: Path, base: Path) -> bool:
        """Tell whether an overlay is deployed in place of its base, and is no mere variation."""
        rank, own = (self._choice.rank(self._names(path)) for path in (overlay, base))
        shared = os.path.commonpath([overlay, base])
        is_sample = not SAMPLES.isdisjoint(overlay.relative_to(shared).parts)
        return rank == 0 or (own > 0 and not is_sample and rank <= own)

    def _preference(self, folder: Path) -> tuple[bool, int, int, Path]:
        copy = self._overlays.get(folder)
        files = (file for file in self._files if copy and file.path in copy.files)
        kinds = {installer_of(one) for file in files for one in file.documents}
        installs = bool(kinds - {None, "Flux HelmRelease"})
        return not installs, self._choice.rank(self._names(folder)), len(folder.parts), folder

    def _names(self, path: Path) -> tuple[str, ...]:
        return Path(os.path.relpath(path, self._root)).parts

    def _is_covered(self, folder: Path) -> bool:
        return any(folder in one.parts for one in self._results if one.installation.title)

    def _render_top(self, folder: Path) -> None:
        target: HelmRelease | Overlay = Overlay(folder)
        if folder not in self._overlays:
            name = release_name(self._local.charts[folder], folder)
            target = HelmRelease(name, folder, values=self._values_for(folder))
        result = self._run(Installation(target, "", folder))
        workloads, rank = result.workloads, self._choice.rank(self._names(folder))
        for other in self._results if rank else ():
            if other.parts & result.parts and len(other.workloads & workloads) * 2 > len(workloads):
                self._passed_over.add(folder)
                return
        self._results.append(result)
        self._follow(result.made.objects)

    def _values_for(self, chart: Path) -> tuple[Path, ...]:
        """Return the environment's values file: in the chart, or else named after it elsewhere."""
        names = {chart.name, text_at(self._local.charts[chart], "name")}
        alone = len(self._tops & self._local.charts.keys()) == 1
        found = []
        for path in self._value_files:
            holder = next((one for one in path.parents if one in self._local.charts), None)
            shared = Path(os.path.commonpath([chart, path]))
            parts = path.relative_to(shared).parts
            # `cart/chart` takes `cart/values-prod.yaml`, and `charts/cart` takes `prod/cart.yaml`.
            near = shared == chart.parent and (shared.name in names or not self._has_sibling(chart))
            says_values = any("values" in part for part in parts)
            named = any(stem_of(part) == stem_of(name) != () for part in parts for name in names)
            fits = holder == chart if holder else named or (says_values and (alone or near))
            if fits and self._choice.rank(parts) == 0:
                found.append((not holder, not named, len(words_of(" ".join(parts))), path))
        return (min(found)[-1],) if found else ()

    def _has_sibling(self, chart: Path) -> bool:
        return any(one != chart and one.is_relative_to(chart.parent) for one in self._local.charts)

    def _follow(self, documents: list[Tree]) -> None:
        """Render what these documents install, and then what that installs."""
        for _ in range(_MOST_ROUNDS):
            self._around += documents
            found = [
                installation
                for document in filter(installer_of, documents)
                for installation in installations_of(document, self._around)
            ]
            documents = []
            for installation in self._of_environment(found):
                mark = digest(repr(installation.target or installation))
                if mark not in self._done:
                    self._done.add(mark)
                    self._results.append(result := self._run(installation))
                    documents += result.made.objects

    def _of_environment(self, found: Sequence[Installation]) -> list[Installation]:
        """Leave out each installation of another environment that has a better rival."""
        ranks = []
        best: dict[tuple[str, ...], int] = {}
        for one in found:
            paths = [*_paths(one.target), one.file]
            names = [*one.names, *(name for path in paths for name in self._names(path))]
            ranks.append(rank := self._choice.rank(names))
            key = stem_of(one.names[0])
            best[key] = min(best.get(key, rank), rank)
        kept = []
        for one, rank in zip(found, ranks, strict=True):
            if rank < 2 or (0 not in ranks and rank == best[stem_of(one.names[0])]):
                kept.append(one)
            else:
                self._passed_over |= set(_paths(one.target)) or {one.file}
        return kept

    def _run(self, installation: Installation) -> _Result:
        target, file = installation.target, installation.file
        if isinstance(target, HelmRelease):
            installation = replace(installation, target=(target := self._localised(target)))
        folder = next(iter(_paths(target)), None) if _has_folder(target) else None
        self._progress(f"Rendering {self._short(folder or file)}")
        result = _Result(installation, file, Manifests(), {folder} if folder else set())
        try:
            if isinstance(target, Overlay):
                result.place = kustomization_in(target.folder) or target.folder
                copy = OverlayCopy(
                    target, lambda one: render_release(self._localised(one), self._local)
                )
                result.made, result.parts = copy.build(), result.parts | copy.folders | copy.charts
                self._out.used |= copy.files
            elif target:
                result.place = folder / CHART_FILE if folder else file
                self._in_use |= set(_paths(target))
                result.made = render_release(target, self._local)
        except (NotRendered, OSError) as error:
            result.failed, result.made = True, Manifests(warnings=[f"it was not rendered: {error}"])
        objects = result.made.objects
        result.made.objects = [
            one if _has_origin(one) else installed(one, "", {ORIGIN: str(file)}) for one in objects
        ]
        return result

    def _localised(self, release: HelmRelease) -> HelmRelease:
        copy = isinstance(release.chart, PublishedChart) and self._local.copy_of(release.chart)
        return replace(release, chart=copy) if copy else release

    def _finish(self) -> Rendering:
        out, by_place = self._out, defaultdict(list)
        for result in self._results:
            # A folder that was rendered on its own may turn out to be installed by a later one.
            claimed = any(
                result.installation.file in other.parts and other.installation.title
                for other in self._results
            )
            if result.installation.title or not claimed:
                by_place[result.place].append(result)
        for place, results in by_place.items():
            objects = {digest(one): one for result in results for one in result.made.objects}
            first = results[0].installation
            alone = isinstance(first.target, HelmRelease) and not first.title
            project = first.target.name if alone and isinstance(first.target, HelmRelease) else ""
            own = next((f for f in self._files if f.path == place and place not in out.used), None)
            documents = [*(own.documents if own else ()), *objects.values()]
            out.used.add(place)
            out.files.append(
                ImportFile(place, False, "", documents, rendered=True, project=project)
            )
            warnings = [
                f"{self._title(result)}: {warning}"
                for result in results
                for warning in (*result.installation.warnings, *result.made.warnings)
            ]
            out.warnings[real := str(place.resolve())] = list(dict.fromkeys(warnings))
            out.failed |= {real for result in results if result.failed}
            out.notes += [self._note(one) for one in results if one.parts and not one.failed]
        self._skip_the_rest(
            {part for results in by_place.values() for r in results for part in r.parts}
        )
        out.used |= self._in_use
        out.notes = list(dict.fromkeys(out.notes))
        return out

    def _skip_the_rest(self, rendered: set[Path]) -> None:
        others = self._passed_over - rendered - self._in_use
        why = f"not chosen for {self._choice}; to read it, pass --environment or import it alone"
        self._out.skipped += [Skipped(path=str(path), why=why) for path in sorted(others)]
        holding = {one for one in others if not any(part.is_relative_to(one) for part in rendered)}
        for file in self._files:
            if not holding.isdisjoint((file.path, *file.path.parents)) and _is_manifest(file):
                self._out.used.add(file.path)
        if self._choice.name and not any(map(self._choice.is_named_by, self._mentioned())):
            self._out.notes.append(
                f"nothing for {self._choice}: no values or overlay has that name"
            )

    def _mentioned(self) -> Iterable[str]:
        for one in (result.installation for result in self._results):
            yield from one.names
            yield from (name for path in (*_paths(one.target), one.file) for name in path.parts)

    def _title(self, result: _Result) -> str:
        installation = result.installation
        if installation.title:
            return f"{self._short(installation.file)}: {installation.title}"
        kind = "Helm chart" if isinstance(installation.target, HelmRelease) else "Kustomize overlay"
        return f"{kind} {self._short(installation.file)}"

    def _note(self, result: _Result) -> str:
        installation, target = result.installation, result.installation.target
        folder, *files = map(self._short, _paths(target))
        if isinstance(target, HelmRelease):
            given = any(one for one in target.values if isinstance(one, dict))
            values = format_list([*files, *(["inline values"] if given else [])], 3)
            note = f"Helm chart {folder} as {target.name}, with {values or 'its default values'}"
            unused = [
                file.path.name
                for file in self._files
                if file.path.parent == target.chart and "values" in file.path.name
                if file.path.name not in ("values.yaml", *(path.name for path in _paths(target)))
            ]
            if unused and not installation.title:
                note += f" (not {format_list(unused, 3, 'or')}: choose with --environment)"
        else:
            plain = result.place.name not in KUSTOMIZATION_FILES
            note = f"{'folder' if plain else 'Kustomize overlay'} {folder}"
        return f"{note}, for {installation.title}" if installation.title else note

    def _short(self, path: Path) -> str:
        return min(os.path.relpath(path), str(path), key=len)


def _paths(target: HelmRelease | Overlay | None) -> list[Path]:
    """Return a target's folder, if it has one here, and then its values files."""
    if isinstance(target, HelmRelease):
        return [one for one in (target.chart, *target.values) if isinstance(one, Path)]
    return [target.folder] if target else []


def _has_folder(target: HelmRelease | Overlay | None) -> bool:
    return isinstance(target.chart, Path) if isinstance(target, HelmRelease) else bool(target)


def _has_origin(document: Tree) -> bool:
    with suppress(KeyError):
        return bool(origin_of(document))
    return False


def _is_manifest(file: ImportFile) -> bool:
    versions = (text_at(one, "apiVersion") for one in file.documents)
    return any(version and "backstage" not in version for version in versions)


def _may_hold_values(file: ImportFile) -> bool:
    others = {"apiVersion", "jobs", "stages", "sops"} & file.mapping.keys()
    name = file.path.name
    return not (
        others or len(file.documents) > 1 or is_entry_point(file.path) or _NO_VALUES.search(name)
    )
