"""The `assistant` section: which models answer questions, and within what budgets."""

from graph.records.base import Record


class AssistantSettings(Record):
    enabled: bool = True
