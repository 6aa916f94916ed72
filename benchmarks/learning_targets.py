"""Models from per-chunk summaries, beside fits on the rows and the figures of Bhowmik, Ghosh and Koyejo.

    python benchmarks/learning_targets.py path/to/data [--splits 20] [--draws 10] [--plot FILE.png]

docs/analysts/models.md names the files.
Split r orders the rows by RandomState(r), trains on the first 80%, and cuts
those into equal chunks. The encoding, the summaries, the noise and the fits are the product's own. With the
default splits, it exits with 1 if a figure is further from its reference than its tolerance.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from learning_data import Data, cms, ibm, kaggle

from hushql.models.encoding import Floats, count_votes, encode
from hushql.models.format import Design, ModelFile
from hushql.models.model import Model
from learning import bounded_gram
from learning.evaluation import evaluate
from learning.exact import fit_exact
from learning.gram_release import SHARES, GramNoise, GramRelease
from learning.likelihood import Curvature, maximise
from learning.private import fit_private
from learning.summaries import Summary, summarise
from learning.targets import observed
from mechanisms.allowance import Allowance
from mechanisms.cost import rho_for
from mechanisms.measurements import add_noise
from mechanisms.noise import Gaussian, Laplace
from mechanisms.votes import noisy_vote

SPLITS, DELTA, EPSILONS = 20, 1e-6, (0.5, 1, 4)
PAPERS_METHOD = "vote (CMS: average)"

# By IBM, Kaggle and CMS. References come from a separate implementation of this same protocol.
REFERENCE = {
    "full fit on the rows": (0.198, 0.143, 1.257),
    PAPERS_METHOD: (0.200, 0.143, 1.071),
    "pooled": (0.198, 0.144, 1.262),
    "pooled, independent anchors": (0.198, 0.146, 1.288),
    "SGD, one pass": (0.200, 0.152, 1.326),
    "EcoReg": (0.407, 0.266, 3.04),
    "constant": (0.268, 0.152, 1.948),
}
PAPER = {
    "full fit on the rows": (0.197, 0.142, 0.130),
    PAPERS_METHOD: (0.196, 0.143, 0.159),
    "SGD, one pass": (0.287, 0.245, 1.797),
    "EcoReg": (0.357, 0.218, 0.23),
}
PRIVATE_COLUMNS = (
    ("IBM", "error", 0.005),
    ("IBM", "auc", 0.005),
    ("Kaggle", "auc", 0.02),
    ("CMS", "log_rmse", 0),
)
# Those of least squares on an evenly noised matrix, which a private fit must not fall behind. CMS has none:
# that method predicted typical payments, which this error favours over means.
PRIVATE_REFERENCE = {
    "Gaussian, epsilon 0.5": (0.206, 0.831, 0.727),
    "Gaussian, epsilon 1": (0.202, 0.834, 0.763),
    "Gaussian, epsilon 4": (0.201, 0.837, 0.807),
    "Laplace, epsilon 0.5": (0.244, 0.814, 0.618),
    "Laplace, epsilon 1": (0.218, 0.824, 0.678),
    "Laplace, epsilon 4": (0.204, 0.834, 0.777),
}
VOTE_EPSILONS = (0.1, 0.5, 1)

Chunks = list[tuple[Floats, Floats]]
Results = dict[tuple[str, object], dict[str, float]]


def linear(design: Design, weights: Floats) -> ModelFile:
    return ModelFile(name="m", method="pooled", design=design, weights=[[weights.tolist()]])


def baselines(design: Design, chunks: Chunks) -> Iterator[tuple[str, ModelFile]]:
    x, y = (np.concatenate(part) for part in zip(*chunks, strict=True))
    zeros, mean = np.zeros(x.shape[1]), float(y.mean())
    full, _ = maximise(design, lambda: [(x, y)], Curvature.ridge(design, 1), zeros)
    yield "full fit on the rows", linear(design, full)
    weights, rate = zeros.copy(), 0.01 if design.classes else 1e-4
    for row, (label,) in zip(x, y, strict=True):
        odds = np.exp(row @ weights)
        weights += rate * (label - (odds / (1 + odds) if design.classes else odds)) * row
    yield "SGD, one pass", linear(design, weights)
    means = tuple(np.array([part.mean(axis=0) for part in parts]) for parts in zip(*chunks, strict=True))
    ecological, _ = maximise(design, lambda: [(means[0], means[1])], Curvature.ridge(design, 1e-6), zeros)
    yield "EcoReg", linear(design, ecological)
    yield "constant", linear(design, np.r_[np.log(mean / (1 - mean) if design.classes else mean), zeros[1:]])


def seal(design: Design, chunks: Chunks, renew: bool) -> list[Summary]:
    summaries, earlier = [], None
    for chunk in chunks:
        summaries.append(summarise(design, [chunk].__iter__, earlier if renew else None))
        earlier = earlier + summaries[-1].curvature if earlier else summaries[-1].curvature
    return summaries


def private(design: Design, chunks: Chunks, draws: int) -> Iterator[tuple[str, ModelFile]]:
    total = sum(
        bounded_gram.bounded_gram(design, x, y, np.full(len(x), bounded_gram.ROW_WEIGHT)) for x, y in chunks
    )
    release = GramRelease(design)
    for epsilon in EPSILONS:
        for kind, budget in ((Gaussian, rho_for(epsilon, DELTA)), (Laplace, epsilon)):
            parts = release.parts(total, 1, kind.norm)
            noises = [kind(budget * float(share)) for share in SHARES]
            stds = [noise.std(part.sensitivity) for (part, _), noise in zip(parts, noises, strict=True)]
            for _ in range(draws):
                allowance = (
                    Allowance(epsilon, DELTA).as_gaussian() if kind is Gaussian else Allowance(epsilon)
                )
                paid = zip(parts, allowance.split(SHARES), strict=True)
                gram = release.triangle(*(add_noise(part, own, count) for (part, count), own in paid))
                yield (
                    f"{kind.__name__}, epsilon {epsilon:g}",
                    fit_private("m", release, gram, GramNoise(0, *stds), {}),
                )


def one_split(data: Data, split: int, draws: int) -> Iterator[tuple[object, dict[str, float]]]:
    """Figures by the method's name, and by the number of chunks for the curve."""
    design, order = data.design, np.random.RandomState(split).permutation(len(data.targets))
    train, test = np.split(order, [int(0.8 * len(order))])
    x, y = encode(design, data.codes), observed(design, data.targets)
    chunks = [(x[rows], y[rows]) for rows in np.array_split(train, data.chunks)]
    summaries, method = seal(design, chunks, renew=True), "vote" if design.classes else "average"
    models: list[tuple[object, ModelFile]] = [
        *baselines(design, chunks),
        (PAPERS_METHOD, fit_exact("m", design, summaries, method)),
        ("pooled", fit_exact("m", design, summaries, "pooled")),
        ("pooled, independent anchors", fit_exact("m", design, seal(design, chunks, renew=False), "pooled")),
        *((count, fit_exact("m", design, summaries[:count], method)) for count in range(1, data.chunks + 1)),
        *private(design, chunks, draws),
    ]
    for label, model in models:
        yield label, evaluate(design, Model(model).scores(data.codes[test]), data.targets[test])
    if design.classes:
        votes = count_votes(np.array([each.classifier for each in summaries]), x[test], 2)
        for epsilon in VOTE_EPSILONS:
            drawn = [noisy_vote(each, epsilon, 2) for each in votes]
            yield f"noisy vote {epsilon}", {"error": float(np.mean(drawn != data.targets[test]))}


