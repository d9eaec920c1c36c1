"""The reference in docs/tools.md. Rewrite it with `python -m bot.tools.reference docs/tools.md`."""

import sys
from pathlib import Path

from bot.tools.registry import TOOLS
from bot.tools.tool import Result, Tool

MARK = "<!-- The rest is written by: python -m bot.tools.reference docs/tools.md -->"


def with_reference(page: str) -> str:
    return "\n\n".join([page.partition(MARK)[0] + MARK, *map(_entry, TOOLS.values())]) + "\n"


def _entry(tool: Tool) -> str:
    schema, arguments = tool.input_schema, []
    for name, field in schema["properties"].items():
        notes = ["required"] if name in schema.get("required", ()) else []
        for form in field.get("anyOf", [field]):
            notes += [" or ".join(f"`{value}`" for value in form["enum"])] if "enum" in form else []
        if field.get("default") not in (None, ""):
            notes.append(f"default `{str(field['default']).lower()}`")
        note = f" ({'; '.join(notes)})" if notes else ""
        arguments.append(f"- `{name}`{note}: {field['description']}")
    gives = [f"`{name}`" for name in tool.result.model_fields if name not in Result.model_fields]
    parts = [
        f"### {tool.name}",
        tool.description,
        "\n".join(arguments),
        f"Gives {', '.join(gives)}.",
    ]
    return "\n\n".join(part for part in parts if part)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_reference(path.read_text()))
