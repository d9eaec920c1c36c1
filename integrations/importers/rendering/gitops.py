"""Finds the charts and folders that Argo CD, Flux, Helmfile and Skaffold install."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graph.records.base import BadInput
from graph.text import redact
from integrations.importers.kubernetes_objects import ORIGIN
from integrations.importers.rendering.applicationsets import applications_of
from integrations.importers.rendering.helm import CHART_FILE, HelmRelease, PublishedChart
from integrations.importers.rendering.kustomize import Overlay, kustomization_in
from integrations.importers.rendering.programs import NotRendered, parse_trees
from integrations.importers.trees import (
    Tree,
    leaves,
    list_at,
    merged,
    nested,
    text_at,
    texts_at,
    tree_at,
    trees_at,
)

_KINDS = {
    ("argoproj.io", "Application"): "Argo CD Application",
    ("argoproj.io", "ApplicationSet"): "Argo CD ApplicationSet",
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): "Flux Kustomization",
    ("helm.toolkit.fluxcd.io", "HelmRelease"): "Flux HelmRelease",
    ("skaffold", "Config"): "Skaffold configuration",
}
_HELMFILE = "Helmfile"
_EDITS = ("namespace", "namePrefix", "nameSuffix", "patches", "components")
_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Installation:
    """A chart or a folder that is deployed, and what says so."""

    target: HelmRelease | Overlay | None
    """None if it is not in these files."""
    title: str
    file: Path
    names: tuple[str, ...] = ()
    """Its own and its destination's, which may tell its environment."""
    warnings: tuple[str, ...] = ()


def installer_of(document: object) -> str | None:
    """Return what a document is called, if it is one that installs something."""
    if any("chart" in release for release in trees_at(document, "releases")):
        return None if text_at(document, "kind") else _HELMFILE
    return _KINDS.get((text_at(document, "apiVersion").split("/")[0], text_at(document, "kind")))


def origin_of(document: Tree) -> Path:
    return Path(tree_at(document, "metadata.annotations")[ORIGIN])


def installations_of(document: Tree, around: Sequence[Tree]) -> list[Installation]:
    """Return what a document installs. `around` may hold the sources and values that it names."""
    return list(_Installer(document, around).installations())


