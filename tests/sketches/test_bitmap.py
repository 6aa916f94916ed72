import numpy as np
import pytest

from policy.errors import BadInput
from sketches.bitmap import STORED, Shape, bit_positions, pack_bits, unpack_bits
from sketches.ones import count_from_ones


def random_bitmap(rng, values, shape=STORED):
    hashes = rng.integers(0, 2**64, values, dtype=np.uint64)
    return np.flatnonzero(np.bincount(bit_positions(hashes, shape)))


def test_top_bits_pick_the_bucket_and_trailing_zeros_the_level():
    hashes = np.array([0x9F29CB17A2A49995, 0xEAC73E4044E82DB0, 0, 1 << 63], dtype=np.uint64)
    levels, buckets = np.divmod(bit_positions(hashes, Shape(12, 24)), 4096)
    assert (levels.tolist(), buckets.tolist()) == ([0, 4, 23, 23], [2546, 3756, 0, 2048])


@pytest.mark.parametrize(("b", "precision"), [(0, 8), (4, 0), (12, 56), (32, 8)])
def test_impossible_shapes_are_refused(b, precision):
    with pytest.raises(BadInput):
        Shape(b, precision)


@pytest.mark.parametrize(
    ("values", "most_bytes"), [(0, 6), (1, 11), (40, 206), (2000, 2500), (100_000, 14_000)]
)
def test_packing_is_lossless_and_small(values, most_bytes):
    positions = random_bitmap(np.random.default_rng(0), values)
    packed = pack_bits(positions)
    assert np.array_equal(unpack_bits(packed), positions)
    assert len(packed) <= most_bytes


def test_the_stored_form_does_not_change():
    stored = bytes.fromhex("01 00 04000000 01feffff ff000000 00010000")
    assert pack_bits(np.array([0, 254, 254, 509, 765])) == stored
    assert unpack_bits(stored).tolist() == [0, 254, 509, 765]


def test_unsorted_positions_are_an_error():
    with pytest.raises(ValueError, match="sorted"):
        pack_bits(np.array([5, 3]))


def test_damage_and_other_versions_are_reported():
    for packed in (pack_bits(np.array([1, 900])), pack_bits(np.arange(5000))):
        for damaged in (b"", packed[:-1], packed[:7]):
            with pytest.raises(BadInput, match="damaged"):
                unpack_bits(damaged)
        with pytest.raises(BadInput, match="format 2"):
            unpack_bits(b"\x02" + packed[1:])


@pytest.mark.parametrize("values", [100, 2000, 50_000])
@pytest.mark.parametrize("scale", [0, 18])
def test_counts_are_unbiased_and_intervals_hold_them(values, scale):
    rng, shape = np.random.default_rng(0), Shape(12, 24)
    ones = np.array([len(random_bitmap(rng, values, shape)) for _ in range(200)]) + rng.laplace(0, scale, 200)
    estimate, low, high = count_from_ones(ones, 3 * scale, shape)
    assert abs(estimate.mean() - values) < 0.3 * estimate.std()
    assert np.mean((low <= values) & (values <= high)) >= 0.91
    assert np.median(high - low) < 2 * 4 * estimate.std()


def test_negative_tiny_and_saturated_counts():
    estimate, low, high = count_from_ones(np.array([-50.0, 0, 1, 7, 1e9]), 3.0, STORED)
    assert estimate[:4] == pytest.approx([0, 0, 1, 7], abs=0.01)
    assert (low >= 0).all()
    assert high[0] == pytest.approx(3, abs=0.01)
    assert 1e11 < estimate[-1] < high[-1] == np.inf
