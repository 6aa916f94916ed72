"""Seals reuse what they chose, pay when it no longer fits, and never pass their cap."""

import json
import tarfile
from dataclasses import replace
from datetime import date
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from chunks.sealing import misfits
from chunks.sealing.listing import _as_text, _lacks, _parsed
from chunks.store.home import Home
from chunks.store.threshold_file import FILE, read_test
from chunks.upkeep.blur import blur
from chunks.upkeep.policy_change import apply_policy
from chunks.upkeep.rehearsal import rehearse
from gateway.owner.backup import back_up, restore
from gateway.owner.status import status, status_text
from mechanisms import measurements
from mechanisms.bounded import Bounded
from mechanisms.bounds import rung_counts
from policy.errors import Refused
from rewriter.facts import SealedBound
from rewriter.plan import Measure
from tests.support.datasets import HUGE, SampleDataset, make_dataset
from tests.support.spending import seeded, watching

POLICY = """
budget: {epsilon: 1.0e+12, delta: 0.9}
query: {epsilon: 100000, delta: 1.0e-9}
seal: {SEAL, rest_rho: 1.0e+12}
tables:
  t: {unit: pid, time: {column: day, chunk: month, from: 2023-01-01, to: 2024-12-31}}
rollups:
  r: {sql: "SELECT k, SUM(price) FROM t GROUP BY 1", noise: rest}
"""
QUARTER, WHOLE = Decimal("0.25"), Decimal(1)


@pytest.fixture(autouse=True)
def same_draws():
    with seeded():
        yield


def policy(seal="epsilon: 1", more=""):
    return POLICY.replace("SEAL", seal) + more


