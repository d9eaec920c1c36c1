"""Every chat command and button. A new command is listed in `GROUPS`, and nowhere else."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from bot.chat.requests import CommandReply
from bot.commands import fix, hints, incident, oncall, postmortem, query, roles
from bot.commands.call import Command, Invocation

type CommandHandler = Callable[[Invocation], Awaitable[CommandReply | None]]

# As `help` shows them.
GROUPS: Mapping[str, Sequence[Command]] = {
    "Look": (
        query.ask,
        query.status,
        query.why,
        query.timeline,
        query.list_incidents,
        query.whatif,
    ),
    "Respond": (
        roles.acknowledge,
        roles.lead,
        roles.role,
        roles.page,
        incident.severity,
        roles.title,
        roles.note,
        roles.update,
        roles.mitigated,
    ),
    "Find and fix": (
        hints.hint,
        hints.retract,
        incident.rule_out,
        incident.recheck,
        fix.propose,
    ),
    "Open and close": (
        incident.open_incident,
        incident.resolve,
        incident.reopen,
        incident.merge,
        incident.split,
        incident.adopt_channel,
    ),
    "On call": (
        oncall.on_call,
        oncall.hand_over,
        oncall.take,
        oncall.whoami,
        oncall.freeze,
        oncall.unfreeze,
    ),
    "Noise": (incident.mute, incident.unmute),
    "Look back": (
        postmortem.show_postmortem,
        postmortem.correct_cause,
        postmortem.set_lesson,
        postmortem.follow_up,
        query.digest,
    ),
}
COMMANDS: Sequence[Command] = tuple(command for group in GROUPS.values() for command in group)
BY_NAME = {name: one for one in COMMANDS for name in (one.usage.name, *one.aliases)}

# These go to the approval rules whoever clicks, so that every refusal is recorded there.
VERDICTS: Mapping[str, CommandHandler] = {
    "approve": partial(fix.give_verdict, "approve"),
    "reject": partial(fix.give_verdict, "reject"),
    "did-apply": partial(fix.give_verdict, "did-apply"),
    "did-not-apply": partial(fix.give_verdict, "did-not-apply"),
}
BUTTONS: Mapping[str, CommandHandler] = {
    "why": query.why,
    "ack": roles.acknowledge,
    "take-back": hints.take_back,
    "keep-dependency": hints.keep_dependency,
    "resolve": incident.resolve,
    "cause": incident.confirm_cause,
    "cause-was": incident.confirm_service,
    "worked": incident.confirm_fix,
    "open": incident.open_from_form,
    "here": incident.adopt_channel,
    "again": fix.propose_again,
    "undo": fix.propose_undo,
    "reason": fix.give_reason,
    "todo-accept": partial(postmortem.decide_todo, "accept"),
    "todo-drop": partial(postmortem.decide_todo, "drop"),
}
