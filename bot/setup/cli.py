"""`firstcause init`, `doctor` and `backtest`."""

import logging
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from bot.adapters.cli.graph import EnvironmentOption
from bot.adapters.cli.shell import (
    ConfigOption,
    JsonOption,
    print_json,
    run,
    settings_from,
    tell,
    warn,
)
from bot.app.bootstrap import open_bot
from bot.logs import configure_logs
from bot.settings import FILE_NAMES, Settings, load_settings
from bot.setup.findings import DoctorFinding, by_importance, verdict
from graph.disk import write_whole
from graph.records.base import BadInput
from graph.records.time import parse_duration, parse_instant, system_clock
from graph.text import count, format_list, secrets_in
from integrations.kubernetes.client import ClusterOptions

_PASTE_HEADINGS = {
    "slack_manifest": "Slack: at https://api.slack.com/apps, create an app from this manifest",
    "discord_invite": "Discord: create an application with a bot, then open this link",
    "alertmanager": "Alertmanager: put this route first, and keep one last for your usual receiver",
}
_NEXT = """\
Next (docs/setup.md has the whole way):
  1. Create the chat app as above, and a channel #{channel}. Export the app's tokens.
  2. firstcause doctor --test-card
  3. firstcause serve
For senders on other machines, also set `listen`. Give senders FIRSTCAUSE_WEBHOOKS__TOKEN, which
only posts, and give people and agents FIRSTCAUSE_READ_TOKEN, which only reads."""
_NEXT_IN_A_CLUSTER = """\
Next, with nothing installed in the cluster:
  firstcause doctor
  firstcause backtest --since 30d
To run it there (docs/setup.md has the whole way):
  firstcause manifest        # Create the Slack app from this, and add its tokens to {tokens}
  kubectl create namespace firstcause
  kubectl -n firstcause create secret generic firstcause --from-env-file={tokens}
  kubectl -n {monitoring} create secret generic firstcause-webhook --from-file=token={sending}
  helm install firstcause {chart} -n firstcause -f {values} \\
    --set-file catalogue={catalogue} --set image.repository=YOUR_IMAGE
Then mount the Secret firstcause-webhook in Alertmanager, and paste the receiver above."""
MOST_LINES = 12
CHART = Path("deploy/helm/firstcause")


