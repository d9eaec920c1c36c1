"""Renders a Helm release from a copy of its chart, with the subcharts that are at hand."""

import json
import os
import re
import shlex
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from graph.text import format_list, redact
from integrations.importers.kubernetes_objects import ORIGIN, RELEASE
from integrations.importers.rendering.programs import (
    NotRendered,
    find_program,
    installed,
    printed_objects,
    read_tree,
    run_program,
)
from integrations.importers.stand_ins import stand_in
from integrations.importers.trees import (
    Tree,
    leaves,
    merged,
    text_at,
    texts_at,
    tree_at,
    trees_at,
    value_at,
)
from integrations.parsing import MAX_FILE_BYTES

CHART_FILE = "Chart.yaml"

_NOWHERE = "no-namespace-given"
"""Rendered into and then taken out, since `default` would be a claim that no file makes."""
_IN_NOWHERE = re.compile(
    rf"""\.{_NOWHERE}(?:\.svc(?:\.cluster\.local)?)?|(?m:^  namespace: ["']?{_NOWHERE}["']?$)"""
)
# A schema can refer to an address, which Helm would fetch.
_NOT_LINKED = re.compile(
    r"Chart\.\w+|requirements\.\w+|values\.schema\.json|charts|templates|\.(?!helmignore).*"
)
_REQUIRED = re.compile(rb'\brequired\s+"(?:[^"\\]|\\.)*"')
_SOURCE = re.compile(r"(?m)^# Source: .*/charts/([^/]+)/templates/")
_NO_WORKLOAD = re.compile(r"(?:.*-)?(?:common|lib|library|crds?|helpers?|base|templates?|utils)")
_OWN_ADDRESS = re.compile(r"(?i)ingress|route|image|annotations|tls|probe")
_APIS = (
    "networking.k8s.io/v1/Ingress",
    "gateway.networking.k8s.io/v1",
    "gateway.networking.k8s.io/v1/HTTPRoute",
    "batch/v1/CronJob",
    "monitoring.coreos.com/v1",
)
_DEEPEST = 8


@dataclass(frozen=True)
class PublishedChart:
    """A chart in a registry, which is never fetched."""

    name: str
    repository: str = ""
    version: str = ""

    @property
    def pull_command(self) -> str:
        chart = [self.name, "--repo", self.repository or "URL"]
        if self.repository.startswith("oci://"):
            chart = [f"{self.repository.rstrip('/').removesuffix(f'/{self.name}')}/{self.name}"]
        version = ["--version", self.version] if self.version else []
        return shlex.join(["helm", "pull", *map(redact, chart), *version, "--untar"])


@dataclass(frozen=True)
class HelmRelease:
    name: str
    chart: Path | PublishedChart
    namespace: str = ""
    values: tuple[Path | Tree, ...] = ()
    """Files and inline values. The last wins."""


@dataclass
class Manifests:
    """What a program made of a chart or an overlay."""

    objects: list[Tree] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class LocalCharts:
    """The charts in the folders that are read."""

    def __init__(self, charts: Mapping[Path, Tree]) -> None:
        self.charts = charts

    def copy_of(self, wanted: PublishedChart) -> Path | None:
        """Return the one local chart with a published chart's name and major version."""
        major = re.match(r"[\s=^~v]*(\d+)", wanted.version)
        found = [
            folder
            for folder, chart in self.charts.items()
            if text_at(chart, "name") == wanted.name
            and (not major or text_at(chart, "version").lstrip("v").startswith(f"{major[1]}."))
        ]
        return found[0] if len(found) == 1 else None

    def used_by(self, folder: Path) -> set[Path]:
        """Return the folders of a chart's subcharts."""
        inner = {other for other in self.charts if other.parent == folder / "charts"}
        held = {text_at(self.charts[other], "name") for other in inner}
        needed = _dependencies(folder, self.charts[folder])
        found = (self.find(folder, one) for one in needed if text_at(one, "name") not in held)
        return {*inner, *filter(None, found)} - {folder}

    def find(self, folder: Path, dependency: Tree) -> Path | None:
        """Return the folder of a dependency that is not in `charts/`."""
        repository = text_at(dependency, "repository")
        if repository.startswith("file://"):
            found = Path(os.path.realpath(folder / repository.removeprefix("file://")))
            return found if (found / CHART_FILE).is_file() else None
        name, version = text_at(dependency, "name"), text_at(dependency, "version")
        copy = self.copy_of(PublishedChart(name, repository, version))
        return None if copy == folder else copy


