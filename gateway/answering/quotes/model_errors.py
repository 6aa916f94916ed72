"""The client package has errors of its own. The doors report them as any other bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

from hushql.models.format import ModelError
from policy.errors import BadInput


@contextmanager
def shared_errors() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise BadInput(error.message, error.hint) from None
