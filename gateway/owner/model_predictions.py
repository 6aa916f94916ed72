"""A file's predictions, as the rows of a CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gateway.owner.model_files import read_rows
from hushql.models.expressions import predictor_codes
from hushql.models.format import Input
from hushql.models.model import Model
from hushql.models.strangers import Strangers


def predictions(
    model: Model, path: Path, ids: Sequence[str], mean: bool, threshold: float | None, strangers: Strangers
) -> Iterator[list[Sequence[object]]]:
    """A batch at a time, the first with the header. `strangers` is told why a row has no prediction."""
    design = model.design
    model.decide(np.zeros((0, len(design.classes) or 1)), threshold=threshold)  # It may be refused.
    inputs = design.inputs_of(design.predictors)
    spelled = {name.lower(): name for name in inputs}
    carried = [spelled.setdefault(name.lower(), name) for name in ids]
    header: list[Sequence[object]] = [[*ids, "prediction", *["probability"] * bool(design.classes)]]
    # As text, so that an id keeps its leading zeros.
    for rows in read_rows(path, dict.fromkeys(carried, Input(type="VARCHAR")) | inputs):
        codes, usable, found = predictor_codes(design, rows)
        strangers.update(found)
        scores = model.scores(codes)
        if design.classes:
            chosen = model.decide(scores, threshold=threshold).tolist() if threshold is not None else None
            own = [
                chosen or [design.classes[n] for n in scores.argmax(axis=1)],
                (scores[:, 1] if design.family == "binomial" else scores.max(axis=1)).tolist(),
            ]
        else:
            own = [model.decide(scores, mean=mean).tolist()]
        own = [[value if ok else None for value, ok in zip(column, usable, strict=True)] for column in own]
        yield [*header, *zip(*(rows[name].to_pylist() for name in carried), *own, strict=True)]
        header = []
    yield header
