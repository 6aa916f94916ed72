"""Imports of optional packages, with an error that says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from hushql.errors import InterfaceError


@contextmanager
def optional_imports(needed_by: str, extra: str | None = None) -> Iterator[None]:
    """Turns a missing package into an `InterfaceError` that names it, and the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        way = f"Install the client with its `{extra}` extra, or run" if extra else "Run"
        raise InterfaceError(f"{needed_by} needs {package}.", f"{way} `pip install {package}`.") from None