def measure(sets: list[Data], splits: int, draws: int) -> Results:
    trials = defaultdict(list)
    for data in sets:
        for split in range(splits):
            for label, figures in one_split(data, split, draws):
                trials[data.name, label].append(figures)
    return {
        key: {name: float(np.mean([t[name] for t in runs])) for name in runs[0]}
        for key, runs in trials.items()
    }


def main_error(figures: dict[str, float]) -> float:
    return next(iter(figures.values()))


def print_tables(names: list[str], results: Results) -> list[str]:
    """Returns the misses."""
    misses = []

    def row(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |")

    row("test error", *(cell for name in names for cell in (name, "paper")))
    row(*["---"] * 7)
    for label, references in REFERENCE.items():
        cells = []
        for name, reference, paper in zip(names, references, PAPER.get(label, (None,) * 3), strict=True):
            error = main_error(results[name, label])
            cells += [f"{error:.3f}", "" if paper is None else f"{paper:.3f}"]
            worse_than_constant = error > main_error(results[name, "constant"])
            if not (worse_than_constant if label == "EcoReg" else abs(error - reference) <= 0.003):
                misses.append(f"{name}, {label}: {error:.4f} against {reference}")
        row(label, *cells)
    print()
    row("private fit", *(f"{name} {metric}" for name, metric, _ in PRIVATE_COLUMNS))
    row(*["---"] * 5)
    for label, wanted in PRIVATE_REFERENCE.items():
        row(label, *(f"{results[name, label][metric]:.3f}" for name, metric, _ in PRIVATE_COLUMNS))
        for (name, metric, tolerance), reference in zip(PRIVATE_COLUMNS, wanted, strict=False):
            found = results[name, label][metric]
            if (reference - found if metric == "auc" else found - reference) > tolerance:
                misses.append(f"{name} {metric}, {label}: {found:.4f} against {reference}")
    print()
    for name in names[:2]:
        errors = " / ".join(f"{results[name, f'noisy vote {e}']['error']:.3f}" for e in VOTE_EPSILONS)
        print(f"{name}: noisy vote error {errors} at epsilon {' / '.join(map(str, VOTE_EPSILONS))} a row")
        print(f"{name}: AUC of the full fit {results[name, 'full fit on the rows']['auc']:.3f}")
    return misses


def draw_curves(sets: list[Data], results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, data in zip(figure.subplots(1, 3), sets, strict=True):
        counts = range(1, data.chunks + 1)
        method, error = ("vote", "test error") if data.design.classes else ("average", "RMSE of logarithms")
        axes.plot(counts, [main_error(results[data.name, count]) for count in counts], ".-", label=method)
        full = main_error(results[data.name, "full fit on the rows"])
        axes.axhline(full, color="gray", linestyle="--", label="full fit on the rows")
        axes.set(title=data.name, xlabel="chunks", ylabel=error)
        axes.locator_params(axis="x", integer=True)
        axes.legend(frameon=False)
    figure.savefig(path, dpi=90, metadata={"Software": None} if path.suffix == ".png" else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=SPLITS)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--plot", type=Path, default=Path("learning-curves.png"))
    arguments = parser.parse_args()
    sets = [load(arguments.folder) for load in (ibm, kaggle, cms)]
    results = measure(sets, arguments.splits, arguments.draws)
    misses = print_tables([data.name for data in sets], results)
    draw_curves(sets, results, arguments.plot)
    if arguments.splits != SPLITS:
        return 0
    print("\n".join(f"MISSED {miss}" for miss in misses) or "Every figure is within its tolerance.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
