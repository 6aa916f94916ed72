"""An evaluation as text, and as a figure."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from federated.classifier import Evaluation, Figure
from gateway.text.tables import grid
from policy.errors import BadInput

_FORMATS = (".png", ".svg", ".pdf")


def _spelled(figure: Figure) -> str:
    if figure.value is None or figure.interval is None:
        return "NULL"
    return f"{figure.value:.4f} [{figure.interval[0]:.4f}, {figure.interval[1]:.4f}]"


def describe(found: Evaluation) -> str:
    head = f"AUC {_spelled(found.auc)}"
    if found.binning_bound is None:
        head += ": there are too few examples of a label to stand out from the noise."
    else:
        head += f" for the noise; binning moves it by at most {found.binning_bound:.4f}."
    rows = [
        [
            f"{each.threshold:g}",
            *map(_spelled, (each.precision, each.recall, each.accuracy, shown.positive_share)),
        ]
        for each, shown in zip(found.thresholds, found.calibration, strict=False)
    ]
    table = grid(("score from", "precision", "recall", "accuracy", "positive share in bin"), rows)
    sizes = f"About {found.positives:,.0f} positive and {found.negatives:,.0f} negative examples."
    return f"{head}\n{sizes}\n\n{table}"


def plotter(path: Path) -> Callable[[Evaluation], None]:
    """A function that draws into `path`. It checks the path now, before the query is paid for."""
    try:
        from matplotlib.figure import Figure as Canvas
    except ImportError:
        raise BadInput("Plots need matplotlib.", "In hushql's clone, run: pip install '.[plot]'") from None
    if path.suffix.lower() not in _FORMATS or not path.parent.is_dir():
        raise BadInput(
            f"Can't write a plot to {path}.", "Name a .png, .svg or .pdf file in a folder that exists."
        )

    def plot(found: Evaluation) -> None:
        canvas = Canvas(figsize=(13, 4.2), layout="constrained")
        roc, calibration, tradeoff = canvas.subplots(1, 3)
        roc.plot([x for x, _ in found.roc], [y for _, y in found.roc], marker=".")
        roc.set(
            title=f"ROC: AUC {_spelled(found.auc)}", xlabel="false positive rate", ylabel="true positive rate"
        )
        _band(calibration, [(each.score, each.positive_share) for each in found.calibration], None)
        calibration.set(title="Calibration, with 95% intervals", xlabel="score", ylabel="share of positives")
        for name in ("precision", "recall", "accuracy"):
            _band(tradeoff, [(each.threshold, getattr(each, name)) for each in found.thresholds], name)
        tradeoff.set(title="By threshold, with 95% intervals", xlabel="threshold")
        tradeoff.legend()
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        for axes in (roc, calibration, tradeoff):
            axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        canvas.savefig(path)

    return plot


def _band(axes: Any, points: list[tuple[float, Figure]], label: str | None) -> None:
    known = [(x, figure.value, *figure.interval) for x, figure in points if figure.interval]
    x, y, low, high = ([point[n] for point in known] for n in range(4))
    axes.plot(x, y, marker=".", label=label)
    axes.fill_between(x, low, high, alpha=0.25)
