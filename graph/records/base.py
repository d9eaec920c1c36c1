"""The base of every record, and the error for input that cannot become one."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable value. Change one with `model_copy(update=...)`."""

    # A command uses few of them, and building them all is much of its start.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class BadInput(Exception):
    """Input that cannot be used. The message names the file or field, the place and the cause.

    The CLI exits 2 on it and HTTP answers 400.
    """


def digest(*parts: object) -> str:
    """A short id that is the same whenever the parts are."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
