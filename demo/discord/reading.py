"""What a person reads in a Discord message or modal."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

type Component = Mapping[str, Any]

ROW, BUTTON, TEXT, GALLERY = 1, 2, 10, 12

_MARKUP = re.compile(
    r"\\(?P<escaped>[^\w\s]|_)|```\n(?P<block>[^`]*)\n```|`(?P<code>[^`]+)`"
    r"|\[(?P<link>[^\]]+)\]\(<[^>]+>\)|<(?P<sign>[@#])(?P<id>\d+)>|<t:(?P<time>\d+):t>"
    r"|^(?:###|-#) |\*\*",
    re.MULTILINE,
)


def walk(components: Sequence[Component]) -> Iterator[Component]:
    for component in components:
        yield component
        yield from walk(component.get("components", ()))


def buttons(components: Sequence[Component]) -> tuple[str, ...]:
    return tuple(part["label"] for part in walk(components) if part["type"] == BUTTON)


def text(components: Sequence[Component], name_of: Callable[[int], str]) -> str:
    """`name_of` gives the name of a person or a channel."""

    def shown(found: re.Match[str]) -> str:
        if found["id"]:
            return found["sign"] + name_of(int(found["id"]))
        if found["time"]:
            return f"{datetime.fromtimestamp(int(found['time']), UTC):%H:%M} UTC"
        return found["escaped"] or found["block"] or found["code"] or found["link"] or ""

    lines = []
    for part in walk(components):
        if part["type"] == TEXT:
            lines.append(_MARKUP.sub(shown, part["content"]).replace("\u200b", ""))
        elif part["type"] == ROW:
            lines.append("  ".join(f"[ {label} ]" for label in buttons([part])))
    return "\n".join(lines)


def fields(modal: Component) -> dict[str, dict[str, str]]:
    """Each field by name, with the values of its choices by label."""
    inputs = [labelled["component"] for labelled in modal["components"]]
    return {
        field["custom_id"]: {o["label"]: o["value"] for o in field.get("options", ())}
        for field in inputs
    }
