"""What people's messages are about, so that they can be quoted under the right heading."""

import re
from collections.abc import Collection
from typing import Literal

type Topic = Literal["tried", "impact", "cause"]

_ACTED = (
    r"restart(?:ed|ing)|reboot(?:ed|ing)|bounc(?:ed|ing)|roll(?:ed|ing) (?:\S+ ){0,3}?back"
    r"|revert(?:ed|ing)|redeploy(?:ed|ing)|scal(?:ed|ing)|fail(?:ed|ing) (?:\S+ ){0,3}?over"
    r"|flush(?:ed|ing)|clear(?:ed|ing)|purg(?:ed|ing)|drain(?:ed|ing)|cordon(?:ed|ing)"
    r"|kill(?:ed|ing)|disabl(?:ed|ing)|re-?enabled|turn(?:ed|ing) (?:\S+ ){0,3}?off|paused"
    r"|rais(?:ed|ing)|bump(?:ed|ing)|increased|lowered|doubled|rotated|renewed|restored|reset"
    r"|switched|rerouted|blocked|deleted|removed|patched|fixed|hotfixed|replayed|re-?ran|tried"
    r"|set (?:\S+ ){1,4}?(?:back|to)|put (?:\S+ ){1,4}?back"
    r"|(?:deployed|pushed|shipped|applied) (?:a|the) (?:hot)?(?:fix|patch)"
)
_FILLER = r"(?:(?:ok|okay|so|fyi|update|just|also|now|then|manually|already)[\s,:]+)"
_PATTERNS: dict[Topic, str] = {
    "tried": (
        rf"(?:^{_FILLER}*|\b(?:i|we)(?:['\u2019](?:ve|m|re)| have| am| are)? {_FILLER}*)"
        rf"(?:{_ACTED})\b|\bby hand\b|\bmanually (?:{_ACTED})\b"
        r"|\b(?:did ?n[o'\u2019]t|has ?n[o'\u2019]t) help|\bno (?:effect|difference)\b"
        r"|\b(?:that|it|this|restart|rollback|revert|failover|fix) "
        r"(?:worked|helped|fixed it|did (?:it|the trick|nothing)|did ?n[o'\u2019]t work)\b"
    ),
    "cause": (
        r"\b(?:root cause|the cause|caused by|culprit|turns out|found it|the (?:problem|issue) "
        r"(?:is|was))\b"
    ),
    "impact": (
        r"\b(?:customers?|users|merchants?|shoppers?|buyers?|subscribers?|tickets|complaints?"
        r"|revenue|refunds?|impact\w*|data loss|double[- ]charged|sl[ao])\b"
        r"|\d[\d,.]*[k%]? (?:\w+ ){0,2}(?:orders|payments|checkouts|sign-?ups|logins|emails)\b"
    ),
}
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n")
_NOT_A_REPORT = re.compile(
    r"(?i)\?\W*$|^\W*(?:if|should|shall|could|maybe|please|let['\u2019]?s|do not|don['\u2019]t)\b"
    r"|\b(?:would|might|may) (?:help|work|fix)\b"
)
_SMALL_TALK = re.compile(
    r"(?i)\b(?:ok(?:ay)?|k|thanks?|thank you|thx|ty|yes|yep|yeah|no|nope|hi|hello|hey|lol|nice"
    r"|cool|great|sure|ack|brb|on it|looking|here|all|everyone|team|will do|got it|good job"
    r"|morning)\b|:[\w+-]+:|\+1"
)
_TAKING_IT_ON = re.compile(r"(?i)\b(?:ack|on it|looking|will do|got it)\b")
_BLAME = re.compile(
    r"(?i)(?:\b(?:your|his|her|their|my|whose)|@.{1,40}?['\u2019]s) fault\b|\bto blame\b"
    r"|\b(?:idiots?|morons?|incompetent|careless|(?:screwed|messed|fucked) (?:\w+ )?up)\b"
    r"|\b(?:you|who) broke\b"
)
_MADE_A_CHANGE = (
    r"(?:['\u2019]s (?:fault|mistake|typo|change|deploy|release|commit|pr|config|migration)"
    r"| (?:just |accidentally |had |has )*(?:broke|deployed|pushed|merged|shipped|released"
    r"|changed|enabled|forgot|flipped|turned (?:\S+ ){0,3}?on))\b"
    r"(?! (?:a|the) (?:hot)?(?:fix|patch|revert))"
)


def topic_of(text: str) -> Topic | None:
    """Return what a message reports on. A question or a suggestion reports nothing."""
    stated = [one for one in _SENTENCE_END.split(text) if not _NOT_A_REPORT.search(one)]
    for topic, pattern in _PATTERNS.items():
        if any(re.search(pattern, sentence.strip(), re.IGNORECASE) for sentence in stated):
            return topic
    return None


def is_small_talk(text: str) -> bool:
    return not any(letter.isalnum() for letter in _SMALL_TALK.sub("", text))


def is_response(text: str) -> bool:
    """Tell whether a message takes part in the response: "on it" does, and "hello" does not."""
    return not is_small_talk(text) or _TAKING_IT_ON.search(text) is not None


def without_blame(text: str, names: Collection[str]) -> str | None:
    """Take out the name of whoever is said to have made a change. None for a reproach."""
    if _BLAME.search(text):
        return None
    spellings = {spelling for name in names for spelling in (name, *name.split()[:1])}
    known = [re.escape(one) for one in sorted(spellings, key=len, reverse=True) if one in text]
    person = "|".join([*(f"@?{one}" for one in known), r"@[\w.-]+"])
    return re.sub(rf"(?<!\w)(?:{person})(?=(?i:{_MADE_A_CHANGE}))", "[a colleague]", text)
