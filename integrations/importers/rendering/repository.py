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
from integrations.importers.trees import Tree, text_at, tree_at

_CHART_PARTS = ("templates", "crds", "ci", "files", "tests")
_NO_VALUES = re.compile(r"secret|compose|example|sample")
_NAME_KEYS = ("fullnameOverride", "nameOverride", "appName", "serviceName", "name")
_RELEASE_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,51}[a-z0-9])?")
_INSTALLER = re.compile(rb"(?m)^kind: (?:Application|ApplicationSet|Kustomization|HelmRelease)\b")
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
        self._value_files = {file.path: file.mapping for file in files if _may_hold_values(file)}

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
            for document in _trees(file)
        ]
        # A loose HelmRelease is most often in a folder that a Kustomization installs, with edits.
        releases = [one for one in documents if one.get("kind") == "HelmRelease"]
        self._follow([one for one in documents if one.get("kind") != "HelmRelease"])
        if self._results:
            self._pass_over_targets(file for file in loose if file.path in self._passed_over)
        self._render_tops(one for one in chosen & tops if one in self._overlays or _installs(one))
        unclaimed = (one for one in releases if origin_of(one) not in self._out.used)
        self._follow([o for o in unclaimed if self._passed_over.isdisjoint(origin_of(o).parents)])
        self._render_tops(chosen & tops)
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
                parts |= {one for one in self._local.used_by(folder) if not _is_sample(folder, one)}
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
        copy = self._overlays[overlay]
        # `tracing` beside `deployment` is an option, where `aws` beside `base` is the real thing.
        is_option = bool(copy and copy.folders == {overlay, base} and overlay.parent == base.parent)
        is_option &= not base.name.endswith(("base", "common"))
        return rank == 0 or (rank <= own and not is_option and not _is_sample(overlay, base))

    def _preference(self, folder: Path) -> tuple[bool, int, int, int, Path]:
        copy = self._overlays.get(folder)
        files = (file for file in self._files if copy and file.path in copy.files)
        kinds = {installer_of(one) for file in files for one in file.documents}
        installs = bool(kinds - {None, "Flux HelmRelease"}) or _installs(folder)
        rank = self._choice.rank(self._names(folder))
        return not installs, rank, len(folder.parts), len(copy.folders if copy else ()), folder

    def _names(self, path: Path) -> tuple[str, ...]:
        return Path(os.path.relpath(path, self._root)).parts

    def _is_covered(self, folder: Path) -> bool:
        return any(folder in one.parts for one in self._results if one.installation.title)

    def _pass_over_targets(self, files: Iterable[ImportFile]) -> None:
        """Set aside what these files install, which another environment runs and this may not."""
        for file in files:
            documents = [installed(one, "", {ORIGIN: str(file.path)}) for one in _trees(file)]
            for document in filter(installer_of, documents):
                for one in installations_of(document, documents):
                    self._pass_over(one)

    def _pass_over(self, installation: Installation) -> None:
        for path in _paths(installation.target):
            copy = self._overlays.get(path)
            self._passed_over |= {path, *(copy.folders if copy else ())}

    def _render_tops(self, folders: Iterable[Path]) -> None:
        for folder in sorted(folders, key=self._preference):
            is_ours = self._choice.rank(self._names(folder)) == 0
            tried = any(one.installation.file == folder for one in self._results)
            if not (tried or self._is_covered(folder)) and (
                is_ours or folder not in self._passed_over
            ):
                self._render_top(folder)

    def _render_top(self, folder: Path) -> None:
        targets = [Overlay(folder)] if folder in self._overlays else self._releases_of(folder)
        rank, earlier = self._choice.rank(self._names(folder)), list(self._results)
        for target in targets:
            result = self._run(Installation(target, "", folder))
            workloads = result.workloads
            for other in (other for other in earlier if rank and other.parts & result.parts):
                repeats = len(other.workloads & workloads) * 2 > len(workloads)
                if repeats or (rank > 1 and other.installation.file in result.parts):
                    self._passed_over.add(folder)
                    return
            self._results.append(result)
            self._follow(result.made.objects)

    def _releases_of(self, chart: Path) -> Sequence[HelmRelease | Overlay]:
        """Return a chart's one release, or one for each service whose values give it a name."""
        keys = self._value_files.get(chart / "values.yaml", {}).keys()
        own = {}
        for path, values in self._value_files.items():
            holder = next((one for one in path.parents if one in self._local.charts), None)
            fits = holder == chart if holder else len(values.keys() & keys) * 2 > len(values)
            name = next(
                filter(None, (text_at(values, key) for key in _NAME_KEYS if key in keys)), ""
            )
            if fits and path != chart / "values.yaml" and _RELEASE_NAME.fullmatch(name):
                own[path] = name
        by_name = defaultdict(list)
        for rank in (1, 0):  # The environment's own values come last, and win.
            for path in (path for path in own if self._choice.rank(self._names(path)) == rank):
                by_name[own[path]].append(path)
        if len(set(map(stem_of, by_name))) < 2:
            name = release_name(self._local.charts[chart], chart)
            return [HelmRelease(name, chart, values=self._values_for(chart))]
        return [HelmRelease(name, chart, values=tuple(by_name[name])) for name in sorted(by_name)]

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
                self._pass_over(one)
        return kept

    def _run(self, installation: Installation) -> _Result:
        target, file = installation.target, installation.file
        if isinstance(target, HelmRelease):
            installation = replace(installation, target=(target := self._localised(target)))
        home = target.chart if isinstance(target, HelmRelease) else target and target.folder
        folder = home if isinstance(home, Path) else None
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
        result.made.objects = [
            installed(one, "", {ORIGIN: str(file)} | tree_at(one, "metadata.annotations"))
            for one in result.made.objects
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
            target, title = results[0].installation.target, results[0].installation.title
            project = target.name if isinstance(target, HelmRelease) and not title else ""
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


def _is_sample(folder: Path, part: Path) -> bool:
    """Tell whether a folder is only a test or an example of a part that it uses."""
    return not SAMPLES.isdisjoint(folder.relative_to(os.path.commonpath([folder, part])).parts)


def _installs(chart: Path) -> bool:
    """Tell whether a chart's templates make objects that install other charts and overlays."""
    with suppress(OSError):
        templates = (chart / "templates").rglob("*.y*ml")
        return any(_INSTALLER.search(file.read_bytes()) for file in templates if file.is_file())
    return False


def _trees(file: ImportFile) -> list[Tree]:
    return [document for document in file.documents if isinstance(document, dict)]


def _is_manifest(file: ImportFile) -> bool:
    versions = (text_at(one, "apiVersion") for one in file.documents)
    return any(version and "backstage" not in version for version in versions)


def _may_hold_values(file: ImportFile) -> bool:
    others = {"apiVersion", "jobs", "stages", "sops"} & file.mapping.keys()
    name = file.path.name
    return not (
        others or len(file.documents) > 1 or is_entry_point(file.path) or _NO_VALUES.search(name)
    )
