"""Where a thing runs: which names are one place, which are rehearsals, and which are watched.

A rehearsal is any copy of production that customers do not use: staging, a preview, dev or qa.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from graph.records.alert_rules import label_key, subject_labels
from graph.records.catalogue import Catalogue
from graph.records.services import Target
from graph.records.signals import Alert, Change
from graph.text import format_list, shorten

PLACE_LABELS = {
    "environment": ("environment", "env", "deployment_environment_name", "deployment_environment"),
    "cluster": (
        *("cluster", "k8s_cluster_name", "kubernetes_cluster", "kube_cluster_name"),
        *("cluster_name", "clustername"),
    ),
    # A mesh or a controller names its subject's namespace beside its own.
    "namespace": (
        *("destination_workload_namespace", "destination_service_namespace", "dst_namespace"),
        *("dest_namespace", "namespace", "k8s_namespace_name", "kubernetes_namespace"),
        *("kube_namespace", "kubernetes_namespace_name", "namespace_name"),
    ),
}
_REGION_LABELS = ("region", "cloud_region", "aws_region", "datacenter", "dc")
_SPELLINGS = {
    **dict.fromkeys(("production", "prd", "live"), "prod"),
    **dict.fromkeys(("stage", "stag", "stg"), "staging"),
    **dict.fromkeys(("development", "develop", "devel"), "dev"),
    **dict.fromkeys(("testing", "tst"), "test"),
    **dict.fromkeys(("previews", "ephemeral", "transient"), "preview"),
    "sbx": "sandbox",
}
_PHRASES = (
    (re.compile(r"(?<![a-z])(pre|non)[\W_]?pro?d(?:uction)?(?![a-z])"), r"\1prod"),
    (
        re.compile(
            r"^(?:review|feature)/|^review[-_]apps?\b|(?<![a-z])(?:pr|mr)(?:[-_](?=\d)|(?=\d\d))"
        ),
        "preview-",
    ),
    (re.compile(r"(?<![a-z])(?:load|stress|perf|smoke|e2e)[\W_]test(?:s|ing)?\b"), "loadtest"),
)
_PRODUCT = re.compile(
    r"(?i)(?<![a-z])(?:(?:data|etl|dwh|warehouse|ingest|upload|import)[\W_]staging"
    r"|staging[\W_](?:area|tables?)|(?:ab|split|speed)[\W_]test(?:s|ing)?"
    r"|(?:link|image|file|doc|document|url)[\W_]previews?|test[\W_](?:results|reports)"
    r"|dev[\W_](?:portal|tools|docs|console))(?![a-z])"
)
"""Well-known names of real things, whose words say nothing of where they run."""
_QUALIFIER = re.compile(
    r"(?i)[(\[]([^()\[\]]+)[)\]]"
    r"|(?<![a-z])(staging|stg|uat|pre-?prod|(?<=[-_ ])dev|(?<= )qa$)(?![a-z])"
)
_CONTINENTS = {
    **dict.fromkeys(("eu", "europe", "emea", "uk"), "europe"),
    **dict.fromkeys(("us", "na", "amer", "ca"), "america"),
    **dict.fromkeys(("ap", "apac", "asia"), "asia"),
}
_COASTS = frozenset({"east", "west"})
_SURE = frozenset({"staging", "preview", "preprod", "nonprod", "uat"})
_LIKELY = frozenset({"dev", "test", "qa", "sandbox", "loadtest"})
"""These also occur in the names of real things, such as `dev-portal`."""
_DOUBTFUL = frozenset(
    {"review", "feature", "integration", "acceptance", "sit", "perf", "demo", "local", "devtest"}
)
"""Too often the names of real things to be set aside, but such a place never explains another."""
_NEVER_REAL = _DOUBTFUL - {"demo", "local"}
"""As the whole name of an environment, these leave no doubt."""
_IN_PRODUCTS = _LIKELY | {"staging", "preview"}
"""Beside a word of its own, each can name a real namespace: `data-staging`, `ab-testing`."""
_FILLERS = frozenset(
    {"eu", "us", "uk", "ap", "ca", "sa", "asia", "europe", "east", "west", "north", "south"}
    | {"central", "env", "environment", "ns", "app", "apps", "blue", "green", "prod"}
)


@lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    name = name.strip().casefold()
    for phrase, word in _PHRASES:
        name = phrase.sub(word, name)
    return frozenset(_SPELLINGS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", name))


def is_same_place(one: str, other: str) -> bool:
    """Tell whether two names are spellings of one place, as `prod-eu` and `EU_Production` are."""
    return _words(one) == _words(other)


def is_production(name: str) -> bool:
    return "prod" in _words(name) and not is_rehearsal(name)


def is_rehearsal(name: str, within: str = "") -> bool:
    """Tell whether a name is a rehearsal's. `within` names what holds it, and settles a doubt."""
    words = _words(name)
    doubted = len(words) > 1 and "prod" in words | _words(within)
    # In production, `link-preview` is a product. A preview deployment has a number.
    product = {"preview"} if doubted and not any(map(str.isdigit, words)) else set()
    return bool(words & (_SURE - product) or (words & _LIKELY and not doubted))


