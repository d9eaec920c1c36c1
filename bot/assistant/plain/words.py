"""Everyday English, as far as telling names from other words needs it."""

import re

# Words that are never a name, so that "who owns the thing?" asks for one, and names no "thing".
ORDINARY = frozenset(
    """a about active actually ad-hoc after afternoon again ago all already also am an and any
    anybody anyone anything anywhere are around as at back bad be been before behind being best
    between big both broke broken but by called can change changed changes completely could
    current currently customer-facing day days deploy deployed deploys did do does doing down
    earlier else even evening ever every everyone everything everywhere exactly first flag flags
    follow-up follow-ups for friday from get gets getting go goes going got had happen happening
    has have hello help here hey hi hour hours how i idea if in incident incidents into is issue
    issues it its just keep keeps know last late lately latest like list major many me minute
    minutes monday month more morning most much my named need new next night no nobody not now of
    off ok okay on oncall one ones ongoing open or other our ours out outage outages over past
    please post-mortem post-mortems previous problem problems prod production really recent
    recently right same saturday see service services should show so some somebody someone
    something still stuff suddenly sunday system team teams tell than thanks that the their them
    then there these they thing things this those thursday time to today tomorrow tonight too
    tuesday up us use user-facing using very want was we wednesday week weekend were what when
    where which who whole whom whose why will with would wrong year yesterday yet you your
    """.split()  # noqa: SIM905
)

_SPELT_OUT = (
    (r"\b(who|what|how|where|there|it|that|when|why)'?s\b(?<!its)", r"\1 is"),
    (r"\bcan'?t\b", "can not"),
    (r"\bwon'?t\b", "will not"),
    (r"\b(did|do|does|is|are|was|were|has|have|had|could|would|should)n'?t\b", r"\1 not"),
    (r"'re\b", " are"),
    (r"'ve\b", " have"),
    (r"'(?:s|m|d|ll)\b", ""),
    (r"\bon[- ]?call\b", "oncall"),
    (r"-+>|→|=>", " to "),
    (r"\bb4\b", "before"),
    (r"\bw/o\b", "without"),
    (r"\bw/", "with "),
    (r"\bu\b", "you"),
    (r"\b(?:wtf|wth|wat|what the (?:hell|heck|fuck))\b", "what"),
    (r"\b(?:pls|plz|please|asap|rn|atm|btw|fyi|tho|lol|ugh|hmm+|um+|yo|thx|damn|ffs)\b", ""),
)


def spelt_out(text: str) -> str:
    """In lower case, without contractions, chat's shorthand or fillers."""
    text = text.casefold().replace("’", "'")
    for short, full in _SPELT_OUT:
        text = re.sub(short, full, text)
    return text
