"""The card's picture of the path from the symptoms to the first suspect."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from bot.cards.card import Picture
from bot.cards.picture.canvas import (
    AMBER,
    GREEN,
    INK,
    MISSING_GLYPH,
    MUTED,
    PANEL,
    RAISED,
    RED,
    SMALL,
    SMALL_BOLD,
    WIDTH,
    Canvas,
    FontFace,
    rasterise,
)
from bot.cards.picture.chart import Chart, ChartMarker, plot
from bot.views.metric import MetricChart, metric_chart
from bot.views.phrases import change_values, specific_mechanism
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Suspect
from graph.records.incidents import IncidentState
from graph.records.signals import Change
from graph.records.time import format_duration
from graph.records.topology import Topology
from graph.text import clean, count, format_list, shorten

STATES = ("alerting", "alerted", "sick", "unknown", "idle", "healthy")
"""Worst first. `alerted` is a service whose alerts have all resolved."""

_STOPS = 5
_NEIGHBOUR_LINES = 3


_TRUNK = 32
_TEXT = 50
_RIGHT = WIDTH - 22
_CHART_HEIGHT = 120

_NAME = FontFace(15.5, bold=True)
_SUSPECT = FontFace(20, bold=True)
_CHANGE = FontFace(14, bold=True)
_ASIDE = FontFace(13.5)
_COLOURS = {"alerting": RED, "alerted": RED, "sick": RED, "healthy": GREEN}


@dataclass(frozen=True)
class Branch:
    """Services off the path that raised alerts and depend on a stop."""

    names: tuple[str, ...]
    state: str
    direct: bool


@dataclass(frozen=True)
class PathNode:
    name: str
    state: str
    team: str | None
    skipped: int = 0
    """How many services of the path are left out just before this one."""
    branch: Branch | None = None
    place: str | None = None
    """`node` or `zone`, if it is one."""


@dataclass(frozen=True)
class Neighbours:
    relation: str
    state: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class PictureOutline:
    """What the picture says, without samples or onset, which move while the meaning stays."""

    incident: str
    stops: tuple[PathNode, ...]
    """The last is the suspect."""
    cause: bool
    strength: str
    mechanism: str | None
    change: str | None
    change_detail: str
    neighbours: tuple[Neighbours, ...]
    metric: str | None
    """Set when there are samples enough for a chart."""
    limit: float | None

    @property
    def verdict(self) -> str:
        return "Likely cause" if self.cause else "Best lead"


@dataclass(frozen=True)
class Drawing:
    key: str
    svg: str
    alt: str


def picture_key(state: IncidentState, catalogue: Catalogue) -> str | None:
    """Return the key of what `draw` would draw. New samples alone do not change it."""
    found = picture_outline(state, catalogue)
    return digest(found) if found else None


def draw(state: IncidentState, catalogue: Catalogue) -> Picture | None:
    """Draw the picture, or return None with no suspect. Call it off the event loop."""
    found = drawing(state, catalogue)
    return Picture(key=found.key, png=rasterise(found.svg), alt=found.alt) if found else None


def drawing(state: IncidentState, catalogue: Catalogue) -> Drawing | None:
    """Return the picture as SVG, or None with no suspect."""
    found = picture_outline(state, catalogue)
    if not found or not state.investigation:
        return None
    metric = metric_chart(state.suspects[0], state.investigation.diagnosis.onset)
    svg = lay_out(found, chart_of(metric) if metric else None)
    return Drawing(digest(found), svg, _alt(found, metric))


def picture_outline(state: IncidentState, catalogue: Catalogue) -> PictureOutline | None:
    if not state.investigation or not state.suspects:
        return None
    suspect = state.suspects[0]
    health = state.investigation.diagnosis.health
    alerts = [alert for alert in state.alerts if not alert.inert]
    alerted = {alert.service: "alerted" for alert in alerts if alert.service}
    alerted |= {a.service: "alerting" for a in alerts if a.service and a.status == "firing"}
    states = {name: found for name, found in health.items() if found in STATES}
    # Once its alerts have resolved, a service's measurements speak for it if they are good.
    states |= {
        name: status
        for name, status in alerted.items()
        if status == "alerting" or states.get(name) != "healthy"
    }
    path = [*(name for name in suspect.path if name != suspect.service), suspect.service]
    shown = path if len(path) <= _STOPS else [*path[:2], *path[-2:]]
    others = {name: status for name, status in alerted.items() if name not in path}
    branches = _branches(catalogue.topology, shown, others)
    if suspect.place:
        # What runs on a node does not depend on it in the graph.
        hosted = {alert.service for alert in alerts if alert.id in suspect.explains}
        branched = {name for branch in branches.values() for name in branch.names}
        if names := tuple(sorted(name for name in others.keys() - branched if name in hosted)):
            firing = all(others[name] == "alerting" for name in names)
            branches.setdefault(
                suspect.service, Branch(names, "alerting" if firing else "alerted", True)
            )
    stops = tuple(
        PathNode(
            name,
            states.get(name, "unknown"),
            catalogue.team_of(name),
            skipped=len(path) - len(shown) if number == 2 else 0,
            branch=branches.get(name),
            place=suspect.place if name == suspect.service else None,
        )
        for number, name in enumerate(shown)
    )
    drawn = {*path, *(name for branch in branches.values() for name in branch.names)}
    chart = metric_chart(suspect, state.investigation.diagnosis.onset)
    return PictureOutline(
        incident=state.id,
        stops=stops,
        cause=suspect.cause,
        strength=suspect.strength,
        mechanism=specific_mechanism(suspect),
        change=_change_title(suspect.changes[0]) if suspect.changes else None,
        change_detail=_change_detail(state, suspect),
        neighbours=_neighbours(catalogue.topology, suspect.service, states, drawn),
        metric=chart.metric if chart else None,
        limit=suspect.limit if chart else None,
    )


def lay_out(outline: PictureOutline, chart: Chart | None) -> str:
    """Return the picture as SVG."""
    canvas = Canvas()
    y = _draw_path(canvas, outline.stops)
    y = _draw_suspect(canvas, outline, chart, y)
    for number, line in enumerate(outline.neighbours):
        y += 22 if number else 26
        _draw_neighbours(canvas, line, y - 8)
    if any(MISSING_GLYPH in element for element in canvas.elements):
        y += 22
        canvas.text(
            _TRUNK - 10, y - 6, f"{MISSING_GLYPH} This font lacks some letters: see the card's text"
        )
    return canvas.svg(y + 10)


def _branches(
    topology: Topology, shown: Sequence[str], others: Mapping[str, str]
) -> dict[str, Branch]:
    """Join each service to the path at its nearest stop, leaving out one that reaches none."""
    suspect = shown[-1]
    joins = {name: name for name in reversed(shown)}
    queue, waiting = deque(joins), set(others)
    while queue and waiting:
        callee = queue.popleft()
        for caller in topology.callers.get(callee, ()):
            if caller not in joins:
                joins[caller] = joins[callee]
                waiting.discard(caller)
                queue.append(caller)
    reaching = sorted(others.keys() - waiting, key=lambda name: (others[name] != "alerting", name))
    sizes = Counter(joins[name] for name in reaching)
    # There is room for two. All stops lead to the suspect, so the rest can truly join there.
    if len(sizes) > 2:
        sizes.pop(suspect, None)
        kept = sizes.most_common(1)[0][0]
        joins = {name: kept if joins[name] == kept else suspect for name in reaching}
    branches = {}
    for stop in shown:
        if names := tuple(name for name in reaching if joins[name] == stop):
            direct = all((name, stop) in topology.links for name in names)
            mixed = others[names[0]] != others[names[-1]]
            branches[stop] = Branch(names, "alerted" if mixed else others[names[0]], direct)
    return branches


def _neighbours(
    topology: Topology, suspect: str, states: Mapping[str, str], drawn: set[str]
) -> tuple[Neighbours, ...]:
    """Group the suspect's neighbours. Its worst dependencies lead, as one may be the cause."""
    needs, used_by = topology.callees.get(suspect, ()), topology.callers.get(suspect, ())
    lines = []
    for relation, side in (("needs", needs), ("used by", used_by)):
        for state in STATES:
            names = tuple(n for n in side if n not in drawn and states.get(n, "unknown") == state)
            if names:
                lines.append(Neighbours(relation, state, names))
    return tuple(lines[:_NEIGHBOUR_LINES])


