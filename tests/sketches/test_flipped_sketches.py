import struct
from decimal import Decimal

import numpy as np
import pytest

import sketches
from policy.errors import BadInput, HushqlError, Refused, TooLarge
from sketches.bitmap import Shape
from sketches.envelope import MAX_BYTES
from sketches.presto import presto_bytes

KEY = bytes(range(16))


def span(start, stop, epsilon=2, **options):
    options = options if "hash" in options else {"key": KEY, **options}
    return sketches.build(np.arange(start, stop), epsilon=epsilon, **options)


def noiseless(values, **options):
    return sketches.build(values, epsilon=1e6, hash="xxh64", **options)


def assert_near(found, truth, error_below):
    assert abs(found.estimate - truth) < 7 * found.standard_error < 7 * error_below
    assert found.interval[0] <= found.estimate <= found.interval[1]


@pytest.mark.parametrize("variant", ["symmetric", "xor"])
def test_union_merge_and_overlap(variant):
    ours, theirs = span(0, 100_000, 3, variant=variant), span(60_000, 160_000, variant=variant)
    assert_near(sketches.estimate(ours, theirs), 160_000, 7000)
    assert_near(sketches.estimate(sketches.merge(ours, theirs)), 160_000, 7000)
    assert_near(sketches.overlap(ours, theirs).both, 40_000, 7000)


def test_the_joint_estimate_of_one_sketch_is_its_likelihood_estimate():
    ours = span(0, 50_000)
    assert abs(sketches.overlap(ours, span(0, 10)).first.estimate - sketches.estimate(ours).estimate) <= 1


def test_overlap_intervals_are_neither_too_narrow_nor_too_wide():
    scores = []
    for _ in range(150):
        key = sketches.new_key()
        pair = span(0, 20_000, key=key, buckets=512), span(5000, 25_000, key=key, buckets=512)
        both = sketches.overlap(*pair).both
        scores.append((both.estimate - 15_000) / both.standard_error)
    assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_empty_sets_give_small_counts_that_are_never_negative():
    for _ in range(10):
        pair = span(0, 0), span(0, 0)
        for found in (sketches.estimate(pair[0]), sketches.estimate(*pair), sketches.overlap(*pair).both):
            assert 0 <= found.interval[0] <= found.estimate < 600


def test_saturation_is_reported_instead_of_a_number():
    full = [span(0, 100_000, 50, buckets=64, precision=3) for _ in range(2)]
    for parts in (full[:1], full):
        with pytest.raises(Refused, match="saturated"):
            sketches.estimate(*parts)


def test_an_id_hashes_alike_in_every_type():
    expected = noiseless([17, -3, 2**40]).bitmap
    for values in (
        ["17", " -3 ", f"{2**40}.0", None],
        [17.0, -3.0, 2.0**40, float("nan")],
        [Decimal("17.00"), Decimal(-3), Decimal(2**40)],
        iter([17, -3, 2**40, 17]),
    ):
        assert noiseless(values).bitmap == expected
    large = [2**63 - 1, 2**63]
    assert noiseless(np.array(large, np.uint64)).bitmap == noiseless(list(map(str, large))).bitmap
    assert noiseless(["e\u0301"]).bitmap == noiseless(["é"]).bitmap
    assert noiseless(["017"]).bitmap != noiseless([17]).bitmap


@pytest.mark.parametrize("values", [[1.5], [2.0**60], [True], [Decimal("1.5")], [1, "a"], "abc", 5])
def test_values_without_one_spelling_are_refused(values):
    with pytest.raises(BadInput):
        noiseless(values)


