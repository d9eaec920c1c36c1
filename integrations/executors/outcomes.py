"""What a failed request means for a fix: `Refused` if it surely changed nothing, or `NoAnswer`."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from integrations.exchanges import RequestFailed
from integrations.executors.interface import NoAnswer, Refused


@contextmanager
def answering(failure: type[Exception] | None = None) -> Iterator[None]:
    """For reads. `failure` is what every error becomes, where the caller knows better."""
    try:
        yield
    except RequestFailed as error:
        refused = error.changed_nothing and error.status not in (None, HTTPStatus.TOO_MANY_REQUESTS)
        raise (failure or (Refused if refused else NoAnswer))(str(error)) from None


def outcome_of(error: RequestFailed) -> Exception:
    """For the one request that makes the change."""
    return (Refused if error.changed_nothing else NoAnswer)(str(error))
