"""Whoever holds HOME gets no row back from a model's file, and the fits lose little by it."""

from dataclasses import replace
from datetime import date
from fractions import Fraction
from unittest import mock

import duckdb
import numpy as np
import pytest

from chunks.sealing import model_keeper
from chunks.sealing.model_screen import Screen
from chunks.store.model_format import read_chunks
from chunks.upkeep.blur import blur
from gateway.answer import vote
from gateway.answering.quotes.model_request import VoteRequest
from gateway.owner.exact_models import exact_summaries
from learning.bounded_gram import UNIT, sensitivity
from mechanisms import measurements
from mechanisms.noise import Gaussian, noisy_units
from policy.errors import Refused
from rewriter.models import plan_model
from tests.support.datasets import make_dataset
from tests.support.models import MONTHS, before_noise, customers, exact, fit, plain_features, policy

DEFAULTS = "budget: {epsilon: 1000000, delta: 0.01}\n"
SECRET = 187.31
LONER = customers(1, first_id=9000)[0] | {"spend": SECRET, "day": "2024-01-20"}
JANUARY = [row | {"day": "2024-01-05"} for row in customers(120)]
FEBRUARY = [row | {"day": "2024-02-05"} for row in customers(120, seed=1, first_id=500)]
COMMON = [row | {"plan": "plus"} if row["plan"] == "max" else row for row in JANUARY]

ALONE = {
    "in a chunk": [*FEBRUARY, LONER],
    "in a level": [*COMMON, LONER | {"plan": "max"}],
    "in a level, with many rows": [*COMMON, *[LONER | {"plan": "max"}] * 40],
    "in a level, every month": [
        *COMMON,
        *(LONER | {"plan": "max", "day": f"2024-0{n}-01"} for n in (1, 2, 3)),
    ],
    "in the first level": [*(row for row in JANUARY if row["plan"] != "basic"), LONER | {"plan": "basic"}],
    "in a class": [*(row | {"lost": False} for row in JANUARY), LONER | {"lost": True}],
    "with a number": [*(row | {"age": 18} for row in JANUARY), LONER | {"age": 44}],
    "between two flags": [
        *(row | {"city": "Oslo" if row["plan"] == "max" else "Bergen"} for row in JANUARY),
        LONER | {"plan": "basic", "city": "Oslo"},
    ],
    "between two models": [*JANUARY, LONER | {"lost": ""}],
}


def stored(data, name):
    """By reading the model's files, as someone who holds HOME would."""
    contents = data.home.contents()
    design = plan_model(name, contents.facts(data.home.policy, data.home.today())).design
    with duckdb.connect() as db:
        files = [data.path / run.file for run in contents.model_runs if run.model == name]
        return [each for file in files for each in read_chunks(db, file, design)]


def gives_the_secret(data):
    """Solves the exact sums for each combination of columns that might hold only a few rows."""
    lost = [each.summary.gram for each in stored(data, "lost") if each.summary]
    guesses = []
    for gram in (each.summary.gram for each in stored(data, "spend") if each.summary):
        one, age, plus, most, oslo, _ = gram
        flags = [plus + one / 2, most + one / 2, oslo + one / 2]
        for sums in (one, *flags, one - flags[0] - flags[1], age + one, flags[2] - flags[1]):
            guesses += [sums[-1] / sums[0]] if abs(sums[0]) > 1e-6 else []
        for other in lost:  # The features alone show a row that one model lacks, or the lone one of a class.
            for sums in (gram[0] - other[0], (other[0] + other[-1] / np.log(19)) / 2):
                if round(sums[0]) == 1 and abs((sums[1] + 1) * 36 + 18 - LONER["age"]) < 0.01:
                    return True
    return any(abs(guess - SECRET) < 0.005 for guess in guesses)


def sealed_bare(folder, text, rows):
    """As 0.1.0 sealed: with no screen, and no noise."""
    with (
        mock.patch.object(model_keeper, "screen", lambda *_: Screen({})),
        mock.patch.object(measurements, "noisy_units", lambda totals, *_: totals),
        mock.patch.object(model_keeper, "keep_at_rest", in_one_entry_a_chunk),
    ):
        return make_dataset(folder, text, customers=rows)


