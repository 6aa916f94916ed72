"""A flipped sketch of a column.

Privacy: a value sets one bit, whatever else is in the column. With `unit`, each person keeps at most `cap`
values, chosen from their own rows alone, so they change at most `cap` bits, each flipped at epsilon / cap.
Nothing else in the sketch depends on the rows.
"""

import hashlib
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mechanisms.arrays import Bools
from mechanisms.flipping import Variant, flip_chance, random_label
from policy.errors import BadInput
from sketches.bitmap import Shape, bit_positions
from sketches.hashing import KEY_BYTES, Hashes, hash_values, hash_words
from sketches.sketch import DEFAULT_SHAPE, HashName, Scheme, Sketch, ValueType, flip_bitmap, key_id, shape_of
from sketches.values import as_column, hash_column
from sketches.xxh64 import xxh64_values

MAX_KEY_BYTES = 4096
_BLOCK = 1 << 16


def new_key() -> bytes:
    """The content of a key file."""
    return random_label().hex().encode() + b"\n"


def build(
    values: Iterable[Any],
    *,
    epsilon: float,
    key: bytes | None = None,
    hash: HashName | None = None,
    unit: Iterable[Any] | None = None,
    cap: int | None = None,
    value_type: ValueType = "id",
    buckets: int = DEFAULT_SHAPE.buckets,
    precision: int = DEFAULT_SHAPE.precision,
    variant: Variant = "symmetric",
) -> Sketch:
    """Give `key` (a key file's content) or `hash="xxh64"`. Every call spends epsilon again.

    Epsilon protects one value, or with `unit` (each row's person) one person and `cap` of their values.
    Rows without a value or a person are skipped.
    """
    if (key is None) != (hash == "xxh64") or hash not in (None, "murmur3", "xxh64"):
        raise BadInput(
            "A sketch needs either a key or the hash xxh64, and not both.",
            "Use the same as the other party. `hushql sketch key` makes a key.",
        )
    if variant not in ("symmetric", "xor"):
        raise BadInput(f"{variant!r} is not a variant.", "Choose from: symmetric, xor.")
    if cap is not None and (unit is None or not isinstance(cap, int) or not 1 <= cap <= 10**6):
        raise BadInput(
            "A cap is a whole number from 1 to a million, and needs a unit.", "Name the people too."
        )
    cap, secret = None if unit is None else cap or 1, None if key is None else secret_of(key)
    scheme = scheme_of(secret, value_type, buckets, precision, variant)
    bit_epsilon = float(epsilon) / (cap or 1)
    flip_chance(bit_epsilon)  # a bad epsilon is refused before the work

    column = as_column(values)
    people = None if unit is None else as_column(unit)
    if people is not None:
        if len(people) != len(column):
            raise BadInput("The values and their units differ in length.", "Give one unit for each value.")
        complete = pc.and_(column.is_valid(), people.is_valid())
        column, people = column.filter(complete), people.filter(complete)
    hashes = hash_under(secret, column.drop_null(), value_type)
    if people is not None and cap:
        hashes = _capped(hashes, people, cap)
    return flip_bitmap(exact_bitmap(hashes, scheme.shape), scheme, bit_epsilon, values_per_person=cap)


def scheme_of(
    secret: bytes | None, value_type: ValueType, buckets: int, precision: int, variant: Variant = "symmetric"
) -> Scheme:
    """Without a secret, the hash is Presto's."""
    shape, known_as = shape_of(buckets, precision), key_id(secret) if secret else None
    return Scheme(shape, "murmur3" if secret else "xxh64", known_as, value_type, variant)


def hash_under(secret: bytes | None, column: pa.Array, value_type: ValueType) -> Hashes:
    return hash_column(column, value_type, partial(hash_values, key=secret) if secret else xxh64_values)


def exact_bitmap(hashes: Hashes, shape: Shape) -> Bools:
    exact = np.zeros(shape.bits, dtype=np.bool_)
    for start in range(0, len(hashes), _BLOCK):
        exact[bit_positions(hashes[start : start + _BLOCK], shape)] = True
    return exact


def secret_of(key: bytes) -> bytes:
    """Sixteen bytes, raw or in hex, are used as they are. Any longer secret is hashed down to sixteen."""
    if not isinstance(key, bytes):
        raise BadInput("A key is bytes.", "Pass the content of the key file, read as binary.")
    key = key if len(key) == KEY_BYTES else key.strip()
    if len(key) < KEY_BYTES:
        raise BadInput(
            f"The key is too short: it needs at least {KEY_BYTES} bytes.", "`hushql sketch key` makes one."
        )
    if re.fullmatch(rb"[0-9a-fA-F]{32}", key):
        return bytes.fromhex(key.decode())
    return key if len(key) == KEY_BYTES else hashlib.sha256(key).digest()[:KEY_BYTES]


def _capped(hashes: Hashes, people: pa.Array, cap: int) -> Hashes:
    """Keeps `cap` values of each person, ranked under a fresh key: the sketch's would crowd low buckets."""
    owners = hash_column(people, "id", partial(hash_values, key=random_label()))
    ranks = hash_words(hashes ^ owners, random_label())
    order = np.lexsort((hashes, ranks, owners))
    owners, hashes = owners[order], hashes[order]
    new_pair = np.ones(len(order), dtype=np.bool_)
    new_pair[1:] = (owners[1:] != owners[:-1]) | (hashes[1:] != hashes[:-1])
    owners, hashes = owners[new_pair], hashes[new_pair]
    within_cap = np.ones(len(owners), dtype=np.bool_)
    within_cap[cap:] = owners[cap:] != owners[:-cap]
    return hashes[within_cap]