def test_one_person_sets_at_most_cap_bits_and_epsilon_is_split():
    values, people = (
        [*range(1000), *range(1000), 5000, 5000, 6000],
        ["a"] * 1000 + [" a"] * 1000 + ["b", "b", None],
    )
    assert 2 <= noiseless(values, unit=people, cap=3).bits.sum() <= 4
    assert noiseless([1, 1, 1, 2, 3], unit=[7] * 5, cap=3).bitmap == noiseless([1, 2, 3]).bitmap
    assert sketches.build(values, epsilon=6, key=KEY, unit=people, cap=3).epsilon == pytest.approx(2)


def test_capping_does_not_bias_the_count():
    values = np.arange(200_000)
    assert_near(sketches.estimate(noiseless(values, unit=values // 10, cap=2)), 40_000, 600)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"hash": "xxh64"}, "hash"),
        ({"key": b"another key, and a longer one"}, "key"),
        ({"buckets": 2048}, "buckets"),
        ({"precision": 16}, "precision"),
        ({"value_type": "text"}, "value type"),
        ({"variant": "xor"}, "variant"),
    ],
)
def test_mismatches_are_refused(options, reason):
    for combine in (sketches.merge, sketches.estimate, sketches.overlap):
        with pytest.raises(Refused, match=f"differ in .*{reason}"):
            combine(span(0, 0), span(0, 0, **options))


def test_shared_noise_is_refused():
    one, other = span(0, 10, hash="xxh64"), span(0, 10, hash="xxh64")
    merged = sketches.from_bytes(sketches.to_bytes(sketches.merge(one, other)))
    for repeat in (one, merged, sketches.from_presto(sketches.to_presto(one), "integer")):
        with pytest.raises(Refused, match="same noise"):
            sketches.estimate(one, repeat)


def test_results_that_would_be_mostly_noise_are_refused():
    parts = [span(0, 10, 1) for _ in range(12)]
    for combine in (sketches.merge, sketches.estimate):
        with pytest.raises(Refused, match="mostly noise"):
            combine(*parts)
    with pytest.raises(Refused) as refusal:
        sketches.merge(*parts[:6])
    assert "unmerged" in refusal.value.hint


def test_an_exact_bitmap_is_never_combined_or_written():
    exact = sketches.from_presto(presto_bytes(Shape(12, 24), 0, b"\1"), "integer")
    assert sketches.estimate(exact).estimate == 1
    for leak in (
        sketches.to_bytes,
        sketches.to_presto,
        lambda s: sketches.merge(span(0, 9, hash="xxh64"), s),
    ):
        with pytest.raises(Refused, match="noise"):
            leak(exact)


def test_only_prestos_kind_is_exported():
    for sketch in (span(0, 9), span(0, 9, hash="xxh64", variant="xor")):
        with pytest.raises(Refused, match="symmetric xxh64"):
            sketches.to_presto(sketch)


def test_every_cut_or_changed_byte_is_refused():
    sketch = sketches.build([1], epsilon=1, key=KEY, unit=[1], cap=2, buckets=4, precision=9)
    data = sketches.to_bytes(sketch)
    assert sketches.from_bytes(data) == sketch and KEY not in data and KEY.hex().encode() not in data
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data + b"\0"):
            with pytest.raises(BadInput):
                sketches.from_bytes(damaged)
    with pytest.raises(TooLarge):
        sketches.from_bytes(data + bytes(MAX_BYTES))


@pytest.mark.parametrize(
    "fields",
    [
        (8, 2, 8, 0.1, 1),
        (7, 0, 8, 0.1, 1),
        (7, 32, 32, 0.1, 1),
        (7, 2**31 - 1, 8, 0.1, 1),
        (7, 20, 24, 0.1, 1),
        (7, 2, 8, 0.5, 1),
        (7, 2, 8, float("nan"), 1),
        (7, 2, 8, 0.1, 2),
        (7, 2, 8, 0.1, -1),
        (7, 1, 1, 0.1, 1),
    ],
)
def test_bad_presto_headers_are_refused(fields):
    with pytest.raises(HushqlError):
        sketches.from_presto(struct.pack("<Biidi", *fields) + b"\xff")
