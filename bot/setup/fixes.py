"""Checks that a fix could be approved, and that an executor could make it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from bot.app.bootstrap import executor_named
from bot.app.context import Bot
from bot.catalogue.gaps import fixable_targets
from bot.setup.findings import DoctorFinding, fault, ok, warning
from graph.queries.authority import authority_facts
from graph.records.base import BadInput
from graph.records.services import Target
from graph.text import format_list
from integrations.executors.interface import NoAnswer, Refused
from playbooks.approval import Authority
from playbooks.policy import Policy

TARGETS_TRIED = 5


async def check_executors(bot: Bot, policy: Policy) -> AsyncIterator[DoctorFinding]:
    """Ask each executor to read a target, which changes nothing."""
    if not policy.enabled:
        yield ok("fixes", "Fixes are off, so cards show the steps to take by hand.")
        return
    catalogue = await bot.catalogue()
    served: defaultdict[str | None, list[Target]] = defaultdict(list)
    for target in fixable_targets(catalogue):
        served[policy.executor_for(target)].append(target)
    if not policy.executors:
        fix = "Add one under actions.executors: docs/executors.md."
        yield fault("fixes", "Fixes are on, but there is no executor.", fix)
    elif names := tuple(map(str, served[None])):
        fix = "Widen an executor's `services` or `flags`, unless these are to be fixed by hand."
        yield warning("fixes", f"No executor acts on {format_list(names)}.", fix, names)
    for name in policy.executors:
        yield await _executor(bot, name, served[name])
    if unknown := [person for person in policy.freezers if person not in catalogue.people]:
        text = f"actions.freezers names {format_list(unknown)}, whom the graph does not know."
        yield warning("fixes", text, "Use ids from the catalogue file's `people`.")


async def check_approvers(bot: Bot) -> AsyncIterator[DoctorFinding]:
    if names := tuple(map(str, await unapprovable(bot))):
        yield warning(
            "approval",
            f"Nobody could approve a fix now for {format_list(names, 10)}.",
            "Each needs one trusted owner, with someone on call who has a chat account. The "
            "`owner`, `rota` and `account` findings have the lines.",
            names,
        )
    elif (await bot.catalogue()).services:
        yield ok("approval", "Someone could approve a fix for every service and flag.")


async def unapprovable(bot: Bot) -> list[Target]:
    """Return what nobody could approve a fix for now, by the rules that a click meets."""
    catalogue, now = await bot.catalogue(), bot.clock()
    claims: defaultdict[Target, list[tuple[str, str]]] = defaultdict(list)
    for owner in catalogue.owners:
        claims[owner.target].append((owner.team, owner.source))
    trusted = frozenset(bot.fixes.policy.trusted_sources)
    decidable: dict[tuple[tuple[str, str], ...], bool] = {}
    for target in (targets := fixable_targets(catalogue)):
        if (owners := tuple(claims[target])) not in decidable:
            found = await authority_facts(bot.store, target, now)
            ladder = Authority(found, target, "", now, trusted, bot.fixes.platforms).ladder
            decidable[owners] = any(level.may_decide for level in ladder)
    return [target for target in targets if not decidable[tuple(claims[target])]]


async def _executor(bot: Bot, name: str, targets: Sequence[Target]) -> DoctorFinding:
    check, where = f"executor {name}", f"actions.executors.{name}"
    try:
        executor = executor_named(name, bot.settings, bot.http, bot.environ, bot.clock)
    except BadInput as error:
        return fault(check, str(error))
    refusal = None
    # One refusal proves little: a receiver need not know every service that it is given.
    spread = targets[:: max(len(targets) // TARGETS_TRIED, 1)]
    for target in spread:
        try:
            await executor.read(target)
        except Refused as error:
            refusal = refusal or f"It refused to read {target}: {error}"
        except NoAnswer as error:
            return fault(check, f"It gave no answer: {error}", f"Check {where}, and that it is up.")
        else:
            return ok(check, f"It can read {target}.")
    if refusal:
        return fault(check, refusal, f"Check the secret, `services` and `flags` of {where}.")
    return warning(check, "It serves nothing in the graph.", f"Check the patterns of {where}.")