def _change_title(change: Change) -> str:
    """Title a change. For one named setting, its values say more than "config changed"."""
    values = change_values(change)
    named = change.kind == "config" and change.summary and values.startswith(change.summary)
    return values if named else str(change)


def _change_detail(state: IncidentState, suspect: Suspect) -> str:
    if not suspect.changes:
        return ""
    at = suspect.changes[0].at
    alerts = (alert for alert in state.alerts if not alert.inert)
    when = f"at {at:%H:%M} UTC"
    if first := min(alerts, key=lambda alert: alert.started_at, default=None):
        lead = first.started_at - at
        what = "the report" if first.source == "person" else "the first alert"
        gap = f"{format_duration(lead)} {'before' if lead > timedelta(0) else 'after'} {what}"
        if abs(lead) < timedelta(seconds=1):
            gap = f"at the time of {what}"
        when = f"{when}, {gap}" if lead >= timedelta(hours=1) else gap
    return when + (f" (+{len(suspect.changes) - 1} more)" if len(suspect.changes) > 1 else "")


def _draw_path(canvas: Canvas, stops: tuple[PathNode, ...]) -> float:
    """Draw arrows from each service to what it needs, and return where the suspect starts."""
    y = 12.0
    for number, stop in enumerate(stops):
        start = y
        if stop.skipped:
            canvas.text(_TEXT, y + 12, f"through {count(stop.skipped, 'more service')}")
            y += 20 if stop.branch else 12
        if stop.branch:
            _draw_branch(canvas, stop.branch, y + 11)
            y += 20
        if number or stop.branch:
            y += 14
            if number:
                canvas.stroke(f"M{_TRUNK} {start}V{y - 5}", MUTED, dashed=bool(stop.skipped))
            canvas.shape("path", d=f"M{_TRUNK - 4} {y - 7}h8l-4 6z", fill=MUTED)
        if stop is not stops[-1]:
            _draw_node(canvas, stop, y + 10)
            y += 22
    return y if y > 12 else 10


