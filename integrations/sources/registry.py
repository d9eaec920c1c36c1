"""Every type of scheduled source, by the name that settings give it."""

from collections.abc import Mapping
from typing import Any

from integrations.sources import (
    argocd,
    files,
    github,
    jaeger,
    kubernetes,
    prometheus,
    rollouts,
    unleash,
)
from integrations.sources.interface import SourceType

TYPES: Mapping[str, SourceType[Any]] = {
    "argocd": argocd.SOURCE,
    "files": files.SOURCE,
    "github": github.SOURCE,
    "jaeger": jaeger.SOURCE,
    "kubernetes": kubernetes.SOURCE,
    "prometheus": prometheus.SOURCE,
    "rollouts": rollouts.SOURCE,
    "unleash": unleash.SOURCE,
}