class _Installer:
    def __init__(self, document: Tree, around: Sequence[Tree]) -> None:
        self._document, self._around, self._file = document, around, origin_of(document)
        self._name = text_at(document, "metadata.name")
        self._namespace = text_at(document, "metadata.namespace")
        self._warnings: list[str] = []
        # The repository's root is one of these. Without a checkout, a path must show which.
        above = [folder for folder in (self._file, *self._file.parents[:-1]) if folder.is_dir()]
        checkout = next((folder for folder in above if (folder / ".git").exists()), None)
        self._checkout = checkout
        self._roots = [f for f in above if f.is_relative_to(checkout or f.anchor)][
            :: -1 if checkout else 1
        ]

    def installations(self) -> Iterator[Installation]:
        title = f"{installer_of(self._document)} {self._name}".strip()
        try:
            for name, target in self._targets():
                names = (name, target.namespace)
                own = title if name == self._name else f"{title}, {name}"
                yield Installation(target, own, self._file, names, tuple(self._warnings))
                self._warnings = []
        except (NotRendered, BadInput, OSError) as error:
            self._warnings.append(f"it was not rendered: {error}")
        if self._warnings:
            yield Installation(None, title, self._file, (self._name,), tuple(self._warnings))

    def _targets(self) -> Iterator[tuple[str, HelmRelease | Overlay]]:
        document, spec = self._document, tree_at(self._document, "spec")
        match document.get("kind"):
            case "Application":
                yield from self._application(document)
            case "ApplicationSet":
                sets = (list(applications_of(document, root)) for root in self._roots)
                for application in next(filter(None, sets), ()):
                    yield from self._application(application)
            case "Kustomization":
                yield from ((self._name, overlay) for overlay in self._flux_overlay(spec))
            case "HelmRelease":
                yield from ((self._name, release) for release in self._flux_release(spec))
            case _:
                yield from ((release.name, release) for release in self._listed_releases())

    def _application(self, application: Tree) -> Iterator[tuple[str, HelmRelease | Overlay]]:
        spec, name = tree_at(application, "spec"), text_at(application, "metadata.name")
        name = re.sub(r"\{\{.*?\}\}", "", name).strip("-.")
        namespace = _known(text_at(spec, "destination.namespace"))
        dry = tree_at(spec, "sourceHydrator.drySource")
        for source in trees_at(spec, "sources") or [tree_at(spec, "source") or dry]:
            url, path = text_at(source, "repoURL"), text_at(source, "path")
            chart: Path | PublishedChart | None = None
            if published := text_at(source, "chart"):
                url = url if "://" in url else f"oci://{url}"
                chart = PublishedChart(published, redact(url), text_at(source, "targetRevision"))
            elif path:
                chart = self._folder(path, url)
            if isinstance(chart, Path) and (kustomization_in(chart) or not _is_chart(chart)):
                edits = {k: v for k, v in tree_at(source, "kustomize").items() if k in _EDITS}
                recurse = tree_at(source, "directory").get("recurse") is True
                yield name, Overlay(chart, namespace, edits, recurse=recurse)
            elif chart:
                helm = tree_at(source, "helm")
                values = self._argo_values(helm, chart if isinstance(chart, Path) else None)
                release = _known(text_at(helm, "releaseName")) or name
                yield name, HelmRelease(release, chart, namespace, values)

    def _argo_values(self, helm: Tree, chart: Path | None) -> tuple[Path | Tree, ...]:
        values: list[Path | Tree] = []
        for written in texts_at(helm, "valueFiles"):
            path = re.sub(r"^(?:\$[\w-]+)?/", "", written)
            folders = self._roots if path != written else [chart] if chart else []
            values += self._values_file(path, folders, helm.get("ignoreMissingValueFiles") is True)
        inline = tree_at(helm, "valuesObject") or tree_at(helm, "values")
        values += [inline] if inline else parse_trees(text_at(helm, "values"), "its values")
        return (*values, *_settings(trees_at(helm, "parameters")))

    def _flux_overlay(self, spec: Tree) -> Iterator[Overlay]:
        if folder := self._in_source(text_at(spec, "path") or ".", tree_at(spec, "sourceRef")):
            edits = {key: spec[key] for key in _EDITS if key in spec}
            if namespace := text_at(spec, "targetNamespace"):
                edits["namespace"] = namespace
            listed = trees_at(spec, "postBuild.substituteFrom")
            given = [tree_at(self._named(one), "data") for one in listed]
            variables = dict(leaves(merged(*given, tree_at(spec, "postBuild.substitute"))))
            yield Overlay(folder, namespace, edits, variables if "postBuild" in spec else None)

    def _flux_release(self, spec: Tree) -> Iterator[HelmRelease]:
        wanted, source = tree_at(spec, "chart.spec"), self._named(tree_at(spec, "chartRef"))
        if source.get("kind") == "HelmChart":
            wanted = tree_at(source, "spec")
        name, reference = text_at(wanted, "chart"), tree_at(wanted, "sourceRef")
        chart: Path | PublishedChart | None = None
        if reference.get("kind") in ("GitRepository", "Bucket"):
            chart = self._in_source(name, reference)
        elif name or "chartRef" in spec:
            url = redact(text_at(source or self._named(reference), "spec.url"))
            name = name or url.rpartition("/")[2] or text_at(spec, "chartRef.name")
            chart = PublishedChart(name, url, text_at(wanted, "version"))
        if not chart:
            return
        values: list[Path | Tree] = []
        for written in texts_at(wanted, "valuesFiles") if isinstance(chart, Path) else ():
            values += self._values_file(written, self._roots)
        for one in trees_at(spec, "valuesFrom"):
            data = tree_at(self._named(one), "data") if one.get("kind") == "ConfigMap" else {}
            text = str(data.get(text_at(one, "valuesKey") or "values.yaml", ""))
            path = text_at(one, "targetPath")
            values += [nested(path, text)] if path and text else parse_trees(text, "its values")
        target = text_at(spec, "targetNamespace")
        release = text_at(spec, "releaseName") or f"{target}-{self._name}".lstrip("-")
        yield HelmRelease(
            release, chart, target or self._namespace, (*values, tree_at(spec, "values"))
        )

    def _listed_releases(self) -> Iterator[HelmRelease]:
        """Yield the releases of a Helmfile or a Skaffold configuration."""
        folder, lists = (
            self._file.parent,
            ("releases", "deploy.helm.releases", "manifests.helm.releases"),
        )
        urls = {
            text_at(r, "name"): text_at(r, "url") for r in trees_at(self._document, "repositories")
        }
        for one in (one for key in lists for one in trees_at(self._document, key)):
            name = _known(text_at(one, "name"))
            written = (
                text_at(one, "chart") or text_at(one, "chartPath") or text_at(one, "remoteChart")
            )
            if not name or not _known(written) or one.get("installed") is False:
                continue
            repository, _, short = written.rpartition("/")
            url = redact(urls.get(repository) or text_at(one, "repo") or repository)
            local = Path(os.path.realpath(folder / written))
            chart = (
                local if _is_chart(local) else PublishedChart(short, url, text_at(one, "version"))
            )
            values: list[Path | Tree] = []
            for entry in (*list_at(one, "values"), *list_at(one, "valuesFiles")):
                values += (
                    [entry] if isinstance(entry, dict) else self._values_file(str(entry), [folder])
                )
            given = [
                {"name": key, "value": value} for key, value in leaves(tree_at(one, "setValues"))
            ]
            values += _settings([*trees_at(one, "set"), *given])
            yield HelmRelease(name, chart, _known(text_at(one, "namespace")), tuple(values))

    def _values_file(
        self, path: str, folders: Sequence[Path], optional: bool = False
    ) -> list[Path]:
        for folder in folders if "://" not in path and not path.endswith(".gotmpl") else ():
            if os.path.isfile(file := os.path.normpath(folder / path)):  # noqa: PTH113
                return [Path(file)]
        if not optional:
            self._warnings.append(f"its values in {redact(path)} were left out: no plain file here")
        return []

    def _named(self, reference: Tree) -> Tree:
        """Return the object that a reference names, from the nearest namespace."""
        wanted = (text_at(reference, "kind"), text_at(reference, "name"))
        namespace = text_at(reference, "namespace") or self._namespace
        found = [
            one
            for one in self._around
            if (one.get("kind"), text_at(one, "metadata.name")) == wanted
            and text_at(one, "metadata.namespace") in (namespace, "")
        ]
        return found[-1] if found else {}

    def _in_source(self, path: str, reference: Tree) -> Path | None:
        """Return the folder at a path in one of Flux's sources."""
        path = os.path.normpath(path.lstrip("/") or ".")
        generators = (one for one in self._around if one.get("kind") == "ArtifactGenerator")
        artifacts = (one for each in generators for one in trees_at(each, "spec.artifacts"))
        named = (one for one in artifacts if one.get("name") == reference.get("name"))
        for copy in (copy for one in named for copy in trees_at(one, "copy")):
            start, end = (
                Path(text_at(copy, key).partition("/")[2].rstrip("*")) for key in ("from", "to")
            )
            if reference.get("kind") == "ExternalArtifact" and Path(path).is_relative_to(end):
                return self._folder(str(start / Path(path).relative_to(end)), "")
        return self._folder(path, text_at(self._named(reference), "spec.url"))

    def _folder(self, path: str, url: str) -> Path | None:
        """Return the folder at a path in a repository, if that is this repository."""
        path = os.path.normpath(path.lstrip("/") or ".")
        ours = _remotes(self._checkout) if self._checkout else set()
        if not (ours and _known(url) and _repository(url) not in ours) and ".." not in path:
            for root in self._roots:
                folder = Path(os.path.realpath(root / path))
                sure = path != "." or ours or root.name.lower() == _repository(url)
                if sure and folder.is_dir():
                    return folder
        elsewhere = (
            f"import a checkout of {redact(url)} too" if url else "import its repository too"
        )
        mend = "only Argo CD can fill that in" if "{{" in path else elsewhere
        self._warnings.append(f"it was not rendered: {path} is not in this repository; {mend}")
        return None


def _is_chart(folder: Path) -> bool:
    return os.path.isfile(folder / CHART_FILE)  # noqa: PTH113


def _known(text: str) -> str:
    return "" if "{{" in text or "$" in text else text


def _settings(parameters: Sequence[Tree]) -> Iterator[Tree]:
    for one in parameters:
        value = text_at(one, "value")
        if re.fullmatch(r"[\w.-]+", name := text_at(one, "name")):
            yield nested(name, int(value) if value.isdecimal() else _WORDS.get(value, value))


def _repository(url: str) -> str:
    return re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git").lower()


def _remotes(checkout: Path) -> set[str]:
    with suppress(OSError):
        config = (checkout / ".git" / "config").read_text("utf-8", "replace")
        return set(map(_repository, re.findall(r"(?m)^\s*url\s*=\s*(\S+)", config)))
    return set()
