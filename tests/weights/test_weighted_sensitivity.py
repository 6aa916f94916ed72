"""On neighbouring datasets, no weighted draw moves by more than the sensitivity that its noise assumes."""

from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest

from gateway.answering.sources.exact import Bound, ExactSource
from gateway.answering.sources.weighted import run_weighted
from learning.propensity import Propensity
from mechanisms import measurements
from mechanisms.noise import noisy_sums
from policy.model import Variable
from rewriter.planner import plan_query
from rewriter.weighting import FitSpan, Weighting
from tests.support.neighbours import OPEN_BOUND
from tests.support.releases import funds_for

WEIGHTS = np.array([1.0625, 40, 7.5])
BY_CHANNEL = Weighting(
    "w", "orders", (Variable(sql="channel"),), (("phone", "shop", "web"),), (FitSpan("w@1", 40),)
)
BY_SEX = Weighting("w", "people", (Variable(sql="sex"),), (("F", "M", "X"),), (FitSpan("w@1", 40),))
BY_PERIOD = replace(BY_CHANNEL, fits=(FitSpan("w@2", 40, date(2023, 4, 1)), *BY_CHANNEL.fits))
CASES = [
    (BY_PERIOD, "SELECT COUNT(*), SUM(amount) FROM orders"),
    (BY_CHANNEL, "SELECT COUNT(*), SUM(amount), AVG(qty) FROM orders"),
    (BY_CHANNEL, "SELECT DATE_TRUNC('month', day), COUNT(*), SUM(amount) FROM orders GROUP BY 1"),
    (BY_CHANNEL, "SELECT channel, AVG(CASE WHEN qty >= 3 THEN 1 ELSE 0 END) FROM orders GROUP BY 1"),
    (BY_CHANNEL, "SELECT COUNT(*) FROM orders, (VALUES (1), (2), (3)) v(n) WHERE channel = 'shop'"),
    (BY_CHANNEL, "SELECT SUM(price * units) FROM items JOIN orders USING (oid)"),
    (BY_SEX, "SELECT channel, COUNT(*), SUM(amount) FROM orders JOIN people USING (pid) GROUP BY 1"),
]


@pytest.fixture(scope="module", params=[None, date(2023, 6, 1)], ids=["open", "half sealed"])
def pair(request, neighbours):
    return neighbours(request.param)


def draws_of(data, weighting, sql, monkeypatch):
    """Each draw's exact totals, sensitivity and epsilon."""
    seen = []

    def watched(parts, sensitivity, noise, groups):
        seen.append((sum(totals * unit for totals, unit in parts), sensitivity, noise.epsilon))
        return noisy_sums(parts, sensitivity, noise, groups)

    monkeypatch.setattr(measurements, "noisy_sums", watched)
    monkeypatch.setattr(ExactSource, "single_bound", lambda *_: Bound(OPEN_BOUND))
    with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
        plan = plan_query(sql, (), snapshot.facts, weighting=weighting)
        [prepared] = data.preparations.of(plan, snapshot, 60)
        [budget] = funds_for(plan.releases, 1)
        count = len(weighting.fits)
        model = Propensity(
            *(np.resize(each, 3 * count) for each in (1 / WEIGHTS, WEIGHTS)),
            np.zeros((0, 0)),
            {"raking": np.resize([90, 2, 7.5], 3 * count)},
        )
        fits = SimpleNamespace(model=model, mean_weight=9, fit_variance=lambda _: 0)
        run_weighted(session, prepared, budget, fits)
    return seen


@pytest.mark.parametrize(("weighting", "sql"), CASES)
def test_one_person_moves_each_draw_by_at_most_its_sensitivity(pair, weighting, sql, monkeypatch):
    one, other = (draws_of(data, weighting, sql, monkeypatch) for data in pair)
    assert [draw[1:] for draw in one] == [draw[1:] for draw in other]
    moved = [sum(abs(a - b)) / stated for (a, stated, _), (b, _, _) in zip(one, other, strict=True)]
    assert 0.02 < max(moved) <= 1
    assert 0.999 < sum(epsilon for _, _, epsilon in one) <= 1
