"""One release, run against a stand-in for the engine, to see what reaches the mechanisms."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.regrouping import UNDECLARED_KEYS
from gateway.answering.shares import ReleaseFunds
from gateway.answering.sources import run
from mechanisms import keys, measurements
from mechanisms.allowance import Allowance
from mechanisms.bins import ROW_WEIGHT, bin_of
from mechanisms.bounds import rung_counts
from mechanisms.keys import SEALED_MAX_CELLS, WEIGHT_UNIT, weight_limits
from policy.types import DOUBLE, INTEGER
from rewriter.plan import UNBOUNDED, Measure
from tests.support.releases import DOMAIN, KEY, count, funds_for, release, sealed, total

PEOPLE = Measure("n", "people", INTEGER)
BUYERS = Measure("n", "distinct", INTEGER, once_per_group=True)
HISTOGRAM = Measure("h", "histogram", DOUBLE, bits=4, whole=True)


class Crowd:
    """Serves as session and as gathered rows: so many people in each group, each with one row of 1."""

    def __init__(self, keys, people):
        self.keys = pa.table({"k": pa.array(keys, pa.string())} if keys is not None else {})
        self.people = np.array(people, np.int64)
        self.groups = len(people)

    def gather(self, release, domain):
        return self

    def add_table(self, name, table):
        self.table = table

    def key_weights(self, max_weight, max_groups):
        return self.people * max_weight

    def keep(self, mask):
        self.people, self.keys = self.people[mask], self.keys.filter(mask)
        self.groups = len(self.people)

    def rung_counts(self, measure, norm, whole):
        return rung_counts(np.ones(self.people.sum()), whole)

    def sums(self, measure, bound, norm, bands, lift):
        self.clipped_to = (bound, norm)
        return [(np.outer(np.arange(bands) == 0, self.people), Fraction(1))]

    def people_in_many(self, measure, most):
        return np.append(self.people, 0)

    def distinct(self, measure, bound, lift):
        self.clipped_to = (bound, 1)
        return self.people

    def histograms(self, measure, bound, lift):
        return [(bin_of(np.ones(1), measure.bits), np.array([n * ROW_WEIGHT])) for n in self.people]

    def release(self, planned, epsilon=100_000, mechanism="laplace", fan_out=1):
        (budget,) = funds_for([planned], epsilon, mechanism)
        prepared = PreparedRelease(planned, self.keys if planned.domain else None, fan_out)
        self.notes = run.run_release(self, prepared, budget)
        return [tuple(row.values()) for row in self.table.to_pylist()]


@pytest.fixture
def sensitivities(monkeypatch):
    seen = []
    for name in ("add_noise", "add_noise_in_bands"):
        real = getattr(measurements, name)
        monkeypatch.setattr(
            measurements, name, lambda x, *a, real=real, **k: seen.append(x.sensitivity) or real(x, *a, **k)
        )
    return seen


@pytest.mark.parametrize(
    ("measure", "fields", "fan_out", "expected"),
    [
        (count(bound=3), {}, 1, 3),
        (count(bound=3), {"sealed": sealed(n=5)}, 4, 23),
        (count(bound=3), {"sealed": sealed(n=5), "disjoint": True}, 4, 20),
        (count(bound=3), {"sealed": sealed(n=5), "rows_sql": None}, 1, 5),
        (PEOPLE, {}, 1, 1),
        (BUYERS, {"sealed": sealed(n=18)}, 1, 2),
        (replace(BUYERS, once_per_group=False, bound=2), {"sealed": sealed(n=18)}, 1, 20),
    ],
)
def test_noise_is_scaled_to_both_sources(sensitivities, measure, fields, fan_out, expected):
    Crowd(["a", "b"], [5, 5]).release(release(measure, keys=KEY, domain=DOMAIN, **fields), fan_out=fan_out)
    assert sensitivities == [expected]


@pytest.mark.parametrize(("measure", "norm"), [(count(), 2), (PEOPLE, 2), (BUYERS, 1)])
def test_gaussian_noise_covers_the_bound_that_rows_were_clipped_to(sensitivities, measure, norm):
    crowd = Crowd(["a", "b"], [500, 500])
    crowd.release(release(measure, keys=KEY, domain=DOMAIN), epsilon=1, mechanism="gaussian")
    # A buyer counts at most once in a group, so their squared L2 norm is at most the L1 bound.
    assert crowd.clipped_to[1] == norm
    assert crowd.clipped_to[0] == pytest.approx(float(sensitivities[0]) ** (2 / norm), rel=1e-8)


@pytest.mark.parametrize(("stability", "scale"), [(1, 3), (2, 6)])
def test_published_noise_has_the_scale_that_was_paid_for(stability, scale):
    crowd = Crowd([str(i) for i in range(4000)], [0] * 4000)
    rows = crowd.release(release(total(bound=3), keys=KEY, domain=DOMAIN, stability=stability), epsilon=1)
    assert np.mean([abs(row[1]) for row in rows]) == pytest.approx(scale, rel=0.1)
    assert rows[0][3] - rows[0][1] == pytest.approx(scale * math.log(20))


def test_key_selection_is_told_all_the_weight_that_a_subject_has(monkeypatch):
    told = {}
    monkeypatch.setattr(keys, "select_keys", lambda weights, **given: told.update(given) or weights > 0)
    rows = Crowd(["a", "b"], [5, 0]).release(release(keys=KEY, sealed=sealed(overlap=3)), fan_out=2)
    max_weight, max_groups = weight_limits(1)  # Beside exact runs, at any epsilon.
    assert told["total_weight"] == 7 * WEIGHT_UNIT
    assert told["max_weight"] == max_weight + 6 * WEIGHT_UNIT
    assert told["max_groups"] == max_groups + 6 * SEALED_MAX_CELLS
    assert rows == [("a",)]


def test_selected_rows_come_in_key_order_with_their_own_totals():
    rows = Crowd(["z", None, "lone", "a"], [30, 20, 1, 40]).release(release(count(), keys=KEY))
    assert [row[:2] for row in rows] == [("a", 40), ("z", 30), (None, 20)]


def test_no_candidates_looks_the_same_as_none_selected():
    nobody, one = Crowd([], []), Crowd(["lone"], [1])
    assert nobody.release(release(count(), keys=KEY)) == one.release(release(count(), keys=KEY)) == []
    assert (nobody.table.schema, nobody.notes) == (one.table.schema, one.notes)


@pytest.mark.parametrize("measure", [count(), HISTOGRAM])
@pytest.mark.parametrize(
    ("hide_empty", "people", "shown"),
    [(False, [0, 0, 9], ["a", "b"]), (False, [1, 0, 9], ["a", "b", None]), (True, [0, 0, 1], ["a"])],
)
def test_null_keys_and_hidden_rows_show_only_when_occupied(measure, hide_empty, people, shown):
    planned = release(measure, keys=KEY, domain=replace(DOMAIN, hide_empty=hide_empty))
    assert [row[0] for row in Crowd([None, "b", "a"], people).release(planned)] == shown


@pytest.mark.parametrize("measure", [count(bound=1), replace(HISTOGRAM, bound=1)])
def test_one_person_does_not_stand_out_at_an_ordinary_epsilon(measure):
    planned = release(measure, keys=KEY, domain=replace(DOMAIN, hide_empty=True))
    assert len(Crowd([str(i) for i in range(300)], [1] * 300).release(planned, epsilon=1)) <= 1


@pytest.mark.parametrize(("undeclared", "notes"), [(0, []), (7, [UNDECLARED_KEYS])])
def test_undeclared_keys_are_noted_and_never_shown(undeclared, notes):
    crowd = Crowd(["a"], [5, undeclared])
    rows = crowd.release(release(count(), keys=KEY, domain=replace(DOMAIN, complete=False)))
    assert (rows, crowd.notes) == ([("a", 5, 5, 5)], notes)


@pytest.mark.parametrize("measure", [total(), HISTOGRAM])
def test_null_without_blanks_the_empty_groups(measure):
    planned = release(measure, count(), keys=KEY, domain=DOMAIN)
    planned = replace(planned, statistics=(replace(planned.statistics[0], null_without="n"),))
    (_, filled, _, _), empty = Crowd(["a", "b"], [1, 0]).release(planned)
    assert (filled, empty) == (pytest.approx(1, abs=0.01), ("b", None, None, None))


def test_the_clipping_allowance_is_shared_by_size_with_a_floor():
    planned = release(count(), keys=KEY, domain=DOMAIN, rows_sql=None, sealed=sealed(n=5, clipped_people=12))
    rows = Crowd(["a", "b", "c"], [750, 250, 0]).release(planned)
    assert [low for _, _, low, _ in rows] == [750, 250, 0]
    assert [high - value for _, value, _, high in rows] == pytest.approx([90, 30, 20], abs=1)


@pytest.mark.parametrize("measure", [replace(HISTOGRAM, name="n"), replace(BUYERS, once_per_group=False)])
def test_a_starved_seal_without_bands_is_not_searched_for_them(measure):
    source = sealed(n=1, starved=True)
    source = replace(source, measures={"n": replace(source.measures["n"], blind=True)})
    crowd = Crowd(None, [4])
    crowd.sums = None
    crowd.release(release(measure, rows_sql=None, sealed=source))
    assert "Too few people" in crowd.notes[0]


def test_a_starved_seal_gives_a_note_and_open_ends():
    crowd = Crowd(None, [4])
    ((_, low, high),) = crowd.release(release(total(low=-1, high=1), sealed=sealed(x=1, starved=True)))
    assert (low, high) == (-UNBOUNDED, UNBOUNDED)
    assert "Too few people stand behind x" in crowd.notes[0]


def test_private_keys_are_never_shown_without_paying_to_select_them():
    crowd, planned = Crowd(["lone"], [1]), release(keys=KEY)
    with pytest.raises(ValueError):
        run.run_release(crowd, PreparedRelease(planned, None), ReleaseFunds(Allowance(0), {}))
    assert not hasattr(crowd, "table")
