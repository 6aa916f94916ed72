"""The JSON of a model file. Anyone may have written it, so every field is checked."""

import json
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hushql.errors import InterfaceError

VERSION = 2
"""Version 1 has no offset, no interval and no empty term."""
MAX_WIDTH = 200
"""The most columns that a model's features may encode to, with the intercept."""

Family = Literal["gaussian", "binomial", "multinomial", "poisson", "gamma"]
Method = Literal["pooled", "regression", "average", "vote", "private"]
Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e100, le=1e100)]
Sql = Annotated[str, Field(max_length=20_000)]
_TYPE = r"^(BOOLEAN|BIGINT|DOUBLE|VARCHAR|DATE|TIMESTAMP|DECIMAL\([0-9]{1,2},[0-9]{1,2}\))$"


class ModelError(InterfaceError):
    """A model file, or the rows given to a model, can't be used."""

    code = "bad_model_input"


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Input(_Part):
    """A column of the raw rows."""

    type: str = Field(pattern=_TYPE)
    format: str | None = None


class Variable(_Part):
    """`sql` gives a DOUBLE: the number itself, 0 or 1 for a flag, or the place of a category's level."""

    name: str
    kind: Literal["number", "flag", "category"]
    sql: Sql
    columns: tuple[str, ...]
    min: Number | None = None
    max: Number | None = None
    fill: Number = 0
    levels: tuple[str | int | float, ...] = ()
    present: Sql | None = None
    """For a category that is an expression: 1 where that is not NULL. Otherwise its columns tell."""
    unseen: tuple[int, ...] | None = None
    """The places of the levels that an exact fit had no row of."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is not None and self.max is not None and not self.max - self.min > 1e-100:
            raise ValueError("min must be below max")
        if (self.kind == "category") != (len(self.levels) > 1):
            raise ValueError("a category, and nothing else, has two or more levels")
        return self

    @property
    def range(self) -> tuple[float, float] | None:
        return None if self.min is None or self.max is None else (self.min, self.max)

    @property
    def terms(self) -> list[str]:
        """The names of the columns that it encodes to."""
        return [f"{self.name} = {level}" for level in self.levels[1:]] or [self.name]

    @property
    def known_sql(self) -> str:
        """A category's code, with the first level for NULL, and NULL for a value that has no term."""
        blank = " OR ".join(f"{quoted(name)} IS NULL" for name in self.columns) or "FALSE"
        blank = f"({self.present}) = 0" if self.present else blank
        code = f"coalesce({self.sql}, CASE WHEN {blank} THEN 0 END)"
        unseen = ", ".join(map(str, self.unseen or ()))
        return f"CASE WHEN {code} NOT IN ({unseen}) THEN {code} END" if unseen else code


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Design(_Part):
    """How raw rows become numbers. It is declared, and never derived from private rows."""

    family: Family
    inputs: dict[str, Input]
    features: tuple[Variable, ...] = Field(min_length=1)
    target: Variable
    where: Variable | None = None
    offset: Variable | None = None
    """A number that is added to the linear predictor: the logarithm of a row's exposure."""
    floor: Number = Field(default=0.01, gt=0)
    """What a smaller target counts as under a log link."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kind = {"binomial": "flag", "multinomial": "category"}.get(self.family, "number")
        if self.target.kind != kind:
            raise ValueError(f"the target of a {self.family} model must be a {kind}")
        if len(self.terms) > MAX_WIDTH or self.outputs > MAX_WIDTH:
            raise ValueError(f"a model has at most {MAX_WIDTH} terms or classes")
        if self.offset and (self.family != "poisson" or self.offset.kind != "number"):
            raise ValueError("an offset is a number, in a poisson model")
        for variable in (*self.predictors, *self.labels):
            if not set(variable.columns) <= self.inputs.keys():
                raise ValueError("a variable reads a column that `inputs` lacks")
        return self

    @property
    def predictors(self) -> tuple[Variable, ...]:
        """What a prediction reads."""
        return (*self.features, self.offset) if self.offset else self.features

    @property
    def labels(self) -> tuple[Variable, ...]:
        """What training and evaluation read beside the features."""
        return (self.target, self.where) if self.where else (self.target,)

    @property
    def terms(self) -> list[str]:
        return ["(intercept)", *(term for feature in self.features for term in feature.terms)]

    @property
    def classes(self) -> tuple[str | int | float, ...]:
        return (0, 1) if self.family == "binomial" else self.target.levels

    @property
    def outputs(self) -> int:
        """How many linear predictors the model has."""
        return len(self.target.levels) or 1

    @property
    def has_log_link(self) -> bool:
        return self.family in ("poisson", "gamma")

    def inputs_of(self, variables: tuple[Variable, ...]) -> dict[str, Input]:
        read = {column for variable in variables for column in variable.columns}
        return {name: column for name, column in self.inputs.items() if name in read}


class Coefficient(_Part):
    """On the link's scale, for one unit of the feature as it was declared."""

    term: str
    outcome: str | int | float | None = None
    estimate: float | None = Field(default=None, allow_inf_nan=False)
    """None where no row tells it."""
    std_error: float | None = Field(default=None, allow_inf_nan=False)
    low: float | None = Field(default=None, allow_inf_nan=False)
    high: float | None = Field(default=None, allow_inf_nan=False)
    """A private fit's 95% interval."""


class ModelFile(_Part):
    format: Literal["hushql-model"] = "hushql-model"
    version: int = VERSION
    name: str
    method: Method
    privacy: dict[str, str | float] | None = None
    """How it was released. None for an exact model, which is as sensitive as the rows."""
    coefficients: tuple[Coefficient, ...] = ()
    """For people to read. Predictions use `weights`."""
    notes: tuple[str, ...] = ()
    """What is amiss with an exact fit."""
    clip: tuple[Number, Number] | None = None
    """The range of the linear predictor."""
    mean_factor: Number = 1
    """Turns the typical value of a fit on logarithms into a mean."""
    design: Design
    weights: list[list[list[Number]]] = Field(min_length=1)
    """By voter, output and encoded term. Only a vote has several voters."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        outputs, width = self.design.outputs, len(self.design.terms)
        if any(len(voter) != outputs or {len(row) for row in voter} != {width} for voter in self.weights):
            raise ValueError("the weights do not match the features and classes")
        if not self.design.classes if self.method == "vote" else len(self.weights) > 1:
            raise ValueError("only a classifier's vote has several voters")
        return self


def parse_model(document: object, source: str) -> ModelFile:
    """`document` is JSON text, or what it parses to."""
    hint = "Make one with `hushql model fit`."
    try:
        fields = json.loads(document) if isinstance(document, bytes | str) else document
    except (ValueError, RecursionError):
        raise ModelError(f"{source} is not JSON, or is cut short.", hint) from None
    if not isinstance(fields, dict) or fields.get("format") != "hushql-model":
        raise ModelError(f"{source} is not a hushql model.", hint)
    if fields.get("version") not in (1, VERSION):
        raise ModelError(f"{source} is in a format that this hushql can't read.", "Upgrade hushql.")
    try:
        return ModelFile.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))[:80] or "its top level"
        raise ModelError(f"{source} is damaged at {place}: {problem['msg']}.", hint) from None
