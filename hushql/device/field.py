"""Arithmetic modulo the prime 2**61 - 1 on uint64 arrays, whose elements are all below the prime."""

import hashlib
import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Elements = NDArray[np.uint64]

PRIME = 2**61 - 1
ELEMENT_BYTES = 8
_LOW_31 = 2**31 - 1
_LOW_30 = 2**30 - 1


def _reduce(words: Elements) -> Elements:
    folded = (words & PRIME) + (words >> 61)
    # Below the prime, the subtraction wraps around to something larger.
    return np.asarray(np.minimum(folded, folded - PRIME))


def add(left: Elements, right: Elements) -> Elements:
    return _reduce(left + right)


def subtract(left: Elements, right: Elements) -> Elements:
    return _reduce(left + (PRIME - right))


def _times_2_31(words: Elements) -> Elements:
    """Not reduced: below 2**61 + 2**34."""
    return (words >> 30) + ((words & _LOW_30) << 31)


def multiply(left: Elements, right: Elements) -> Elements:
    a, b, c, d = left >> 31, left & _LOW_31, right >> 31, right & _LOW_31
    return _reduce(((a * c) << 1) + _times_2_31(a * d + b * c) + b * d)  # 2**62 is 2


def total(values: Elements, axis: int = 0) -> Elements:
    """The sum along an axis, which must have fewer than 2**31 terms."""
    return _reduce(_times_2_31((values >> 31).sum(axis)) + (values & _LOW_31).sum(axis))


def segment_totals(values: Elements, starts: NDArray[np.intp]) -> Elements:
    """The totals of consecutive stretches of the last axis."""
    high, low = (np.add.reduceat(half, starts, axis=-1) for half in (values >> 31, values & _LOW_31))
    return _reduce(_times_2_31(high) + low)


def from_signed(numbers: Iterable[int]) -> Elements:
    return np.array([int(number) % PRIME for number in numbers], dtype=np.uint64)


def to_signed(values: Elements) -> NDArray[np.int64]:
    signed = values.astype(np.int64)
    return np.where(signed > PRIME // 2, signed - PRIME, signed)


def to_bytes(values: Elements) -> bytes:
    return values.astype("<u8", copy=False).tobytes()


def from_bytes(data: bytes) -> Elements:
    """Check bytes from a stranger with `is_valid`."""
    return np.frombuffer(data, dtype="<u8")


def is_valid(data: bytes, count: int) -> bool:
    return len(data) == count * ELEMENT_BYTES and int(from_bytes(data).max(initial=0)) < PRIME


def _from_stream(stream: bytes) -> Elements:
    return _reduce(from_bytes(stream) & np.uint64(PRIME))


def random(count: int) -> Elements:
    return _from_stream(os.urandom(count * ELEMENT_BYTES))


def expand(label: bytes, seeds: Iterable[bytes], count: int) -> Elements:
    """The XOF: a row of `count` elements for each seed, which is a key followed by a report's context."""
    size = count * ELEMENT_BYTES
    return _from_stream(b"".join(hashlib.shake_128(label + s).digest(size) for s in seeds)).reshape(-1, count)
