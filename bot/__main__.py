"""Starts the program quickly: loading its libraries is most of a short command's time."""

import gc
import sys
from importlib import import_module
from typing import Any, cast


def main() -> None:
    # What is loaded now lives to the end, so the collector need not search it, then or at exit.
    gc.disable()
    _load_without("httpx", "httpx._main")  # Its own command line.
    _load_without("structlog", "rich")  # For tracebacks in colour.
    _load_without("redis", "opentelemetry")  # For metrics of its own.
    from bot.main import main as program

    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    sys.setswitchinterval(0.001)  # Or threads that parse and rank keep the event loop waiting.
    try:
        program()
    finally:
        gc.freeze()


def _load_without(library: str, extra: str) -> None:
    """The library loads the extra if it can, and works without it."""
    absent = sys.modules.setdefault(extra, cast(Any, None)) is None
    try:
        import_module(library)
    finally:
        if absent:
            del sys.modules[extra]


if __name__ == "__main__":
    main()
