"""A range of a model's chunks, sealed and open: what is public about it, and what it holds."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta

import duckdb
import numpy as np
import pyarrow as pa

from chunks.bounding.model_rows import ChunkRows, chunk_rows, renewed, summarised
from chunks.querying.engine import EXHAUSTED, retry_notice
from chunks.store.catalog import ModelRun
from chunks.store.duck import Connection, connect, parquet_scan
from chunks.store.home import Home, Snapshot
from chunks.store.model_format import StoredChunk, read_chunks
from chunks.store.report import describe_chunks
from hushql.models.encoding import Floats
from hushql.models.format import Variable
from learning.bounded_gram import empty_gram
from learning.summaries import VOTE_PASSES, own_classifier
from mechanisms.arrays import BigInts
from policy.calendar import chunk_of, next_chunk
from policy.errors import Refused, TooLarge
from policy.types import quote_value
from rewriter.facts import Facts
from rewriter.models import ModelPlan
from rewriter.plan import CHUNK

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """It follows from public facts alone, so refusals and costs may depend on it."""

    plan: ModelPlan
    runs: tuple[tuple[ModelRun, frozenset[date]], ...]
    """Each with those of its chunks that are chosen."""
    open_chunks: frozenset[date]
    per_chunk: bool
    """Only a person's rows in one chunk are protected."""
    notes: tuple[str, ...] = ()

    def most_chunks(self, *, weighted: bool) -> int:
        """k: in how many of the parts that have no noise yet one person can be.

        A person is in one slice of each run. Only weights heed `chunks_per_person`: voters do not.
        """
        parts = [chunks for run, chunks in self.runs if run.noise_std is None] + [self.open_chunks]
        if self.per_chunk:
            return max(Counter(chunk for chunks in parts for chunk in chunks).values(), default=0)
        cap = self.plan.weight_cap if weighted else None
        return sum(min(len(chunks), cap or len(chunks)) for chunks in parts)

    @property
    def sealed_variance(self) -> float:
        """Of the noise that seals put in each entry of the summed matrix."""
        return sum(len(chunks) * (run.noise_std or run.rest_std or 0) ** 2 for run, chunks in self.runs)

    @property
    def without_amounts(self) -> frozenset[date]:
        """The chunks of which an earlier hushql kept only the logarithms of a log link's target."""
        old = (chunks for run, chunks in self.runs if self.plan.design.has_log_link and not run.has_amounts)
        return frozenset().union(*old)

    def price(self, person_rows: int, votes: int = 0) -> float:
        """The most seconds that a person, perhaps alone in chunks, adds to a fit or to so many votes."""
        design = self.plan.design
        size = len(design.terms) * design.outputs if votes else len(design.terms) + design.outputs
        alone = min(person_rows, self.most_chunks(weighted=False))
        microseconds = 400 + alone * (100 + 3 * size**2 + votes * (0.1 + size / 100))
        if fitted := min(alone, len(self.open_chunks)):
            work = fitted * (3000 + 2 * size**2) + person_rows * (4 + size**2 / 100)
            microseconds += work * (3 if votes else 1)
        return microseconds / 10**6

    def require_exact(self, what: str) -> None:
        if any(run.noise_std is not None for run, _ in self.runs):
            raise Refused(
                f"The model {self.plan.name} has `noise: seal`, so nothing was kept for {what}.",
                "Fit its private model, which is free.",
            )


def select_chunks(plan: ModelPlan, snapshot: Snapshot, first: date | None, last: date | None) -> Selection:
    facts, table = snapshot.facts, plan.spec.table
    known = facts.tables[table]
    _check_range(plan, facts, first, last)
    grain = clock.chunk if (clock := facts.policy.time_of(table)) else "day"
    start = chunk_of(max(first, clock.first), grain) if first and clock else date.min
    chosen = frozenset(chunk for chunk in known.covered if start <= chunk <= (last or date.max))
    if not chosen:
        cause = "in this range" if known.covered else "yet"
        raise Refused(f"No batch of {table} has been ingested {cause}.", "Choose time that a batch covers.")
    runs, lacking = [], {chunk for chunk in chosen if chunk < known.watermark}
    partly: set[date] = set()
    for run in snapshot.model_runs:
        if run.model == plan.name and run.fingerprint != plan.fingerprint:
            partly |= run.chunks & chosen
        elif run.model == plan.name and run.chunks & chosen:
            runs.append((run, run.chunks & chosen))
            lacking -= run.chunks
            partly |= run.incomplete & chosen
    if lacking:
        raise Refused(
            f"{table} sealed {describe_chunks(lacking)} without the model {plan.name} as it is declared now.",
            f"Fit from {next_chunk(max(lacking), grain)} on. " * bool(clock)
            + "The owner can fill it with `ingest --replace`.",
        )
    still_open = frozenset(chunk for chunk in chosen if chunk >= known.watermark)
    note = f"Batches of {table} that were sealed before the model was declared as it is now are left out"
    notes: tuple[str, ...] = (f"{note}, in {describe_chunks(partly)}.",) if partly else ()
    notes += tuple(
        known.loss_note(table, frozenset(c for c in known.lost if start <= c <= (last or date.max)))
    )
    return Selection(plan, tuple(runs), still_open, facts.policy.protect == "person_per_chunk", notes)


