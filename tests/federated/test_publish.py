"""Cells that were noised elsewhere become a run that ordinary SQL reads."""

import math
from datetime import date

import pytest

from policy.errors import BadInput, Refused
from tests.support.datasets import make_dataset
from tests.support.noisy_cells import column, commit_noisy

POLICY = """
tables:
  phones:
    unit: device
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-03-31}
    columns: {os: {type: text, values: [a, b]}, minutes: double}
  kinds: {public: true, columns: {os: text, maker: text}}
rollups:
  usage: {sql: "SELECT os, COUNT(*), SUM(minutes), MEDIAN(minutes) FROM phones GROUP BY os", noise: seal}
"""
ROUND = {
    "n": column([1000, -3], 100),
    "a1_1": column([500, 20], [400, 900]),
    "a2_0": column([[250, 500, 250], [1, -2, 0]], 1, edges=(0, 10, 20, 40)),
}


@pytest.fixture
def data(tmp_path):
    with make_dataset(tmp_path, POLICY) as data:
        for month in (1, 2):
            commit_noisy(data.home, "usage", [["a", "b"]], ROUND, date(2024, month, 9))
        yield data


def test_values_and_variances_add_up_for_free(data):
    answer = data.ask("SELECT COUNT(*), SUM(minutes) FROM phones")
    assert answer["rows"] == [[1994, 1040]]
    assert answer["intervals"][0][1] == pytest.approx([1040 + s * 2 * math.sqrt(2600) for s in (-1, 1)])
    assert answer["cost"] == {"epsilon": 0, "delta": 0}
    assert [epsilon for _, epsilon, _ in data.home.seal_costs()] == [0, 0]


def test_quantiles_are_interpolated_and_their_interval_holds_the_bin(data):
    answer = data.ask("SELECT MEDIAN(minutes) FROM phones WHERE os = 'a'")
    assert (answer["rows"], answer["intervals"]) == ([[15]], [[[10, 20]]])


def test_a_cell_that_a_join_repeats_repeats_its_noise(data):
    data.ingest(kinds=[{"os": "a", "maker": maker} for maker in "xyz"])
    joined = data.ask("SELECT SUM(minutes) FROM phones JOIN kinds USING (os)")
    alone = data.ask("SELECT SUM(minutes) FROM phones WHERE os = 'a'")
    assert joined["intervals"][0][0] == pytest.approx([3 * end for end in alone["intervals"][0][0]])


def test_what_was_not_committed_is_refused(data):
    with pytest.raises(Refused, match="does not keep"):
        data.ask("SELECT AVG(minutes) FROM phones")


def test_cells_outside_the_time_range_change_nothing(data):
    with pytest.raises(BadInput, match="time range"):
        commit_noisy(data.home, "usage", [["a", "b"]], ROUND, date(2024, 4, 1))
    assert len(data.home.seal_costs()) == 2


def test_a_tagged_run_is_committed_once(data):
    for _ in range(2):
        commit_noisy(data.home, "usage", [["a", "b"]], ROUND, date(2024, 3, 1))
    assert data.rows("SELECT SUM(1) FROM phones WHERE os = 'b'") == [[-9]]
