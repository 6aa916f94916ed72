"""A fitted model, with scikit-learn's method names."""

import json
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hushql.models.encoding import Floats, chances, count_votes, encode, unit_change
from hushql.models.expressions import check_expressions, codes_of
from hushql.models.format import ModelError, ModelFile, parse_model

MAX_FILE_BYTES = 256 * 2**20
_LARGEST_LOG = 200.0


class Model:
    """`X` holds raw rows, with the table's own columns: a data frame, an Arrow table, a list of dicts,
    a dict of columns, or a two-dimensional array in the order of `feature_names_in_`."""

    def __init__(self, file: ModelFile) -> None:
        """Trusts `file`. Use `load` or `from_json` for one that comes from elsewhere."""
        self.file = file
        self.design = file.design
        self.classes_: NDArray[Any] = np.array(self.design.classes)
        self.feature_names_in_ = list(self.design.inputs_of(self.design.features))
        self._weights = np.array(file.weights, dtype=np.float64)

    @classmethod
    def from_json(cls, document: object, source: str = "The model") -> Self:
        file = parse_model(document, source)
        check_expressions(file.design)
        return cls(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with open(path, "rb") as stream:
                text = stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ModelError(f"Can't read {path}: {error.strerror}.", "Check the path.") from None
        if len(text) > MAX_FILE_BYTES:
            raise ModelError(f"{path} is too large to be a model.", "Check the path.")
        return cls.from_json(text, str(path))

    def to_json(self) -> dict[str, Any]:
        return self.file.model_dump(mode="json", exclude_none=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Only its owner may read the file of an exact model."""
        text = json.dumps(self.to_json(), indent=1) + "\n"
        if self.file.privacy is None:
            Path(path).touch(mode=0o600)
            if Path(path).is_file():
                Path(path).chmod(0o600)
        Path(path).write_text(text, encoding="utf-8")

    def predict(self, X: Any, *, mean: bool = False) -> NDArray[Any]:
        """A class or a value for each row. `mean` asks a fit on logarithms for means, not typical values."""
        scores = self.scores(codes_of(self.design, self.design.features, X))
        if self.design.classes:
            return np.asarray(self.classes_[scores.argmax(axis=1)])
        return scores * self.file.mean_factor if mean else scores

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. For a vote, the shares of the votes."""
        if not self.design.classes:
            raise ModelError(f"A {self.design.family} model has no classes.", "Use predict.")
        return self.scores(codes_of(self.design, self.design.features, X))

    def scores(self, codes: Floats) -> Floats:
        """From the features' codes: each class's probability, or else the predicted values."""
        x = encode(self.design, codes)
        if self.file.method == "vote":
            return count_votes(self._weights, x, len(self.classes_)) / float(len(self._weights))
        predictors = x @ self._weights[0].T
        if self.design.classes:
            return chances(predictors)
        values = np.clip(predictors[:, 0], *self.file.clip or (-np.inf, np.inf))
        return np.asarray(np.exp(np.minimum(values, _LARGEST_LOG)) if self.design.has_log_link else values)

    @property
    def coef_(self) -> Floats:
        """For each of `design.terms` but the intercept; a classifier has a row of them per predictor."""
        return self._coefficients()[..., 1:]

    @property
    def intercept_(self) -> Any:
        return self._coefficients().T[0]

    def _coefficients(self) -> Floats:
        if self.file.method == "vote":
            raise AttributeError("A vote has no coefficients of its own.")
        coefficients = self._weights[0] @ unit_change(self.design).T
        return np.asarray(coefficients if self.design.classes else coefficients[0])

    def __repr__(self) -> str:
        return f"<Model {self.file.name!r}: {self.design.family}, {self.file.method}>"