def _check_range(plan: ModelPlan, facts: Facts, first: date | None, last: date | None) -> None:
    clock = facts.policy.time_of(plan.spec.table)
    if clock is None:
        if first or last:
            raise Refused(f"{plan.spec.table} has no time to choose a range of.", "Leave the dates out.")
        return
    if first and last and first > last:
        raise Refused(f"The range starts on {first}, after its end on {last}.", "Swap the dates.")
    whole = f"A model is fitted on whole chunks of a {clock.chunk}"
    if first and first > clock.first and (start := chunk_of(first, clock.chunk)) != first:
        raise Refused(f"{whole}, and {first} starts none.", f"Start on {start}.")
    if last and clock.first <= last < (clock.last or facts.today):
        end = next_chunk(chunk_of(last, clock.chunk), clock.chunk) - timedelta(days=1)
        if end != last:
            raise Refused(f"{whole}, and {last} ends none.", f"End on {end}.")


class ModelSource:
    """Reads private data: for an analyst, use it only after the charge."""

    def __init__(
        self, db: Connection, home: Home, snapshot: Snapshot, chosen: Selection, timeout: float
    ) -> None:
        self._db, self._home, self._chosen, self._plan = db, home, chosen, chosen.plan
        self._files = snapshot.row_files.get(chosen.plan.spec.table, ())
        self._deadline = time.monotonic() + timeout
        self.faults: list[str] = []

    def deadline(self) -> float:
        return self._deadline

    def grams(self) -> tuple[BigInts, Floats]:
        """The sum of the bounded matrices that need a fit's noise, and of those that a seal released."""
        exact = empty_gram(self._plan.design)
        noisy = np.zeros(len(exact))
        for stored in self._sealed():
            if stored.bounded_gram is not None:
                exact += stored.bounded_gram
            elif stored.noisy_gram is not None:
                noisy += stored.noisy_gram
        for rows in self._open():
            exact += rows.bounded_gram()
        return exact, noisy

    def voters(self) -> Floats:
        sealed = [stored.voter for stored in self._sealed() if stored.voter is not None]
        fitted = [own_classifier(self._plan.design, rows.batches, VOTE_PASSES) for rows in self._open()]
        return np.array(sealed + fitted)

    def exact_chunks(self) -> list[StoredChunk]:
        """For the owner alone. Open chunks are summarised as a seal would do it."""
        chunks, earlier = [each for each in self._sealed(pools=True) if each.summary or each.pooled], None
        for stored in chunks:
            earlier = renewed(earlier, stored.summary.curvature if stored.summary else None)
        chunks += summarised(self._plan, self._open(), earlier)
        return sorted(chunks, key=lambda stored: stored.chunk)

    def _sealed(self, pools: bool = False) -> Iterator[StoredChunk]:
        for run, chunks in self._chosen.runs:
            stored = read_chunks(self._db, self._home.path / run.file, self._plan.design, pools=pools)
            yield from (each for each in stored if chunks & {each.chunk, *dict(each.pooled)})

    def _open(self) -> Iterator[ChunkRows]:
        if not (self._files and (chunks := self._chosen.open_chunks)):
            return
        listed = ", ".join(map(quote_value, sorted(chunks)))
        source = f"{parquet_scan(self._files)} WHERE {CHUNK} IN ({listed})"
        with ExitStack() as stack:
            try:
                found = stack.enter_context(chunk_rows(self._db, self._plan, source))
            except EXHAUSTED:
                raise
            except duckdb.Error as error:  # No generated SQL should raise, and if it does that must not show.
                self.faults.append(retry_notice(error))
                found = stack.enter_context(chunk_rows(self._db, _guarded(self._plan), source))
            for rows in found:
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                yield rows


def _guarded(plan: ModelPlan) -> ModelPlan:
    """A feature, target or filter that raises gives NULL."""

    def tried(variable: Variable) -> Variable:
        present = variable.present and f"TRY({variable.present})"
        return variable.model_copy(update={"sql": f"TRY({variable.sql})", "present": present})

    design = plan.design
    guarded = {
        "features": tuple(map(tried, design.features)),
        "target": tried(design.target),
        "where": design.where and tried(design.where),
        "offset": design.offset and tried(design.offset),
    }
    return replace(plan, design=design.model_copy(update=guarded))


@contextmanager
def open_source(home: Home, snapshot: Snapshot, chosen: Selection, timeout: float) -> Iterator[ModelSource]:
    try:
        with home.scratch() as scratch, closing(connect(scratch, snapshot.facts.policy.limits.memory)) as db:
            yield (source := ModelSource(db, home, snapshot, chosen, timeout))
            for fault in source.faults:  # Only now, after the caller's wait.
                _log.warning(fault)
    except (duckdb.Error, pa.ArrowException, MemoryError, OSError):  # their own text could quote a row
        raise TooLarge(
            "The model could not be read within the limits on time and memory.", "Narrow the time range."
        ) from None
