"""The card's picture of the path from the symptoms to the first suspect."""

from datetime import UTC, datetime
from functools import partial

from bot.cards.card import Picture
from bot.cards.picture.canvas import AMBER, rasterise
from bot.cards.picture.chart import Chart, Mark
from bot.cards.picture.layout import lay_out
from bot.cards.picture.outline import Outline, Stop, outline
from graph.ranking.wording import amount
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Diagnosis
from graph.records.incidents import Dossier
from graph.records.text import clean, count, shorten

_TITLES = {
    "error_rate": "Error rate",
    "up": "Health check",
    "cpu": "CPU",
    "latency_client": "Latency at its callers",
    "latency_outbound": "Latency of its own calls",
}


def picture_key(dossier: Dossier, catalogue: Catalogue) -> str | None:
    """The key of what `draw` would return. New samples alone do not change it."""
    found = outline(dossier, catalogue)
    return digest(found) if found else None


def draw(dossier: Dossier, catalogue: Catalogue) -> Picture | None:
    """None when there is no suspect. It keeps a core busy, so call it off the event loop."""
    found = outline(dossier, catalogue)
    if not found or not dossier.investigation:
        return None
    svg = lay_out(found, _chart(found, dossier.investigation.diagnosis))
    return Picture(key=digest(found), png=rasterise(svg), alt=_alt(found))


def _chart(found: Outline, diagnosis: Diagnosis) -> Chart | None:
    suspect = diagnosis.suspects[0]
    if not found.metric or not suspect.series:
        return None
    times = suspect.series.t
    span = max(times) - min(times)
    clock = "%H:%M:%S" if span < 600 else "%H:%M" if span < 86400 else "%a %H:%M"
    return Chart(
        title=_title(found.metric),
        points=list(zip(times, suspect.series.v, strict=False)),
        x_label=lambda at: f"{datetime.fromtimestamp(at, UTC):{clock}} UTC",
        y_label=partial(_with_unit, found.metric),
        marks=[
            *(Mark(change.at.timestamp(), "change", AMBER) for change in suspect.changes[:1]),
            Mark(diagnosis.onset.timestamp(), "onset", dashed=True),
        ],
    )


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " ").capitalize())


def _with_unit(metric: str, value: float) -> str:
    if metric == "up":
        return "up" if value >= 0.5 else "down"
    if metric == "requests":
        return f"{value:,.1f}/s"
    return amount(metric, value) if value or metric == "error_rate" else "0"


def _alt(found: Outline) -> str:
    """Within the 1,024 characters that Discord allows, whatever the names."""
    suspect = found.stops[-1]
    owner = f"team {_brief(suspect.team)}" if suspect.team else "no known owner"
    first = f"{found.verdict}: {_brief(suspect.name)} ({suspect.state}, {owner})"
    first += f", on {found.strength} evidence"
    if found.change:
        first += f"; {_brief(found.change, 120)} {found.change_detail}"
    rest = []
    if len(found.stops) > 1:
        rest.append("the path is " + " → ".join(map(_step, found.stops)))
    if others := sum(len(stop.branch.names) for stop in found.stops if stop.branch):
        rest.append(f"{count(others, 'other service')} with alerts led to it")
    if found.metric:
        marked = "the onset and the change" if found.change else "the onset"
        rest.append(f"a chart, “{_brief(_title(found.metric))}”, marks {marked}")
    second = "; ".join(rest)
    return f"{first}. {second[0].upper()}{second[1:]}." if second else f"{first}."


def _step(stop: Stop) -> str:
    skipped = f"{stop.skipped:,} more → " if stop.skipped else ""
    return f"{skipped}{_brief(stop.name)} ({stop.state})"


def _brief(text: str, limit: int = 60) -> str:
    return shorten(" ".join(clean(text).split()), limit)
