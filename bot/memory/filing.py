"""Keeping one GitHub issue for each postmortem, and never a second.

GitHub has no key that makes a request safe to repeat. So each try is recorded before it is made,
and after one with no clear end the issue is looked for, by a marker, before it is asked for again.
"""

from datetime import datetime, timedelta

import structlog

from bot.cards.postmortem import markdown
from bot.context import Bot
from bot.memory.drafting import draft, papers_of
from bot.settings.memory import IssueSettings
from graph.queries import incidents, postmortems
from graph.records.base import BadInput, digest
from graph.records.incidents import Event
from integrations.credentials import secret_from
from integrations.exchanges import RequestFailed
from integrations.github.client import GitHub
from integrations.github.issues import Issue, Issues, is_refusal

SETTLING = timedelta(minutes=5)
"""How long a request that got no answer may still take effect."""
RETRY_REFUSED = timedelta(hours=1)
CLOCK_SKEW = timedelta(days=1)
FOOTER = "\n---\nFirstcause rewrites this text when the postmortem changes. Comments are kept.\n"

log = structlog.get_logger()


async def file_issue(bot: Bot, incident: str) -> datetime | None:
    """Returns when to try again."""
    try:
        return await _file(bot, incident)
    except (BadInput, RequestFailed) as error:
        if isinstance(error, RequestFailed) and not is_refusal(error):
            log.warning("the postmortem's issue is delayed", incident=incident, reason=str(error))
            return bot.clock() + SETTLING
        text = f"I cannot file the postmortem yet, and will try each hour. {error}"
        await _tell(bot, incident, "refused", text)
        return bot.clock() + RETRY_REFUSED


def issues_in(bot: Bot, github: IssueSettings) -> Issues:
    """Raises BadInput if the token is not set."""
    token = secret_from(bot.environ, github.token_env, "memory.github.token_env")
    return Issues(GitHub(bot.http, github.api_url, github.repository, token))


async def _file(bot: Bot, incident: str) -> datetime | None:
    github, store, now = bot.settings.memory.github, bot.store, bot.clock()
    dossier = await incidents.dossier(store, incident)
    if not github or not dossier or dossier.is_open:
        return None
    issues = issues_in(bot, github)
    papers = await papers_of(bot, dossier)
    written, whole = papers.postmortem, draft(papers)
    body = markdown(whole) + FOOTER
    # A store that was begun afresh numbers its incidents from 1 again.
    marker = digest(bot.settings.tenant, incident, dossier.incident.opened_at)
    if written.issue_number:
        if written.issue_shown != digest(body):
            await issues.rewrite(written.issue_number, body, marker)
            await postmortems.update(store, incident, {"issue_shown": digest(body)})
        return None
    if tried_at := written.issue_tried_at:
        if found := await issues.find(marker, dossier.incident.opened_at - CLOCK_SKEW):
            await _record(bot, incident, found, None)
            return now
        if now < tried_at + SETTLING:
            return tried_at + SETTLING
    if not await postmortems.begin_issue(store, written, now):
        return now + SETTLING
    await _record(bot, incident, await issues.open(whole.title, body, marker, github.labels), body)
    return None


async def _record(bot: Bot, incident: str, issue: Issue, body: str | None) -> None:
    await _tell(bot, incident, "filed", f"The postmortem is filed: {issue.url}")
    values = {"issue_number": issue.number, "issue_url": issue.url, "issue_shown": digest(body)}
    await postmortems.update(bot.store, incident, values)


async def _tell(bot: Bot, incident: str, what: str, text: str) -> None:
    """Each thing is said once."""
    event = Event(
        id=f"{incident}-issue-{what}", at=bot.clock(), kind="issue", text=text, in_thread=True
    )
    await incidents.update(bot.store, incident, {}, [event], status=None)
