"""A bar that shows a long job's current step, on a terminal only."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.text.tables import visible


@contextmanager
def progress_line(first_step: str) -> Iterator[Callable[[str], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as line:
        measured, unmeasured = line.add_task("", visible=False), line.add_task(first_step, total=None)

        def update(step: str) -> None:
            """A step that ends in a percentage fills the bar. During any other, the bar pulses."""
            share = re.fullmatch(r"(.*) (\d+)%", step, re.DOTALL)
            if share:  # At 100 its clock would stop.
                line.update(measured, description=visible(share[1]), completed=min(int(share[2]), 99.9))
            line.update(measured, visible=bool(share))
            line.update(unmeasured, description=visible(step), visible=not share, refresh=True)

        yield update
