"""The stored form of published cells: a file for each run and rollup, which holds released values alone.

docs/developers/rollup-format.md describes it.
"""

import secrets
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from chunks.store.cell_format import named_as_planned
from chunks.store.duck import SEALED, Connection, reading_sealed, writing_sealed
from chunks.store.published_runs import Publication, PublishedMeasure
from chunks.store.rest_cells import RestCells
from rewriter.facts import Facts, Run
from rewriter.layout import planned_names
from rewriter.rollup_shape import shape_of

_FORMAT = 1


def folded_columns(measure: str) -> tuple[str, str]:
    """For each cell: its part of the upper bands, and its share by size."""
    return f"{measure}@upper", f"{measure}@share"


class PublishedCells(RestCells):
    """Laid out like the run's cells at rest, in the same order."""

    def __init__(self, table: pa.Table, measures: Mapping[str, PublishedMeasure]) -> None:
        super().__init__(table)
        self.measures = measures


def published_as_planned(
    db: Connection, home: Path, publication: Publication, rollup: str, run: Run, facts: Facts
) -> PublishedCells:
    names = planned_names(run.layouts[rollup], shape_of(rollup, facts).layout)
    table = named_as_planned(read_published(db, home / publication.file), rollup, run, facts)
    return PublishedCells(table, {names[n]: each for n, each in publication.measures.items() if n in names})


def read_published(db: Connection, path: Path) -> pa.Table:
    with reading_sealed(db, path, _FORMAT):
        return db.sql(f"FROM {SEALED}.published").to_arrow_table()


def write_published(db: Connection, scratch: Path, table: pa.Table) -> Path:
    path = scratch / f"{secrets.token_hex(8)}.duckdb"
    with writing_sealed(db, path, _FORMAT):
        db.from_arrow(table).create(f"{SEALED}.published")
    return path
