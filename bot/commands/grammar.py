"""Reading typed words: which command, for which incident, and whether it is a command at all."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from bot.commands.call import Command, incident_id
from bot.commands.conversation import Usage

_NOT_AN_ARGUMENT = frozenset(
    ("me", "us", "incident", "incidents", "sure", "a", "an", "is", "are", "it", "this", "that")
)
_FREE_TEXT = frozenset(("title", "text", "cause", "reason", "question"))


def first_word(text: str) -> tuple[str, str]:
    first, *rest = re.split(r"\s+", text.strip(), maxsplit=1)
    return first, "".join(rest)


def verb_and_rest(text: str) -> tuple[str, str]:
    """ "INC-4 status" is "status INC-4", and so is the id alone."""
    verb, rest = first_word(text)
    if incident_id(verb):
        named, (verb, rest) = verb, first_word(rest)
        verb, rest = verb or "status", f"{named} {rest}".strip()
    return verb.lower().rstrip(":?!"), rest


def is_command(text: str, commands: Mapping[str, Command]) -> bool:
    """Whether a mention gives a command. When in doubt it is a question, which changes nothing."""
    verb, rest = verb_and_rest(text)
    words = [word for word in rest.lower().split() if not incident_id(word)]
    if verb in ("", "help"):
        return len(words) < 2 and all(word in commands for word in words)
    if verb not in commands:
        mistyped = get_close_matches(verb[:40], commands, 1, 0.8)
        return bool(mistyped) and not words and "?" not in text
    command = commands[verb]
    if verb == "ask" or (text.rstrip().endswith("?") and (words or not command.reads_only)):
        return False
    if not words:
        return verb not in ("done", "new", "start", "who", "here")
    if verb != command.usage.name and verb != "sev":
        return False
    if words[0] in _NOT_AN_ARGUMENT and not (verb == "note" or (verb, *words) == ("lead", "me")):
        return verb == "update" and words[0] not in ("me", "us")
    arguments = [name.strip("[]") for name in command.usage.arguments if name != "[incident]"]
    if command.reads_only:
        return words[0] in ("handover", "take") or len(words) <= len(arguments)
    return bool(arguments) and (arguments[-1] in _FREE_TEXT or len(words) <= len(arguments) + 3)


def take_incident(usage: Usage, text: str) -> tuple[str | None, str]:
    """The incident that the words name, and the other words.

    An id that was overlooked would turn the command on whichever incident is nearest.
    """
    first, more = first_word(text)
    if usage.name == "open":
        return None, text
    if named := incident_id(first):
        return named, more
    if usage.arguments[:1] == ("[incident]",) and (named := incident_id(f"#{text}")):
        return named, ""
    *others, last = text.split() or [""]
    prose = usage.name in ("ask", "note", "update", "merge", "lesson", "followup") or (
        usage.name in ("resolve", "cause", "not", "freeze") and len(others) > 1
    )
    if not prose and (named := incident_id(last)):
        return named, " ".join(others)
    return None, text
