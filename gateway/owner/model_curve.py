"""Error against the number of chunks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Method
from hushql.models.model import Model
from learning.evaluation import evaluate
from learning.exact import fit_exact
from learning.summaries import Summary
from policy.errors import BadInput, Refused
from rewriter.models import ModelPlan

MOST_POINTS = 100


def error_curve(
    plan: ModelPlan, summaries: Sequence[Summary], method: Method, codes: Floats, targets: Floats
) -> tuple[str, dict[int, float]]:
    """The error's name, and its value for models of the first j chunks."""

    def figures(count: int) -> dict[str, float]:
        model = Model(fit_exact(plan.name, plan.design, summaries[:count], method))
        return evaluate(plan.design, model.scores(codes), targets)

    metric, errors = next(iter(figures(len(summaries)))), {}
    for count in np.unique(np.linspace(1, len(summaries), MOST_POINTS).round()).astype(int).tolist():
        try:
            errors[count] = figures(count)[metric]
        except Refused:  # the first few chunks may be singular
            continue
    return metric, errors


def plot_curve(path: Path, title: str, metric: str, errors: dict[int, float]) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise BadInput(
            "Plotting needs matplotlib.", "In hushql's clone, run: pip install '.[plot]'"
        ) from None
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(list(errors), list(errors.values()), marker=".")
    axes.set(title=title, xlabel="chunks", ylabel=metric.replace("_", " "))
    axes.locator_params(axis="x", integer=True)
    try:
        figure.savefig(path, dpi=120)
    except ValueError:
        raise BadInput(f"Can't draw into {path}.", "End its name in .png, .svg or .pdf.") from None
