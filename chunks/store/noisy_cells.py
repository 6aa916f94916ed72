"""The stored form of cells that have their noise already. docs/noisy-rollups.md describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chunks.store.cell_format import write_cells
from mechanisms.arrays import Floats
from rewriter.facts import FULL_DETAIL, NoisyMeasure, NoisyRollup
from rewriter.plan import CHUNK, DETAIL, variance_column


@dataclass(frozen=True)
class NoisyColumn:
    """One measure in every cell: a number, a row of bins, or a row of a flipped sketch's packed bytes."""

    values: NDArray[Any]
    described: NoisyMeasure
    variances: Floats | None = None
    """For each cell, where it departs from `described.variance`."""


def write_noisy_cells(
    db: duckdb.DuckDBPyConnection, rollup: str, keys: pa.Table, columns: Mapping[str, NoisyColumn]
) -> None:
    """Call inside `new_run_file`. `keys` has a row per cell: CHUNK, the dimensions and DETAIL."""
    table = keys
    for name, column in columns.items():
        if column.described.flip_epsilon:
            table = table.append_column(name, pa.array([row.tobytes() for row in column.values], pa.binary()))
            continue
        values = pa.array(column.values.ravel(), pa.float64())
        if column.values.ndim == 2:
            values = pa.ListArray.from_arrays(np.arange(len(keys) + 1) * column.values.shape[1], values)
        variances = column.described.variance if column.variances is None else column.variances
        table = table.append_column(name, values)
        table = table.append_column(variance_column(name), pa.array(np.zeros(len(keys)) + variances))
    db.register("noisy_cells", table)
    try:
        write_cells(db, rollup, "FROM noisy_cells")
    finally:
        db.unregister("noisy_cells")


def describe_cells(
    keys: pa.Table,
    columns: Mapping[str, NoisyColumn],
    *,
    private: tuple[str, ...],
    epsilon: float,
    delta: float,
    mechanism: str = "laplace",
) -> NoisyRollup:
    full = keys.filter(keys[DETAIL].to_numpy() == FULL_DETAIL)
    sizes = {name: len(full[name].unique()) for name in keys.column_names if name not in (CHUNK, DETAIL)}
    measures = {name: column.described for name, column in columns.items()}
    return NoisyRollup(measures, len(keys), sizes, private, epsilon, delta, mechanism)
