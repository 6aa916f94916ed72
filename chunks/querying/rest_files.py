"""One version's cells at rest, as read from its sealed files. Their values stay out of every database."""

import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.store.cell_format import named_as_planned, read_cells
from chunks.store.duck import connect
from chunks.store.home import Home, Snapshot
from chunks.store.rest_cells import RestCells, Union, read_unions
from rewriter.plan import CELL, CHUNK, RUN, pooled_column
from rewriter.rollup_shape import shape_of

Stored = dict[tuple[Path, str | None, str], pa.Table]
"""Cells under their stored names, by their file, its digest and their rollup."""


class RestFiles:
    """Threads may share it. Of what an `earlier` version read, it takes the files that are still the same."""

    def __init__(self, home: Home, snapshot: Snapshot, earlier: "RestFiles | None" = None) -> None:
        self._home, self._snapshot = home, snapshot
        self._digests = {home.path / name: digest for name, digest in snapshot.digests.items()}
        self._stored: Stored = {
            (file, digest, rollup): cells
            for (file, digest, rollup), cells in (dict(earlier._stored) if earlier else {}).items()
            if digest and self._digests.get(file) == digest
        }
        self._loaded: dict[str, tuple[dict[int, RestCells], Sequence[Union]]] = {}
        self._loading = threading.Lock()

    def of(self, rollup: str) -> tuple[dict[int, RestCells], Sequence[Union]]:
        """Its cells by run, and its unions."""
        if rollup not in self._loaded:
            with self._loading:
                if rollup not in self._loaded:
                    self._loaded[rollup] = self._load(rollup)
        return self._loaded[rollup]

    def grid(self, rollup: str) -> pa.Table:
        """The keys of its cells, which are public, and none of their values."""
        facts, (by_run, _), parts = self._snapshot.facts, self.of(rollup), []
        keys = [CHUNK, *(column.id for column, _ in shape_of(rollup, facts).dimensions)]
        names = [*keys, *map(pooled_column, keys)]
        for run in (run for run in facts.runs if run.id in by_run):
            cells = by_run[run.id].table
            cells = cells.select([name for name in names if name in cells.column_names])
            cells = cells.append_column(RUN, pa.array(np.full(len(cells), run.id, np.int64)))
            cells = cells.append_column(CELL, pa.array(np.arange(len(cells), dtype=np.int64)))
            # The cells of a chunk that was replaced are blank, and no longer the run's.
            parts.append(cells.filter(pc.is_in(cells[CHUNK], pa.array([None, *run.chunks], pa.date32()))))
        return pa.concat_tables(parts, promote_options="permissive").combine_chunks()

    def _load(self, rollup: str) -> tuple[dict[int, RestCells], Sequence[Union]]:
        facts, unions, cells = self._snapshot.facts, self._snapshot.union_files.get(rollup), {}
        with self._home.scratch() as scratch, closing(connect(scratch)) as db:
            for run in (run for run in facts.runs if rollup in run.rest):
                file = self._snapshot.run_files[run.id]
                if (key := (file, self._digests.get(file), rollup)) not in self._stored:
                    self._stored[key] = read_cells(db, file, rollup).combine_chunks()
                cells[run.id] = RestCells(named_as_planned(self._stored[key], rollup, run, facts))
            return cells, read_unions(db, unions) if unions else []
