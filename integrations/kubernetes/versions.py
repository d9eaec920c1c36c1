"""Naming what a target has run: as people know it, and so that a name means one thing only."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graph.records.actions import TargetState

_SUFFIX = re.compile(r"\+[0-9a-f]{6}$")
_COMMIT = re.compile(r"(?:^|[-_.:@/+]g?)([0-9a-f]{7,64})$")


@dataclass(frozen=True)
class Release[Source]:
    tag: str
    """What people call it, such as an image's tag. Different releases can share one."""
    fingerprint: str
    """The same for two deploys of the same thing."""
    source: Source


@dataclass(frozen=True)
class ReleaseHistory[Source]:
    releases: Sequence[Release[Source]]
    """One for each deploy, oldest first. The last is running."""

    def name(self, release: Release[Source]) -> str:
        """Name a release. An image's tag cannot hold `+`, so a longer name never clashes."""
        alone = self._sharing[release.tag] == 1
        return release.tag if alone else f"{release.tag}+{release.fingerprint[:6]}"

    def named(self, name: str) -> Release[Source] | None:
        """Return the newest deploy of the release with this name."""
        return next((r for r in reversed(self.releases) if self.name(r) == name), None)

    def state(self, identity: str, revision: str) -> TargetState:
        names = [self.name(release) for release in self.releases]
        newest_first = list(dict.fromkeys(reversed(names)))
        return TargetState(
            identity=identity,
            revision=revision,
            value=names[-1] if names else None,
            choices=tuple(newest_first[1:]),
            rolled_back=_rolled_back(names),
        )

    @cached_property
    def _sharing(self) -> Counter[str]:
        return Counter(tag for tag, _ in {(r.tag, r.fingerprint) for r in self.releases})


def are_revisions(before: str | None, after: str | None) -> bool:
    """Tell whether these are what `ReleaseHistory.name` calls two releases that share a tag."""
    return bool(re.fullmatch(r"(\S+)\+[0-9a-f]{6} \1\+[0-9a-f]{6}", f"{before} {after}"))


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


def is_same_version(one: str | None, other: str | None) -> bool:
    """Tell whether two systems name one version, as `1.2`, `v1.2` and `shop/cart:v1.2` do.

    A commit may be cut short, or end a tag. A name gains and loses its suffix as revisions with
    the same tag come and go.
    """
    if not one or not other:
        return False
    if _SUFFIX.search(one) and _SUFFIX.search(other):
        return _bare(one) == _bare(other) and one[-6:] == other[-6:]
    short, long = sorted((_bare(one), _bare(other)), key=len)
    for commit, name in ((short, long), (long, short)):
        # Digits alone are a build's number or a date, unless they begin a whole commit.
        if _COMMIT.fullmatch(commit) and (found := _COMMIT.search(name)):
            begun, whole = sorted((commit, found[1]), key=len)
            if whole.startswith(begun) and not whole.isdecimal():
                return True
    return short == long


def _bare(name: str) -> str:
    name = without_suffix(name).removeprefix("refs/tags/")
    return re.sub(r"^v(?=\d)", "", split_image(name)[1] or name)


def is_commit(name: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{7,64}", name or "")) and not str(name).isdecimal()


def is_moving(tag: str) -> bool:
    """Tell whether a tag is a word such as `latest` or `main`, which each build takes over."""
    return not (re.search(r"\d", tag) or _COMMIT.search(tag))


def _rolled_back(names: Sequence[str]) -> tuple[str, ...]:
    """List the versions that were undone. Going back undoes every one since, not only the last."""
    standing: list[str] = []
    undone: list[str] = []
    for name in names:
        if name in standing:
            kept = standing.index(name)
            standing, undone = standing[:kept], undone + standing[kept + 1 :]
        standing.append(name)
    return tuple(dict.fromkeys(undone))


def split_image(image: str) -> tuple[str, str, str]:
    """Split an image into its repository, tag and digest. The last two may be empty."""
    rest, _, digest = image.partition("@")
    repository, colon, tag = rest.rpartition(":")
    return (repository, tag, digest) if colon and "/" not in tag else (rest, "", digest)


def tag_of(image: str) -> str:
    _, tag, digest = split_image(image)
    return tag or digest[: len("sha256:") + 12] or "latest"
