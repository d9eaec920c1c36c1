"""Structured logs on standard error, with secrets taken out."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

import structlog

from graph.records.text import REDACTED, names_a_secret, redact


def configure_logs(environ: Mapping[str, str], level: int = logging.INFO) -> None:
    """Readable on a terminal, and JSON elsewhere. Libraries' warnings go the same way."""
    secrets = [value for name, value in environ.items() if names_a_secret(name) and len(value) > 7]

    def hide(_: object, __: str, event: Any) -> Any:
        for key, value in event.items():
            if isinstance(value, str):
                for secret in secrets:
                    value = value.replace(secret, REDACTED)
                event[key] = redact(value)
        return event

    renderer = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        hide,
    ]
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=processors, processors=[strip, renderer]
        )
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