def init(
    folder: Annotated[Path, typer.Argument(help="Where your services are described.")] = Path(),
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Read a Kubernetes cluster, and no folder.")
    ] = False,
    kubeconfig: Annotated[
        Path | None, typer.Option(help="For --cluster.", show_default="as for kubectl")
    ] = None,
    context: Annotated[
        str | None, typer.Option(help="For --cluster.", show_default="the current one")
    ] = None,
    namespace: Annotated[
        list[str] | None, typer.Option(help="For --cluster. May be repeated.", show_default="all")
    ] = None,
    environment: EnvironmentOption = "",
    discord: Annotated[
        str | None, typer.Option(metavar="CLIENT_ID", help="For the Discord invite link.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write firstcause.yaml here for what is in a folder or a cluster, and fill the graph."""
    from bot.setup.snippets import setup_snippets

    choices = [config] if config else [Path(name) for name in FILE_NAMES]
    kept = next((path for path in choices if os.path.lexists(path)), None)

    async def work() -> None:
        setup_snippets(Settings(), discord)  # A wrong id stops it before anything is written.
        if not cluster:
            if kubeconfig or context or namespace:
                raise BadInput("--kubeconfig, --context and --namespace need --cluster.")
            await _init_folder(folder, environment, kept or choices[0], kept, discord, as_json)
        elif folder != Path() or environment:
            raise BadInput("--cluster reads no folder. Add one to `sources` afterwards.")
        elif kept:
            raise BadInput(f"{kept} is there already. Use an empty folder, or --config NEW_FILE.")
        else:
            options = ClusterOptions(kubeconfig=kubeconfig, context=context)
            await _init_cluster(options, namespace or (), choices[0], discord, as_json)

    configure_logs(os.environ, logging.ERROR)
    run(work())


async def _init_folder(
    folder: Path,
    environment: str,
    file: Path,
    kept: Path | None,
    discord: str | None,
    as_json: bool,
) -> None:
    from bot.setup.init import write_files, write_tokens
    from bot.setup.snippets import setup_snippets

    found, written = ([], []) if kept else write_files(folder, file, environment)
    settings = settings_from(file)
    tokens = None if kept else write_tokens(settings)
    services = await _fill(settings) if found else 0
    paste = setup_snippets(settings, discord)
    if as_json:
        print_json({"found": found, "written": written, "kept": kept, "tokens": tokens, **paste})
        return
    for name, text in paste.items():
        tell(f"# {_PASTE_HEADINGS[name]}\n\n{text.strip()}\n")
    for line in found:
        tell(f"Found {line}")
    for path in written:
        tell(f"Wrote {path}")
    if tokens:
        load = f"set -a; . {shlex.quote(str(tokens))}; set +a"
        tell(f"Wrote a token that reads and one that sends. To use them: {load}")
    if kept:
        tell(f"{kept} is there already, so nothing was written. Add folders to its `sources`.")
    elif services:
        tell(f"The graph holds {count(services, 'service')}. To see them: firstcause topology")
    else:
        warn(f"Found no services in {folder}. List them in the catalogue file.")
    tell("\n" + _NEXT.format(channel=settings.slack.channel.removeprefix("#")))


async def _init_cluster(
    options: ClusterOptions,
    namespaces: Sequence[str],
    file: Path,
    discord: str | None,
    as_json: bool,
) -> None:
    from bot.setup.cluster import VALUES_FILE, write_cluster_files
    from bot.setup.init import SENDING_TOKEN, write_tokens
    from bot.setup.snippets import setup_snippets

    made = await write_cluster_files(options, namespaces, file, os.environ)
    settings = settings_from(file)
    tokens = write_tokens(settings)
    await _fill(settings)
    if as_json:
        paste = setup_snippets(settings, discord) | {"alertmanager": made.alertmanager}
        found = [finding.text for finding in made.findings]
        report = {"found": found, "checks": made.findings, "written": made.written, "kept": None}
        print_json({**report, "tokens": tokens, **paste})
        return
    tell(f"# {_PASTE_HEADINGS['alertmanager']}\n\n{made.alertmanager}")
    for finding in made.findings:
        _show(finding)
    tell(f"Wrote {format_list([str(path) for path in (*made.written, tokens)])}\n")
    paths = {
        "chart": _chart(),
        "tokens": tokens,
        "sending": tokens.with_name(SENDING_TOKEN),
        "values": file.with_name(VALUES_FILE),
        "catalogue": file.with_name("catalogue.yaml"),
    }
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    tell(_NEXT_IN_A_CLUSTER.format(monitoring=made.alertmanager_namespace, **quoted))


def _chart() -> Path:
    """Return the way to the Helm chart from here. A wheel does not hold it, but a clone does."""
    own = Path(__file__).parents[2] / CHART
    return CHART if CHART.is_dir() else own if own.is_dir() else "YOUR_CLONE" / CHART


async def _fill(settings: Settings) -> int:
    from bot.catalogue.sources import SourceRefresher

    async with open_bot(settings, os.environ) as bot:
        sources = SourceRefresher(bot, bot.http, bot.environ)
        for name in settings.sources:
            if error := (await sources.refresh_source(name)).error:
                warn(f"The source {name} could not be read: {error}")
        return len((await bot.catalogue()).services)


def doctor(
    test_card: Annotated[
        bool, typer.Option("--test-card", help="Also post a card in the main channel.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check the set-up, and say how to fix each fault. Exits 1 if there is one."""
    from rich.console import Console

    from bot.setup.doctor import run_checks

    async def work() -> list[DoctorFinding]:
        tenants = load_settings(config, os.environ).tenants
        settings = settings_from(config)
        workspace = (tenants[settings.tenant].workspace or "") if tenants else ""
        checks = run_checks(settings, os.environ, test_card=test_card, workspace=workspace)
        with Console(stderr=True).status("Checking"):
            return by_importance([finding async for finding in checks])

    configure_logs(os.environ, logging.ERROR)  # The findings say what warnings would.
    findings = run(work())
    sound = all(finding.status != "fault" for finding in findings)
    if as_json:
        nobody = [name for f in findings if f.check == "approval" for name in f.names]
        signals = {name: one for f in findings for name, one in f.signals.items()}
        report = {"ok": sound, "verdict": verdict(findings), "checks": findings}
        print_json({**report, "unapprovable": nobody, "signals": signals})
    else:
        for finding in findings:
            _show(finding)
        tell(f"\n{verdict(findings)}")
    raise typer.Exit(0 if sound else 1)


def _show(finding: DoctorFinding) -> None:
    status = finding.status.upper() if finding.status == "fault" else finding.status
    tell(f"{status:<8} {finding.check}: {finding.text}")
    if finding.fix:
        tell(f"{'':<8} → {finding.fix}")
    for line in finding.lines[:MOST_LINES]:
        tell(f"{'':<10} {line}")
    if more := len(finding.lines[MOST_LINES:]):
        tell(f"{'':<10} # And {more:,} more, which --json has.")


def backtest(
    since: Annotated[str, typer.Option(help="How far back, like 30d, or a time.")] = "30d",
    until: Annotated[
        str | None, typer.Option(help="Like 1d, or a time.", show_default="now")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path(
        "backtest.html"
    ),
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the cards that past alerts would have had. It posts nothing and changes nothing."""
    from bot.setup import backtest_page
    from bot.setup.backtest import Backtest, run_backtest

    async def work() -> Backtest:
        now = system_clock().replace(microsecond=0)
        end = min(_moment("--until", until, now), now) if until else now
        if (start := _moment("--since", since, end)) >= end:
            raise BadInput(f"--since: {start:%Y-%m-%d %H:%M} UTC is not before the period's end.")
        if output.is_dir() or not output.parent.is_dir():  # Better now than in five minutes.
            raise BadInput(f"{output}: cannot be written: give a file in a folder that exists")
        with progress_bars() as show:
            result = await run_backtest(settings_from(config), os.environ, start, end, show)
        write_whole(output, backtest_page.as_html(result, secrets_in(os.environ)).encode())
        return result

    configure_logs(os.environ, logging.ERROR)
    result = run(work())
    if as_json:
        print_json(backtest_page.as_json(result, secrets_in(os.environ)) | {"page": output})
        return
    for note in result.notes:
        warn(f"Note: {note}.")
    tell(f"{backtest_page.summary(result)}\nWrote {output}. Open it in a browser.")


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """Yield a function that shows how far a stage has come, as a bar on standard error."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bars:
        bar_for = cache(lambda stage: bars.add_task(stage, total=1))
        yield lambda stage, share: bars.update(bar_for(stage), completed=share)


def _moment(option: str, text: str, end: datetime) -> datetime:
    """Read a time, or a duration with a unit, which counts back from `end`."""
    try:
        if text.strip()[-1:].lower() in ("s", "m", "h", "d", "w"):
            return end - parse_duration(text)
        if (at := parse_instant(text)).year < 2000:  # Such as `30`, meant as days.
            raise ValueError(f"{text[:40]!r} needs a unit: write it like 12h, 30d or 4w")
        return at
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
