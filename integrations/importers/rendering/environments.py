"""Chooses one environment's folders and files, by their names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePath

from graph.records.places import is_production, is_rehearsal, is_same_place

_FILLER = frozenset({"values", "value", "yaml", "yml", "env", "helm", "override", "overrides"})
_LAPTOP = frozenset({"local", "minikube", "kind", "k3d", "demo", "ci", "e2e", "int", "integration"})
SAMPLES = frozenset({"example", "examples", "samples", "tests", "testdata", "fixtures"})


def words_of(name: str) -> list[str]:
    return [word for word in re.split(r"[\W_]+", name.casefold()) if word and word not in _FILLER]


@dataclass(frozen=True)
class EnvironmentChoice:
    name: str = ""
    """With none, production."""

    def __str__(self) -> str:
        return self.name or "production"

    def is_named_by(self, name: str) -> bool:
        """Tell whether a name is this environment's, as `values-prod-eu.yaml` is production's."""
        if not self.name or is_same_place(self.name, "production"):
            return is_production(name)
        words = words_of(name)
        wanted = words_of(self.name)
        has_all = all(any(is_same_place(one, word) for word in words) for one in wanted)
        return bool(wanted) and has_all and (is_rehearsal(self.name) or not is_rehearsal(name))

    def rules_out(self, name: str) -> bool:
        """Tell whether a name ends in another environment's: `api-dev`, but not `dev-portal`."""
        words = [word for word in words_of(name) if not word.isdigit()]
        if not words or self.is_named_by(name):
            return False
        if len(words) == 1:
            return _is_stage(words[0])
        return is_production(name) or is_rehearsal(words[-1]) or is_rehearsal(name, "prod")

    def rank(self, names: Iterable[str]) -> int:
        """Return 0 for this environment's, 1 for nobody's, 2 for staging's and 3 for another's."""
        names = list(names)
        ours = next(filter(self.is_named_by, names), "")
        others = [name for name in names if self.rules_out(name)]
        if is_production(ours):  # There, `link-preview` and `load-test` are products.
            others = [name for name in others if is_rehearsal(name, ours) or is_production(name)]
        if not others:
            return 0 if ours else 1
        return 2 if any(is_same_place(w, "staging") for o in others for w in words_of(o)) else 3

    def choose[P: PurePath](self, paths: Collection[P], depth: int = 0) -> list[P]:
        """Return the paths that are left when, in each folder, other environments give way."""
        children: defaultdict[str, list[P]] = defaultdict(list)
        for path in paths:
            children["".join(path.parts[depth : depth + 1])].append(path)
        chosen = children.pop("", [])
        rivals = defaultdict(list)
        for name in children:
            rivals[stem_of(name)].append(name)
        has_ours = any(map(self.is_named_by, children))
        for name, below in sorted(children.items()):
            alike = rivals[stem_of(name)]
            if self.is_named_by(name):
                keep = True
            elif name in SAMPLES:
                keep = not chosen and children.keys() <= SAMPLES
            elif any(map(self.is_named_by, alike)):
                keep = not any(map(_is_stage, words_of(name)))
            elif self.rules_out(name):
                keep = not has_ours and name == min(alike, key=lambda n: (self.rank([n]), n))
            else:
                keep = True
            chosen += self.choose(below, depth + 1) if keep else []
        return chosen


def stem_of(name: str) -> tuple[str, ...]:
    """Return a name's words, but for those of an environment."""
    return tuple(word for word in words_of(name) if not _is_stage(word))


def _is_stage(word: str) -> bool:
    return word in _LAPTOP or is_production(word) or is_rehearsal(word)
