"""What differs between two pod templates, in a card's words and without any secret's value."""

import json
from collections.abc import Iterator

from graph.ranking.kubernetes.cluster import containers_in, main_container
from graph.records.manifests import RESTARTED_AT, Fields, is_hidden, without_secrets
from graph.text import one_line

_GENERATED = ("pod-template-hash", "controller-revision-hash", RESTARTED_AT)
_WORDS = {
    "serviceAccountName": "service account",
    "nodeSelector": "node selector",
    "imagePullSecrets": "pull secrets",
    "imagePullPolicy": "pull policy",
    "livenessProbe": "liveness probe",
    "readinessProbe": "readiness probe",
    "startupProbe": "startup probe",
    "volumeMounts": "mount",
    "volumes": "volume",
    "labels": "label",
    "annotations": "annotation",
    "args": "arguments",
    "ports": "port",
    "cpu": "CPU",
}
_UNSAID = ("httpGet", "tcpSocket", "valueFrom", "value")
_LONGEST_VALUE = 60
_DEEPEST = 8


def template_differences(old: Fields, new: Fields, workload: str) -> list[str]:
    """List what differs, as in "memory limit 512Mi → 64Mi". Annotations and labels come last."""
    safe = without_secrets([old.raw, new.raw])
    before, after = (dict(_settings(Fields(one), workload)) for one in safe)
    return [
        _said(name, before.get(name), after.get(name))
        for name in sorted(after | before, key=lambda name: name.startswith(("label", "annot")))
        if before.get(name) != after.get(name)
    ]


def tag_in(image: str) -> str:
    """Return an image's tag, or else the start of its digest."""
    rest, _, digest = image.partition("@")
    tag = rest.rpartition("/")[2].partition(":")[2]
    return tag or digest[: len("sha256:") + 12] or "latest"


def _said(name: str, before: str | None, after: str | None) -> str:
    if is_hidden(f"{before} {after}"):
        return f"{name} {'added' if before is None else 'removed' if after is None else 'changed'}"
    if name.endswith("image") and before and after and tag_in(before) != tag_in(after):
        repositories = (
            image.partition("@")[0].removesuffix(tag_in(image)) for image in (before, after)
        )
        if len(set(repositories)) == 1:
            before, after = tag_in(before), tag_in(after)
    old, new = ("none" if one is None else one_line(one, _LONGEST_VALUE) for one in (before, after))
    name = one_line(name, 2 * _LONGEST_VALUE)
    return f"{name} changed" if old == new else f"{name} {old or 'empty'} → {new or 'empty'}"


def _settings(template: Fields, workload: str) -> Iterator[tuple[str, str]]:
    """Yield each setting under the name that a card gives it."""
    main = main_container(template, workload).text("name")
    for container in containers_in(template):
        whose = () if container.text("name") == main else (container.text("name"),)
        for key, value in sorted(container.raw.items(), key=lambda item: item[0] != "image"):
            if key == "resources":
                for bound in ("limits", "requests"):
                    for resource, amount in container.labels(key, bound).items():
                        yield from _leaves((*whose, resource, bound.removesuffix("s")), amount)
            elif key != "name" and not key.startswith("terminationMessage"):
                yield from _leaves((*whose, key), value)
    for key, value in template.part("spec").raw.items():
        if key not in ("containers", "initContainers", "serviceAccount"):
            yield from _leaves((key,), value)
    for key in ("labels", "annotations"):
        given = template.labels("metadata", key)
        yield from _leaves((key,), {name: given[name] for name in given if name not in _GENERATED})


def _leaves(path: tuple[str, ...], value: object) -> Iterator[tuple[str, str]]:
    name = " ".join(_WORDS.get(step, step) for step in path if step not in _UNSAID)
    whole = path[-1] in ("affinity", "tolerations", "topologySpreadConstraints", "envFrom")
    if not value and not isinstance(value, int | str):
        return
    if path[-1].endswith("KeyRef"):
        source = "Secret" if path[-1].startswith("secret") else "ConfigMap"
        reference = Fields(value)
        name = name.removesuffix(f" {path[-1]}")
        yield name, f"{source} {reference.text('name')}/{reference.text('key')}"
    elif whole or len(path) > _DEEPEST:
        yield name, " ".join(_scalars(value))
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves((*path, str(key)), inner)
    elif isinstance(value, list) and all(isinstance(one, dict) and len(one) > 1 for one in value):
        for one in value:
            rest = {key: inner for key, inner in one.items() if key not in ("name", "protocol")}
            own = one.get("name") or one.get("containerPort") or one.get("ip")
            yield from _leaves((*path, str(own)), rest)
    else:
        yield name, " ".join(_scalars(value))


def _scalars(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _scalars(inner)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
