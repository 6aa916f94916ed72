"""The stored form of cells that have their noise already. docs/owners/noisy-rollups.md describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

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


def noisy_cells(keys: pa.Table, columns: Mapping[str, NoisyColumn]) -> pa.Table:
    """The table for `write_cells`. `keys` has a row per cell: CHUNK, the dimensions and DETAIL."""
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
    return table


def describe_cells(
    keys: pa.Table,
    columns: Mapping[str, NoisyColumn],
    private: tuple[str, ...],
    epsilon: float = 0,
    delta: float = 0,
    *,
    hidden_people: float = 0,
    mechanism: str = "laplace",
) -> NoisyRollup:
    """The catalog's entry for `noisy_cells(keys, columns)`."""
    full = keys.filter(keys[DETAIL].to_numpy() == FULL_DETAIL)
    sizes = {name: len(full[name].unique()) for name in keys.column_names if name not in (CHUNK, DETAIL)}
    measures = {
        name: replace(column.described, hidden_people=hidden_people) for name, column in columns.items()
    }
    return NoisyRollup(measures, len(keys), sizes, private, epsilon, delta, mechanism)
