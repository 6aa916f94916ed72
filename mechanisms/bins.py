"""Fixed bins for any number, laid out like floats: 2**bits to an octave, mirrored around bin 0.

They depend on no data, so histograms from different chunks add up.
"""

import numpy as np

from mechanisms.arrays import Floats, Ints

ROW_WEIGHT = 2**10  # what one unclipped row weighs in a histogram
MIN_EXPONENT = -40  # smaller magnitudes fall in bin 0
MAX_EXPONENT = 90  # larger magnitudes fall in the last bin


def last_bin(bits: int) -> int:
    return (MAX_EXPONENT - MIN_EXPONENT) << bits


def bin_of(values: Floats, bits: int) -> Ints:
    """Each value's bin. A larger value never has a smaller bin. NaN falls in bin 0."""
    values = np.asarray(values, dtype=np.float64)
    # A double's exponent and leading bits, read as one integer, count these bins already.
    bins = np.abs(values).view(np.int64)
    bins >>= 52 - bits
    bins -= ((1023 + MIN_EXPONENT) << bits) - 1
    np.clip(bins, 0, last_bin(bits), out=bins)
    bins *= (values > 0).view(np.int8) - (values < 0).view(np.int8)  # The same work, whatever the signs.
    return np.asarray(bins)


def edges(bins: Ints, bits: int) -> tuple[Floats, Floats]:
    """Each bin's lower and upper edge. A bin holds the edge nearer to zero; bin 0 is the value 0."""
    bins = np.asarray(bins, dtype=np.int64)
    inner = np.where(bins == 0, 0.0, _edge(np.abs(bins) - 1, bits))
    outer = np.where(bins == 0, 0.0, _edge(np.abs(bins), bits))
    return np.where(bins < 0, -outer, inner), np.where(bins < 0, -inner, outer)


def _edge(index: Ints, bits: int) -> Floats:
    octaves, steps = np.divmod(index, 1 << bits)
    return np.asarray(np.ldexp(1 + steps / (1 << bits), (octaves + MIN_EXPONENT).astype(np.int32)))
