"""Imported by the fork server of `tests.processes`, so that no copy of it loads the product."""

import gc
import pkgutil
from importlib import import_module

from graph.records.base import Record

PACKAGES = ("bot", "graph", "integrations", "playbooks")
SELDOM_USED = ("bot.adapters.discord", "bot.adapters.mcp")


def build(model):
    model.model_rebuild(raise_errors=False)
    for kind in model.__subclasses__():
        build(kind)


gc.disable()  # The entry point turns it on again.
for package in map(import_module, PACKAGES):
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not found.name.startswith(SELDOM_USED):
            import_module(found.name)
import_module("demo.show")
import_module("demo.bench.cli")
build(Record)