def _stages(name: str) -> frozenset[str]:
    return _words(name) & (_SURE | _LIKELY) if is_rehearsal(name) else frozenset()


def may_be_same(one: str, other: str) -> bool:
    """Tell whether two senders may mean one place. `prod` may be `prod-eu`; `prod-us` is not."""
    if not one or not other:
        return True
    first, second = _words(one) - {"prod"}, _words(other) - {"prod"}
    # Names of different lengths follow different schemes, so their difference proves nothing.
    comparable = len(_words(one)) == len(_words(other))
    real = [is_production(name) for name in (one, other)]
    if all(real) and first and second and first.isdisjoint(second):
        return False
    if real.count(True) == 1 and (second if real[0] else first) & _DOUBTFUL:
        return False
    return _stages(one) == _stages(other) and (first <= second or second <= first or not comparable)


@dataclass(frozen=True)
class Location:
    """Where something runs, as far as its sender says."""

    environment: str = ""
    cluster: str = ""
    namespace: str = ""
    rehearsal: bool = False
    """The sender says that the environment is one, whatever its name."""
    region: str = ""

    def may_affect(self, other: "Location") -> bool:
        """Tell whether what happens here can explain trouble there. Calls cross namespaces."""
        return (
            may_be_same(self.environment, other.environment)
            and may_be_same(self.cluster, other.cluster)
            and may_be_same(self.region, other.region)
            and not self.is_far_from(other)
        )

    def is_far_from(self, other: "Location") -> bool:
        """Tell whether two places are in different parts of the world, by any of their names."""
        ours, theirs = (_areas(one.environment, one.cluster, one.region) for one in (self, other))
        return any(a and b and a.isdisjoint(b) for a, b in zip(ours, theirs, strict=True))


def why_misplaced(
    target: Target, here: Location, own: Sequence[Location], every: Sequence[Location]
) -> str | None:
    """Say why a fix made `here` would miss the alerts' place. `own` are the target's alerts'."""
    # Calls cross namespaces, so only the target's own alerts tell which is its own.
    namespaces = {place.namespace for place in own} - {""}
    clusters = ({p.cluster for p in own} - {""}) or ({p.cluster for p in every} - {""})
    for what, ours, theirs, fits, hint in (
        ("namespace", here.namespace, namespaces, is_same_place, ""),
        ("cluster", here.cluster, clusters, may_be_same, ": if they are one, set its `cluster`"),
    ):
        if ours and theirs and not any(fits(ours, name) for name in theirs):
            return (
                f"the alerts are from {what} {shorten(format_list(sorted(theirs)), 100)}, but "
                f"the executor would change {target} in {what} {ours}{hint}"
            )
    if (own or every) and all(map(here.is_far_from, own or every)):
        return f"the alerts are from another region, but the executor would change {here.cluster}"
    if any(is_production(place.environment) for place in own or every):
        for name, named in ((here.cluster, clusters), (here.namespace, namespaces)):
            if not named and is_rehearsal(name, within="prod") and name != target.name:
                return f"the alerts are from production, but the executor would change {name}"
    return None


