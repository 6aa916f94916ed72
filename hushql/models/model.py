"""A fitted model. scikit-learn takes it as an estimator that is already fitted, but it needs none of that."""

import copy
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hushql.models.encoding import LARGEST_LOG, Floats, chances, count_votes, encode, offsets, unit_change
from hushql.models.expressions import check_expressions, predictor_codes
from hushql.models.format import ModelError, ModelFile, parse_model
from hushql.models.scoring_sql import scoring_sql

MAX_FILE_BYTES = 256 * 2**20


class Model:
    """`X` holds raw rows, with the table's own columns: a data frame, an Arrow table, a list of dicts,
    a dict of columns, or a two-dimensional array in the order of `feature_names_in_`."""

    def __init__(self, file: ModelFile) -> None:
        """Trusts `file`. Use `load` or `from_json` for one that comes from elsewhere."""
        self.file = file
        self.design = file.design
        self.classes_: NDArray[Any] = np.array(self.design.classes)
        self.feature_names_in_ = list(self.design.inputs_of(self.design.predictors))
        self.n_features_in_ = len(self.feature_names_in_)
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

    def predict(self, X: Any, *, mean: bool = False, threshold: float | None = None) -> NDArray[Any]:
        """A class or a value for each row.

        `mean` asks a fit on logarithms for means, not typical values. With a `threshold`, a binomial model
        predicts 1 where the probability is at least that.
        """
        return self.decide(self.scores(self._codes(X)), mean=mean, threshold=threshold)

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. For a vote, the shares of the votes."""
        if not self.design.classes:
            raise ModelError(f"A {self.design.family} model has no classes.", "Use predict.")
        return self.scores(self._codes(X))

    @property
    def decision_function(self) -> Callable[[Any], Floats]:
        """Gives log-odds. scikit-learn asks whether there is one, so a model without them must lack it."""
        if not self.design.classes or self.file.method == "vote":
            raise AttributeError("Only a classifier with coefficients has log-odds.")

        def decision_function(X: Any) -> Floats:
            odds = encode(self.design, self._codes(X)) @ self._weights[0].T
            return odds if len(self.classes_) > 2 else np.asarray(odds[:, -1] - odds[:, :-1].sum(axis=1))

        return decision_function

    def sql(self, *, mean: bool = False, outcome: object = None) -> str:
        """A DuckDB expression for the probability of 1 or of the class `outcome`, or else for `predict`."""
        return scoring_sql(self.file, mean=mean, outcome=outcome)

    def scores(self, codes: Floats) -> Floats:
        """From the predictors' codes: each class's probability, or else the predicted values."""
        x = encode(self.design, codes)
        if self.file.method == "vote":
            return count_votes(self._weights, x, len(self.classes_)) / float(len(self._weights))
        predictors = x @ self._weights[0].T
        if self.design.classes:
            return chances(predictors)
        values = predictors[:, 0]
        if self.design.offset:
            values = values + offsets(self.design.offset, codes[:, len(self.design.features)])
        values = np.clip(values, *self.file.clip or (-np.inf, np.inf))
        return np.asarray(np.exp(np.minimum(values, LARGEST_LOG)) if self.design.has_log_link else values)

    def decide(self, scores: Floats, *, mean: bool = False, threshold: float | None = None) -> NDArray[Any]:
        """From `scores` to what `predict` gives."""
        if threshold is not None:
            if self.design.family != "binomial":
                raise ModelError(f"A {self.design.family} model takes no threshold.", "Leave it out.")
            if not 0 <= threshold <= 1:
                raise ModelError(f"The threshold {threshold} is no probability.", "Choose one from 0 to 1.")
            return np.asarray(self.classes_[(scores[:, 1] >= threshold).astype(int)])
        if self.design.classes:
            return np.asarray(self.classes_[scores.argmax(axis=1)])
        return scores * self.file.mean_factor if mean else scores

    def _codes(self, X: Any) -> Floats:
        codes, _, strangers = predictor_codes(self.design, X)
        strangers.stop()
        return codes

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

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learns nothing, as with scikit-learn's FrozenEstimator: `hushql model fit` did that."""
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or else R². It needs scikit-learn."""
        from sklearn.metrics import accuracy_score, r2_score  # type: ignore[import-untyped]

        measure = accuracy_score if self.design.classes else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def set_params(self, **params: Any) -> Self:
        if params:
            raise ValueError(f"A fitted model has no parameter to set, such as {next(iter(params))}.")
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # type: ignore[import-untyped]

        classifies = bool(self.design.classes)
        return utils.Tags(
            estimator_type="classifier" if classifies else "regressor",
            target_tags=utils.TargetTags(required=False),
            classifier_tags=utils.ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else utils.RegressorTags(),
            input_tags=utils.InputTags(categorical=True, string=True, allow_nan=True),
        )

    def __repr__(self) -> str:
        return f"<Model {self.file.name!r}: {self.design.family}, {self.file.method}>"
