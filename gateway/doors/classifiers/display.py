"""An evaluation, or a watched model, as text and as a figure."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from federated.classifier import Evaluation, Figure
from gateway.doors.classifiers.watching import Watched
from gateway.text.tables import grid
from policy.errors import BadInput

_DRIFTS = {"auc": "AUC", "observed_over_predicted": "calibration", "shift": "scores"}
_FORMATS = (".png", ".svg", ".pdf")


def _spelled(figure: Figure, digits: int = 4) -> str:
    if figure.value is None or figure.interval is None:
        return "NULL"
    return f"{figure.value:.{digits}f} [{figure.interval[0]:.{digits}f}, {figure.interval[1]:.{digits}f}]"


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


def _canvas_for(path: Path) -> Any:
    """It checks the path now, before a query is paid for."""
    try:
        from matplotlib.figure import Figure as Canvas
    except ImportError:
        raise BadInput("Plots need matplotlib.", "In hushql's clone, run: pip install '.[plot]'") from None
    if path.suffix.lower() not in _FORMATS or not path.parent.is_dir():
        raise BadInput(
            f"Can't write a plot to {path}.", "Name a .png, .svg or .pdf file in a folder that exists."
        )
    return Canvas(figsize=(13, 4.2), layout="constrained")


def plotter(path: Path) -> Callable[[Evaluation], None]:
    """A function that draws into `path`."""
    canvas = _canvas_for(path)

    def plot(found: Evaluation) -> None:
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
        roc.plot([0, 1], [0, 1], color="grey", linestyle=":")
        roc.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        tradeoff.set(ylim=(-0.02, 1.02))
        scores = [each.score for each in found.calibration]
        if 0 <= scores[0] <= scores[-1] <= 1:
            calibration.plot([0, scores[-1]], [0, scores[-1]], color="grey", linestyle=":")
        canvas.savefig(path)

    return plot


def describe_watched(found: Sequence[Watched]) -> str:
    rows = [
        [
            str(each.period),
            f"{each.rows:,.0f}",
            _spelled(each.auc, 3),
            *("NULL" if share is None else f"{share:.3g}" for share in (each.observed.value, each.predicted)),
            *(_spelled(figure, 2) for figure in (each.observed_over_predicted, each.shift)),
            ", ".join(_DRIFTS[name] for name in each.drift),
        ]
        for each in found
    ]
    return grid(
        ("period", "rows", "AUC", "observed", "predicted", "their ratio", "score shift", "drift"), rows
    )


def watch_plotter(path: Path) -> Callable[[Sequence[Watched]], None]:
    canvas = _canvas_for(path)

    def plot(found: Sequence[Watched]) -> None:
        titles = {
            "auc": "AUC",
            "observed_over_predicted": "Calibration: observed over predicted",
            "shift": "Shift of the mean log-odds",
        }
        for axes, (name, title), usual in zip(
            canvas.subplots(1, 3), titles.items(), (None, 1, 0), strict=True
        ):
            _band(axes, [(each.period, getattr(each, name)) for each in found], None)
            moved = [each for each in found if name in each.drift]
            axes.plot(
                [each.period for each in moved], [getattr(each, name).value for each in moved], "rx", ms=10
            )
            axes.set(title=title)
            axes.set_xticks([each.period for each in found[:: len(found) // 12 + 1]])
            axes.tick_params(axis="x", labelrotation=45)
            if usual is not None:
                axes.axhline(usual, color="grey", linestyle=":")
        canvas.savefig(path)

    return plot


def _band(axes: Any, points: Sequence[tuple[Any, Figure]], label: str | None) -> None:
    known = [(x, figure.value, *figure.interval) for x, figure in points if figure.interval]
    x, y, low, high = ([point[n] for point in known] for n in range(4))
    axes.plot(x, y, marker=".", label=label)
    axes.fill_between(x, low, high, alpha=0.25)
