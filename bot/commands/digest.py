"""The digest, on request."""

from bot.commands.call import Call, Command, Problem, take_duration
from bot.commands.conversation import Reply, Usage
from bot.digest.gathering import card_for, digest_up_to_now
from bot.work.quotas import CHAT_REPORTS
from graph.records.base import BadInput


async def digest(call: Call) -> Reply:
    call.bot.tally.take(CHAT_REPORTS, call.request.actor.id)
    length, words = take_duration(call.words)
    team = [word for word in words if word.lower() != "all"]
    try:
        found = await digest_up_to_now(call.bot, length, " ".join(team))
    except BadInput as error:
        raise Problem(str(error)) from None
    return Reply(await card_for(call.bot, found, full=team != words))


COMMANDS = (
    Command(
        Usage(
            "digest", "The last week's incidents, times and gaps", ("[team]", "[duration]", "[all]")
        ),
        digest,
        reads_only=True,
    ),
)
