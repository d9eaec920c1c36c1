"""The commands as one slash command, and a use of it as the text that the router reads."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from discord import AppCommandOptionType as Kind

from bot.adapters.discord.markup import label
from bot.cards.card import Block, Card, Code, Inline, Section
from bot.chat.requests import CommandUsage
from bot.commands.call import CommandError, incident_id
from graph.text import shorten

type CommandJson = dict[str, Any]

_MOST_OPTIONS = 25
_MOST_CHARACTERS = 8000
_PROSE = {"text", "title", "reason", "cause", "value", "question", "name"}
# There is no room for all on top. These yield first: they can wait, or there is another way in.
_CAN_WAIT = (
    *("handover", "here", "unmute", "ask", "postmortem"),
    *("cause", "lesson", "followup", "digest", "whatif"),
    *("hint", "retract", "title", "role", "split", "reopen"),
)


def declaration(command: str, usages: Sequence[CommandUsage]) -> CommandJson:
    """Declare the command as data, as discord.py's tree wants a signature for each subcommand."""
    top, groups = _arranged(usages)
    for space in (100, 60, 30, 15, 1):
        options = [_subcommand(usage, space) for usage in top]
        for name, batch in groups.items():
            group = _option(Kind.subcommand_group, name, "More commands")
            options.append(group | {"options": [_subcommand(usage, space) for usage in batch]})
        declared = {
            "type": 1,
            "name": command,
            "description": "Run an incident",
            "options": options,
        }
        if _size(declared) <= _MOST_CHARACTERS:
            break
    return declared


def subcommand_help(command: str, usages: Sequence[CommandUsage]) -> str:
    """Say which commands are in a group, since help lists each as if it were on top."""
    return " ".join(
        f"On Discord, these are under /{command} {name}: {', '.join(u.name for u in batch)}."
        for name, batch in _arranged(usages)[1].items()
    )


def hint_rewriter(command: str, usages: Sequence[CommandUsage]) -> Callable[[Card], Card]:
    """Return a function that puts a command's group into a card's hints."""
    groups = {u.name: name for name, batch in _arranged(usages)[1].items() for u in batch}
    hint = re.compile(rf"(?<![\w/])(/{re.escape(command)}) ([\w-]+)")

    def placed(found: re.Match[str]) -> str:
        return " ".join(filter(None, (found[1], groups.get(found[2]), found[2])))

    def span(old: Inline) -> Inline:
        if isinstance(old, Code):
            return Code(hint.sub(placed, old.text))
        return hint.sub(placed, old) if isinstance(old, str) else old

    def block(old: Block) -> Block:
        if not isinstance(old, Section):
            return old
        return replace(old, lines=tuple(tuple(map(span, line)) for line in old.lines))

    return lambda card: replace(card, blocks=tuple(map(block, card.blocks)))


def command_text(data: Mapping[str, Any], usages: Sequence[CommandUsage]) -> str:
    """Write a use of the command as text, in the usage's order however it was filled in.

    The incident goes first, where the router looks for it. Raises CommandError if it is no id:
    passed on, it would be taken for other words, and the command would act on the nearest one.
    """
    name, given, arguments = _used(data, usages)
    order = list(arguments)
    given.sort(key=lambda o: order.index(o["name"]) if o["name"] in order else len(order))
    given.sort(key=lambda option: option["name"] != "incident")
    words = list(map(_word, given))
    # A service chosen in its own option is meant as the cause, which typed text marks with a colon.
    for index, option in enumerate(given[:-1] if name in ("resolve", "cause") else ()):
        words[index] += ":" * (option["name"] == "service")
    return " ".join([name, *words])


def focused_option(data: Mapping[str, Any], usages: Sequence[CommandUsage]) -> tuple[str, str]:
    """Return the argument that wants completing, and its text so far."""
    _, given, arguments = _used(data, usages)
    option = next(option for option in given if option.get("focused"))
    name = str(option["name"])
    return arguments.get(name, name), str(option["value"])


def _arranged(
    usages: Sequence[CommandUsage],
) -> tuple[Sequence[CommandUsage], dict[str, Sequence[CommandUsage]]]:
    """Split the commands into those on top and those under `more`, `more-2` and so on."""
    groups = 0
    while len(usages) > _MOST_OPTIONS + groups * (_MOST_OPTIONS - 1):
        groups += 1
    ordered = sorted(usages, key=lambda usage: (usage.name != "help", usage.name in _CAN_WAIT))
    top, rest = ordered[: _MOST_OPTIONS - groups], ordered[_MOST_OPTIONS - groups :]
    return top, {
        "more" if number == 1 else f"more-{number}": batch
        for number, batch in enumerate(batched(rest, _MOST_OPTIONS), 1)
    }


def _word(option: CommandJson) -> str:
    value = str(option["value"])
    if option["type"] == Kind.user.value:
        return f"<@{value}>"
    if option["name"] not in ("incident", "into"):
        return value
    if found := incident_id(value.strip()) or incident_id(f"#{value.strip()}"):
        return found
    raise CommandError(
        f"{shorten(value, 80)} is no incident's id, so I did nothing. Write it as INC-7."
    )


def _used(
    data: Mapping[str, Any], usages: Sequence[CommandUsage]
) -> tuple[str, list[CommandJson], dict[str, str]]:
    used = data["options"][0]
    if used["type"] == Kind.subcommand_group.value:
        used = used["options"][0]
    # One that another version declared is still passed on, for the router to answer.
    usage = next(
        (u for u in usages if _name(u.name) == used["name"]), CommandUsage(used["name"], "")
    )
    return usage.name, list(used.get("options", ())), _arguments(usage)


def _subcommand(usage: CommandUsage, space: int) -> CommandJson:
    options, required = [], True
    for name, argument in _arguments(usage).items():
        # Discord wants the required ones first.
        required = required and not argument.startswith("[")
        kind = Kind.user if name == "person" else Kind.string
        option = _option(kind, name, label(name.capitalize(), space)) | {"required": required}
        if name == "all":
            option["choices"] = [{"name": name, "value": name}]
        elif kind is Kind.string and name not in _PROSE:
            option["autocomplete"] = True
        options.append(option)
    summary = label(usage.summary, space)
    return _option(Kind.subcommand, _name(usage.name), summary) | {"options": options}


def _arguments(usage: CommandUsage) -> dict[str, str]:
    """Return a command's arguments by the name of their option."""
    found: dict[str, str] = {}
    for number, argument in enumerate(usage.arguments[:_MOST_OPTIONS], 1):
        name = _name(argument)
        found[f"{name[:29]}-{number}" if name in found else name] = argument
    return found


def _option(kind: Kind, name: str, description: str) -> CommandJson:
    return {"type": kind.value, "name": name, "description": description}


def _name(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:32] or "text"


def _size(option: CommandJson) -> int:
    own = sum(len(option.get(part, "")) for part in ("name", "description", "value"))
    return own + sum(map(_size, [*option.get("options", ()), *option.get("choices", ())]))