def _draw_node(canvas: Canvas, stop: PathNode, y: float) -> None:
    _draw_symbol(canvas, stop.state, _TRUNK, y)
    space = _RIGHT - _TEXT - SMALL.width(stop.state) - 18
    owner = _owner(stop, max(92, space - _NAME.width(stop.name)))
    name = _NAME.fit(stop.name, space - SMALL.width(owner) + 1)
    canvas.text(_TEXT, y, name, _NAME, INK)
    canvas.text(_TEXT + _NAME.width(name) + 7, y + 1, stop.state, colour=_colour(stop.state))
    canvas.text(_RIGHT, y + 1, owner, anchor="end")


def _draw_branch(canvas: Canvas, branch: Branch, y: float) -> None:
    bend = f"M{_TEXT} {y}H{_TRUNK + 12}Q{_TRUNK} {y} {_TRUNK} {y + 12}v5"
    canvas.stroke(bend, MUTED, dashed=not branch.direct)
    _draw_symbol(canvas, branch.state, _TEXT + 10, y, 0.8)
    _draw_names(canvas, _TEXT + 23, y, branch.names, branch.state, f"also {branch.state}")


def _draw_neighbours(canvas: Canvas, line: Neighbours, y: float) -> None:
    _draw_symbol(canvas, line.state, _TRUNK, y, 0.8)
    canvas.text(_TEXT, y, line.relation, _ASIDE)
    _draw_names(
        canvas, _TEXT + _ASIDE.width(line.relation) + 5, y, line.names, line.state, line.state
    )


def _draw_names(
    canvas: Canvas, x: float, y: float, names: tuple[str, ...], state: str, remark: str
) -> None:
    words = _ASIDE.fit_list(names, _RIGHT - x - SMALL.width(remark) - 7)
    canvas.text(x, y, words, _ASIDE, INK)
    canvas.text(x + _ASIDE.width(words) + 7, y + 0.4, remark, colour=_colour(state))


def _draw_suspect(
    canvas: Canvas, outline: PictureOutline, chart: Chart | None, top: float
) -> float:
    """Draw the suspect's box, dashed unless it is a cause, and return where it ends."""
    stop = outline.stops[-1]
    height = 62 + (44 if outline.change else 0) + (_CHART_HEIGHT + 4 if chart else 0)
    accent = RED if outline.cause else MUTED
    canvas.shape(
        "rect",
        x=10,
        y=top,
        width=WIDTH - 20,
        height=height,
        rx=8,
        fill=RAISED,
        stroke=accent,
        stroke_width=1.5,
        stroke_dasharray="none" if outline.cause else "5 4",
    )
    y = top + 22
    _draw_symbol(canvas, stop.state, _TRUNK, y, 1.2)
    remark = outline.mechanism or (f"{stop.place}, {stop.state}" if stop.place else stop.state)
    remark_face = SMALL_BOLD if outline.mechanism else SMALL
    space = _RIGHT - _TEXT - remark_face.width(remark) - 8
    face = _SUSPECT if _SUSPECT.width(stop.name) <= space else _NAME
    name = face.fit(stop.name, space)
    canvas.text(_TEXT, y, name, face, INK)
    colour = RED if outline.mechanism else _colour(stop.state)
    canvas.text(_TEXT + face.width(name) + 8, y + 2, remark, remark_face, colour)
    y += 23
    verdict = f"{outline.verdict}, {outline.strength} evidence"
    canvas.text(_TRUNK - 10, y, verdict, SMALL_BOLD, RED if outline.cause else INK)
    space = _RIGHT - _TRUNK - SMALL_BOLD.width(verdict)
    canvas.text(_RIGHT, y, _owner(stop, space), colour=INK, anchor="end")
    if outline.change:
        canvas.shape("path", d=f"M{_TRUNK} {y + 18}l8 8l-8 8l-8 -8z", fill=AMBER)
        canvas.text(_TEXT, y + 26, _CHANGE.fit(outline.change, _RIGHT - _TEXT), _CHANGE, AMBER)
        canvas.text(_TEXT, y + 43, SMALL.fit(outline.change_detail, _RIGHT - _TEXT))
        y += 44
    if chart:
        plot(canvas, chart, _TRUNK - 10, y + 16, _RIGHT - _TRUNK + 10, _CHART_HEIGHT)
    return top + height


