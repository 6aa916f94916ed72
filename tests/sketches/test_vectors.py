"""Known answers, from Presto's and Velox's tests and from the reference hashes."""

import struct
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xxhash

import sketches
from mechanisms.flipping import flip_chance
from policy.errors import BadInput
from sketches.bitmap import Shape, bit_positions
from sketches.presto import presto_bytes
from sketches.sketch import DEFAULT_SHAPE
from sketches.xxh64 import xxh64_values

NO_NOISE = 100
NUMBERS = pa.array(np.arange(1, 100_000))
COLUMNS = {"integer": NUMBERS, "double": NUMBERS.cast(pa.float64()), "text": NUMBERS.cast(pa.string())}


@pytest.mark.parametrize(
    ("buckets", "precision", "counts"),
    [
        (4096, 24, (99466, 99670, 100190)),
        (8192, 24, (100219, 100078, 99982)),
        (2048, 32, (100102, 98350, 100773)),
    ],
)
def test_prestos_counts(buckets, precision, counts):
    for (kind, column), count in zip(COLUMNS.items(), counts, strict=True):
        sketch = sketches.build(
            column, epsilon=NO_NOISE, hash="xxh64", value_type=kind, buckets=buckets, precision=precision
        )
        assert sketches.estimate(sketch, presto=True).estimate == count
        assert abs(sketches.estimate(sketch).estimate - count) <= 1


def test_a_sketch_with_the_header_and_ones_that_java_wrote():
    ones = [251, 254, 249, 248, 253, 251, 255, 252, 254, 244, 208, 148, 87, 59, 28, 28]
    bits = np.arange(256) < np.array(ones)[:, None]
    bits[-1] = np.roll(bits[-1], 220)  # so that only the last byte is empty, as in the original
    header = bytes.fromhex("07 08000000 10000000 c3c2431efa6a923f ff010000")
    data = header + np.packbits(bits, bitorder="little").tobytes()[:511]
    sketch = sketches.from_presto(data)
    assert sketch.q == pytest.approx(flip_chance(4), rel=1e-14)
    assert sketches.estimate(sketch, presto=True).estimate == 927_499
    assert sketches.estimate(sketch).estimate == 909_482
    assert sketches.to_presto(sketch) == data


def test_xxh64_hashes_and_bytes():
    hashes = xxh64_values(pa.array([1, 2]))
    assert hashes.tolist() == [0x9F29CB17A2A49995, 0xEAC73E4044E82DB0]
    assert bit_positions(hashes, DEFAULT_SHAPE).tolist() == [2546, 4 * 4096 + 3756]
    bitmap = sketches.build([1, 2, 3], epsilon=NO_NOISE, hash="xxh64", buckets=4, precision=8).bitmap
    expected = "07 02000000 08000000 0000000000000000 03000000 040008"
    assert presto_bytes(Shape(2, 8), 0, bitmap) == bytes.fromhex(expected)


@pytest.mark.parametrize("key", [bytes(range(16)), bytes(range(16)).hex().encode() + b"\r\n"])
def test_the_keyed_count(key):
    found = sketches.estimate(sketches.build(NUMBERS, epsilon=NO_NOISE, key=key))
    assert (found.estimate, round(found.standard_error)) == (100_460, 1019)


def test_xxh64_agrees_with_the_reference():
    words = np.random.default_rng(1).integers(-(2**63), 2**63, 40_000)
    assert xxh64_values(pa.array(words)).tolist() == [xxhash.xxh64_intdigest(w.tobytes()) for w in words]
    for value, data in [
        (date(1970, 1, 3), struct.pack("<q", 2)),
        (datetime(1970, 1, 1, 0, 0, 1, 999), struct.pack("<q", 1000)),
        (-0.0, struct.pack("<d", -0.0)),
        ("é", "é".encode()),
    ]:
        assert xxh64_values(pa.array([value]))[0] == xxhash.xxh64_intdigest(data)


@pytest.mark.parametrize("value", [True, Decimal("1.5")])
def test_xxh64_refuses_types_that_presto_lacks(value):
    with pytest.raises(BadInput):
        xxh64_values(pa.array([value]))