def in_one_entry_a_chunk(work, plan, run, summaries, grams):
    entries = [replace(each, bounded_gram=grams[each.chunk]) for each in summaries]
    return model_keeper._written(work, run, entries)


@pytest.mark.parametrize("case", ALONE)
def test_nobody_who_is_alone_comes_back(tmp_path, case):
    text = DEFAULTS + policy("spend", "lost", table=MONTHS)
    with sealed_bare(tmp_path / "old", text, ALONE[case]) as old:
        assert gives_the_secret(old)
        if case != "between two models":  # Blur judges each model by itself.
            assert "exact fits will" in blur(old.home).warnings[0] and not gives_the_secret(old)
    with make_dataset(tmp_path / "new", text) as data:
        report = data.ingest(customers=ALONE[case])
        assert not gives_the_secret(data)
        theirs = sum(row["id"] == LONER["id"] for row in ALONE[case])
        assert f"model spend: exact fits will lack {theirs} row" in report.warnings[0]
        chosen, summaries = exact_summaries(data.home, "spend")
        assert sum(each.rows for each in summaries) == len(ALONE[case]) - theirs
        assert "would have given them away" in chosen.notes[0]


def test_voters_and_anchors_keep_no_trace_of_a_person_who_is_left_out(tmp_path):
    def numbers(folder, rows):
        with make_dataset(tmp_path / folder, policy("lost", table=MONTHS), customers=rows + FEBRUARY) as data:
            entries = stored(data, "lost")
        curves = [each.summary.curvature for each in entries if each.summary]
        return [each.voter for each in entries if each.voter is not None], [each.pull for each in curves]

    one, other = (
        numbers(str(lost), [*COMMON, LONER | {"plan": "max", "lost": lost}]) for lost in (True, False)
    )
    for mine, theirs in zip(one, other, strict=True):
        assert len(mine) == 2
        np.testing.assert_allclose(mine, theirs, atol=1e-6)


def test_every_chunk_has_noise_at_rest_of_the_stated_size(tmp_path):
    text = DEFAULTS + policy("tier", table=MONTHS.replace("2024-04-30", "2025-08-31"))
    with make_dataset(tmp_path, text, customers=[LONER]) as data:
        entries, chosen = stored(data, "tier"), before_noise(data, "tier")[0]
        assert not any(each.summary or each.voter is not None for each in entries)
        noise = np.array([each.bounded_gram * UNIT for each in entries if not each.pooled], dtype=float)
        std = float(sensitivity(chosen.plan.design, 2)) * np.sqrt(20 / (2 * 2.5))
        assert len(noise) == 20 and 0.85 < noise.std() / std < 1.16
        reply = fit(data, "tier", epsilon=100_000)
        assert reply["cost"]["epsilon"] == 100_000 and "leaves out" not in str(reply["notes"])
        assert reply["model"]["privacy"]["noise_std"] == pytest.approx(std * np.sqrt(20), rel=0.01)
        with pytest.raises(Refused, match="no row"):
            exact(data, "tier")


def test_noise_in_units_hides_the_last_digits_too():
    totals = np.full(4000, 3 * 2**70, dtype=object)
    noise = noisy_units(totals, Fraction(2**60), Gaussian(0.5)) - totals
    assert 0.93 < noise.astype(float).std() / 2**60 < 1.07
    for bit in (0, 15, 29, 30):
        assert 0.45 < np.mean(noise >> bit & 1) < 0.55


def test_small_chunks_share_a_summary_and_least_squares_stays_exact(tmp_path):
    rows = [*JANUARY, *(row for row in customers(80, seed=2, first_id=200) if row["day"] > "2024-02")]
    with make_dataset(tmp_path, policy("spend", table=MONTHS)) as data:
        report = data.ingest(customers=rows)
        assert not report.warnings and "one exact summary is shared" in "".join(report.events)
        x = np.column_stack([np.ones(len(rows)), plain_features(rows)])
        best = np.linalg.lstsq(x, [row["spend"] for row in rows])[0]
        np.testing.assert_allclose(exact(data, "spend").coef_, best[1:], rtol=1e-9)
        chosen, summaries = exact_summaries(data.home, "spend", last=date(2024, 2, 29))
        assert [each.rows for each in summaries] == [120]
        assert "leaves out the chunk of 2024-02-01: one summary holds 3 chunks" in chosen.notes[0]


