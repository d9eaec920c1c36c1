"""The workflow: what each task runs, and which tasks follow what has just happened.

A query that changes state names its `Transition`, and writes the tasks that `FOLLOW_UPS` gives for
it in the same atomic write. A task says only "look at this subject": its function reads the state,
does what is missing, and returns when to look again.
"""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from bot.app.context import Bot
from bot.app.worker import DEADLINE, TaskHandler, Worker
from graph.records.work import FollowUps, TaskKind, Transition

FOLLOW_UPS: FollowUps = {
    # From an alert to a card.
    Transition.ALERTS_STORED: [TaskKind.GROUP],
    Transition.ALERTS_GROUPED: [TaskKind.INVESTIGATE, TaskKind.REVIEW, TaskKind.KEEP_TRAFFIC],
    Transition.RANKED: [TaskKind.PLAN, TaskKind.SECOND_OPINION],
    Transition.INCIDENT_CHANGED: [TaskKind.SHOW],
    Transition.INCIDENT_REVIEWED: [TaskKind.PLAN],
    Transition.REVIEW_DUE: [TaskKind.REVIEW],
    Transition.RESPONSE_CHANGED: [TaskKind.REVIEW, TaskKind.REMIND],
    Transition.REOPENED: [
        TaskKind.INVESTIGATE,
        TaskKind.REVIEW,
        TaskKind.REMIND,
        TaskKind.KEEP_TRAFFIC,
    ],
    Transition.EVIDENCE_CHANGED: [TaskKind.INVESTIGATE],
    # From a proposal to a recovery.
    Transition.FIX_PROPOSED: [TaskKind.ESCALATE],
    Transition.FIX_WAITING: [TaskKind.ESCALATE],
    Transition.FIX_APPROVED: [TaskKind.RUN],
    Transition.FIX_APPLIED: [TaskKind.VERIFY],
    Transition.FIX_DROPPED: [TaskKind.PLAN],
    # Questions, and afterwards.
    Transition.QUESTION_ASKED: [TaskKind.ANSWER],
    Transition.POSTMORTEM_DUE: [TaskKind.POSTMORTEM, TaskKind.OFFER_DEPENDENCIES],
    Transition.TALK_CHANGED_AFTERWARDS: [TaskKind.POSTMORTEM],
    Transition.POSTMORTEM_WRITTEN: [TaskKind.FILE_ISSUE],
    Transition.REMEMBERED: [TaskKind.EMBED],
    # A deploy, an import, a freeze or a shift makes every open incident stale.
    Transition.CATALOGUE_IMPORTED: [
        TaskKind.REFRESH_ROTAS,
        TaskKind.REVISIT,
        TaskKind.FIND_ACCOUNTS,
    ],
    Transition.SURROUNDINGS_CHANGED: [TaskKind.REVISIT],
    Transition.INCIDENT_STALE: [
        TaskKind.INVESTIGATE,
        TaskKind.PLAN,
        TaskKind.SHOW,
        TaskKind.REMIND,
    ],
    Transition.STARTED: [
        *(TaskKind.REFRESH_ROTAS, TaskKind.DROP_OLD_TRACES, TaskKind.REFRESH_SOURCES),
        *(TaskKind.DIGEST, TaskKind.GROUP, TaskKind.REVISIT, TaskKind.FIND_ACCOUNTS),
        *(TaskKind.EMBED, TaskKind.RETAIN, TaskKind.SNAPSHOT, TaskKind.PRUNE),
    ],
}
HOUR = timedelta(hours=1)


class TaskSpec(NamedTuple):
    run: TaskHandler
    deadline: timedelta | None = DEADLINE
    urgent: bool = False
    """It is on the way to the first card or a page, so it goes before the others."""


