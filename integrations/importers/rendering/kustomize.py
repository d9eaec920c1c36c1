"""Builds a Kustomize overlay from a copy that holds nothing remote, secret or executable."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from graph.records.base import BadInput
from graph.text import format_list, redact
from integrations.importers.kubernetes_objects import ORIGIN
from integrations.importers.rendering.helm import (
    CHART_FILE,
    HelmRelease,
    Manifests,
    PublishedChart,
)
from integrations.importers.rendering.programs import (
    NotRendered,
    find_program,
    installed,
    parse_trees,
    printed_objects,
    read_tree,
    read_trees,
    run_program,
)
from integrations.importers.trees import Tree, text_at, texts_at, tree_at, trees_at

KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_INCLUDES = ("resources", "bases", "components")
_PLUGINS = ("generators", "transformers", "validators")
_FILE_LISTS = ("crds", "configurations", "patchesStrategicMerge", "paths", "envs", "files")
_FILE_KEYS = ("path", "env", "targetFilePath")
_HOLDERS = ("patches", "patchesJson6902", "replacements", "configMapGenerator")
_NOT_COPIED = (
    "helmCharts",
    "helmGlobals",
    "helmChartInflationGenerator",
    "openapi",
    "buildMetadata",
)
_SECRET_KEYS = ("name", "namespace", "behavior")
_KEYS = {
    key.lower(): key
    for key in (
        *(*_INCLUDES, *_PLUGINS, *_FILE_LISTS, *_FILE_KEYS, *_HOLDERS, *_NOT_COPIED),
        "secretGenerator",
    )
}
_HARMLESS = re.compile(r"\w+Transformer|ConfigMapGenerator")

type Inflate = Callable[[HelmRelease], Manifests]


@dataclass(frozen=True)
class Overlay:
    folder: Path
    namespace: str = ""
    """For the objects that state none."""
    edits: Tree = field(default_factory=dict)
    """What Argo CD or Flux applies on top, as the fields of a kustomization."""
    variables: dict[str, str] | None = None
    """What Flux puts in the place of `${name}`."""
    recurse: bool = True
    """Whether a folder with no kustomization includes the folders in it."""


def kustomization_in(folder: Path) -> Path | None:
    return next((folder / n for n in KUSTOMIZATION_FILES if os.path.isfile(folder / n)), None)  # noqa: PTH113


class OverlayCopy:
    """The files that an overlay is built from, as they will be written to a scratch folder."""

    def __init__(self, overlay: Overlay, inflate: Inflate | None = None) -> None:
        """Follow an overlay's references. Raises NotRendered."""
        self._overlay, self._inflate = overlay, inflate
        self.folders: set[Path] = set()
        self.files: set[Path] = set()
        self.charts: set[Path] = set()
        self.manifests: list[Path] = []
        self._written: dict[Path, list[Tree]] = {}
        self._left_out: list[str] = []
        self._warnings: list[str] = []
        folder = overlay.folder
        top = [str(folder)] if kustomization_in(folder) else list(self._listing(folder))
        self._top = Path(folder.anchor, ".firstcause-top") / KUSTOMIZATION_FILES[0]
        outer = self._kustomization(overlay.edits | {"resources": top}, folder, self._top.parent)
        self._written[self._top] = [outer | {"buildMetadata": ["originAnnotations"]}]

    @property
    def is_component(self) -> bool:
        own = kustomization_in(self._overlay.folder)
        return bool(own and self._written[own][0].get("kind") == "Component")

    def build(self) -> Manifests:
        """Return the overlay's objects. If Kustomize cannot build it, those of its files."""
        made = Manifests(warnings=self._warnings)
        if self._left_out:
            made.warnings.append(
                f"{format_list(list(dict.fromkeys(self._left_out)), 3)} was left out, since "
                "nothing is fetched and no plugin is run; put a copy in the repository, "
                "or import what `kustomize build` prints"
            )
        try:
            objects = list(self._built() if self.folders or self._overlay.edits else self._plain())
        except NotRendered as error:
            made.warnings.append(f"its files were read as they are, since {error}")
            objects = list(self._plain())
        for tree, origin in objects:
            made.objects.append(installed(self._filled(tree), self._overlay.namespace, origin))
        return made

    def _built(self) -> Iterator[tuple[Tree, dict[str, str]]]:
        program = find_program("kustomize", "kubectl")
        verb = "kustomize" if Path(program).stem == "kubectl" else "build"
        with TemporaryDirectory(prefix="firstcause-") as folder:
            scratch = Path(folder).resolve()
            try:
                top = self._write(scratch / "tree")
            except OSError as error:
                raise NotRendered(f"it could not be copied: {error}") from None
            # The copy names no file but those in it, so nothing else can be loaded.
            command = [program, verb, "--load-restrictor=LoadRestrictionsNone", str(top)]
            output = run_program(command, scratch)
        for _, tree in printed_objects(output):
            said = str(tree_at(tree, "metadata.annotations").get(ORIGIN))
            found = re.search(r"(?m)^(?:path|configuredIn): (.+)", said)
            origin = _resolved(self._top.parent, found[1]) if found else self._overlay.folder
            yield tree, {ORIGIN: str(origin if origin.exists() else origin.parent)}

    def _plain(self) -> Iterator[tuple[Tree, dict[str, str]]]:
        own = kustomization_in(self._overlay.folder)
        namespace = text_at(self._overlay.edits, "namespace")
        namespace = namespace or (text_at(read_tree(own), "namespace") if own else "")
        for file in dict.fromkeys(self.manifests):
            with suppress(NotRendered):
                for tree in self._written.get(file) or read_trees(file):
                    metadata = tree_at(tree, "metadata") | ({"namespace": ""} if namespace else {})
                    yield (
                        installed(tree | {"metadata": metadata}, namespace, {}),
                        {ORIGIN: str(file)},
                    )

    def _filled(self, tree: Tree) -> Tree:
        if (variables := self._overlay.variables) is None:
            return tree

        def value(found: re.Match[str]) -> str:
            given = variables.get(found[1])
            return json.dumps(given)[1:-1] if given else found[2] or found[0]

        filled: Tree = json.loads(
            re.sub(r'\$\{(\w+)(?::?[=-]([^}"\\]*))?\}', value, json.dumps(tree))
        )
        return filled

    def _write(self, root: Path) -> Path:
        def copy_of(path: Path) -> Path:
            copy = root / path.relative_to(path.anchor)
            copy.parent.mkdir(parents=True, exist_ok=True)
            return copy

        for file in self.files - self._written.keys():
            copy_of(file).write_bytes(file.read_bytes())
        incomplete = bool(self._left_out or self._warnings)
        for file, trees in self._written.items():
            aim = incomplete and file.name in KUSTOMIZATION_FILES
            aimed = [_with_targets(tree, file.parent) if aim else tree for tree in trees]
            texts = (json.dumps(tree, ensure_ascii=False) for tree in aimed)
            copy_of(file).write_text("\n---\n".join(texts), "utf-8")
        return copy_of(self._top).parent

    def _listing(self, folder: Path) -> Iterator[str]:
        """List a folder's manifests and overlays, as Flux does where it has no kustomization."""
        for entry in sorted(folder.glob("[!.]*")):
            if entry.is_dir():
                if self._overlay.recurse and not (
                    entry.is_symlink() or (entry / CHART_FILE).exists()
                ):
                    yield from [str(entry)] if kustomization_in(entry) else self._listing(entry)
            elif entry.suffix in (".yaml", ".yml", ".json"):
                with suppress(NotRendered):
                    trees = read_trees(entry)
                    if trees and all("apiVersion" in tree and "kind" in tree for tree in trees):
                        yield str(entry)

    def _kustomization(self, written: Tree, folder: Path, home: Path) -> Tree:
        """Return a kustomization to write in `home`, whose paths were relative to `folder`."""
        tree = {key: value for key, value in written.items() if key not in _NOT_COPIED}
        if odd := [key for key in tree if key.lower() in _KEYS and key not in _KEYS.values()]:
            raise NotRendered(f"{folder}: spell {odd[0]} as {_KEYS[odd[0].lower()]}")
        for key in (*_INCLUDES, *_PLUGINS):
            found = (
                self._include(one, folder, plugin=key in _PLUGINS) for one in texts_at(tree, key)
            )
            tree[key] = [f"./{os.path.relpath(path, home)}" for path in found if path]
        tree = self._with_files(tree, folder, home)
        tree["secretGenerator"] = [
            {key: value for key, value in one.items() if key in _SECRET_KEYS}
            for one in trees_at(tree, "secretGenerator")
        ]
        for number, release in enumerate(_releases(written, folder)):
            file = folder / f".firstcause-chart-{number}.yaml"
            if objects := self._inflated(release):
                self._written[file] = objects
                self.manifests.append(file)
                tree["resources"].append(os.path.relpath(file, home))
        # Kustomize refuses an empty kustomization, which is what one of remote bases becomes.
        return {key: value for key, value in tree.items() if value} | {
            "resources": tree["resources"]
        }

    def _inflated(self, release: HelmRelease) -> list[Tree]:
        self.files |= {one for one in release.values if isinstance(one, Path)}
        self.charts |= {release.chart} if isinstance(release.chart, Path) else set()
        try:
            made = self._inflate(release) if self._inflate else Manifests()
        except NotRendered as error:
            made = Manifests(warnings=[f"it was not rendered: {error}"])
        self._warnings += [f"release {release.name}: {warning}" for warning in made.warnings]
        return [tree for tree in made.objects if text_at(tree, "metadata.name")]

    def _include(self, written: str, folder: Path, *, plugin: bool) -> Path | None:
        """Copy a resource, component or transformer, and return its path."""
        if plugin and "\n" in written:
            file = folder / f".firstcause-inline-{len(self._written)}.yaml"
            return self._builtin(file, _inline(written), folder)
        path = _resolved(folder, written)
        if own := kustomization_in(path):
            if path not in self.folders:
                self.folders.add(path)
                self.files.add(own)
                if plugin:
                    return self._transformers(own)
                self._written[own] = [self._kustomization(read_tree(own), path, path)]
            return path if own in self._written or not plugin else None
        if not self._file(written, folder, folder):
            return None
        if plugin:
            return self._builtin(path, read_trees(path), folder)
        self.manifests.append(path)
        return path

    def _transformers(self, file: Path) -> Path | None:
        """Copy a folder that only lists the configurations of transformers."""
        listed = texts_at(read_tree(file), "resources")
        found = (self._include(one, file.parent, plugin=True) for one in listed)
        if resources := [os.path.relpath(path, file.parent) for path in found if path]:
            self._written[file] = [{"resources": resources}]
        return file.parent if resources else None

    def _builtin(self, file: Path, trees: list[Tree], folder: Path) -> Path | None:
        """Copy the configurations of Kustomize's own transformers, and of no other plugin."""
        kept: list[Tree] = []
        for tree in trees:
            kind = text_at(tree, "kind")
            if tree.get("apiVersion") == "builtin" and _HARMLESS.fullmatch(kind):
                kept += filter(None, [self._with_files(tree, folder, folder)])
            elif not re.search("(?i)sops|secret", kind):
                self._left_out.append(f"the plugin {kind}")
        if kept:
            self._written[file] = kept
        return file if kept else None

    def _with_files(self, written: Tree, folder: Path, home: Path) -> Tree:
        """Copy the files that an entry names. Returns nothing if it cannot do without one."""
        # Kustomize reads keys in any case, so `Path` would be fetched as `path` is.
        tree = {_KEYS.get(key.lower(), key): value for key, value in written.items()}
        for key in tree.keys() & _FILE_KEYS:
            if tree[key] and not (path := self._file(text_at(tree, key), folder, home)):
                return {}
            tree[key] = tree[key] and path
        for key in tree.keys() & _FILE_LISTS:
            tree[key] = [
                *filter(None, (self._listed(key, one, folder, home) for one in texts_at(tree, key)))
            ]
        for key in tree.keys() & _HOLDERS:
            entries = [{"path": path} for path in texts_at(tree, key)] + trees_at(tree, key)
            tree[key] = [*filter(None, (self._with_files(one, folder, home) for one in entries))]
        patches = [*texts_at(tree, "patchesStrategicMerge")]
        patches += [text_at(one, "path") for one in trees_at(tree, "patches")]
        self.manifests += [_resolved(home, one) for one in patches if one and "\n" not in one]
        return tree

    def _listed(self, key: str, written: str, folder: Path, home: Path) -> str | None:
        if key in ("patchesStrategicMerge", "paths") and "\n" in written:
            return written
        name, equals, path = written.partition("=") if key == "files" else ("", "", "")
        if not equals:
            return self._file(written, folder, home)
        found = self._file(path, folder, home)
        return found and f"{name}={found}"

    def _file(self, written: str, folder: Path, home: Path) -> str | None:
        """Copy a file, and return its path from `home`. An address is no file."""
        path = _resolved(folder, written)
        if os.path.isfile(path) and "://" not in written:  # noqa: PTH113
            self.files.add(path)
            return f"./{os.path.relpath(path, home)}"
        if re.match(r"[\w+]+://|git(?:@|::)|[\w-]+(?:\.[\w-]+)+/.+/?", written):
            self._left_out.append(redact(written))
        else:
            self._warnings.append(f"{path} is not there, so what it holds is missing")
        return None


