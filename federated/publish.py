"""A round's opened totals become a sealed run of its rollup. Doing it again changes nothing."""

import itertools
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np

from chunks.sealing.exact_commit import ExactValues, commit_exact_run
from chunks.sealing.noisy_commit import NoisyCells, NoisyValues, commit_noisy_run
from chunks.store.home import Home
from federated.design import Recipe, Stored
from federated.search import frequent_strings
from federated.totals import NoisyCounts, estimates, split
from hushql.device.config import RoundConfig
from hushql.device.forms import Form, evaluate
from mechanisms.arrays import Ints
from mechanisms.keys import WEIGHT_UNIT
from policy.errors import Refused
from rewriter.facts import FULL_DETAIL
from rewriter.rollup_shape import COUNT

_RARE_KEYS, _UNDECLARED_KEYS = 1, 0
"""The detail of a cell that pools them."""


def publish(home: Home, recipe: Recipe, config: RoundConfig, opened: Ints) -> None:
    with home.reading() as snapshot:
        now = snapshot.facts.policy.rollups.get(recipe.name)
    if now is None or (now.sql, now.noise) != (recipe.rollup.sql, recipe.rollup.noise):
        raise Refused(
            f"The rollup {recipe.name} has changed since its round was opened, so the totals wait.",
            "Put it back in the policy as it was, or cancel the round.",
        )
    tag = config.digest.hex()
    if config.noise == "none":
        totals = [part.astype(object) for part in split(config, opened)]
        measures = {
            name: ExactValues(
                np.sum([totals[i] * factor for i, factor in each.terms.items()], axis=0),
                each.grid,
                each.bound * config.rows,
            )
            for name, each in recipe.measures.items()
        }
        weights = measures[COUNT].totals * (WEIGHT_UNIT // config.rows)
        commit_exact_run(home, recipe.name, _dimensions(config), measures, weights, day=recipe.day, tag=tag)
    else:
        # Epsilon went on the ledger at the opening, so the seal's own line is 0.
        mechanism = "laplace" if config.noise == "distributed" else "local"
        cells = {recipe.name: noisy_cells(recipe, config, opened)}
        commit_noisy_run(home, cells, day=recipe.day, epsilon=Decimal(0), mechanism=mechanism, tag=tag)


def noisy_cells(recipe: Recipe, config: RoundConfig, opened: Ints) -> NoisyCells:
    parts = estimates(config, opened)
    dimensions, pool = _dimensions(config), _UNDECLARED_KEYS
    if config.search:
        strings, counts = frequent_strings(config.search, parts[0], float(config.epsilon))
        dimensions, parts, pool = [[*strings, None]], [counts], _RARE_KEYS
    measures = {name: _values(stored, config, parts) for name, stored in recipe.measures.items()}
    details = [FULL_DETAIL] * (len(dimensions[0]) - 1) + [pool] if dimensions else []
    return NoisyCells(measures, dimensions, thresholded=config.search is not None, details=details)


def _values(stored: Stored, config: RoundConfig, parts: list[NoisyCounts]) -> NoisyValues:
    value = np.sum([float(factor) * parts[i].value for i, factor in stored.terms.items()], axis=0)
    variance = np.sum([float(factor) ** 2 * parts[i].variance for i, factor in stored.terms.items()], axis=0)
    statistic = config.statistics[next(iter(stored.terms))]
    if statistic.kind != "histogram":
        return NoisyValues(value, variance, unit=2.0**stored.grid)
    edges = statistic.low + statistic.step * np.arange(statistic.levels + 1)
    value, variance = (each.reshape(-1, statistic.levels) for each in (value, variance))
    return NoisyValues(value, variance.mean(axis=1), edges=edges.tolist())


def _dimensions(config: RoundConfig) -> list[list[object]]:
    """Each key's value in each group. The last group, which pools undeclared values, has NULL."""
    groups = itertools.product(*([_plain(value) for value in key.among] for key in config.keys))
    return [[*column, None] for column in zip(*groups, strict=True)]


def _plain(literal: Form) -> object:
    value = evaluate(literal, {})
    if isinstance(value, Fraction):
        return int(value) if literal[1] == "integer" else Decimal(literal[2])
    return value.date() if isinstance(value, datetime) and literal[1] == "date" else value