@lru_cache(maxsize=4096)
def _areas(*names: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the continents that some names give, and the coasts that they give with them."""
    words = {word for name in names if _words(name) & _CONTINENTS.keys() for word in _words(name)}
    return frozenset(_CONTINENTS[word] for word in words & _CONTINENTS.keys()), _COASTS & words


def _region_in(labels: Mapping[str, str]) -> str:
    return next(filter(None, map(labels.get, _REGION_LABELS)), "")


def place_in(labels: Mapping[str, str]) -> Location:
    """Read a place from labels that are spelt as Prometheus spells them."""
    environment, cluster, namespace = (
        next((labels[key] for key in keys if labels.get(key, "unknown") not in ("", "unknown")), "")
        for keys in PLACE_LABELS.values()
    )
    # `stage` also names a step of a pipeline, so it counts only where it names a rehearsal.
    if not environment and _words(stage := labels.get("stage", "")) <= _SURE | _LIKELY:
        environment = stage
    return Location(environment, cluster, namespace)


def place_named(labels: Mapping[str, str]) -> dict[str, list[str]]:
    """Return each part of a place that labels give, the same however it is spelt."""
    spelt = {label_key(key): value for key, value in labels.items()}
    place = place_in(spelt)
    parts = {part: getattr(place, part) for part in PLACE_LABELS}
    parts["region"] = _region_in(spelt)
    return {part: sorted(_words(name)) for part, name in parts.items() if name}


def environments_of(things: Iterable[Alert | Change]) -> list[str]:
    """Return the environments named, or else production's clusters, each in one spelling."""
    places = [place_of(thing) for thing in things]
    names = {place.environment for place in places if place.environment}
    names = names or {place.cluster for place in places if is_production(place.cluster)}
    return sorted({_words(name): name for name in sorted(names)}.values())


def place_of(thing: Alert | Change) -> Location:
    if isinstance(thing, Change):
        names = thing.environment or "", thing.cluster or "", thing.namespace or ""
        return Location(*names, rehearsal=thing.rehearsal, region=thing.region or "")
    said = place_in(labels := subject_labels(thing))
    environment = thing.environment or said.environment or _rehearsal_named(thing)
    return Location(environment, said.cluster, said.namespace, region=_region_in(labels))


def _rehearsal_named(alert: Alert) -> str:
    """Read a rehearsal from the names that a sender without labels gives: `payment (staging)`."""
    service = alert.labels.get("service", "")
    names = {"pagerduty": [service], "cloudwatch": [service, alert.name]}.get(alert.source, [])
    if any("prod" in _words(name) for name in names):
        return ""
    # An alarm's name can be a sentence, whose words and asides are about anything.
    parts = (
        "".join(part)
        for name in names
        for part in _QUALIFIER.findall(_PRODUCT.sub("", name))
        if name == service or " " not in name or len(_words(part[0])) == 1
    )
    return next(filter(is_rehearsal, parts), "")


def names_a_product(namespace: str) -> bool:
    """Tell whether a name only sounds like a rehearsal's, as `ab-testing` does."""
    return is_rehearsal(namespace) and not is_rehearsal(_PRODUCT.sub("", namespace))


def lives_elsewhere(service: str, namespace: str | None, catalogue: Catalogue) -> bool:
    """Tell whether the catalogue has a service in another namespace, so this is a namesake."""
    home = catalogue.services[service].namespace
    if not home or not namespace or _words(home) - {"prod"} == _words(namespace) - {"prod"}:
        return False
    if catalogue.service_named(f"{namespace}/{service}") == service:  # By an alias.
        return False
    # Backstage has namespaces of its own, which say nothing of the cluster's.
    kinds = [source.kind for source in catalogue.sources]
    backstage = any(kind.endswith("backstage") for kind in kinds)
    kubernetes = any(kind.endswith("kubernetes") for kind in kinds)
    return not backstage or (kubernetes and home != "default")


@dataclass(frozen=True)
class WatchedPlaces:
    """The places that one tenant watches. With no setting, that is all but the rehearsals."""

    environments: Sequence[str] = ()
    """The `environment` setting."""
    catalogue: Catalogue = field(default_factory=Catalogue)
    polled: Sequence[Location] = ()
    """The clusters and namespaces that the settings' sources read."""

    def outside(self, place: Location) -> str | None:
        """Name what puts a place outside, as in "namespace staging". None if it is watched."""
        named = {"namespace": place.namespace, "cluster": place.cluster}
        if environment := place.environment:
            if self._is_named(environment):
                if is_rehearsal(environment) or place.rehearsal:
                    return None
            elif (
                self.environments
                or place.rehearsal
                or self._is_foreign(environment)
                or frozenset() < _words(environment) <= _NEVER_REAL
            ):
                return f"environment {environment}"
        if self._is_named(place.namespace) and is_rehearsal(place.namespace):
            return None
        if is_rehearsal(place.namespace) and self._is_home(place.namespace):
            del named["namespace"]
        only_rehearsals = bool(self.environments) and all(map(is_rehearsal, self.environments))
        for what, name in named.items():
            within = f"{environment} {place.cluster}" if what == "namespace" else environment
            if self._is_foreign(name, within) or (only_rehearsals and is_production(name)):
                return f"{what} {name}"
            if only_rehearsals and is_rehearsal(name):
                break  # Staging's namespace may be in production's cluster.
        return None

    def in_doubt(self, alert: Alert, service: str | None) -> bool:
        """Tell whether only a word in its namespace sets an alert aside, and that may be wrong.

        `service` is the one that it names. If that is known to run elsewhere, this is its copy.
        """
        place = place_of(alert)
        if service and self.catalogue.services[service].namespace:
            return False
        if self._own_stages or not self._may_be_product(place.namespace):
            return False
        return bool(self.outside(place)) and not self.outside(replace(place, namespace=""))

    def sift[T: (Alert, Change)](self, things: Iterable[T]) -> tuple[list[T], tuple[str, ...]]:
        """Return the things that are watched, and what to tell the sender of the others."""
        judged = [(thing, self.outside(place_of(thing))) for thing in things]
        kept = [thing for thing, why in judged if not why]
        if not (reasons := sorted({shorten(why, 80) for _, why in judged if why})):
            return kept, ()
        return kept, (
            f"{len(judged) - len(kept)} set aside, from {format_list(reasons, 3)}: "
            "to watch such a place, list it in the `environment` setting",
        )

    def _is_named(self, name: str) -> bool:
        return any(is_same_place(name, ours) for ours in self.environments)

    def _is_foreign(self, name: str, within: str = "") -> bool:
        return is_rehearsal(name, within) and not _stages(name) & self._own_stages

    def _is_home(self, namespace: str) -> bool:
        """Tell whether the catalogue has services there, and none is a copy of a real one."""
        sure = _words(namespace) & _SURE and not self._may_be_product(namespace)
        if not (held := self._homes.get(namespace)) or sure:
            return namespace in self.catalogue.services  # It is named after its service.
        return all(
            is_rehearsal(home) or held.isdisjoint(names) for home, names in self._homes.items()
        )

    def _may_be_product(self, namespace: str) -> bool:
        """Tell whether a name has words of its own, which are not those of what it would copy."""
        words = _words(namespace)
        own = words - _IN_PRODUCTS - _FILLERS
        if not own or own & _SURE or any(map(str.isdigit, own)):
            return False
        return own not in self._real_names

    @cached_property
    def _real_names(self) -> set[frozenset[str]]:
        names = [*self._homes, *self.catalogue.services]
        return {_words(name) - _FILLERS for name in names if not is_rehearsal(name)}

    @cached_property
    def _homes(self) -> Mapping[str, set[str]]:
        homes = defaultdict(set)
        for service in self.catalogue.services.values():
            if service.namespace:
                homes[service.namespace].add(service.name.rpartition("/")[2])
        return dict(homes)

    @cached_property
    def _own_stages(self) -> frozenset[str]:
        """The rehearsals that the setting names, or else those that hold all that is known."""
        if self.environments:
            return frozenset().union(*map(_stages, self.environments))
        for known in (
            [place.cluster for place in self.polled],
            list(self._homes) or [place.namespace for place in self.polled],
        ):
            if known and all(map(is_rehearsal, known)):
                return frozenset().union(*map(_stages, known))
        return frozenset()