def release_name(chart: Tree, folder: Path) -> str:
    """Return the name to install a chart under, where no file gives one."""
    name = re.sub(r"[^a-z0-9]+", "-", (text_at(chart, "name") or folder.name).lower())
    return name[:53].strip("-") or "release"


def values_of(release: HelmRelease) -> Tree:
    return merged(*(read_tree(one) if isinstance(one, Path) else one for one in release.values))


def render_release(release: HelmRelease, local: LocalCharts) -> Manifests:
    """Return a release's objects. Raises NotRendered."""
    chart = release.chart
    if isinstance(chart, PublishedChart):
        return _unfetched(release, chart)
    helm = find_program("helm")
    with TemporaryDirectory(prefix="firstcause-") as folder:
        scratch = Path(folder).resolve()
        copy = _ChartCopy(release, local, scratch)
        try:
            copy.add(chart, scratch / "chart", values_of(release))
            command = [helm, "template", *_options(release, scratch), "--", release.name, "./chart"]
            output, warnings = _template(command, scratch, copy)
        except (OSError, tarfile.TarError) as error:
            raise NotRendered(f"it could not be copied: {error}") from None
    made = Manifests(warnings=warnings)
    for text, tree in printed_objects(_IN_NOWHERE.sub("", output).replace(_NOWHERE, "default")):
        source = _SOURCE.search(text)
        origin = copy.folders.get(source[1] if source else "") or _own_file(release, chart)
        marks = {RELEASE: release.name, ORIGIN: str(origin)}
        made.objects.append(installed(tree, release.namespace, marks))
    made.objects += copy.stand_ins
    return made


def _own_file(release: HelmRelease, chart: Path) -> Path:
    """Return what tells this release from others of its chart, for CODEOWNERS to match."""
    files = [one for one in release.values if isinstance(one, Path)]
    return next((file for file in files if not file.is_relative_to(chart)), chart / CHART_FILE)


def _options(release: HelmRelease, scratch: Path) -> Iterator[str]:
    yield f"--namespace={release.namespace or _NOWHERE}"
    yield from (f"--api-versions={api}" for api in _APIS)
    for number, values in enumerate(release.values):
        # Helm would split a path at its commas, and fetch one that looks like an address.
        text = values.read_bytes() if isinstance(values, Path) else json.dumps(values).encode()
        (scratch / f"values-{number}.yaml").write_bytes(text)
        yield f"--values=values-{number}.yaml"


def _template(command: Sequence[str], scratch: Path, copy: "_ChartCopy") -> tuple[str, list[str]]:
    """Run Helm, and once more with placeholders if it asks for values such as passwords."""
    absent = format_list(sorted(copy.absent))
    build = f"run `helm dependency build` in it to fetch {absent}"
    warnings = [f"not all of its subcharts are here; {build}"] if absent else []
    try:
        return run_program(command, scratch), warnings
    except NotRendered as error:
        mend = build if absent else "give what it needs in a values-production.yaml beside it"
        failure = NotRendered(f"{error}; {mend}")
        if "execution error" not in str(error):
            raise failure from None
        warnings.append(f"placeholders stand for the values that it requires ({error})")
    for template in copy.templates:
        template.write_bytes(_REQUIRED.sub(b'default "localhost"', template.read_bytes()))
    try:
        return run_program(command, scratch), warnings
    except NotRendered:
        raise failure from None


