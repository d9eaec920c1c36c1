"""Commands that rank an outage again: from a case file, an incident, or the stores' history."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bot.adapters.cli.shell import (
    ConfigOption,
    JsonOption,
    print_json,
    run,
    settings_from,
    tell,
    warn,
)
from bot.views.incident import cleared_changes, suspect_views, undeclared_links
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case, Diagnosis
from graph.records.time import parse_duration, parse_instant
from graph.text import count, format_list

if TYPE_CHECKING:
    from bot.incidents.replay import Replay
    from bot.settings import Settings
    from graph.store.connection import Store
    from integrations.cases import CaseFile
    from playbooks.definitions import Playbook
    from playbooks.steps import IntendedFix


def diagnose(
    cases: Annotated[
        list[Path] | None,
        typer.Argument(help="Case files (.json, .json.gz), or folders.", show_default=False),
    ] = None,
    service: Annotated[
        list[str] | None, typer.Option(help="A service that alerted. Can be repeated.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When: ISO 8601 or Unix seconds.")
    ] = None,
    after: Annotated[str, typer.Option(help="How much to read past that time.")] = "5m",
    save: Annotated[Path | None, typer.Option(help="Also write the case to this file.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Rank recorded cases, or a past outage from your metrics, traces and logs."""

    async def work() -> None:
        if cases and not (service or at or save):
            return _diagnose_files(cases, as_json)
        if cases or not (service and at):
            raise BadInput("Give either case files, or both --service and --at.")
        from bot.app.bootstrap import open_bot
        from bot.incidents.replay import replay_from_history
        from integrations.cases import write_case

        when, span = _parsed("--at", parse_instant, at), _parsed("--after", parse_duration, after)
        async with open_bot(settings_from(config), os.environ) as bot:
            replay = await replay_from_history(
                bot, bot.telemetry, bot.deep_sources, service, when, span
            )
            fix = _fix_for(replay.file.case, replay.diagnosis, bot.fixes.playbooks)
        if save:
            write_case(save, replay.file)
            warn(f"Wrote {save}.")
        _warn_of_notes(replay)
        return _show(replay.file, replay.diagnosis, fix, as_json)

    run(work())