def _resolved(folder: Path, written: str) -> Path:
    path = os.path.normpath(folder / written)
    # A linked folder's own references are relative to where it really is.
    return Path(os.path.realpath(path) if os.path.isdir(path) else path)  # noqa: PTH112


def _inline(text: str) -> list[Tree]:
    try:
        return parse_trees(text, "an inline patch or transformer")
    except BadInput as error:
        raise NotRendered(str(error)) from None


def _with_targets(tree: Tree, folder: Path) -> Tree:
    """Give each patch a target, so that one for an object that was left out does nothing."""
    patches: list[Any] = []
    merges = [
        {"patch" if "\n" in one else "path": one} for one in texts_at(tree, "patchesStrategicMerge")
    ]
    for patch in (*merges, *trees_at(tree, "patches")):
        if patch.get("target"):
            patches.append(patch)
            continue
        path = text_at(patch, "path")
        for part in (
            read_trees(_resolved(folder, path)) if path else _inline(text_at(patch, "patch"))
        ):
            target = {
                "kind": text_at(part, "kind"),
                "name": re.escape(text_at(part, "metadata.name")),
            }
            patches.append({"patch": json.dumps(part, ensure_ascii=False), "target": target})
    return tree | {"patchesStrategicMerge": [], "patches": patches} if patches else tree


def _releases(kustomization: Tree, folder: Path) -> Iterator[HelmRelease]:
    home = text_at(kustomization, "helmGlobals.chartHome") or "charts"
    for entry in trees_at(kustomization, "helmCharts"):
        name, version = text_at(entry, "name"), text_at(entry, "version")
        places = (f"{home}/{name}", f"{home}/{name}-{version}/{name}")
        local = (
            path for one in places if ((path := _resolved(folder, one)) / CHART_FILE).is_file()
        )
        listed = [text_at(entry, "valuesFile"), *texts_at(entry, "additionalValuesFiles")]
        files = [path for one in listed if (path := _resolved(folder, one)).is_file()]
        yield HelmRelease(
            name=text_at(entry, "releaseName") or name,
            chart=next(local, PublishedChart(name, text_at(entry, "repo"), version)),
            namespace=text_at(entry, "namespace") or text_at(kustomization, "namespace"),
            values=(*files, tree_at(entry, "valuesInline")),
        )
