"""The operator's checks, and what each last saw. Nothing here runs one."""

from bot.context import Bot
from bot.tools.arguments import OnlyService, service_in
from bot.tools.tool import Result, lines, nodes
from graph.queries import checks
from graph.records.base import Record
from graph.records.checks import Observation
from graph.records.time import ago
from playbooks.checks.checker import requirement_of

MOST_SAID = 20


class CheckView(Record):
    name: str
    service: str
    requirement: str
    problem: str | None
    """What is wrong with the check itself."""
    last: Observation | None


class Checks(Result):
    checks: tuple[CheckView, ...]


async def get_checks(bot: Bot, service: OnlyService = None) -> Checks:
    """The read-only checks that the operator has listed, each with its requirement, and what it
    expected and observed when it last ran. It runs none: investigations do."""
    catalogue, checker, now = await bot.catalogue(), bot.kit.checker, bot.clock()
    only = service_in(catalogue, service) if service else None
    names = await checker.on([only]) if only else list(checker.checks)
    known = await checks.latest(bot.store, names)
    last = {one.check: one for one in await checker.as_of_now(list(known.values()))}
    views, said, documents = [], [], []
    for name in names:
        check, seen = checker.checks[name], last.get(name)
        on, document = catalogue.service_named(check.service), requirement_of(check, catalogue)
        problem = None if document else f"no single imported document is {check.requirement}"
        problem = problem if on else f"the graph has no service {check.service}, so it never runs"
        view = CheckView(
            name=name,
            service=on or check.service,
            requirement=document.title if document else check.requirement,
            problem=problem,
            last=seen,
        )
        story = f"the check {name} has not run lately"
        if seen:
            story = f"{seen} ({ago(seen.at, now)}{', now stale' * seen.stale})"
        said.append(f"• {view.service}: {story}; {problem or f'requirement: {view.requirement}'}")
        views.append(view)
        documents.append(document.id if document else None)
    return Checks(
        summary=lines(
            *said[:MOST_SAID],
            f"And {len(said) - MOST_SAID:,} more." if len(said) > MOST_SAID else None,
        )
        or f"No check is listed{f' for {only}' if only else ''}. See docs/checks.md.",
        checks=tuple(views),
        touched=nodes(
            service=[v.service for v in views if v.service in catalogue.services],
            document=documents,
        ),
    )