def record(
    incident: Annotated[str, typer.Argument(help="Like INC-12.", show_default=False)],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The file to write.", show_default="INCIDENT.json.gz"),
    ] = None,
    html: Annotated[
        bool, typer.Option("--html", help="Write its replay instead, as INCIDENT.html.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write an incident's case file, as it was ranked before any fix."""
    from bot.app.bootstrap import store_for
    from bot.incidents.replay import recorded_replay

    async def work() -> None:
        settings = settings_from(config)
        async with store_for(settings) as store:
            if html:
                return await _write_page(settings, store, incident, output, as_json)
            replay = await recorded_replay(store, incident)
        _warn_of_notes(replay)
        return _write_case(replay, output or Path(f"{replay.file.id}.json.gz"), as_json)

    run(work())


async def _write_page(
    settings: "Settings", store: "Store", incident: str, output: Path | None, as_json: bool
) -> None:
    from bot.adapters.console.export import replay_page
    from bot.incidents.replay import incident_named
    from bot.tenant import Tenant
    from bot.views.redaction import without_secrets
    from bot.views.story import story_of
    from graph.disk import write_whole
    from graph.queries.catalogue import CatalogueCache
    from graph.queries.incidents import surviving
    from graph.records.time import system_clock

    state = await incident_named(store, incident)
    if state.incident.merged_into:
        whole = await surviving(store, state.id)
        warn(f"{state.id} was merged into {whole.id}, whose replay has the steps of both.")
        state = await incident_named(store, whole.id)
    story = await story_of(Tenant(settings, store, CatalogueCache(store), system_clock), state)
    path = output or Path(f"{story.id}.html")
    write_whole(path, replay_page(without_secrets(story, os.environ)).encode())
    if as_json:
        print_json({"id": story.id, "path": path, "steps": len(story.moments)})
    else:
        tell(f"Wrote {path}, with {count(len(story.moments), 'step')}. Open it in a browser.")


def _write_case(replay: "Replay", path: Path, as_json: bool) -> None:
    from integrations.cases import write_case

    write_case(path, replay.file)
    case = replay.file.case
    if as_json:
        view = _as_json(replay.file, replay.diagnosis, _fix_for(case, replay.diagnosis))
        print_json({**view, "path": path, "notes": replay.notes})
        return
    holds = [count(len(case.alerts), "alert"), count(len(case.changes), "change")]
    holds.append(f"the series of {count(len(case.series), 'service')}")
    sizes = (len(case.spans), len(case.logs), len(case.kubernetes))
    nouns = ("span", "log line", "cluster object")
    holds += [count(size, noun) for size, noun in zip(sizes, nouns, strict=True) if size]
    tell(f"Wrote {path}, as of {case.now:%Y-%m-%d %H:%M:%S} UTC: {format_list(holds, 6)}.")
    tell(f"Rank it anywhere with: firstcause diagnose {path}")


def _diagnose_files(places: Sequence[Path], as_json: bool) -> None:
    """Rank each case file. A bad one is named, and the others are still ranked."""
    from graph.ranking.ranker import rank
    from integrations.cases import case_paths, read_case

    failed = False
    for path in [p for place in places for p in (case_paths(place) if place.is_dir() else [place])]:
        try:
            file = read_case(path)
        except BadInput as error:
            warn(f"firstcause: {error}")
            failed = True
        else:
            for note in file.notes:
                warn(note)
            diagnosis = rank(file.case)
            _show(file, diagnosis, _fix_for(file.case, diagnosis), as_json)
    if failed:
        raise typer.Exit(2)


def _parsed[T](option: str, parse: Callable[[object], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None


def _warn_of_notes(replay: "Replay") -> None:
    for note in replay.notes:
        warn(f"Note: {note}.")


def _fix_for(
    case: Case, diagnosis: Diagnosis, playbooks: "Mapping[str, Playbook] | None" = None
) -> "IntendedFix | None":
    """Plan the first fix, by default with the shipped playbooks, so a case reads the same."""
    from playbooks.definitions import load_playbooks
    from playbooks.treatments import first_fix

    return first_fix(diagnosis, case, playbooks or load_playbooks())


def _as_json(
    file: "CaseFile", diagnosis: Diagnosis, fix: "IntendedFix | None"
) -> dict[str, object]:
    return {
        "id": file.id,
        "verdict": diagnosis.verdict,
        "fix": {"playbook": fix.playbook.name, "target": fix.target.name} if fix else None,
        # A case file holds no people or teams, and must read as the incident itself did.
        "suspects": [
            view.model_dump(mode="json", exclude={"team"})
            for view in suspect_views(diagnosis.suspects, Catalogue())
        ],
        "onset": diagnosis.onset,
        "cleared_changes": cleared_changes(diagnosis, Catalogue()),
        "next_checks": diagnosis.next_checks,
        "logs": diagnosis.logs,
        "observed": diagnosis.observed,
    }


def _show(file: "CaseFile", diagnosis: Diagnosis, fix: "IntendedFix | None", as_json: bool) -> None:
    from playbooks.treatments import caveat, manual_advice

    name, case = file.id, file.case
    if as_json:
        print_json(_as_json(file, diagnosis, fix))
        return
    found = diagnosis.verdict == "cause_found"
    verdict = "cause found" if found else "not enough evidence to name a cause"
    tell(f"{name}: {verdict} (onset {diagnosis.onset:%Y-%m-%d %H:%M:%S} UTC)")
    suspects = [
        view.beyond_headline() for view in suspect_views(diagnosis.suspects, case.catalogue)
    ]
    for one in (one for one in suspects if one.prominence != "hidden"):
        tell(f"{one.rank}  {one.service}: {one.headline} · {one.strength} evidence")
        if one.prominence == "full":
            details = [f"mechanism: {one.mechanism}" if one.likely_mechanism else "", one.route]
            details += [f"for: {reason}" for reason in one.evidence]
            details += [f"against: {reason}" for reason in one.against]
            details += [f"new pods: {difference}" for difference in one.differences]
            details += [str(log) for log in diagnosis.logs if log.service == one.service]
            details += [f"example trace: {one.trace_url or one.trace}"] if one.trace else []
            for line in filter(None, details):
                tell(f"   {line}")
    for link in undeclared_links(diagnosis, case.hints):
        tell(link)
    if others := [one.service for one in suspects if one.prominence == "hidden"]:
        tell(f"Also considered: {format_list(others, 7)}")
    for cleared in cleared_changes(diagnosis, case.catalogue):
        tell(f"Cleared: {cleared.change} at {cleared.at:%H:%M:%S}: {cleared.why}")
    if fix:
        warning = caveat(fix, diagnosis.suspects, case.catalogue)
        tell(". ".join(filter(None, [f"Fix: {fix.in_words}", warning])))
    elif cause := next((suspect for suspect in diagnosis.suspects if suspect.cause), None):
        advice = manual_advice(cause, case.alerts, case.catalogue)
        tell(f"Fix: no button, because {advice.why}. By hand: {advice.summary}")
        for command in advice.commands:
            tell(f"   {command}")
    else:
        tell("Fix: no button, because no cause is established")
    for check in diagnosis.next_checks:
        tell(f"Check next: {check}")
    tell("")
