"""Devices total their rows, so that a round's counts and sums are those of all rows."""

import itertools
import random
import statistics
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest

from federated import totals
from hushql.device import field, forms
from hushql.device.config import TIER_ROWS
from hushql.device.encoding import Tally, encode
from hushql.device.sharing import Layout
from tests.support.rounds import EXACT, POLICY, aggregators, config_of

DAY = date(2024, 1, 15)
BY_OS = "SELECT os, COUNT(*), SUM(minutes), AVG(heat), VAR_POP(heat) FROM usage GROUP BY 1 ORDER BY 1"
X = ["column", "x", "integer"]
BY_X = [{"value": X, "among": [["literal", "integer", str(n)] for n in range(3)]}]


def phones(sizes):
    """Those with more rows have more minutes in each."""
    dice = random.Random(1)
    return [
        [
            {
                "day": DAY,
                "os": dice.choice(["linux", "mac"]),
                "minutes": min(30 * size, 500) + n % 50,
                "heat": n % 9 - 4,
            }
            for n in range(size)
        ]
        for size in sizes
    ]


def opened(config, devices):
    """The totals without noise."""
    layout = Layout(config)
    summed = field.total(np.array([layout.vector(encode(config, rows))[layout.x] for rows in devices]))
    return field.to_signed(totals.noisy_share(config.model_copy(update={"noise": "none"}), summed))


@pytest.mark.parametrize("wishes", [{"epsilon": EXACT}, {"noise": "none"}])
def test_counts_sums_and_variances_are_those_of_all_rows(tmp_path, wishes):
    devices = phones([0, 1, 2, 3, 4, 5, 17, 70] * 4 + [300])
    policy = POLICY.replace("by_os: {noise: seal,", "by_os: {noise: rest,") if "noise" in wishes else POLICY
    with aggregators(tmp_path, policy) as both:
        both.collect("by_os", devices, day=DAY, **wishes)
        found = both.data.rows(BY_OS, epsilon=10**7)
    assert len(found) == 2
    for os, *values in found:
        own = [row for rows in devices for row in rows if row["os"] == os]
        heats = [row["heat"] for row in own]
        wanted = [
            len(own),
            sum(row["minutes"] for row in own),
            statistics.mean(heats),
            statistics.pvariance(heats),
        ]
        assert values == pytest.approx(wanted, rel=0.005, abs=0.01)


def test_an_interval_allows_for_devices_too_few_to_show(tmp_path, monkeypatch):
    monkeypatch.setattr(totals.measurements, "add_whole_noise", lambda zeros, _: zeros._exact)
    with aggregators(tmp_path) as both:
        both.collect(
            "buttons", [[{"button": "a"}] * size for size in [1] * 110 + [4] * 20], epsilon=Decimal(1)
        )
        answer = both.data.ask("SELECT COUNT(*) FROM taps")
    [[count]], [[(low, high)]] = answer["rows"], answer["intervals"]
    assert count == 110 and 95 < low < 110 and 190 < high < 320


@pytest.mark.parametrize("picks", [None, 1, 4])
def test_no_rows_add_more_than_the_sensitivity(picks):
    listed = [
        {"kind": kind, "value": X, "levels": 2, "epsilon": 1, "picks": picks} for kind in ("count", "squares")
    ]
    config = config_of(tiered=True, keys=BY_X, statistics=listed)
    for size in (*TIER_ROWS[:4], 5, 17, 5000):
        parts = totals.split(config, opened(config, [[{"x": 2 + n % 2} for n in range(size)]]))
        for statistic, cells in zip(config.statistics, parts, strict=True):
            assert cells.min() == 0 and cells.sum() <= config.sensitivity(statistic)
            assert cells.sum() == config.sensitivity(statistic) or size in (5, 17)


@pytest.mark.parametrize("picks", [1, 4])
@pytest.mark.thorough
def test_picked_rows_stand_for_all_and_their_error_is_known(picks):
    listed = [{"kind": "histogram", "value": X, "levels": 2, "picks": picks}, {"kind": "tier"}]
    config = config_of(tiered=True, statistics=[each | {"epsilon": EXACT} for each in listed])
    [counts] = totals.estimates(config, opened(config, [[{"x": 0}] * 2 + [{"x": 1}] * 7] * 1500))
    assert (np.abs(counts.value - [3000, 10_500]) < 5.5 * np.sqrt(counts.variance)).all()
    assert (np.sqrt(counts.variance) < 0.1 * counts.value).all()


@pytest.mark.parametrize(("held", "wanted"), [(300, 300), (9000, 4000)])
def test_the_rows_that_were_read_in_time_stand_for_all(monkeypatch, held, wanted):
    listed = [{"kind": "count", "epsilon": EXACT}, {"kind": "tier", "epsilon": EXACT}]
    config = config_of(tiered=True, statistics=listed)
    monkeypatch.setattr(forms, "time", SimpleNamespace(monotonic=itertools.count(1).__next__))
    tally, layout = Tally(config), Layout(config)
    with pytest.raises(TimeoutError):
        tally.read([{}] * held, deadline=300)  # A row takes three ticks.
    share = totals.noisy_share(config, layout.vector(tally.blocks())[layout.x])
    assert totals.estimates(config, field.to_signed(share))[0].value == [wanted]


def test_a_report_that_fills_several_groups_is_rejected(tmp_path):
    with aggregators(tmp_path) as both:
        current = both.open("buttons", epsilon=EXACT)
        a, b = (encode(current.config, [{"button": button}]) for button in "ab")
        twice = [first if second is None else second for first, second in zip(a, b, strict=True)]
        both.upload(current, [current.layout.seal(current.layout.vector(each)) for each in (a, twice)])
        both.leader.close_round(current.id)
        assert both.status(current)["rejected"] == 1 and both.data.rows("SELECT COUNT(*) FROM taps") == [[1]]


def test_a_device_cuts_periods_by_the_zone_of_the_table(tmp_path):
    policy = POLICY.replace("to: 2024-03-31}", "to: 2024-03-31, zone: Asia/Tokyo}")
    rows = [{"day": datetime(2024, 1, 31, hour, tzinfo=UTC), "os": "mac"} for hour in (14, 15, 16)]
    with aggregators(tmp_path, policy) as both:
        both.collect("by_os", [rows], day=date(2024, 2, 1), epsilon=EXACT)
        assert both.data.rows("SELECT COUNT(*) FROM usage") == [[2]]
