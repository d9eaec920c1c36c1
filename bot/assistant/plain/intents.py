"""Telling what a question asks, from its everyday wording.

Patterns are matched against the question's outline. `NAME` marks where a name would stand, so that
a word found there which the graph does not know is reported, and never passed over.
"""

import re
from dataclasses import dataclass
from functools import cache

from bot.assistant.plain.names import ORDINARY, PLACEHOLDER

_NAME = rf"(?:(?:the|our|a|an|service|flag|team) )*({PLACEHOLDER}|[\w./:-]+)(?: (?:service|svc|api|app|database|db|flag))?"
_FAILS = r"(?:goes|go|went|is|was|were|are) (?:down|offline|away|out|unavailable|broken|dead)|fail\w*|die[sd]?|crash\w*|breaks?|broke|stop\w*|fell over|falls? over|disappear\w*|has an outage"
_WELL = r"healthy|unhealthy|ok|okay|up|down|alive|working|fine|well|broken|sick|slow|degraded|alright|good|failing|alerting|running|erroring|responding|recovered|stable"
_CHANGES = r"change[sd]?|deploy\w*|releas\w*|ship\w*|rollouts?|rolled out|push\w*|flipped|toggled|went out|merged"

# The first that matches wins, so the narrower ones come first.
_INTENTS: tuple[tuple[str, tuple[str, ...]], ...] = (
    ("risk", (
        r"(?:safe|risky|ok|okay|good time|fine|dangerous) (?:\w+ ){0,3}(?:deploy|release|ship|change|restart|push|upgrade)\w*(?: to)?(?: NAME)?",
        r"(?:can|should|may) (?:i|we) (?:safely )?(?:deploy|release|ship|push|upgrade)(?: to)?(?: NAME)?",
        r"before (?:i |we )?(?:deploy|releas|ship|chang)\w*(?: NAME)?",
        r"(?:change|deploy\w*) risk(?: (?:of|for) NAME)?|risks? (?:of|in) \w+ing NAME",
    )),
    ("memory", (
        r"(?:seen|saw|had|hit) (?:\S+ ){0,6}(?:before|previously|in the past|earlier)",
        r"(?:have|has|did) (?:we|anyone|you) (?:ever |already )?(?:seen?|had|hit)\b",
        r"(?:happen|fail|broke|break|go|gone|been|occur)\w* (?:\S+ ){0,3}(?:before|previously|in the past)$",
        r"similar|look familiar|known (?:issue|problem)|last time(?! \S+ (?:was )?(?:deploy|chang|releas))|ring (?:a|any) bell|(?:a|this) repeat|recurring|post-?mortems?",
    )),
    ("runbook", (
        r"(?:run ?books?|play ?books?|procedures?|instructions|guide)(?: (?:for|on|about) NAME$)?",
        r"how (?:do|can|should|would) (?:i|we|you) (?:fix|restart|recover|handle|debug|troubleshoot|mitigate|deal)",
        r"how to (?:fix|restart|recover|handle|debug|troubleshoot|mitigate)|what (?:do|should) (?:i|we) do (?:when|if|about)",
    )),
    ("decision", (r"\b(?:adrs?|decisions?|decided?)\b|why (?:do|did) we|why (?:does|is) \S+ (?:use|using|built)",)),
    ("documents", (r"\b(?:docs?|documentation|documented|documents?|requirements?|spec)\b",)),
    ("experts", (
        r"who (?:\w+ )?(?:knows?|understands?)(?: (?:the )?(?:most|best))?(?: about)?(?: NAME)?",
        r"(?:experts?|expertise|familiar|experience)(?: (?:on|in|for|with) NAME)?",
        r"who (?:has |have |usually )?(?:worked on|works on|fixed|touched)(?: NAME)?",
    )),
    ("owner", (
        r"(?:oncall|on duty|on shift|pager|rota|escalation)(?: \w+){0,3}? (?:for|of|on) NAME",
        r"NAME (?:oncall|owners?)$|oncall|on duty|pager|\brota\b|escalat",
        r"(?:owns?|maintains?|looks? after|responsible for|in charge of|owners? (?:of|for)|behind(?<=team is behind)|(?:who|team) (?:runs|manages|supports|handles))(?: NAME)?(?!\w)",
        r"(?:who|whom) (?:do|should|can|to) (?:i |we )?(?:page|call|contact|ping|wake|ask|talk to|tell|reach)(?: up)?(?: (?:about|for|if|when) NAME)?",
        r"whose (?:service )?is NAME|NAME belongs? to|\b(?:owner|owned|ownership|whose)\b|who can approve|(?:which|what) team (?:is|has)",
    )),
    ("blast", (
        rf"\b(?:if|when|should) NAME (?:{_FAILS})",
        r"\b(?:if|when) (?:i|we) (?:take|took|shut|turn|kill|stop|lose|lost|restart|remove)\w*(?: (?:down|off|out))? NAME",
        r"(?:blast radius|impact)(?: (?:of|for|if|from)(?: \w+ing)? NAME)?|(?:affected|impacted|hit) by NAME|without NAME",
    )),
    ("path", (
        r"(?:how|why) (?:does|do|can|would|is|are) NAME (?:reach|get to|talk to|connect\w* to|depend on|call|relate\w* to|link\w* to|use|need|end up \w+) NAME",
        r"(?:path|route|chain|trace|link|connection|hops|go|get|flow)\w* (?:\w+ ){0,2}(?:from|between) NAME (?:to|and) NAME",
        r"(?:does|do|can|is) NAME (?:\w+ )?(?:reach|talk to|depend(?:ent)? on|rely on|call|use|need|connect\w* to) NAME",
        rf"NAME and NAME (?:are )?(?:connected|related|linked)|^(?:trace|path) NAME to NAME|^{PLACEHOLDER} to {PLACEHOLDER}$",
    )),
    ("critical", (r"most (?:critical|important|central|depended)|critical services|single points? of failure|spofs?\b|choke ?points?|bottlenecks?",)),
    ("gaps", (r"\b(?:cycles?|circular|islands?|orphan\w*|unowned)\b|topology|(?:no|without an?|missing an?|lack an?) (?:owner|rota|runbook)",)),
    ("dependencies", (
        r"(?:does|do) NAME (?:\w+ )?(?:depend|rely|call|use|need|talk|connect|read|consume|hit)",
        r"(?:depends?|depending|dependent|rely|relies|relying) (?:up)?on(?: NAME)?",
        r"(?:what|who|which \w+|anything) (?:else |is |are )?(?:calls?|calling|uses?|using|needs?|consumes?|talks? to|reads? from) NAME",
        r"(?:dependenc\w+|dependents|deps|callers|consumers|clients|upstreams?|downstreams?)(?: (?:of|for|from) NAME)?(?!\w)",
    )),
    ("logs", (r"\blog(?:s|ging|ged| lines)\b(?: (?:for|of|from|on|in) NAME)?|stack ?traces?",)),
    ("why", (
        r"\bwhy (?:is|are|did|does|was|were|has) NAME",
        r"(?:wrong|going on|happening|up|the matter|the problem|the issue) with NAME",
        r"^why\b|root cause|\bcaus(?:e|ed|es|ing)\b|culprit|suspects?|to blame|what (?:broke|went wrong)",
    )),
    ("changes", (
        rf"(?:{_CHANGES})(?: \w+)? (?:in|on|to|for|of) NAME",
        rf"(?:was|were|has|have|did|is) NAME (?:been |last |recently |just |get )*(?:{_CHANGES}|updated)",
        rf"who (?:last )?(?:{_CHANGES}) NAME|\b(?:{_CHANGES})\b|what is new|\bversion\b",
    )),
    ("incidents", (
        r"(?:any|open|active|current|ongoing|list|recent|past|many|which|what|all|show)\b (?:\S+ ){0,3}(?:incidents|outages)|incidents? (?:open|for|on|in|today|this)|on fire",
        r"is there an? (?:\w+ )?(?:incident|outage)|(?:anything|something|everything) (?:\w+ )?(?:broken|down|wrong|ok|okay|fine|firing)|what is (?:broken|down|firing)",
    )),
    ("story", (r"what (?:happened|is (?:happening|going on|the (?:status|situation|latest))$)|summar|catch (?:me )?up|explain|recap|so far|where are we|\btl ?dr\b|(?:update|brief) me|fill me in|tried|(?:about|status of) this incident|^this incident$",)),
    ("health", (
        rf"^(?:\w+ ){{0,4}}?(?:is|are|was|has) NAME (?:still |currently |back |really |looking |doing )*(?:{_WELL})\b",
        r"how (?:\w+ )?(?:is|are) NAME(?: (?:doing|looking|performing|holding up))?|(?:health|status|state|latency|error rate|alerts?) (?:\w+ )?(?:of|for|on) NAME",
        rf"\b(?:health|healthy|status)\b|^{PLACEHOLDER} (?:{_WELL})$|^check (?:on )?NAME",
    )),
    ("about", (r"^(?:what is|what does|tell me about|describe|find|show me|look up|info on) NAME(?: do)?$",)),
)  # fmt: skip