class _ChartCopy:
    """Does in a scratch folder what `helm dependency build` would, but fetches nothing."""

    def __init__(self, release: HelmRelease, local: LocalCharts, scratch: Path) -> None:
        self._release, self._local, self._scratch = release, local, scratch
        self.templates: list[Path] = []
        self.folders: dict[str, Path] = {}
        """Each subchart's own folder, by its name or alias."""
        self.absent: set[str] = set()
        self.stand_ins: list[Tree] = []

    def add(self, folder: Path, target: Path, values: Tree | None, depth: int = 0) -> Tree:
        """Copy a chart, and return its Chart.yaml. `values` is None if it is turned off."""
        if depth > _DEEPEST:
            raise NotRendered("its subcharts depend on each other in a circle")
        chart = dict(read_tree(folder / CHART_FILE))
        if values is not None:
            values = merged(read_tree(folder / "values.yaml"), values)
        (target / "charts").mkdir(parents=True)
        for entry in folder.iterdir():
            if entry.exists() and not _NOT_LINKED.fullmatch(entry.name):
                (target / entry.name).symlink_to(entry)
        self._copy_templates(folder, target)
        held = dict(self._subcharts(folder))
        needed = _dependencies(folder, chart)
        copied: dict[str, Tree] = {}
        listed = {text_at(one, "name") for one in needed}
        kept = []
        for dependency in (*needed, *({"name": name} for name in held.keys() - listed)):
            name = text_at(dependency, "name")
            alias = text_at(dependency, "alias") or name
            its_values = tree_at(values, alias) if _is_on(dependency, values) else None
            if found := held.get(name) or self._local.find(folder, dependency):
                if name not in copied:
                    place = target / "charts" / f"subchart-{len(copied)}"
                    copied[name] = self.add(found, place, its_values, depth + 1)
                if not found.is_relative_to(self._scratch):
                    self.folders[alias] = found
                kept.append(dependency | {k: text_at(copied[name], k) for k in ("name", "version")})
            elif its_values is not None:
                self._stand_in(name, alias, its_values, folder)
        chart.pop("kubeVersion", None)
        chart |= {key: text_at(chart, key) for key in ("version", "appVersion")}
        chart |= {"apiVersion": "v2", "dependencies": kept}
        (target / CHART_FILE).write_text(json.dumps(chart, ensure_ascii=False), "utf-8")
        return chart

    def _copy_templates(self, folder: Path, target: Path) -> None:
        for file in (folder / "templates").rglob("*"):
            if file.is_file() and file.name != "NOTES.txt":
                copy = target / file.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.read_bytes())
                self.templates.append(copy)

    def _subcharts(self, folder: Path) -> Iterator[tuple[str, Path]]:
        for entry in sorted((folder / "charts").glob("[!._]*")):
            found = self._unpacked(entry) if entry.suffix == ".tgz" else entry.resolve()
            if name := text_at(read_tree(found / CHART_FILE), "name"):
                yield name, found

    def _unpacked(self, archive: Path) -> Path:
        folder, size = Path(mkdtemp(dir=self._scratch)), 0
        with tarfile.open(archive) as packed:
            for member in packed:
                if (size := size + member.size + tarfile.BLOCKSIZE) > MAX_FILE_BYTES:
                    raise NotRendered(f"{archive.name} unpacks to more than 50 MB")
                packed.extract(member, folder, filter="data")
        return next(folder.iterdir(), folder)

    def _stand_in(self, chart: str, alias: str, values: Tree, parent: Path) -> None:
        self.absent.add(chart)
        release, short = self._release.name, text_at(values, "nameOverride") or alias
        if not _NO_WORKLOAD.fullmatch(chart):
            name = release if short in release else f"{release}-{short}"
            inside = parent.is_relative_to(self._scratch)
            origin = {} if inside else {ORIGIN: str(parent / CHART_FILE)}
            tree = _one_workload(name, chart, values)
            self.stand_ins.append(
                installed(tree, self._release.namespace, {RELEASE: release} | origin)
            )


def _dependencies(folder: Path, chart: Tree) -> list[Tree]:
    listed = chart if "dependencies" in chart else read_tree(folder / "requirements.yaml")
    return trees_at(listed, "dependencies")


def _is_on(dependency: Tree, values: Tree | None) -> bool:
    """Tell whether a subchart is installed: its first condition that is set decides, then tags."""
    paths = filter(None, map(str.strip, text_at(dependency, "condition").split(",")))
    conditions = [said for path in paths if isinstance(said := value_at(values, path), bool)]
    tags = [tree_at(values, "tags").get(tag) for tag in texts_at(dependency, "tags")]
    return values is not None and next(iter(conditions), True in tags or False not in tags)


def _unfetched(release: HelmRelease, chart: PublishedChart) -> Manifests:
    why = f"its chart is not here; to render it, run `{chart.pull_command}` in the repository"
    if re.search(r"(?:^|-)crds?$", chart.name):
        return Manifests(warnings=[why])
    tree = _one_workload(release.name, chart.name, values_of(release))
    tree = installed(tree, release.namespace, {RELEASE: release.name})
    return Manifests([tree], [f"it counts as one service, since {why}"])


def _one_workload(name: str, chart: str, values: Tree) -> Tree:
    """Return one workload for a chart that is not here, with its values as its arguments."""
    name = text_at(values, "fullnameOverride") or name
    said = [f"--{k}={v}" for k, v in leaves(values) if not _OWN_ADDRESS.search(k) and " " not in v]
    return stand_in({"name": name}, chart, said)
