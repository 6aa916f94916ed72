from fractions import Fraction

import numpy as np
import pytest

from chunks.bounding.clipping import add_in_bands
from mechanisms import bands
from mechanisms.band_estimates import estimate_totals
from mechanisms.noise import Gaussian, Laplace

UNIT = 2**20


def banded(totals, norm=1):
    """From a row for each person and a column for each group, clipped to 1."""
    totals = np.asarray(totals, float)
    sizes = np.maximum(np.linalg.norm(totals, norm, axis=1), 1)
    units = (totals / sizes[:, None] * UNIT * (1 - 1e-12)).astype(np.int64)
    subject, group = np.indices(totals.shape).reshape(2, -1)
    return [(add_in_bands(subject, group, units.ravel(), sizes, 10, totals.shape[1]), Fraction(1, UNIT))]


@pytest.mark.parametrize("groups", [1, 5, 40])
def test_without_noise_the_bands_give_the_unclipped_totals(groups):
    rng = np.random.default_rng(0)
    totals = rng.lognormal(0, 2, (500, groups)) * rng.choice([1, 1, -1], (500, groups)) / groups
    noisy = bands.add_noise(banded(totals), Fraction(1), Laplace(1e9), signed=True)
    assert estimate_totals(noisy, signed=True).value == pytest.approx(totals.sum(axis=0), abs=0.05)


@pytest.mark.parametrize("groups", [3, 40])
@pytest.mark.parametrize("noise", [Laplace(1.0), Gaussian(0.5)])
@pytest.mark.parametrize("size", [0.5, 1, 2.5, 4, 50, 1e5, 1e30])
@pytest.mark.parametrize("signs", [(1,), (1, -1)])
def test_one_person_moves_all_that_is_drawn_by_at_most_the_bound(monkeypatch, groups, noise, size, signs):
    drawn = []

    def exactly(parts, sensitivity, noise, count, among=None):
        drawn.append(sum(totals * float(unit) for totals, unit in parts) / float(sensitivity))
        return drawn[-1] * float(sensitivity)

    def all_drawn(totals):
        drawn.clear()
        bands.add_noise(banded(totals, noise.norm), Fraction(1), noise, signed=True)
        return np.concatenate(drawn)

    monkeypatch.setattr(bands, "noisy_sums", exactly)
    monkeypatch.setattr(bands, "_highest", lambda *_: (9, True))  # So that every band is drawn.
    crowd = np.random.default_rng(1).normal(0, 9, (30, groups))
    person = np.resize(signs, groups) * size / np.linalg.norm(np.ones(groups), noise.norm)
    moved = np.linalg.norm(all_drawn([*crowd, person]) - all_drawn(crowd), noise.norm)
    assert 0.2 < moved <= 1 + 1e-9


@pytest.mark.parametrize("groups", [1, 40])
def test_a_heavy_minority_is_seen_and_one_person_is_not(groups):
    def total(*people):
        totals = np.repeat(np.concatenate(people)[:, None] / groups, groups, axis=1)
        noisy = bands.add_noise(banded(totals), Fraction(1), Laplace(1.0), signed=False)
        return estimate_totals(noisy, signed=False).value.sum()

    crowd = np.ones(5000)
    assert np.median([total(crowd, np.full(300, 500)) for _ in range(15)]) == pytest.approx(155_000, rel=0.4)
    assert np.median([total(crowd, [1e5]) for _ in range(15)]) == pytest.approx(5000, rel=0.1)
