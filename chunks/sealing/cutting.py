"""Takes whole chunks out of sealed runs, so that nothing of them stays on disk.

Privacy: nothing is drawn and nothing is released. What stays is some of the cells that were there, so a run's
bounds still hold. The owner's command says which chunks go.
"""

import math
import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.sealing.workspace import Workspace
from chunks.store.catalog import Contents, ModelRun, StoredRun
from chunks.store.cell_format import read_cells
from chunks.store.model_format import StoredChunk, read_chunks, write_chunks
from chunks.store.publications import folded_columns, read_published, write_published
from chunks.store.published_runs import Publication
from chunks.store.rest_cells import RestCells, as_lists, ones_column, read_unions, sketch_column, write_unions
from chunks.store.rewriting import rewritten
from mechanisms.arrays import Bools
from mechanisms.margins import variance_after
from rewriter.facts import RestMeasure, Run
from rewriter.models import plan_model
from rewriter.plan import CHUNK, pooled_column

_SURELY = 6
"""So many deviations of the noise at rest show that a cell holds rows."""


def cut_run(work: Workspace, stored: StoredRun, chunks: frozenset[date]) -> None:
    contents = work.contents
    for rollup in stored.run.rest:
        _drop_unions(work, stored.run, rollup, chunks)
    place = next(place for place, each in enumerate(contents.runs) if each.file == stored.file)
    stored = contents.runs[place]
    if left := stored.run.chunks - chunks:
        share = len(left) / len(stored.run.chunks)
        noisy = {
            name: replace(each, cells=round(each.cells * share)) for name, each in stored.run.noisy.items()
        }
        run = replace(stored.run, chunks=left, noisy=noisy)
        change = partial(_without, run, chunks)
        stored = replace(
            stored, published={n: _cut(work, each, chunks) for n, each in stored.published.items()}
        )
        contents.runs[place] = rewritten(work.home, work.db, work.scratch, stored, run, change)
    else:
        del contents.runs[place]


def pools_rows_of(work: Workspace, stored: StoredRun, chunks: frozenset[date]) -> bool:
    """Whether these chunks belong to a run's cell for unlisted years, and that plainly holds rows."""
    for rollup, rested in stored.run.rest.items():
        if CHUNK in rested.pooled and chunks != stored.run.chunks:
            cells = RestCells(read_cells(work.db, work.home.file(stored.file), rollup))
            if not chunks <= set(cells.table[CHUNK].unique().to_pylist()):
                pool = np.flatnonzero(cells.table[pooled_column(CHUNK)].to_numpy())
                name = next(n for n, each in stored.run.layouts[rollup].items() if each.kind == "count")
                count, ones = rested.measures[name], np.ones(len(pool))
                variance = variance_after(cells.margins(count), pool * 0, pool, ones, 1) * count.variances[0]
                rows = cells.values(name)[pool].astype(float).sum(axis=0) * 2.0**count.grid
                if rows.max() > _SURELY * math.sqrt(variance[0]):
                    return True
    return False


def _without(run: Run, chunks: frozenset[date], rollup: str, table: pa.Table) -> pa.Table:
    gone = in_chunks(table, chunks)
    return blanked(table, run.rest[rollup].measures, gone) if rollup in run.rest else table.filter(~gone)


def _cut(work: Workspace, old: Publication, chunks: frozenset[date]) -> Publication:
    table = read_published(work.db, work.home.file(old.file))
    written = write_published(work.db, work.scratch, blanked(table, old.measures, in_chunks(table, chunks)))
    return replace(old, file=work.home.adopt(written, "sealed"))


def in_chunks(table: pa.Table, chunks: Collection[date | None]) -> Bools:
    return np.asarray(pc.is_in(table[CHUNK], pa.array(list(chunks), pa.date32())).to_numpy())


def blanked(table: pa.Table, measures: Mapping[str, RestMeasure], gone: Bools) -> pa.Table:
    """The other cells' variances follow from the whole grid. So these stay, and no query reads them."""
    cells, columns = RestCells(table), {}
    for name, measure in measures.items():
        if not measure.ones_of:
            columns[name] = as_lists(cells.values(name) * ~gone[:, None])
        columns |= {
            n: pc.if_else(gone, 0.0, table[n]) for n in folded_columns(name) if n in table.column_names
        }
        totals = [(ones_column(name, level), level, 0) for level in measure.variances if measure.ones_of]
        for column, level, blank in (*totals, *((sketch_column(name, n), n, b"") for n in measure.flips)):
            with_them = np.isin(np.arange(len(table)), cells.level(level).place[gone])
            columns[column] = pc.if_else(with_them, blank, table[column])
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})


def _drop_unions(work: Workspace, run: Run, rollup: str, chunks: frozenset[date]) -> None:
    """Nobody can be taken out of a union, so those of the chunks' years go. Later seals start them anew."""
    contents, measures = work.contents, run.rest[rollup].measures.values()
    years = {c.year for each in measures if each.united is not None for c in chunks} - {
        year for each in measures for year in each.left_years
    }
    if not (years and rollup in contents.unions):
        return
    unions = read_unions(work.db, work.home.file(contents.unions.pop(rollup)))
    if others := [each for each in unions if each.first.year not in years]:
        written = work.scratch / f"{secrets.token_hex(8)}.duckdb"
        write_unions(work.db, written, others)
        contents.unions[rollup] = work.home.adopt(written, "sealed")
    leave_unions(contents, rollup, years)


def leave_unions(contents: Contents, rollup: str, years: Collection[int] | None = None) -> None:
    """Notes in the runs so far that the rollup's unions no longer hold them, for these years or for all."""
    for place, stored in enumerate(contents.runs):
        own = {chunk.year for chunk in stored.run.chunks if years is None or chunk.year in years}
        if own and (rest := stored.run.rest.get(rollup)):
            measures = {
                n: replace(each, left_years=each.left_years | own) for n, each in rest.measures.items()
            }
            run = replace(stored.run, rest={**stored.run.rest, rollup: replace(rest, measures=measures)})
            contents.runs[place] = replace(stored, run=run)


def cut_model_run(work: Workspace, run: ModelRun, chunks: frozenset[date]) -> None:
    runs = work.contents.model_runs
    if not (left := run.chunks - chunks):
        runs.remove(run)
        return
    design = plan_model(run.model, work.contents.facts(work.policy, work.today)).design
    entries = []
    for entry in list(read_chunks(work.db, work.home.file(run.file), design)):
        pooled = tuple(place for place in entry.pooled if place[0] in left)
        if pooled and pooled != entry.pooled:  # A shared summary can't be split.
            entries.append(StoredChunk(*min(pooled), pooled=pooled, lacks_rows=True))
            work.report.warnings.append(
                f"model {run.model}: exact fits lose a summary that small chunks shared."
            )
        elif entry.chunk in left:
            entries.append(entry)
    written = work.scratch / f"{secrets.token_hex(8)}.duckdb"
    write_chunks(work.db, written, entries)
    file = work.home.adopt(written, "sealed")
    runs[runs.index(run)] = replace(run, chunks=left, incomplete=run.incomplete & left, file=file)
