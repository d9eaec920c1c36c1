"""The words in a calendar event's summary that make it a shift, or say that it is none.

The patterns are for case-folded text in which `NAME` stands for each known person.
"""

import re

FIRST_NAME = 0xE000
NAME = "[\ue000-\uf8ff]"
_SEPARATORS = r"–—:;,/|&+()\[\]<>"

TOKEN = re.compile(rf"[^\s{_SEPARATORS}]+|\S")
PARTS = re.compile(rf"\s-\s|[{_SEPARATORS}\n]|\sand\s")
PREFIX = re.compile(r"[^:]+(?=:)")
ON_CALL = re.compile(r"\bon[ -]?call\b")
FEED = re.compile(rf"on call - {NAME} - ")
"""How PagerDuty's feed begins a summary. The schedule's name follows, and can be anything."""

ROLE = re.compile(
    r"on|call|on-?call|primary|secondary|tertiary|backup|shift|duty|rota|rotation|override|is|for"
    r"|the|team|schedule|pager|support|standby|engineer|escalation|level|tier|line|first|second"
    r"|week(?:ly|end|day)?|day(?:time)?|night|morning|evening|emea|apac|amer|eu|us|sre|ops"
    r"|bereitschaft|rufbereitschaft|astreinte|guardia|plantão|[lwt#]?\d[\d.-]*(?:st|nd|rd|th|[ap]m)?"
    r"|\W*"
)
SHIFT_WORD = re.compile(
    r"on[ -]?call|shift|duty|rota|schedule|primary|secondary|tertiary|backup|override|pager"
    r"|standby|support|escalation|cover|responder|bereitschaft|astreinte|guardia|plantão"
)
"""One of these makes an event a shift for its guests, whatever else its summary holds."""
SHIFT_PHRASE = re.compile(
    r"\b(?:(?:out[ -]of|off|after)[ -]hours"
    r"|holidays? (?:cover(?:age)?|shift|rota|schedule|duty)|holiday(?= on[ -]?call))\b"
)
"""Kinds of shift, though they hold a word for absence."""

_REST = r"(?:(?!\s-\s)[^–—:;|()\[\]])*"
ASIDE = re.compile(
    rf"\b(?:(?:cover(?:s|ing)? for|covers|covering|instead of|replac(?:es|ing)):?\s(?=[^\s(-])"
    rf"|(?:for|was|formerly|previously|originally|shadowed by):?\s*(?={NAME}|@)"
    rf"|(?:was|formerly|previously):|(?:shadow|trainee):\s*(?={NAME}|@))"
    rf"{_REST}(?:\([^)]*\))?"
)
"""Names someone who is not on call: Bo, in "Ann for Bo (sick)" and "Ann, was: Bo"."""

CALLED_OFF = re.compile(
    r"\b(?:cancel\w*|declined|tentative|deleted|postponed|abgesagt|abgelehnt|storniert"
    r"|mit vorbehalt|annul\w+|anulad[oa]|refusée?|provisoire|rechazad[oa]|provisional|recusad[oa]"
    r"|rifiutat[oa]|provvisorio|geannuleerd|geweigerd|afgewezen|voorlopig|inställ[dt]|avböj[dt]"
    r"|avlyst|aflyst|avslått|afvist|peruutettu|hylätty|anulowan[eoy]|odwołan[eoy]|odrzucon[eoy]"
    r"|zrušen[oa]?|odmítnuto|lemondva|anulat|[iı]\u0307?ptal edildi|reddedildi"
    r"|отмен[её]н[оа]?|отклонено|скасовано|ακυρώθηκε|בוטל|מבוטל)\b"
    r"|キャンセル|取り消|辞退|取消|拒[绝絕]|취소|거절"
)
"""Outlook says so only before the summary, in its user's language."""

NO_SHIFT = re.compile(
    r"\b(?:ooo|oof|pto|out|off|away|leave|absent|absence|unavailable|sick\w*|ill|holidays?"
    r"|vacations?|sabbatical|[mp]aternity|parental|bereavement|jury|travel\w*|dentist|doctor"
    r"|appointment|birthday|conference|offsite|training|meeting|lunch|stand-?up|retro\w*|review"
    r"|1:1|interview|hand-?over (?:call|sync|chat)|(?<=call )hand-?over|honeymoon"
    r"|shadow\w*|trainee|not|no|swapped|(?:replaced|covered) by|needs cover"
    r"|urlaub|krank|abwesend|congés?|vacances|malade|vacaciones|ausente|f[ée]ri[ae]s?"
    r"|vakantie|verlof|ziek|urlop|отпуск)\b|休暇|休假|请假|휴가|[-=]>|[→🌴🏖🤒🏝⛱✈🤕🏥👶❌🚫]"
)
