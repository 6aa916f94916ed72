"""What a caller may ask for. Every door builds one of these, so all of them refuse the same input."""

import math
from datetime import date
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gateway.answering.quotes.marks import spread_lists
from gateway.text.needs import parse_error, parse_max_cost
from policy.errors import BadInput, Refused, TooLarge, did_you_mean
from policy.model import MAX_GAMMA, QueryDefaults

MAX_SQL_LENGTH = 100_000
MAX_PARAMS = 10_000
MIN_EPSILON = Decimal("0.0001")
MAX_EPSILON = Decimal(10**9)
MIN_DELTA = Decimal("1e-100")
_MAX_DIGITS = 28

Mechanism = Literal["auto", "laplace", "gaussian"]


class Request(BaseModel):
    """What queries, fits and votes have in common."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    epsilon: Decimal | None = Field(default=None, description="For the whole request. Default: the policy's.")
    dry_run: bool = Field(default=False, description="Show the plan and its cost, and spend nothing.")
    fresh: bool = Field(default=False, description="Pay for new noise although an answer is stored.")
    max_cost: Decimal | None = Field(
        default=None, ge=0, description="Never charge more epsilon. With 0: the best that is paid for."
    )

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_plainly(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Gives null fields their defaults, and turns pydantic's errors into refusals."""
        if isinstance(given, dict):
            given = {name: value for name, value in given.items() if value is not None}
        try:
            return validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])[:40] if problem["loc"] else "the request"
            fields = [field.alias or key for key, field in cls.model_fields.items()]
            if problem["type"] == "extra_forbidden":
                raise Refused(f"The request has no field {name!r}.", did_you_mean(name, fields)) from None
            hint = f"The fields are: {', '.join(fields)}."
            raise Refused(f"Bad value for {name}: {problem['msg']}.", hint) from None

    @field_validator("max_cost", "error", mode="before", check_fields=False)
    @classmethod
    def _read_need(cls, given: object, field: ValidationInfo) -> object:
        try:
            return parse_error(given) if field.field_name == "error" else parse_max_cost(given)
        except BadInput as bad:
            raise Refused(bad.message, bad.hint) from None

    def privacy_limits(self, defaults: QueryDefaults) -> tuple[Decimal, Decimal]:
        """The epsilon to spend, and the delta that may be spent."""
        epsilon = defaults.epsilon if self.epsilon is None else self.epsilon
        delta = getattr(self, "delta", Decimal(0))  # A vote has none.
        delta = defaults.delta if delta is None else delta
        if any(len(number.as_tuple().digits) > _MAX_DIGITS for number in (epsilon, delta)):
            raise Refused(f"epsilon and delta may have at most {_MAX_DIGITS} digits.", "Round them.")
        most = min(defaults.max_epsilon or MAX_EPSILON, MAX_EPSILON)
        hint = f"Choose an epsilon from {MIN_EPSILON} to {most:f}."
        if epsilon < MIN_EPSILON:
            raise Refused(f"epsilon {epsilon} is too small.", hint)
        if epsilon > most:
            raise Refused(f"epsilon {epsilon} is above the max_epsilon of one query.", hint)
        if delta != 0 and not MIN_DELTA <= delta < 1:
            hint = f"Choose 0, or a small number such as 1e-6 (at least {MIN_DELTA:e}, and below 1)."
            raise Refused(f"delta {delta} is out of range.", hint)
        return epsilon, delta or Decimal(0)


class QueryRequest(Request):
    """One query. Only `sql` is required."""

    sql: str = Field(description="One SELECT statement.", examples=["SELECT COUNT(*) FROM purchases"])
    params: list[Any] | None = Field(default=None, description="A value for each ? in the SQL.")
    delta: Decimal | None = Field(default=None, description="Charged only when used. Default: the policy's.")
    mechanism: Mechanism = Field(default="auto", description="auto picks the smaller expected error.")
    dialect: str = Field(default="duckdb", max_length=40, description="The SQL dialect of the query.")
    error: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description='The relative 95% half-width wanted for the median cell: 0.05 or "5%". Up to epsilon.',
    )
    approximate: bool = Field(
        default=False, description="Where no rollup covers a breakdown, model it from those that cover parts."
    )
    weights: str | None = Field(
        default=None, min_length=1, max_length=80, description="Opt-in weights: NAME, or NAME@VERSION."
    )
    gamma: float | None = Field(
        default=None, ge=1, le=MAX_GAMMA, description="With weights: how far hidden traits may move the odds."
    )

    @model_validator(mode="before")
    @classmethod
    def _spread_lists(cls, given: Any) -> Any:
        fields = given if isinstance(given, dict) else {}
        if not (isinstance(sql := fields.get("sql"), str) and isinstance(fields.get("params"), list)):
            return given
        check_length(sql)
        sql, params = spread_lists(sql, fields["params"], fields.get("dialect") or "duckdb", MAX_PARAMS)
        return fields | {"sql": sql, "params": params}

    @field_validator("sql")
    @classmethod
    def _check_sql(cls, sql: str) -> str:
        check_length(sql)
        if not sql.strip():
            raise Refused("The SQL is empty.", "Send one SELECT statement.")
        _check_text(sql, "The SQL")
        return sql

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: list[Any] | None) -> list[Any] | None:
        values = params or []
        if len(values) > MAX_PARAMS or sum(len(v) for v in values if isinstance(v, str)) > MAX_SQL_LENGTH:
            limit = f"{MAX_PARAMS:,} values and {MAX_SQL_LENGTH:,} characters"
            raise TooLarge("The parameters are too large.", f"Send at most {limit}.")
        for position, value in enumerate(values, 1):
            if isinstance(value, str):
                _check_text(value, f"Parameter {position}")
            elif not _is_scalar(value):
                raise Refused(
                    f"Parameter {position} is not a plain value.",
                    "Pass text, a finite number, a boolean or null; a list only serves in ANY(?) or ALL(?).",
                )
        return params

    @property
    def wording(self) -> dict[str, Any]:
        """What `hushql advise` needs of it."""
        return self.model_dump(mode="json", include={"sql", "params", "dialect"}, exclude_defaults=True)


def check_length(sql: str) -> None:
    if len(sql) > MAX_SQL_LENGTH:
        raise TooLarge(f"The SQL is longer than {MAX_SQL_LENGTH:,} characters.", "Split or shorten it.")


def _is_scalar(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite() and abs(value.adjusted()) <= 308
    if isinstance(value, int):
        return value.bit_length() <= 1023
    return value is None or isinstance(value, date)


def _check_text(text: str, what: str) -> None:
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise Refused(f"{what} holds a NUL or a broken Unicode character.", "Remove it.")
