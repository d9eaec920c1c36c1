"""What every executor offers, and the two ways in which it can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Protocol

from graph.records.actions import Action, TargetState
from graph.records.services import Target
from integrations.http import RequestFailed


class Refused(Exception):
    """Nothing was changed, for certain. The message says why, in words fit for a card."""


class NoAnswer(Exception):
    """The system gave no usable answer, so it may or may not have acted."""


class Rehearsal(str):
    """A dry run's words, where the system itself was sent the action and tried it out."""


class Executor(Protocol):
    """Carries out fixes. Every method is bounded in time, and may raise `Refused` or `NoAnswer`."""

    async def read(self, target: Target) -> TargetState: ...

    async def dry_run(self, action: Action, state: TargetState) -> str:
        """Check the action without changing anything, and say what it would do.

        Only a `Rehearsal` is called a dry run on a card. Plain text stands for checks alone.
        """

    async def apply(self, action: Action, state: TargetState, key: str) -> str:
        """Act, only if the target is still in `state`, and say what was done.

        `key` is unique to this step of this proposal.
        """

    async def applied(self, action: Action, state: TargetState, key: str) -> bool | None:
        """Tell whether the `apply` with this key took effect, or return None if that is unknown."""


class Gradual(Executor, Protocol):
    """An executor whose actions take effect some time after `apply` returns."""

    async def pending(self, action: Action, state: TargetState, key: str) -> str | None:
        """Return words for the card until the action has taken effect, and then None.

        It is asked again and again after `apply`, also by a bot that has since restarted.
        Here `Refused` means that it never will, and `NoAnswer` that this cannot be told now.
        """


@contextmanager
def translate_read_errors(failure: type[Exception] | None = None) -> Iterator[None]:
    """Turn a read's RequestFailed into `Refused` or `NoAnswer`, or into `failure` if given."""
    try:
        yield
    except RequestFailed as error:
        refused = error.changed_nothing and error.status not in (None, HTTPStatus.TOO_MANY_REQUESTS)
        raise (failure or (Refused if refused else NoAnswer))(str(error)) from None


def write_error_for(error: RequestFailed) -> Exception:
    """Return `Refused` or `NoAnswer` for a failure of the one request that makes the change."""
    return (Refused if error.changed_nothing else NoAnswer)(str(error))
