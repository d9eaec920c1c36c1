"""A backtest as one HTML page, with no script and nothing to fetch, and as JSON."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from html import escape
from importlib.resources import files

from bot.cards.card import WEB_ADDRESS, Bold, Card, Code, Divider, Inline, Link, Section, plain
from bot.cards.incident import IncidentCardData, incident_card
from bot.cards.picture.canvas import FONTS
from bot.cards.picture.evidence import drawing
from bot.setup.backtest import CARD_AFTER, ONE_PAGE_WITHIN, Backtest, PastIncident
from bot.views.incident import suspect_views
from graph.records.catalogue import Catalogue
from graph.records.proposals import Advice
from graph.records.time import format_duration
from graph.text import count, format_list, hide

MOST_ALERT_KINDS = 20
_SIZE = r'width="(\d+)" height="(\d+)"'
_POLICY = "default-src 'none'; font-src data:; style-src 'unsafe-inline'; base-uri 'none'"


def summary(result: Backtest) -> str:
    """Return the result in a sentence or two."""
    if not result.incidents:
        return "No alert would have opened an incident."
    saved = result.pages_before - result.pages_after
    change = f"{abs(saved):,} {'fewer' if saved > 0 else 'more'} than" if saved else "the same as"
    incidents = count(len(result.incidents), "incident")
    return (
        f"{count(result.alerts, 'alert')} would have made {incidents}, "
        f"with a cause named in {result.causes_found:,}. "
        f"That is {count(result.pages_after, 'page')}, {change} without grouping."
    )


def as_json(result: Backtest, secrets: Sequence[str]) -> dict[str, object]:
    def incident(one: PastIncident) -> dict[str, object]:
        state, advice = one.shown, one.shown.incident.advice
        return {
            "id": state.id,
            "title": state.incident.title,
            "severity": f"SEV{state.incident.severity}",
            "opened_at": state.incident.opened_at,
            "ended_at": one.ended_at,
            "verdict": state.investigation.diagnosis.verdict if state.investigation else None,
            "suspects": suspect_views(state.suspects, result.catalogue),
            "fix": advice.summary if advice and not advice.untreated else None,
            "alerts": [
                alert.model_dump(include={"name", "service", "started_at"}) for alert in one.alerts
            ],
            "pages_before": one.pages_before,
            "pages_after": one.pages_after,
            "card": hide(str(_card(one, result.catalogue)), secrets),
        }

    return {
        "since": result.since,
        "until": result.until,
        "alerts": result.alerts,
        "set_aside": result.set_aside,
        "pages_before": result.pages_before,
        "pages_after": result.pages_after,
        "pages_saved": result.pages_before - result.pages_after,
        "notes": result.notes,
        "incidents": [incident(one) for one in result.incidents],
    }


def as_html(result: Backtest, secrets: Sequence[str]) -> str:
    return "\n".join(_Page(result, secrets).lines())


def _card(one: PastIncident, catalogue: Catalogue) -> Card:
    """Return the live card, without its buttons."""

    def rehearsed(advice: Advice) -> Advice:
        why = (
            "this is a backtest" if advice.why.startswith("actions are turned off") else advice.why
        )
        return advice.model_copy(update={"why": why})

    state, incident = one.shown, one.shown.incident
    advice = {
        "advice": incident.advice and rehearsed(incident.advice),
        "further_advice": tuple(map(rehearsed, incident.further_advice)),
    }
    state = state.model_copy(update={"incident": incident.model_copy(update=advice)})
    card = incident_card(IncidentCardData(state, catalogue, one.shown_at))
    blocks = tuple(block for block in card.blocks if isinstance(block, Section | Divider))
    return Card(blocks, card.title, card.tone)


def _style() -> str:
    """Return the style sheet, with the font for which the pictures are laid out."""
    faces = (
        f"@font-face {{ font-family: Inter; font-weight: {weight}; src: url(data:font/otf;base64,"
        f"{b64encode((FONTS / f'Inter-{name}.otf').read_bytes()).decode()}); }}"
        for name, weight in (("Regular", 400), ("Bold", 700))
    )
    return "\n".join([files(__package__).joinpath("backtest.css").read_text("utf-8"), *faces])


def _moment(at: datetime) -> str:
    return f"{at:%a} {at.day} {at:%b %H:%M}"


class _Page:
    def __init__(self, result: Backtest, secrets: Sequence[str]) -> None:
        self._result, self._secrets = result, secrets

    def lines(self) -> Iterator[str]:
        result = self._result
        period = " to ".join(f"{at.day} {at:%b %Y %H:%M}" for at in (result.since, result.until))
        yield f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>Firstcause backtest</title>
<style>{_style()}</style>
<main>
<h1>What Firstcause would have said</h1>
<p class="small">{period}. Times are UTC. Nothing was posted or changed.</p>
<p class="lead">{summary(result)}</p>"""
        yield from (f'<p class="note">{self._text(note)}.</p>' for note in result.notes)
        if result.incidents:
            yield from self._figures()
            yield from self._index()
        for one in result.incidents:
            yield from self._incident(one)
        yield f"""<h2>How this was worked out</h2>
<ul class="small">
<li>The alerts come from Prometheus's <code>ALERTS</code> series, which knows nothing of silences,
inhibitions or routes. Heartbeats, severities that you filter and places that are not watched open
nothing, and are not counted: {count(result.set_aside, "alert")} in this period.
<li>Without grouping, a page is counted when a rule begins to fire for a service, at most once in
{format_duration(ONE_PAGE_WITHIN)}. With it, one is counted when an incident opens or reopens, and
one for each further team with a fault of its own. Escalations are not counted.
<li>A card is shown {format_duration(CARD_AFTER)} after its last new service began to alert, or
just before its alerts ended. It rests only on what had been measured by then.
<li>The services, dependencies and owners are today's. Pods, with their logs and Events, are not
read, and neither are checks or the memory of earlier incidents.
</ul>
</main>
</html>"""

    def _figures(self) -> Iterator[str]:
        result = self._result
        yield '<dl class="figures">'
        for label, figure in (
            ("Alerts", f"{result.alerts:,}"),
            ("Incidents", f"{len(result.incidents):,}"),
            ("Cause named", f"{result.causes_found:,} of {len(result.incidents):,}"),
            ("Pages saved", f"{result.pages_before - result.pages_after:,}"),
        ):
            yield f"<div><dt>{label}<dd>{figure}</div>"
        yield "</dl>"

    def _index(self) -> Iterator[str]:
        yield "<table><tr><th>Opened<th>Incident<th>Cause<th>Pages"
        for one in self._result.incidents:
            incident = one.shown.incident
            causes = [f"{cause.service}: {cause.headline}" for cause in one.shown.causes]
            cause = (
                self._text("; ".join(causes)) or '<span class="small">Not enough evidence</span>'
            )
            yield (
                f'<tr><td>{_moment(incident.opened_at)}<td><a href="#{incident.id}">'
                f"{self._text(incident.title)}</a><td>{cause}"
                f"<td>{one.pages_before:,} → {one.pages_after:,}"
            )
        yield "</table>"

    def _incident(self, one: PastIncident) -> Iterator[str]:
        state, catalogue = one.shown, self._result.catalogue
        card, opened = _card(one, catalogue), state.incident.opened_at
        ended = one.ended_at
        lasted = f"alerted for {format_duration(ended - opened)}" if ended else "still alerting"
        pages = count(one.pages_after, "page")
        pages += f" in place of {one.pages_before:,}" * (one.pages_before != one.pages_after)
        yield f'<h2 id="{state.id}">{_moment(opened)} <small>{lasted} · {pages}</small></h2>'
        yield f'<article class="{card.tone}"><div><h3>{self._text(card.title)}</h3>'
        for block in card.blocks:
            if not isinstance(block, Section):
                yield "<hr>"
            elif block.lines:
                yield f'<div class="{"small " * block.small}lines">'
                yield from (f"<p>{''.join(map(self._span, line))}</p>" for line in block.lines)
                yield "</div>"
        kinds = Counter(f"{a.name} on {a.service or 'no known service'}" for a in one.alerts)
        named = [kind if times == 1 else f"{kind} ({times:,})" for kind, times in kinds.items()]
        yield f'<details class="small"><summary>{count(len(one.alerts), "alert")} in all</summary>'
        yield f"{self._text(format_list(named, MOST_ALERT_KINDS))}</details></div>"
        if picture := drawing(state, catalogue):
            # Canvas escapes its text. In the page itself, it can use the page's copy of the font.
            svg = re.sub(_SIZE, r'viewBox="0 0 \1 \2"', hide(picture.svg, self._secrets), count=1)
            yield f'<figure role="img" aria-label="{self._text(picture.alt)}">{svg}</figure>'
        yield "</article>"

    def _span(self, span: Inline) -> str:
        text = self._text(plain(span))
        match span:
            case Bold():
                return f"<b>{text}</b>"
            case Code():
                return f"<code>{text}</code>"
            case Link() if WEB_ADDRESS.match(span.url):
                return f'<a href="{self._text(span.url)}">{text}</a>'
        return text

    def _text(self, text: str) -> str:
        return escape(hide(text, self._secrets))
