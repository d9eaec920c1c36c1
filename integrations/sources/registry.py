"""Every type of scheduled source, by the name that settings give it."""

from collections.abc import Mapping
from typing import Any

from integrations.sources import argocd, files, rollouts, unleash
from integrations.sources.interface import SourceType

TYPES: Mapping[str, SourceType[Any]] = {
    "files": files.SOURCE,
    "unleash": unleash.SOURCE,
    "argocd": argocd.SOURCE,
    "rollouts": rollouts.SOURCE,
}
