"""Checking that fixes could run: the executors, and who could approve."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from bot.context import Bot
from bot.setup.findings import Finding, fault, ok, warning
from bot.sources.gaps import fixable
from graph.queries.authority import standing
from graph.records.base import BadInput
from graph.records.services import Target
from graph.records.text import listed
from integrations.executors.interface import NoAnswer, Refused
from integrations.executors.registry import build_executor
from playbooks.approval import Authority
from playbooks.policy import Policy

TARGETS_TRIED = 5


async def check_executors(bot: Bot, policy: Policy) -> AsyncIterator[Finding]:
    """Each is asked to read a target, which changes nothing."""
    if not policy.enabled:
        yield ok("fixes", "Fixes are off, so cards show the steps to take by hand.")
        return
    catalogue = await bot.catalogue()
    served: defaultdict[str | None, list[Target]] = defaultdict(list)
    for target in fixable(catalogue):
        served[policy.executor_for(target)].append(target)
    if not policy.executors:
        fix = "Add one under actions.executors: docs/executors.md."
        yield fault("fixes", "Fixes are on, but there is no executor.", fix)
    elif names := tuple(map(str, served[None])):
        fix = "Widen an executor's `services` or `flags`, unless these are to be fixed by hand."
        yield warning("fixes", f"No executor acts on {listed(names)}.", fix, names)
    for name in policy.executors:
        yield await _executor(bot, policy, name, served[name])
    if unknown := [person for person in policy.freezers if person not in catalogue.people]:
        text = f"actions.freezers names {listed(unknown)}, whom the graph does not know."
        yield warning("fixes", text, "Use ids from the catalogue file's `people`.")


async def _executor(bot: Bot, policy: Policy, name: str, targets: Sequence[Target]) -> Finding:
    check, where, route = f"executor {name}", f"actions.executors.{name}", policy.executors[name]
    try:
        executor = build_executor(
            route.type,
            route.model_extra or {},
            where=where,
            http=bot.http,
            clock=bot.clock,
            environ=bot.environ,
            folder=bot.settings.folder,
        )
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


async def unapprovable(bot: Bot) -> list[Target]:
    """What nobody could approve a fix for right now, by the rules that a click meets."""
    catalogue, now = await bot.catalogue(), bot.clock()
    claims: defaultdict[Target, list[tuple[str, str]]] = defaultdict(list)
    for owner in catalogue.owners:
        claims[owner.target].append((owner.team, owner.source))
    trusted = frozenset(bot.kit.policy.trusted_sources)
    decidable: dict[tuple[tuple[str, str], ...], bool] = {}
    for target in (targets := fixable(catalogue)):
        if (owners := tuple(claims[target])) not in decidable:
            found = await standing(bot.store, target, now)
            ladder = Authority(found, target, "", now, trusted, bot.kit.platforms).ladder
            decidable[owners] = any(rung.may_decide for rung in ladder)
    return [target for target in targets if not decidable[tuple(claims[target])]]


async def check_approvers(bot: Bot) -> AsyncIterator[Finding]:
    if names := tuple(map(str, await unapprovable(bot))):
        yield warning(
            "approval",
            f"Nobody could approve a fix now for {listed(names, 30)}.",
            "Each needs one trusted owner, with someone on call who has a chat account.",
            names,
        )
    elif (await bot.catalogue()).services:
        yield ok("approval", "Someone could approve a fix for every service and flag.")