_TROUBLE = re.compile(
    r"\b(?:fail\w*|error\w*|slow\w*|broken|down|tim(?:e|es|ed|ing) ?outs?|stuck|hang\w*|crash\w*|wrong"
    r"|5\d\d|5xx|cannot|can not|ca not|unable|not work\w*|declin\w*|complain\w*|spin\w*|never|missing"
    r"|twice|incorrect|ticket|customers?|reports?)\b"
)


@dataclass(frozen=True)
class Intent:
    kind: str
    unknown: tuple[str, ...] = ()
    """Words that stand where a name must, and are not one."""


def intent_of(outline: str) -> Intent | None:
    # "Services with no owner" is about the whole graph, whatever else it seems to ask.
    order = sorted(_INTENTS, key=lambda intent: intent[0] != "gaps")
    for kind, patterns in order:
        for pattern in patterns:
            if found := _compiled(pattern).search(outline):
                slots = [word for word in found.groups() if word and word != PLACEHOLDER]
                return Intent(kind, tuple(word for word in slots if _could_be_a_name(word)))
    return None


def reports_trouble(outline: str) -> bool:
    return _TROUBLE.search(outline) is not None


def _could_be_a_name(word: str) -> bool:
    return word not in ORDINARY and word != "oncall" and not word[0].isdigit()


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("NAME", rf"(?<!\S){_NAME}(?!\S)"))
