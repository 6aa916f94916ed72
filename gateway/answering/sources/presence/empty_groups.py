"""Sets to 0 the counts that are more likely empty than not, given how the others look.

Every possible pattern of periods makes a group, and many have nobody: a cohort that never was has a whole row
of them. Their noise is then known, and is taken out of the totals that share it.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import linalg, special

from chunks.bounding.grouping import find_keys
from gateway.answering.sources.presence.unions import Estimates
from mechanisms.arrays import Bools, Floats, Ints

_IN_A_SLICE = 3


def without_empty(found: Estimates, keys: pa.Table, counts: Sequence[bool]) -> Floats:
    """`counts` says of each measure whether it is never negative."""
    zero, deviation = np.zeros(len(found.value), bool), found.deviation
    for own in np.arange(len(zero)).reshape(len(counts), -1)[np.array(counts)]:
        faint = _in_faint_slices(found, keys, own)
        for part in filter(len, (own[faint], own[~faint])):
            zero[part] = _likely_empty(found.value[part], deviation[part])
    value = found.value
    if found.is_joint and zero.any():
        among = found.covariance[np.ix_(zero, zero)] + np.diag(deviation[zero] ** 2) / 10
        value = value - found.covariance[:, zero] @ linalg.solve(among, value[zero], assume_a="pos")
    return np.where(zero, 0, value)


def _in_faint_slices(found: Estimates, keys: pa.Table, own: Ints) -> Bools:
    """The groups that share a key's value with others, and together with those show nobody."""
    faint, deviation = np.zeros(len(own), bool), found.deviation[own]
    for name in keys.column_names:
        values, (number,) = find_keys([keys.select([name])])
        if 1 < len(values) <= len(own) / _IN_A_SLICE:
            weights = (number == np.arange(len(values))[:, None]) / deviation
            joint = found.covariance[np.ix_(own, own)] if found.is_joint else np.diag(deviation**2)
            spread = np.sqrt(((weights @ joint) * weights).sum(axis=1) + 0.01)
            faint |= (weights @ found.value[own] < 3 * spread)[number]
    return faint


def _likely_empty(value: Floats, deviation: Floats) -> Bools:
    """By empirical Bayes, with a prior that mixes 0 and even spreads from 0 up (Stephens, 2017)."""
    least = 3 * float(np.median(deviation))
    ends = least * np.exp2(np.arange(math.log2(max(value.max(), least) / least) + 2))
    z, scaled = (value / deviation).clip(-8)[:, None], ends / deviation[:, None]
    at_zero = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    likelihood = np.hstack([at_zero, (special.ndtr(z) - special.ndtr(z - scaled)) / scaled]) + 1e-300
    prior = np.ones(likelihood.shape[1])
    for _ in range(200):
        posterior = likelihood * prior / (likelihood @ prior)[:, None]
        prior = posterior.mean(axis=0)
    return np.asarray(posterior[:, 0] > 0.5)
