"""Changing the image that a YAML file pins, and not one other character of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from integrations.executors.interface import Refused
from integrations.kubernetes.versions import split_image, tag_of

_IMAGE = re.compile(r"\w[\w./:@-]*", re.ASCII)
_PLAIN_TEXT = re.compile(r"(?i)(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z].*|.*[.:].*[.:].*")
_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job", "HelmRelease")

type _Edit = tuple[ScalarNode, str]


@dataclass(frozen=True)
class Pinned:
    text: str
    line: int


def pin(text: str, where: str, workload: str, running: str, wanted: str) -> Pinned:
    """Reads manifests, Kustomize's `images` and Helm's `tag`. Raises Refused."""
    if not _IMAGE.fullmatch(wanted):
        raise Refused("the earlier image's name is not a valid one: pin it by hand")
    try:
        documents = list(yaml.compose_all(text, Loader=yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):
        raise Refused(f"{where} is not plain YAML: name the file that holds the tag") from None
    own: list[list[_Edit]] = []
    others: list[list[_Edit]] = []
    for document in documents:
        top = _fields(document)
        name = _text(_fields(top.get("metadata")).get("name"))
        mine = name == workload and _text(top.get("kind")) in _KINDS
        for key, mapping in _mappings(document):
            if edits := _edits(key, mapping, running, wanted):
                (own if mine else others).append(edits)
    places = own or others
    if not places:
        raise Refused(
            f"{where} does not pin the running {tag_of(running)}: Git may be ahead of the "
            "cluster, so wait for the sync, or check this executor's `files`"
        )
    # Within one workload, an init container on the same image goes back with it.
    whole = all(node.value == running for edits in own for node, _ in edits)
    if len(places) > 1 and not (own and whole):
        raise Refused(f"{where} pins {tag_of(running)} in {len(places)} places: edit it by hand")
    spans = {node.end_mark.index: (node, new) for edits in places for node, new in edits}
    for end, (node, new) in sorted(spans.items(), reverse=True):
        start = text.rfind(node.value, node.start_mark.index, end)
        if start < 0:
            raise Refused(f"{where} writes its image with escapes or folds: edit it by hand")
        # Unquoted, a tag such as 1.10 would be read as a number.
        written = new if node.style or "/" in new or _PLAIN_TEXT.fullmatch(new) else f'"{new}"'
        text = text[:start] + written + text[start + len(node.value) :]
    return Pinned(text, places[0][0][0].start_mark.line + 1)


def _edits(key: str, mapping: Node, running: str, wanted: str) -> list[_Edit]:
    fields = {k: node for k, node in _fields(mapping).items() if isinstance(node, ScalarNode)}
    if "image" in fields and fields["image"].value == running:
        return [(fields["image"], wanted)]
    (repository, *old), (its_repository, *new) = split_image(running), split_image(wanted)
    named = next((k for k in ("newName", "repository", "name") if k in fields), None)
    fits = f"/{repository}".endswith(f"/{fields[named].value}") if named else key == "image"
    if not fits or repository != its_repository:
        return []
    tag, digest = fields.get("newTag") or fields.get("tag"), fields.get("digest")
    if tag and all(old) and tag.value == "@".join(old) and new[0]:
        return [(tag, "@".join(filter(None, new)))]
    edits = []
    for node, was, becomes in zip((tag, digest), old, new, strict=True):
        if was != becomes:
            if not (node and was and becomes and node.value == was):
                return []
            edits.append((node, becomes))
    return edits


def _fields(node: Node | None) -> dict[str, Node]:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, ScalarNode)}


def _text(node: Node | None) -> str | None:
    return str(node.value) if isinstance(node, ScalarNode) else None


def _mappings(document: Node) -> Iterator[tuple[str, Node]]:
    """Each once, however many aliases lead to it, with the key that it is under."""
    waiting, seen = [("", document)], set()
    while waiting:
        key, node = waiting.pop()
        if id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, MappingNode):
                yield key, node
                waiting += reversed(_fields(node).items())
            elif isinstance(node, SequenceNode):
                waiting += [(key, item) for item in reversed(node.value)]