@pytest.mark.parametrize(("rare", "idle", "column"), [("max", "max", 2), ("basic", "plus", 1)])
def test_least_squares_does_without_a_level_that_was_left_out(tmp_path, rare, idle, column):
    rows = [row for row in JANUARY if row["plan"] != rare]
    with make_dataset(
        tmp_path, policy("spend", table=MONTHS), customers=[*rows, LONER | {"plan": rare}]
    ) as data:
        model = exact(data, "spend")
    x = np.column_stack([np.ones(len(rows)), np.delete(plain_features(rows), column, axis=1)])
    best, (squares,), *_ = np.linalg.lstsq(x, [row["spend"] for row in rows])
    errors = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / (len(x) - len(best)))
    found = [each for each in model.file.coefficients if each.estimate is not None]
    assert not any(idle in each.term for each in found) and abs(model.coef_[column]) < 1e-9
    np.testing.assert_allclose([(each.estimate, each.std_error) for each in found], np.c_[best, errors])


def test_one_person_changes_only_their_own_chunks_voter(tmp_path):
    """The 25th person lifts January out of the pool, which then has too few."""
    few = [
        row | {"lost": n % 2 == 0, "plan": "plus", "city": "Oslo"} for n, row in enumerate(JANUARY + FEBRUARY)
    ]
    march = [row | {"day": "2024-03-05"} for row in [*COMMON[:80], LONER | {"plan": "max"}]]
    voters = []
    for count in (24, 25):
        rows = few[:count] + few[-9:] + march
        with make_dataset(tmp_path / str(count), policy("lost", table=MONTHS), customers=rows) as data:
            voters.append(before_noise(data, "lost")[-1])
    assert [len(each) for each in voters] == [1, 2]
    np.testing.assert_allclose(voters[0][0], voters[1][1], atol=1e-6)


def test_blur_keeps_what_large_chunks_taught(tmp_path):
    with sealed_bare(tmp_path, policy("spend", "amount", table=MONTHS), customers(800)) as data:
        before = {name: exact(data, name).file.coefficients for name in ("spend", "amount")}
        assert not blur(data.home).warnings
        assert exact(data, "spend").file.coefficients == before["spend"]
        for old, new in zip(before["amount"], exact(data, "amount").file.coefficients, strict=True):
            assert abs(new.estimate - old.estimate) < old.std_error


def test_blur_merges_a_rare_level_and_keeps_the_other_rows(tmp_path):
    text = policy("spend", "lost", "tier", table=MONTHS)
    with sealed_bare(tmp_path / "old", text, [*COMMON, LONER | {"plan": "max"}]) as old:
        assert all("rows of plan = max in the first level" in each for each in blur(old.home).warnings)
        for name in ("lost", "tier"):
            assert not stored(old, name)[0].voter[:, 3].any()
        with make_dataset(tmp_path / "new", text, customers=[*COMMON, LONER | {"plan": "basic"}]) as new:
            for name, slack in (("spend", 1e-9), ("lost", 0.02), ("tier", 0.05)):
                np.testing.assert_allclose(exact(old, name).coef_, exact(new, name).coef_, atol=slack)


def test_the_owner_is_told_how_many_chunks_abstain_and_analysts_only_that_some_may(tmp_path):
    request, notes = VoteRequest.model_validate({"model": "lost", "rows": [LONER], "dry_run": True}), []
    for few in (0, 9):
        with make_dataset(tmp_path / str(few), policy("lost", table=MONTHS)) as data:
            report = data.ingest(customers=[*COMMON, LONER | {"plan": "max"}, *FEBRUARY[:few]])
            assert any("1 chunk will abstain" in each for each in report.warnings) == bool(few)
            notes.append(vote(data, None, request)["notes"])
    assert notes[0] == notes[1] and "under 25 people abstain" in str(notes[0])
