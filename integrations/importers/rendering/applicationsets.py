"""Expands an Argo CD ApplicationSet into its Applications, as far as the files can tell."""

import json
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from integrations.importers.rendering.programs import NotRendered, read_trees
from integrations.importers.trees import Tree, leaves, merged, text_at, tree_at, trees_at

type Parameters = dict[str, str]

_PLACEHOLDER = re.compile(r"\{\{-?\s*(.*?)\s*-?\}\}")
_INDEX = re.compile(r"index\s+\.path\.segments\s+(\d+)")
_MOST_APPLICATIONS = 2000


def applications_of(document: Tree, root: Path) -> Iterator[Tree]:
    """Yield the Applications of a set whose paths start at `root`. Raises NotRendered."""
    for generator in trees_at(document, "spec.generators"):
        own = (tree_at(inner, "template") for inner in generator.values())
        template = json.dumps(merged(tree_at(document, "spec.template"), *own))
        for parameters in _generate(generator, root):
            yield json.loads(_filled(template, parameters))


def _filled(text: str, parameters: Parameters) -> str:
    """Fill the placeholders in JSON text. Those that no parameter fits stay."""

    def value(found: re.Match[str]) -> str:
        name, *filters = map(str.strip, _INDEX.sub(r"path[\1]", found[1]).split("|"))
        defaults = (one[8:].strip('\\" ') for one in filters if one.startswith("default "))
        given = parameters.get(name.removeprefix("."), next(defaults, None))
        return found[0] if given is None else json.dumps(given)[1:-1]

    return _PLACEHOLDER.sub(value, text)


def _generate(generator: Tree, root: Path) -> list[Parameters]:
    found: list[Parameters] = [{}]
    if "list" in generator:
        found = [dict(leaves(one)) for one in trees_at(generator, "list.elements")]
    elif "git" in generator:
        found = list(_from_git(tree_at(generator, "git"), root))
    elif "clusters" in generator:
        # Only Argo CD knows its clusters, but the selector says what their labels are.
        labels = tree_at(generator, "clusters.selector.matchLabels")
        found = [dict(leaves(labels, "metadata.labels"))]
    elif "matrix" in generator:
        for inner in trees_at(generator, "matrix.generators"):
            found = [
                given | more
                for given in found
                for more in _generate(json.loads(_filled(json.dumps(inner), given)), root)
            ][:_MOST_APPLICATIONS]
    elif "merge" in generator:
        keys = tree_at(generator, "merge").get("mergeKeys") or ()
        parts = [_generate(inner, root) for inner in trees_at(generator, "merge.generators")]
        found = parts[0] if parts else []
        for given, more in product(found, [one for part in parts[1:] for one in part]):
            given |= more if all(given.get(key) == more.get(key) for key in keys) else {}
    elif "pullRequest" in generator:
        found = []
    else:
        raise NotRendered(f"only Argo CD can run its {next(iter(generator), 'empty')} generator")
    values = merged(*(tree_at(inner, "values") for inner in generator.values()))
    return [one | {k: _filled(v, one) for k, v in leaves(values, "values")} for one in found]


def _from_git(git: Tree, root: Path) -> Iterator[Parameters]:
    prefix = text_at(git, "pathParamPrefix")

    def matching(key: str) -> list[Path]:
        found: dict[bool, set[Path]] = {True: set(), False: set()}
        for entry in trees_at(git, key):
            pattern = re.sub(r"\*\*(?=[^/])", "**/*", text_at(entry, "path").strip("/"))
            if pattern.strip(".") and ".." not in pattern:
                found[entry.get("exclude") is True] |= {
                    *root.glob(re.sub(r"(?<=[^/])\*\*", "*", pattern))
                }
        return sorted(path for path in found[False] - found[True] if path.name[0] != ".")

    def parameters(folder: Path, file: str = "") -> Parameters:
        path = folder.relative_to(root)
        said = {"path": str(path), "path.path": str(path), "path.filename": file}
        said |= {"path.basename": path.name, "path.basenameNormalized": path.name.replace("_", "-")}
        said |= {f"path[{number}]": part for number, part in enumerate(path.parts)}
        return {f"{prefix}.{key}".lstrip("."): value for key, value in said.items()}

    yield from (parameters(folder) for folder in matching("directories") if folder.is_dir())
    for file in filter(Path.is_file, matching("files")):
        for tree in read_trees(file):
            yield dict(leaves(tree)) | parameters(file.parent, file.name)