def task_table(bot: Bot) -> Mapping[str, TaskSpec]:
    """Return every kind of task, in the order in which an alert meets them."""
    # Commands that only write to the store need `FOLLOW_UPS`, and start sooner without these.
    from bot.app.maintenance import prune_store, snapshot
    from bot.assistant.questions import answer_in_chat
    from bot.assistant.second_opinion import give_second_opinion
    from bot.catalogue.observed import record_observed_calls
    from bot.catalogue.rotas import refresh_rota
    from bot.catalogue.sources import SourceRefresher, drop_old_traces, find_accounts
    from bot.chat.publisher import Publisher
    from bot.history.impact import keep_traffic
    from bot.history.memories import embed_memories
    from bot.history.retention import apply_retention
    from bot.incidents.checks import check_suspects, register_checks
    from bot.incidents.dependencies import offer_dependencies
    from bot.incidents.grouping import group_alerts
    from bot.incidents.investigation import Investigator, revisit_open_incidents
    from bot.incidents.lifecycle import plan_and_notify, review_incident
    from bot.incidents.pager import Pager
    from bot.incidents.reminders import remind_lead
    from bot.incidents.stand_down import stand_down
    from bot.reports.digest import send_digest
    from bot.reports.publication import IssueFiler, write_postmortem
    from playbooks.escalation import page
    from playbooks.execution import run
    from playbooks.planning import plan
    from playbooks.verification import verify

    fixes, checker, platforms = bot.fixes, bot.fixes.checker, frozenset(bot.chats)
    investigator = Investigator(
        bot,
        bot.telemetry,
        bot.deep_sources,
        checker,
        bot.embedder,
        platforms,
        partial(record_observed_calls, bot),
    )
    publisher = Publisher(bot, fixes, platforms)
    pager = Pager(bot, fixes, bot.pagerduty) if bot.pagerduty else None
    sources = SourceRefresher(bot, bot.http, bot.environ)
    filer = IssueFiler(bot, bot.http, bot.environ)
    reading = DEADLINE + 4 * bot.settings.telemetry.patience
    thinking = DEADLINE + bot.settings.assistant.time
    return {
        TaskKind.GROUP: TaskSpec(partial(group_alerts, bot), urgent=True),
        # An executor's command may take 10 minutes, and those given an hour can ask several.
        TaskKind.REVIEW: TaskSpec(partial(review_incident, bot), HOUR),
        # It also asks for CHECK, if there are checks, and for the first card's SYNC.
        TaskKind.INVESTIGATE: TaskSpec(investigator.investigate, reading, urgent=True),
        # It asks for each platform's SYNC, for STAND_DOWN and, with a pager, for SYNC_PAGER.
        TaskKind.SHOW: TaskSpec(publisher.queue_updates),
        # SYNC_SLACK and SYNC_DISCORD, for an incident or for one person's pages.
        # Each asks for DRAW if a picture is stale.
        **{
            TaskKind(f"sync-{name}"): TaskSpec(partial(publisher.sync, chat), urgent=True)
            for name, chat in bot.chats.items()
        },
        TaskKind.CHECK: TaskSpec(partial(check_suspects, bot, checker), HOUR / 2),
        TaskKind.REGISTER_CHECKS: TaskSpec(partial(register_checks, bot, checker)),
        TaskKind.DRAW: TaskSpec(publisher.draw_picture),
        TaskKind.PLAN: TaskSpec(partial(plan_and_notify if pager else plan, fixes), HOUR),
        TaskKind.ESCALATE: TaskSpec(partial(page, fixes), HOUR),
        TaskKind.SYNC_PAGER: TaskSpec(pager.sync if pager else _skip, urgent=True),
        TaskKind.STAND_DOWN: TaskSpec(partial(stand_down, bot)),
        TaskKind.REMIND: TaskSpec(partial(remind_lead, bot)),
        # Only `run` knows what a call that is cut off means for a fix, so it bounds its own.
        TaskKind.RUN: TaskSpec(partial(run, fixes), None),
        TaskKind.VERIFY: TaskSpec(partial(verify, fixes), HOUR),
        TaskKind.SECOND_OPINION: TaskSpec(partial(give_second_opinion, bot), thinking),
        TaskKind.ANSWER: TaskSpec(partial(answer_in_chat, bot, bot.chats), thinking),
        TaskKind.KEEP_TRAFFIC: TaskSpec(partial(keep_traffic, bot, bot.telemetry), reading),
        TaskKind.POSTMORTEM: TaskSpec(
            partial(write_postmortem, bot, bot.embedder, platforms), reading
        ),
        TaskKind.OFFER_DEPENDENCIES: TaskSpec(partial(offer_dependencies, bot, platforms)),
        TaskKind.FILE_ISSUE: TaskSpec(filer.file_issue, HOUR / 2),
        TaskKind.DIGEST: TaskSpec(partial(send_digest, bot, platforms), HOUR / 2),
        # It also asks for REGISTER_CHECKS.
        TaskKind.REVISIT: TaskSpec(partial(revisit_open_incidents, bot)),
        TaskKind.PRUNE: TaskSpec(partial(prune_store, bot)),
        # These fetch, import, download or write as much as a company has.
        TaskKind.EMBED: TaskSpec(partial(embed_memories, bot.store, bot.embedder), HOUR),
        TaskKind.RETAIN: TaskSpec(partial(apply_retention, bot), HOUR),
        TaskKind.REFRESH_SOURCES: TaskSpec(sources.refresh, HOUR),
        TaskKind.DROP_OLD_TRACES: TaskSpec(partial(drop_old_traces, bot), HOUR),
        TaskKind.REFRESH_ROTAS: TaskSpec(partial(refresh_rota, bot, bot.rotas), HOUR),
        TaskKind.SNAPSHOT: TaskSpec(partial(snapshot, bot), HOUR),
        # One paced call for each person, and nothing is kept before the last.
        TaskKind.FIND_ACCOUNTS: TaskSpec(
            partial(find_accounts, bot, bot.chats.values()), 12 * HOUR
        ),
    }


async def run_worker(bot: Bot) -> None:
    """Run tasks until cancelled."""
    table = task_table(bot)
    handlers = {kind: spec.run for kind, spec in table.items()}
    deadlines = {kind: spec.deadline for kind, spec in table.items()}
    urgent = {kind for kind, spec in table.items() if spec.urgent}
    worker = Worker(bot.store, bot.clock, handlers, deadlines, urgent=urgent)
    await worker.run(bot.store.after(Transition.STARTED))


async def _skip(_: str) -> None:
    """Finish a task that this bot has nothing to do for."""
