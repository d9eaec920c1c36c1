"""A form as a Discord modal, and what was filled in."""

from collections.abc import Mapping
from typing import Any

import discord
from discord import ui

from bot.cards.form import Field, Form
from bot.doors.discord.markup import label
from graph.records.text import clean


def modal(form: Form) -> ui.Modal:
    """Its id carries the action and the value, so it can be submitted after a restart."""
    shown = ui.Modal(title=label(form.title, 45), custom_id=f"form:{form.action}:{form.value}")
    for field in form.fields:
        hint = label(field.hint, 100) if field.hint.strip() else None
        shown.add_item(
            ui.Label(text=label(field.label, 45), description=hint, component=_input(field))
        )
    shown.stop()  # Or discord.py would keep it until it was submitted, perhaps for ever.
    return shown


def submitted(data: Mapping[str, Any]) -> tuple[str, str, dict[str, str]]:
    """The action, the value, and the answers by field name. One left empty is an empty string."""
    _, action, value = data["custom_id"].split(":", 2)
    answers = {}
    for field in (labelled["component"] for labelled in data["components"]):
        chosen = "".join(choice[1:] for choice in field.get("values") or ())
        answers[field["custom_id"]] = clean(chosen or field.get("value") or "")
    return action, value, answers


def _input(field: Field) -> ui.Item[ui.Modal]:
    if not field.choices:
        style = discord.TextStyle.paragraph if field.multiline else discord.TextStyle.short
        return ui.TextInput(custom_id=field.name, style=style, required=field.required)
    # The prefix lets a choice's value be empty, which Discord would refuse.
    options = [
        discord.SelectOption(label=label(shown, 100), value=f"={key}")
        for key, shown in field.choices
    ]
    return ui.Select(
        custom_id=field.name,
        options=options,
        required=field.required,
        min_values=int(field.required),
    )