def _draw_symbol(canvas: Canvas, state: str, x: float, y: float, scale: float = 1) -> None:
    """Draw a health state as a shape of its own, so that none depends on colour."""
    colour = _colour(state)
    canvas.elements.append(f'<g transform="translate({x} {y}) scale({scale})">')
    triangle = "M0 -7.5L8.5 7H-8.5Z"
    if state in ("alerting", "sick"):
        canvas.shape("path", d=triangle, fill=colour, stroke=colour, stroke_width=2)
        canvas.stroke("M0 -3V2.2M0 3.8V6", PANEL, 2.2)
    elif state == "alerted":
        canvas.stroke(triangle, colour, 2)
    elif state == "healthy":
        canvas.shape("circle", r=9, fill=colour)
        canvas.stroke("M-4.5 0L-1.2 3.4L4.5 -3.2", PANEL, 2.2)
    elif state == "idle":
        canvas.stroke("M-3.5 -7V7M3.5 -7V7", colour, 3.5)
    else:
        canvas.stroke("M-8 -8H8V8H-8Z", colour)
        canvas.text(0, 0, "?", SMALL_BOLD, colour, "middle")
    canvas.elements.append("</g>")


def _colour(state: str) -> str:
    return _COLOURS.get(state, MUTED)


def _owner(stop: PathNode, space: float) -> str:
    if not stop.team:
        return "owner unknown"
    in_full = f"team {stop.team}"
    return in_full if SMALL.width(in_full) <= space else SMALL.fit(stop.team, space)


def chart_of(metric: MetricChart) -> Chart:
    times = metric.series.t
    span = max(times) - min(times)
    clock = "%H:%M:%S" if span < 600 else "%H:%M" if span < 86400 else "%a %H:%M"
    return Chart(
        title=metric.title,
        points=list(zip(times, metric.series.v, strict=True)),
        x_label=lambda at: f"{datetime.fromtimestamp(at, UTC):{clock}} UTC",
        y_label=metric.format,
        kind="step" if metric.stepped else "line",
        limit=metric.limit,
        marks=[
            ChartMarker(
                one.at.timestamp(),
                one.kind,
                INK if one.kind == "onset" else AMBER,
                dashed=one.kind != "change",
            )
            for one in metric.milestones
        ],
    )


def _alt(found: PictureOutline, metric: MetricChart | None) -> str:
    """Describe the picture within the 1,024 characters that Discord allows."""
    suspect = found.stops[-1]
    name = f"{suspect.place} {suspect.name}" if suspect.place else suspect.name
    owner = f"team {_brief(suspect.team)}" if suspect.team else "no known owner"
    first = f"{found.verdict}: {_brief(name)} ({suspect.state}, {owner})"
    first += f", {found.mechanism}" if found.mechanism else ""
    first += f", on {found.strength} evidence"
    if found.change:
        first += f"; {_brief(found.change, 120)} {found.change_detail}"
    rest = []
    if len(found.stops) > 1:
        rest.append("the path is " + " → ".join(map(_step, found.stops)))
    if others := sum(len(stop.branch.names) for stop in found.stops if stop.branch):
        rest.append(f"{count(others, 'other service')} with alerts led to it")
    if metric:
        marked = ["the onset", *["the change"] * bool(found.change)]
        marked += (
            [f"the limit of {_brief(metric.format(metric.limit), 20)}"] if metric.limit else []
        )
        rest.append(f"a chart, “{_brief(metric.title)}”, marks {format_list(marked)}")
    second = "; ".join(rest)
    return f"{first}. {second[0].upper()}{second[1:]}." if second else f"{first}."


def _step(stop: PathNode) -> str:
    skipped = f"{stop.skipped:,} more → " if stop.skipped else ""
    return f"{skipped}{_brief(stop.name)} ({stop.state})"


def _brief(text: str, limit: int = 60) -> str:
    return shorten(" ".join(clean(text).split()), limit)
