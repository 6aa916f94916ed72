"""Many biased coins at once, from the operating system's generator."""

import math
import secrets

import numpy as np

from mechanisms.arrays import Bools, Floats

_BITS = 53
_HALVINGS_AT_ONCE = _BITS


def toss(log_chances: Floats) -> Bools:
    """True with probability exp(log_chance), to a relative error of 1e-15 * (1 + |log_chance|).

    A chance is split into 2**-halvings, which is that many fair bits all being 0, and a factor between one
    half and 1, which 53 bits meet exactly. So no chance is too small to come up.
    """
    log2_chances = np.minimum(log_chances, 0.0) / math.log(2)
    halvings = np.floor(-log2_chances)
    factors = np.exp2(log2_chances + halvings)
    alive = np.arange(len(log_chances))
    while len(pending := alive[halvings[alive] > 0]):
        bits = np.minimum(halvings[pending], _HALVINGS_AT_ONCE)
        lost = _uniform(len(pending)) >= np.exp2(-bits)
        halvings[pending] -= bits
        halvings[pending[lost]] = -1
        alive = alive[halvings[alive] >= 0]
    heads = np.zeros(len(log_chances), dtype=np.bool_)
    heads[alive] = _uniform(len(alive)) < factors[alive]
    return heads


def _uniform(count: int) -> Floats:
    """Multiples of 2**-53 in [0, 1), each exactly as likely as any other."""
    words = np.frombuffer(secrets.token_bytes(8 * count), dtype=np.uint64)
    return np.ldexp((words >> np.uint64(64 - _BITS)).astype(np.float64), -_BITS)
