"""A view ends up in screenshots and postmortems, so no secret may be in one."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from graph.records.base import Record
from graph.records.text import hide, secrets_in


def without_secrets[R: Record](view: R, environ: Mapping[str, str]) -> R:
    hidden = cache(partial(hide, secrets=secrets_in(environ)))

    def cleaned(value: Any) -> Any:
        if isinstance(value, str):
            return hidden(value)
        if isinstance(value, Record):
            return value.model_copy(update={name: cleaned(field) for name, field in value})
        return tuple(map(cleaned, value)) if isinstance(value, tuple) else value

    result: R = cleaned(view)
    return result
