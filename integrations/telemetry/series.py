"""Turning Prometheus's labelled rows into one series for each service."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from graph.records.catalogue import Catalogue
from graph.records.signals import Series
from integrations.alerts.matching import owner_names
from integrations.prometheus import Samples

_ADDED_UP = ("requests", "cpu")
# The largest replica's memory, since the sum doubles in every rollout. Up is any replica up.
_LARGEST = ("memory", "up")
_POD_LABEL = re.compile(r"(?:^|_)pod(?:_name)?$")
_DIGITS = 5

type Values = NDArray[np.float64]


def service_of(labels: Mapping[str, str], keys: Sequence[str], catalogue: Catalogue) -> str | None:
    """By name or alias, or for a pod by the workload that it is named after. Never a guess."""
    present = [key for key in keys if labels.get(key)]
    for key in present:
        value = labels[key]
        names = owner_names(value) if _POD_LABEL.search(key) else [value]
        if key == "job":
            # A job can hold many services, so it speaks only when no other label does.
            names = [value, value.rpartition("/")[2]] if len(present) == 1 else []
        if found := next(filter(None, map(catalogue.service_named, names)), None):
            return found
    return None


def combine(
    metric: str,
    rows: Mapping[str, Sequence[Samples]],
    requests: Sequence[Samples],
    times: tuple[float, ...],
) -> dict[str, Series]:
    """Rows of one service become one series. Ratios are weighed by each row's `requests`."""
    traffic = {frozenset(row.labels.items()): row for row in requests}
    found = {}
    for service, parts in rows.items():
        values = np.array([_on(times, part) for part in parts])
        known = ~np.isnan(values)
        if not known.any():
            continue
        if len(parts) == 1 or metric in _LARGEST:
            merged = np.fmax.reduce(values)
        elif metric in _ADDED_UP:
            merged = np.where(known.any(0), np.nansum(values, 0), np.nan)
        else:
            served = [traffic.get(frozenset(part.labels.items())) for part in parts]
            weights = known * 1.0
            if all(served):
                weights *= np.nan_to_num([_on(times, row) for row in served if row])
            with np.errstate(invalid="ignore"):
                merged = np.nansum(values * weights, 0) / weights.sum(0)
        # Not validated, so that thousands of series share one tuple of times.
        found[service] = Series.model_construct(t=times, v=_rounded(merged))
    return found


def by_service(
    rows: Sequence[Samples], keys: Sequence[str], catalogue: Catalogue
) -> dict[str, list[Samples]]:
    found = defaultdict(list)
    for row in rows:
        if service := service_of(row.labels, keys, catalogue):
            found[service].append(row)
    return dict(found)


def _on(times: tuple[float, ...], row: Samples) -> Values:
    return np.array(list(map(row.points.get, times)), float)


def _rounded(values: Values) -> tuple[float | None, ...]:
    """The other digits are noise, and would triple the size of a recorded case."""
    scale = 10.0 ** np.clip(_DIGITS - np.ceil(np.log10(np.abs(values) + 1e-30)), 0, 12)
    return tuple(v if v == v else None for v in (np.round(values * scale) / scale).tolist())
