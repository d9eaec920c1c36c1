"""Reads a few values out of another tool's large documents, whatever shape they have."""

from collections.abc import Iterator, Mapping
from typing import Any

from integrations.parsing import as_text

type Tree = dict[str, Any]


def value_at(tree: object, path: str) -> object:
    """Return the value at a dotted path, or None."""
    for key in filter(None, path.split(".")):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def text_at(tree: object, path: str) -> str:
    value = value_at(tree, path)
    return "" if isinstance(value, dict | list) else as_text(value)


def tree_at(tree: object, path: str) -> Tree:
    value = value_at(tree, path)
    return value if isinstance(value, dict) else {}


def list_at(tree: object, path: str) -> list[Any]:
    value = value_at(tree, path)
    return value if isinstance(value, list) else []


def trees_at(tree: object, path: str) -> list[Tree]:
    return [item for item in list_at(tree, path) if isinstance(item, dict)]


def texts_at(tree: object, path: str) -> list[str]:
    return [item for item in list_at(tree, path) if isinstance(item, str)]


def merged(*trees: Mapping[str, Any]) -> Tree:
    """Merge as Helm merges values: key by key at any depth, and the last wins."""
    result: Tree = {}
    for key, value in (item for tree in trees for item in tree.items()):
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def nested(path: str, value: object) -> Tree:
    """Return the tree that holds only this value, at a dotted path."""
    first, _, rest = path.partition(".")
    return {first: nested(rest, value) if rest else value}


def leaves(tree: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each scalar with its dotted path, but none from a part with `enabled: false`."""
    if isinstance(tree, dict):
        for key, inner in tree.items() if tree.get("enabled") is not False else ():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(tree, list):
        for inner in tree:
            yield from leaves(inner, path)
    else:
        yield path, as_text(tree)