def send(data, month, people=3000, price=1.0, keys=(0, 1), months=1):
    """From `month` of 2023 on, everyone buys once a month for 10 to 20 times `price`."""
    days = [date(2023 + (each - 1) // 12, (each - 1) % 12 + 1, 1) for each in range(month, month + months)]
    pid = np.tile(np.arange(people), months)
    rows = {"pid": pid, "day": np.repeat(days, people), "k": np.take(keys, pid % len(keys))}
    return data.ingest(days[0], days[-1], t=pa.table(rows | {"price": price * (10.0 + pid % 11)}))


def revenue(data, month):
    sql = f"SELECT SUM(price) FROM t WHERE DATE_TRUNC('month', day) = DATE '2023-{month:02}-01'"
    return data.rows(sql)[0][0]


def listed(data):
    return [key for key, count in data.rows("SELECT k, COUNT(*) FROM t GROUP BY 1 ORDER BY 1") if count > 1]


def last_bound(data, rollup="r"):
    run = data.home.contents().runs[-1].run
    return next(run.bounds[rollup][name] for name, each in run.layouts[rollup].items() if each.kind == "sum")


@pytest.fixture
def tested(tmp_path):
    """Two usual months, so that a test is running."""
    with make_dataset(tmp_path, policy()) as data:
        assert [send(data, month).epsilon_spent for month in (1, 2)] == [WHOLE, QUARTER]
        yield data


def test_a_small_month_is_free_and_whole_and_changes_are_paid_once(tested):
    first = last_bound(tested)
    assert send(tested, 3, people=11).epsilon_spent == 0
    assert (last_bound(tested), revenue(tested, 3)) == (first, pytest.approx(165, rel=1e-3))
    assert 0 < send(tested, 4, price=3).epsilon_spent < 1
    assert (last_bound(tested).run >= 60, revenue(tested, 4)) == (True, pytest.approx(135_000, rel=1e-2))
    assert send(tested, 5, price=3).epsilon_spent == QUARTER
    assert send(tested, 6, price=3, keys=(1, 2)).epsilon_spent == Decimal("0.5")
    assert listed(tested) == [0, 1, 2]
    send(tested, 7, price=0.01)
    assert last_bound(tested).run < 1


def test_a_small_first_month_is_whole_and_binds_no_later_one(tmp_path):
    with make_dataset(tmp_path, policy()) as data:
        assert [send(data, month, people=11).epsilon_spent for month in (1, 2)] == [WHOLE, QUARTER]
        assert (last_bound(data).starved, revenue(data, 2)) == (True, pytest.approx(165, rel=1e-3))
        send(data, 3)
        assert (20 <= last_bound(data).run < 80, listed(data)) == (True, [0, 1])


def test_a_year_tells_of_a_month_but_a_month_not_of_a_year(tested, tmp_path):
    assert send(tested, 3, months=12).epsilon_spent == Decimal("0.5")
    assert last_bound(tested).run >= 240
    with make_dataset(tmp_path / "other", policy()) as data:
        send(data, 1, months=12)
        assert (send(data, 13).epsilon_spent, 20 <= last_bound(data).run < 80) == (QUARTER, True)


def test_at_the_cap_seals_go_on_and_say_what_that_costs(tmp_path):
    seal, more = (
        "epsilon: 1, lifetime_epsilon: 1.6",
        '  new: {sql: "SELECT k, -k, SUM(price) FROM t GROUP BY ALL"}',
    )
    with make_dataset(tmp_path, policy(seal)) as data:
        send(data, 1)
        with watching() as watched:
            send(data, 2, months=3, keys=(2, 3))
        watched.assert_composes_to(*data.home.seal_costs()[-1][1:])
        assert "A new rollup will borrow" in " ".join(apply_policy(data.home, policy(seal, more)))
        report = send(data, 5, price=30, keys=(1, 9))
        warnings = " ".join(report.warnings)
        assert "of SUM(price) lies above the bound that an earlier seal chose" in warnings
        assert "epsilon 1.6 of their cap of 1.6" in warnings
        assert (report.epsilon_spent, last_bound(data, "new")) == (0, last_bound(data))
        assert (revenue(data, 5), listed(data)) == (pytest.approx(1_350_000, rel=1e-2), [0, 1, 2, 3])
        found = status(data.home)
        assert found["budget"]["seals_capped"] == found["budget"]["seals_cap"] == found["budget"]["seals"]
        assert "Raise seal.lifetime_epsilon" in status_text(found)
        assert "weakens the promise" in " ".join(apply_policy(data.home, policy(more=more)))
        send(data, 6, price=30, keys=(1, 9))
        assert 9 in listed(data)


def test_at_the_cap_a_long_run_gets_no_bound_by_its_length_and_stays_whole(tmp_path):
    with make_dataset(tmp_path, policy("epsilon: 1, lifetime_epsilon: 1")) as data:
        send(data, 1)
        month = last_bound(data)
        assert send(data, 2, months=20).epsilon_spent == 0
        assert last_bound(data).run == 2 * month.run
        assert revenue(data, 7) == pytest.approx(45_000, rel=1e-2)


def test_the_owner_is_told_when_a_few_people_are_beyond_every_band(tested):
    assert "of SUM(price) was too far above its bound to be kept" in send(tested, 3, 11, 1e9).warnings[0]


def test_a_larger_epsilon_lists_a_value_too_rare_for_the_running_test(tested):
    apply_policy(tested.home, policy("epsilon: 1000"))
    send(tested, 3, people=20, keys=(7,))
    assert listed(tested) == [0, 1, 7]


def test_choices_outlive_their_runs(tested):
    with tested.home.writing() as contents:
        contents.runs.clear()
        tested.home.commit(contents)
    assert (send(tested, 3, people=11).epsilon_spent, listed(tested)) == (0, [0, 1])


def failing(data, month, **changes):
    with patch.object(Home, "commit", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        send(data, month, **changes)


def test_a_failed_command_gives_no_second_try_and_no_free_test(tested):
    running = read_test(tested.path)
    failing(tested, 3)
    assert read_test(tested.path) == running
    failing(tested, 3, price=3)
    assert read_test(tested.path) == replace(running, noise=None)
    with patch.object(measurements, "exceeds", side_effect=AssertionError):
        assert send(tested, 3).epsilon_spent == WHOLE
    failing(tested, 4)
    unpaid = read_test(tested.path)
    assert (unpaid.id != running.id, send(tested, 4).epsilon_spent) == (True, QUARTER)
    assert (read_test(tested.path), send(tested, 5).epsilon_spent) == (unpaid, 0)


def test_the_threshold_reaches_no_rehearsal_backup_or_restore(tested, tmp_path):
    running = read_test(tested.path)
    with patch.object(measurements, "exceeds", wraps=measurements.exceeds) as asked:
        lines = rehearse(tested.home, lambda stage: send(SampleDataset(stage), 3, price=3))
    assert running.noise not in {call.args[1].noise for call in asked.call_args_list}
    assert (asked.called, read_test(tested.path)) == (True, running)
    back_up(tested.home, tmp_path / "backup")
    with tarfile.open(tmp_path / "backup") as archive:
        assert FILE not in archive.getnames()
    shown = (tmp_path / "backup").read_bytes() + json.dumps(
        [lines, status(tested.home)], default=str
    ).encode()
    assert str(abs(running.noise)).encode() not in shown
    restore(tmp_path / "backup", tmp_path / "restored", tested.path)
    with SampleDataset.open(tmp_path / "restored") as restored:
        assert send(restored, 3).epsilon_spent == QUARTER
    (tested.path / FILE).write_text((tested.path / FILE).read_text().replace(str(running.noise), "0"))
    assert read_test(tested.path) is None


def test_releases_are_paid_in_full_outside_the_cap(tmp_path):
    noisy = '  published: {sql: "SELECT COUNT(*) FROM t", noise: seal}'
    with make_dataset(tmp_path, policy("epsilon: 9, lifetime_epsilon: 4", noisy)) as data:
        assert [send(data, month).epsilon_spent for month in (1, 2)] == [9, 5]
        budget = status(data.home)["budget"]
        assert (budget["seals"]["epsilon"], budget["seals_capped"]["epsilon"]) == (14, 4)


def test_a_home_that_passed_the_cap_before_there_was_one(tmp_path):
    with make_dataset(tmp_path, policy().replace("noise: rest", "noise: query")) as data:
        send(data, 1)
        first = last_bound(data)
        with data.home.writing() as contents:
            contents.seals = [replace(contents.seals[0], capped=None)] * 18
            contents.choices.rollups.clear()
            data.home.commit(contents)
        apply_policy(data.home, policy("epsilon: 1, lifetime_epsilon: 5"))
        with pytest.raises(Refused, match=r"18 of their cap of 5, so every value of .t.k. would be"):
            blur(data.home)
        apply_policy(data.home, policy())
        assert [send(data, month).epsilon_spent for month in (2, 3)] == [Decimal("0.5"), 0]
        assert (last_bound(data), blur(data.home).epsilon_spent, listed(data)) == (first, 1, [0, 1])


def test_one_gaussian_selection_pays_for_all_that_share_its_rho(tmp_path):
    more = '  s: {sql: "SELECT k + 1, k + 2, k + 3, k // 2, COUNT(*) FROM t GROUP BY ALL"}'
    with make_dataset(tmp_path, policy(f"epsilon: {HUGE}", more)) as data:
        send(data, 1, people=10)
        with watching() as watched:
            apply_policy(
                data.home,
                policy(f"epsilon: {HUGE}", more + more.replace("  s:", "\n  u:").replace("//", "*")),
            )
            send(data, 2, people=10)
    shares = [
        draw for some in watched.draws.values() if id(some) not in watched.light for draw in some if draw.rho
    ]
    assert sorted(draw.drawn for draw in shares) == [False] * 5 + [True]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["", " a", "é\n"]),
        pa.array([0.1, -1e300, float("inf"), float("nan"), 1 / 3]),
        pa.array([Decimal("-0.01"), Decimal("1e-10"), Decimal(10**20)], pa.decimal128(38, 10)),
        pa.array([-719162, 0, 2932896], pa.date32()),
        pa.array([-(10**16), 1, 10**17], pa.timestamp("us")),
    ],
)
def test_keys_of_every_type_survive_the_catalog(values):
    assert not _lacks(_parsed(_as_text(values), values.type), values).any()


