"""The work of a fit or a vote that one person can decide."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from chunks.querying.model_source import open_source, select_chunks
from learning import likelihood
from learning.summaries import VOTE_PASSES
from rewriter.models import plan_model
from tests.support.datasets import make_dataset

POLICY = """
tables:
  t:
    unit: pid
    keep_rows: KEPT
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-12-31}
    columns: {x: {type: integer, min: 0, max: 100}, lost: boolean}
models:
  m: {table: t, family: binomial, target: lost, features: [x]}
"""


def dataset(folder, lost, kept="forever"):
    rows = {"pid": range(100), "day": [date(2024, 1, 1)] * 100, "x": range(100), "lost": lost}
    return make_dataset(folder, POLICY.replace("KEPT", kept), t=pa.table(rows))


@pytest.mark.parametrize("lost", [np.zeros(100, bool), np.arange(100) == 40, np.arange(100) > 50])
def test_a_vote_makes_as_many_passes_whatever_the_rows_and_finds_the_same_voter(tmp_path, monkeypatch, lost):
    passes, expand = [], likelihood._expand
    monkeypatch.setattr(likelihood, "_expand", lambda *args: passes.append(1) or expand(*args))
    with dataset(tmp_path / "home", lost) as data, data.home.reading() as snapshot:
        chosen = select_chunks(plan_model("m", snapshot.facts), snapshot, None, None)
        with open_source(data.home, snapshot, chosen, 60) as source:
            [voter] = source.voters()
            assert len(passes) == VOTE_PASSES
            [as_sealed] = source.exact_chunks()
    assert np.array_equal(voter, as_sealed.summary.classifier)


@pytest.mark.parametrize("kept", ["forever", "0d"])
def test_a_person_may_be_alone_in_a_chunk_for_each_of_their_rows(tmp_path, kept):
    with dataset(tmp_path / "home", [True] * 100, kept) as data, data.home.reading() as snapshot:
        plan = plan_model("m", snapshot.facts)
        one, two, twelve = (
            select_chunks(plan, snapshot, None, last) for last in (date(2024, 1, 31), date(2024, 2, 29), None)
        )
    for votes in (0, 1):
        each = two.price(100, votes) - one.price(100, votes)
        assert each > 0
        assert twelve.price(100, votes) == pytest.approx(one.price(100, votes) + 11 * each)
        assert twelve.price(2, votes) == two.price(2, votes)
