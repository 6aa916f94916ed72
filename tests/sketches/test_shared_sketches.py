"""Sketches that a seal keeps for a partner, and the choice of their size."""

from datetime import date

import numpy as np
import pytest

import sketches
from chunks.upkeep.policy_change import apply_policy
from chunks.upkeep.sketch_export import shared_sketch
from policy.errors import BadInput, Refused
from sketches.sizing import best_size, overlap_sizes
from tests.support.cli import hushql
from tests.support.datasets import make_dataset

KEY = b"0123456789abcdef0123456789abcdef\n"
TABLE = """
budget: {epsilon: 10}
tables:
  lines:
    unit: id
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-12-31}
    columns: {email: text, plan: {values: [a, b]}}
"""
JANUARY, FEBRUARY = (date(2024, 1, 1), date(2024, 1, 31)), (date(2024, 2, 1), date(2024, 2, 29))


def policy(**changes):
    keys = {"table": "lines", "column": "LOWER(email)", "epsilon": 60, "buckets": 4096, "hash": "xxh64"}
    listed = ", ".join(f"{key}: {value}" for key, value in (keys | changes).items() if value)
    return f"{TABLE}sketches:\n  ours: {{{listed}}}\n"


def lines(day, people):
    return [{"id": n, "day": day, "email": f"U{n}@x.org", "plan": "ab"[n % 2]} for n in people]


def theirs(people, **how):
    return sketches.build([f"u{n}@x.org" for n in people], epsilon=60, **how or {"hash": "xxh64"})


def test_a_sealed_sketch_is_the_one_that_the_partner_would_build(tmp_path):
    with make_dataset(tmp_path, policy(hash=None, key="shared.key", where="plan = 'a'")) as data:
        with pytest.raises(BadInput, match="needs the key in"):
            data.ingest(*JANUARY, lines=lines(JANUARY[0], range(10)))
        (data.path / "shared.key").write_bytes(KEY)
        data.ingest(*JANUARY, lines=lines(JANUARY[0], range(600)) + lines(JANUARY[1], range(50)))
        for name in ("first", "second"):
            assert hushql("sketch", "share", data.path, "ours", "--out", tmp_path / name).status == 0
        assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
        ours, wanted = (
            sketches.from_bytes((tmp_path / "first").read_bytes()),
            theirs(range(0, 600, 2), key=KEY),
        )
        assert (ours.scheme, ours.bitmap) == (wanted.scheme, wanted.bitmap)
        assert [epsilon for _, epsilon, _ in data.home.seal_costs()] == [60] and data.spent()["epsilon"] == 0
        assert hushql("report", data.path, "--format", "json").json["guarantee"]["epsilon_at_most"] is None
        assert hushql("check", data.path).status == 0


def test_a_person_sets_no_more_bits_than_the_cap_and_pays_for_them_all(tmp_path):
    many = [{"id": 1, "day": JANUARY[0], "email": f"u{n}@x.org", "plan": "a"} for n in range(10, 60)]
    with make_dataset(tmp_path, policy(cap=3, epsilon=180)) as data:
        assert "47 values beyond" in " ".join(data.ingest(*JANUARY, lines=many).warnings)
        assert shared_sketch(data.home, "ours").sketch.bitmap == theirs(range(10, 13)).bitmap
        apply_policy(data.home, policy(cap=3, epsilon=3))
        data.ingest(*FEBRUARY, lines=lines(FEBRUARY[0], [1]))
        flipped = shared_sketch(data.home, "ours", *FEBRUARY).sketch
        assert flipped.bits.mean() == pytest.approx(1 / (1 + np.e), abs=0.008)


def test_periods_are_shared_alone_or_together_and_follow_a_replacement(tmp_path):
    with make_dataset(tmp_path, policy()) as data:
        data.ingest(*JANUARY, lines=lines(JANUARY[0], range(100)))
        data.ingest(*FEBRUARY, lines=lines(FEBRUARY[0], range(500, 600)))
        data.ingest(*FEBRUARY, replace=True, lines=lines(FEBRUARY[0], range(50, 200)))
        assert shared_sketch(data.home, "ours", *FEBRUARY).sketch.bitmap == theirs(range(50, 200)).bitmap
        assert shared_sketch(data.home, "ours").sketch.bitmap == theirs(range(200)).bitmap
        out = tmp_path / "presto.bin"
        assert "merges 2 seals" in hushql("sketch", "share", data.path, "ours", "--presto", "--out", out).err
        assert sketches.from_presto(out.read_bytes()).bitmap == theirs(range(200)).bitmap

        spring = date(2024, 3, 1), date(2024, 4, 30)
        data.ingest(*spring, lines=lines(spring[0], range(9)))
        with pytest.raises(Refused, match="can't be divided"):
            shared_sketch(data.home, "ours", date(2024, 4, 1))
        with pytest.raises(Refused, match="only a part would go"):
            data.ingest(date(2024, 4, 1), spring[1], replace=True, lines=lines(spring[1], range(5)))
        apply_policy(data.home, policy(column="email"))
        data.ingest(date(2024, 5, 1), date(2024, 5, 31), lines=lines(date(2024, 5, 1), range(9)))
        with pytest.raises(Refused, match="has counted both"):
            shared_sketch(data.home, "ours")


def test_time_that_was_sealed_without_the_sketch_is_not_passed_off_as_covered(tmp_path):
    rollup = 'rollups: {all: {sql: "SELECT COUNT(*) FROM lines"}}\n'
    with make_dataset(tmp_path, TABLE + rollup) as data:
        data.ingest(*JANUARY, lines=lines(JANUARY[0], range(20)))
        apply_policy(data.home, policy() + rollup)
        data.ingest(*FEBRUARY, lines=lines(FEBRUARY[0], range(20)))
        assert "2024-01-01" in shared_sketch(data.home, "ours").left_out
        with pytest.raises(Refused, match="does not cover"):
            shared_sketch(data.home, "ours", JANUARY[0], FEBRUARY[1])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"buckets": None}, "`buckets` is missing"),
        ({"buckets": 5000}, "power of two"),
        ({"buckets": 2**20}, "too large"),
        ({"key": "k"}, "either"),
        ({"column": "day"}, "can't hash"),
        ({"column": "MAX(email)"}, "aggregate"),
        ({"where": "email IN (SELECT 1)"}, "subquery"),
    ],
)
def test_a_bad_sketch_is_refused_with_the_policy(tmp_path, changes, cause):
    with pytest.raises(BadInput) as refusal:
        make_dataset(tmp_path, policy(**changes))
    assert cause in refusal.value.message + refusal.value.hint


@pytest.mark.thorough
def test_the_advised_error_is_the_one_that_an_overlap_then_has():
    sizes = overlap_sizes(20_000, 200_000, 5000, 2, 3)
    for size in (sizes[0], sizes[3]):
        ours = sketches.build(np.arange(20_000), epsilon=2, hash="xxh64", buckets=size.buckets)
        other = sketches.build(np.arange(15_000, 215_000), epsilon=3, hash="xxh64", buckets=size.buckets)
        assert sketches.overlap(ours, other).both.standard_error == pytest.approx(
            size.standard_error, rel=0.12
        )
    assert best_size(overlap_sizes(1000, 1000, 100, 2, 2)).buckets == 4096
    advice = hushql(
        "sketch", "size", "--ours", 100_000, "--theirs", 2_000_000, "--epsilon", 2, "--format", "json"
    )
    assert advice.json["buckets"] == 2**19