def test_a_person_moves_no_score_further_than_stated():
    rng, measure, furthest = np.random.default_rng(1), Measure("m", "histogram", None, bits=2), {}

    def scores(norms, bound, rough):
        counts, ones = rung_counts(norms, False), np.ones(len(norms), np.int64)
        bins, edges = (np.log2(norms) * 4 + 161).astype(np.int64), np.array([-1e30, 1, 1.5, 2, 8, 1e30])
        weights = Bounded(np.bincount(bins % 3, 9 * ones, 3).astype(np.int64), 9)
        return {
            "bound": misfits.of_bound(counts, counts, bound, 20, whole=False, epsilon=5, rough=rough),
            "keys": misfits.of_keys(weights, np.array([True, False, True]), 50),
            "bins": misfits.of_bins(Bounded([(bins, 9 * ones)], 9), measure, edges, 5, guessed=rough),
        }

    for _ in range(300):
        norms, height = rng.lognormal(1, 2, rng.integers(2, 100)), rng.lognormal(1, 3)
        given = SealedBound(height, height / 2, banded=rng.random() < 0.5), rng.random() < 0.3
        for (name, one), other in zip(
            scores(norms, *given).items(), scores(norms[1:], *given).values(), strict=True
        ):
            moved = abs(one._exact.item() - other._exact.item()) / one.sensitivity
            furthest[name] = max(furthest.get(name, 0), moved)
    assert furthest == {"bound": 1, "keys": 1, "bins": 1}
