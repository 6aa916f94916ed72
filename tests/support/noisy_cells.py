"""Commits hand-made noisy cells, as a federated round does."""

import numpy as np
import pyarrow as pa

from chunks.store.noisy_cells import NoisyColumn, describe_cells, noisy_cells
from federated.publish import commit_round
from rewriter.facts import FULL_DETAIL, NoisyMeasure
from rewriter.plan import DETAIL


def column(values, variance, edges=()):
    variances = np.zeros(len(values)) + variance
    return NoisyColumn(np.array(values, float), NoisyMeasure(variances.mean(), edges=edges), variances)


def commit_noisy(home, rollup, dimensions, columns, day):
    def fill(keys):
        keys = keys.append_column(DETAIL, pa.array([FULL_DETAIL] * len(keys)))
        return noisy_cells(keys, columns), describe_cells(keys, columns, ())

    commit_round(home, rollup, dimensions, fill, day=day, tag=str(day))
