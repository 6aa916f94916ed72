import struct
from datetime import date, datetime
from decimal import Decimal

import mmh3
import numpy as np
import pyarrow as pa
import pytest

from sketches.hashing import hash_values

KEY = bytes(range(16))


def reference(data, key=KEY):
    return mmh3.hash64(key + data, 0, signed=False)[0]


def hashes(values, kind=None):
    return hash_values(pa.array(values, kind), KEY).tolist()


def test_known_vectors():
    assert hashes([1]) == [0x97F5987BB2FE5EEF]
    assert hashes(["alice"]) == [0x5AD837E7A9AC2A93]


def test_the_vectorised_hash_is_murmur3():
    rng = np.random.default_rng(0)
    values, key = rng.integers(-(2**63), 2**63, 40_000), rng.bytes(16)
    assert hash_values(pa.array(values), key).tolist() == [reference(v.tobytes(), key) for v in values]


@pytest.mark.parametrize(
    ("value", "kind", "data"),
    [
        (-5, pa.int8(), struct.pack("<q", -5)),
        (2**64 - 1, pa.uint64(), b"\xff" * 8),
        (True, pa.bool_(), struct.pack("<q", 1)),
        (date(1969, 12, 30), pa.date32(), struct.pack("<q", -2)),
        (datetime(1970, 1, 1, 0, 0, 2), pa.timestamp("s"), struct.pack("<q", 2_000_000)),
        (datetime(1970, 1, 1, 0, 0, 2), pa.timestamp("ns", "UTC"), struct.pack("<q", 2_000_000)),
        (1.5, pa.float32(), struct.pack("<d", 1.5)),
        (-0.0, pa.float64(), struct.pack("<d", 0.0)),
        (-float("nan"), pa.float64(), struct.pack("<d", float("nan"))),
        (Decimal("100.00"), pa.decimal128(10, 2), struct.pack("<q", 100)),
        (Decimal("0.00"), pa.decimal128(10, 2), struct.pack("<q", 0)),
        (Decimal("-1.500"), pa.decimal128(10, 3), b"-1.5"),
        (Decimal(10**30), pa.decimal128(38, 0), str(10**30).encode()),
        ("zoë", pa.large_string(), "zoë".encode()),
        ("zoë", pa.string_view(), "zoë".encode()),
        ("", pa.string(), b""),
        ("a", pa.dictionary(pa.int8(), pa.string()), b"a"),
    ],
)
def test_canonical_bytes(value, kind, data):
    assert hashes([value], kind) == [reference(data)]


def test_chunks_slices_and_repeats_keep_their_order():
    values = pa.chunked_array(
        [pa.array(["x", "b", "a"]).slice(1), pa.array([], pa.string()), pa.array(["b"])]
    )
    assert hash_values(values, KEY).tolist() == [reference(data) for data in (b"b", b"a", b"b")]


def test_nulls_and_short_keys_are_errors():
    with pytest.raises(ValueError, match="NULL"):
        hashes([1, None])
    with pytest.raises(ValueError, match="16 bytes"):
        hash_values(pa.array([1]), b"short")
