"""What the owner reads about a fit, and the warnings that its answers carry."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from gateway.answering.weights.population import describe_cell
from gateway.answering.weights.store import Census, Fit
from learning.weight_health import MOST_IMBALANCE, MOST_SIZE_ERROR, MOST_TRIMMED
from policy.errors import BadInput

_LEVELS_DRAWN = 30


def warnings_about(fit: Fit, drift: Census | None) -> list[str]:
    health, later = fit.health(), drift and fit.health(drift)
    found = []
    if health.too_few:
        found.append(f"the weights leave an effective sample of only {health.effective_size:,.0f} people.")
    if health.trimmed_share > MOST_TRIMMED:
        found.append(
            f"trimming took {health.trimmed_share:.0%} of the weight. That can move a mean by as much of its "
            "range, which the intervals leave out."
        )
    if health.imbalance > MOST_IMBALANCE:
        found.append(
            f"after weighting, those who opted in still differ from the population "
            f"(imbalance {health.imbalance:.2f}, above {MOST_IMBALANCE})."
        )
    if abs(health.size_ratio - 1) > MOST_SIZE_ERROR:
        found.append(f"the weights add up to {health.size_ratio:.0%} of the population, which skews totals.")
    if health.thin_cells:
        found.append(
            f"in {len(health.thin_cells):,} of {len(fit.weights):,} cells too few opted in to tell from "
            "noise, so answers lean on the model there."
        )
    if fit.census.may_repeat:
        found.append(
            "the fit counted rows, which is right only if each person has one in its period. A rollup with "
            "COUNT(DISTINCT person), or with a bound of 1 on COUNT(*), counts people."
        )
    if drift and later and later.needs_refit:
        found.append(
            f"opting in has drifted (on {drift.taken:%Y-%m-%d}: imbalance {later.imbalance:.2f}, "
            f"weighted size {later.size_ratio:.0%} of the population). The owner should refit."
        )
    return [f"Warning: {warning}" for warning in found]


def report_of(fit: Fit, drift: Census | None) -> dict[str, Any]:
    health, later = fit.health(), drift and fit.health(drift)
    cells = list(itertools.product(*fit.levels))
    balance = [
        {
            "feature": feature.label,
            "level": level,
            "before": float(health.before[place][n]),
            "after": float(health.after[place][n]),
            "latest": float(later.after[place][n]) if later else None,
        }
        for place, feature in enumerate(fit.declared.features)
        for n, level in enumerate(fit.levels[place])
    ]
    checked = None
    if drift and later:
        figures = {"imbalance": later.imbalance, "size_ratio": later.size_ratio, "refit": later.needs_refit}
        checked = _when(drift) | figures
    return {
        "name": fit.name,
        "version": fit.version,
        **_when(fit.census),
        "margins_only": fit.census.people is None,
        "population": fit.census.population.total,
        "opted_in": health.opted_in,
        "effective_size": health.effective_size,
        "weights": {"least": min(fit.weights), "most": max(fit.weights), "trimmed": health.trimmed_share},
        "cells": len(cells),
        "thin_cells": [describe_cell(fit.declared, cells[cell]) for cell in health.thin_cells],
        "imbalance": {"before": health.imbalance_before, "after": health.imbalance},
        "balance": balance,
        "drift": checked,
        "warnings": warnings_about(fit, drift),
    }


def _when(census: Census) -> dict[str, Any]:
    told = census.model_dump(mode="json", include={"taken", "first", "last", "epsilon"})
    return {"counted": told["taken"], "from": told["first"], "to": told["last"], "epsilon": told["epsilon"]}


def plot_report(path: Path, fit: Fit, report: dict[str, Any]) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise BadInput(
            "Plotting needs matplotlib.", "In hushql's clone, run: pip install '.[plot]'"
        ) from None
    rows = sorted(report["balance"], key=lambda row: row["before"])[-_LEVELS_DRAWN:]
    figure = Figure(figsize=(9, max(3.2, 1.4 + 0.22 * len(rows))), layout="constrained")
    balance, overlap = figure.subplots(1, 2)
    for key, marker in (("before", "o"), ("after", "s"), ("latest", "x")):
        if rows[0][key] is not None:
            balance.plot([row[key] for row in rows], range(len(rows)), marker, label=key)
    labels = [f"{row['feature']} = {row['level']}"[:40] for row in rows]
    balance.set_yticks(range(len(rows)), labels, parse_math=False)
    balance.axvline(MOST_IMBALANCE, color="grey", linestyle=":")
    balance.set(title="Balance", xlabel="distance from the population (standard deviations)")
    balance.legend()
    opted = np.maximum(fit.census.counts, 0)
    shares = [each / each.sum() for each in (opted, opted * fit.model.weights)]
    overlap.hist([fit.model.chance] * 2, bins=12, weights=shares, label=["opted in", "weighted"])
    overlap.set(title="Overlap", xlabel="chance of opting in", ylabel="share of people")
    overlap.legend()
    size = f"effective sample {report['effective_size']:,.0f} of {report['opted_in']:,.0f}"
    figure.suptitle(f"{fit.name}, version {fit.version}: {size}", parse_math=False)
    try:
        figure.savefig(path, dpi=100)
    except ValueError:
        raise BadInput(f"Can't draw into {path}.", "End its name in .png, .svg or .pdf.") from None
