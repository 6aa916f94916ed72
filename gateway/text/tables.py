"""Text stays text: nothing from data, a server or a file name may steer a terminal."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from policy.errors import BadInput

MAX_TEXT_BYTES = 2**23
MAX_PADDING = 120
"""A cell that is wider sticks out of its column, so that one cell can't widen every row."""

# Control characters, marks that reorder or break a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str, keep: str = "") -> str:
    """Spell out each unsafe character as an escape, except those in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def show(text: str) -> None:
    """Print a result."""
    print(visible(text, keep="\n"), flush=True)


def tell(text: str) -> None:
    """Print anything that is not a result."""
    print(visible(text, keep="\n"), file=sys.stderr, flush=True)


def show_report(lines: Sequence[str]) -> None:
    for line in lines:
        (tell if line.lstrip().startswith("Warning:") else show)(line)


def cell_len(text: str) -> int:
    """Its width in a terminal. Rich is slow to import, and most text doesn't need it."""
    if text.isascii() and text.isprintable():
        return len(text)
    from rich import cells

    return cells.cell_len(text)


def pad(text: str, width: int, right: bool = False) -> str:
    space = " " * (min(width, MAX_PADDING) - cell_len(text))
    return space + text if right else text + space


def grid(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Aligned columns under a rule. `right` lists the columns that are aligned to the right."""
    lines = [[visible(cell) for cell in line] for line in [header, *rows]]
    widths = [
        max((width for width in map(cell_len, column) if width <= MAX_PADDING), default=MAX_PADDING)
        for column in zip(*lines, strict=True)
    ]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(pad(cell, widths[i], i in right) for i, cell in enumerate(line)).rstrip() for line in lines
    )


def record_grid(header: Sequence[str], records: Sequence[Mapping[str, object]]) -> str:
    """A grid of the records' values under these names, with a blank for None."""
    return grid(
        header, [["" if each[name] is None else str(each[name]) for name in header] for each in records]
    )


def read_text(path: str | Path) -> str:
    """The text of a file that the user named; `-` is standard input."""
    from_stdin = str(path) == "-"
    name = "standard input" if from_stdin else path
    try:
        with nullcontext(sys.stdin.buffer) if from_stdin else open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise BadInput(
                f"Can't read {name}: it is over the limit of {MAX_TEXT_BYTES >> 20} MiB.", "Check the path."
            )
        return data.decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"Can't read {name}: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"Can't read {name}: it is not UTF-8 text.", "Save it as UTF-8.") from error
