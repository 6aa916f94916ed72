"""The sketches that seals kept for a partner, as one sketch. They have their noise, so this costs nothing."""

from dataclasses import dataclass
from datetime import date

from chunks.store.catalog import Contents, Period, SketchRun
from chunks.store.home import Home
from chunks.store.report import describe_chunks
from chunks.store.retention import days_of, holdings
from policy.errors import BadInput, Refused, did_you_mean
from policy.model import Policy
from sketches import Sketch, from_bytes, merge


@dataclass(frozen=True)
class Shared:
    sketch: Sketch
    seals: int
    days: Period | None
    """None for a table without time."""
    left_out: str
    """What it lacks of the table, if anything."""


def shared_sketch(home: Home, name: str, first: date | None = None, last: date | None = None) -> Shared:
    """A period that is asked for must be covered exactly. Without one, all that was kept is taken."""
    with home.unchanging() as contents:
        policy, kept = home.policy, [run for run in contents.sketch_runs if run.sketch == name]
        if not kept and name not in policy.sketches:
            known = {*policy.sketches, *(run.sketch for run in contents.sketch_runs)}
            hint = did_you_mean(name, known) or "Declare it under `sketches`, before the rows are sealed."
            raise BadInput(f"The policy has no sketch {name}.", hint)
        if not kept:
            raise Refused(f"No seal has kept the sketch {name} yet.", "Ingest or seal some rows first.")
        table, asked = kept[-1].table, Period(first or date.min, last or date.max)
        timed = policy.time_of(table) is not None
        if (first or last) and not timed:
            raise BadInput(f"{table} has no `time`.", "Leave out --from and --to.")
        spans = {run: _days(policy, run) if timed else asked for run in kept}
        runs = [run for run in kept if spans[run].meets(asked)]
        if not runs:
            raise Refused(f"No seal has kept the sketch {name} for that time.", _choices(spans))
        if cut := [spans[run] for run in runs if not spans[run].within(asked)]:
            raise Refused(f"One sketch holds all of {cut[0]}, and it can't be divided.", _choices(spans))
        if len(counted := {(run.table, run.counts) for run in runs}) > 1:
            changes = " and ".join(sorted(f"{counts} in {of}" for of, counts in counted))
            raise Refused(f"The sketch {name} has counted both {changes}.", _choices(spans))
        table = runs[0].table
        lacking = _lacking(policy, contents, table, runs, asked if timed else None)
        left_out = (
            f"It lacks rows of {describe_chunks(lacking)}, which no seal has sketched." if lacking else ""
        )
        if left_out and (first or last):
            raise Refused(f"The sketch {name} does not cover that time. {left_out}", _choices(spans))
        parts = [from_bytes(path.read_bytes()) for path in home.files(run.file for run in runs)]
    names = [f"the sketch of {describe_chunks(run.chunks)}" for run in runs]
    try:
        sketch = merge(*parts, names=names)
    except Refused as error:
        raise Refused(error.message, _choices(spans) if timed else error.hint) from None
    days = Period(min(spans[run].first for run in runs), max(spans[run].last for run in runs))
    return Shared(sketch, len(runs), days if timed else None, left_out)


def _days(policy: Policy, run: SketchRun) -> Period:
    first, last = (days_of(policy, run.table, end(run.chunks)) for end in (min, max))
    return Period(first.first, last.last)


def _lacking(
    policy: Policy, contents: Contents, table: str, runs: list[SketchRun], asked: Period | None
) -> list[date]:
    """The chunks with a batch that is open, or that was sealed without this sketch."""
    return [
        chunk
        for chunk, held in holdings(policy, table, contents.tables[table].seen).items()
        if {batch for batch, days in held if asked is None or days.meets(asked)}.difference(
            *(run.batches for run in runs if chunk in run.chunks)
        )
    ]


def _choices(spans: dict[SketchRun, Period]) -> str:
    periods = sorted({str(span) for span in spans.values()})
    earlier = f" and {len(periods) - 6} earlier ones" if len(periods) > 6 else ""
    return f"Choose with --from and --to. Its seals cover {', '.join(periods[-6:])}{earlier}."
