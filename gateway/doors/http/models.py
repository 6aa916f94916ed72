"""The shapes of the replies, for the OpenAPI description. Tests hold real replies to them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

Cell = bool | int | float | str | None


class Amount(BaseModel):
    epsilon: float
    delta: float


class AnswerColumn(BaseModel):
    name: str
    type: str = Field(examples=["BIGINT"])
    noisy: bool


class ExpectedNoise(BaseModel):
    measure: str = Field(examples=["COUNT(*)"])
    epsilon: float = Field(description="Its share of the query's.")
    bound: float | None = Field(description="The most that one person may add, if that is known yet.")
    half_width: float | None = Field(
        description="The noise on a group's total is within this 95% of the time."
    )
    half_width_per_bound: float | None = Field(description="Until the bound is known: about this times it.")
    sketch: bool = Field(description="A sketch's own error comes on top.")


class Forecast(BaseModel):
    stored: bool = Field(description="An answer is stored, so asking is free.")
    affordable: bool
    noise: list[ExpectedNoise]


class Weighting(BaseModel):
    name: str
    version: int = Field(description="Of the fit.")
    gamma: float = Field(description="The factor by which hidden traits may move the odds of opting in.")
    ranges: list[list[tuple[Cell, Cell] | None]] = Field(description="The intervals, widened for that.")


class Modelled(BaseModel):
    rollup: str
    columns: list[str] = Field(description="Those by which its noisy totals were read.")


class Answer(BaseModel):
    columns: list[AnswerColumn]
    rows: list[list[Cell]] = Field(description="Dates and timestamps are in ISO form.")
    intervals: list[list[tuple[Cell, Cell] | None]] = Field(
        description="For each noisy cell, [low, high], which aims to hold the exact value 95% of the time."
    )
    cost: Amount = Field(description="0 for a stored answer. For a dry run, what it would cost.")
    remaining: Amount
    mechanism: str | None = Field(examples=["laplace"])
    cached: bool
    notes: list[str]
    weights: Weighting | None = Field(default=None, description="Weighted answers only.")
    modelled: list[Modelled] | None = Field(default=None, description="What a modelled answer was fitted to.")
    explain: list[str] | None = Field(default=None, description="The plan. Dry runs only.")
    forecast: Forecast | None = Field(default=None, description="Dry runs only.")


class _Paid(BaseModel):
    cost: Amount
    remaining: Amount
    mechanism: str
    cached: bool
    notes: list[str]
    explain: list[str] | None = Field(default=None, description="Dry runs only.")


class Fit(_Paid):
    model: dict[str, Any] | None = Field(description="The model file. Null for a dry run.")


class Vote(_Paid):
    predictions: list[str | int | float] = Field(description="A class for each row.")


class Saved(BaseModel):
    answers: int = Field(description="How many were free or cheaper by reuse.")
    epsilon: float = Field(description="What they would have cost more.")


class Defaults(BaseModel):
    max_cost: float | None
    error: float | None


class Budget(BaseModel):
    spent: Amount
    remaining: Amount = Field(description="The caller's own, capped by the dataset's.")
    defaults: Defaults = Field(description="Set by the owner, for your requests that give none.")
    saved: Saved


class TableColumn(BaseModel):
    name: str
    type: str
    values: list[Cell] | None = Field(default=None, description="Its public keys.")
    min: float | None = None
    max: float | None = None


class Table(BaseModel, extra="allow"):
    name: str
    public: bool
    unit: str | dict[str, str] | None
    time: dict[str, str | None] | None
    keep_rows: str
    sealed: Literal["none", "part", "all"]
    watermark: str | None = Field(description="Where a table is sealed in part: its first open day.")
    columns: list[TableColumn]


class Rollup(BaseModel, extra="allow"):
    name: str
    sql: str
    noise: Literal["rest", "query", "seal"]
    published: dict[str, Any] | None = Field(default=None, description="What is free to query, if any.")
    tables: list[str] = []
    dimensions: list[str] = Field(default=[], description="What a query may group and filter by.")
    measures: list[str] = Field(default=[], description="The aggregates that it answers.")
    filtered: bool = Field(default=False, description="A query must repeat its filter.")
    time: dict[str, str] | None = Field(default=None, description="The time column, and its finest grain.")
    sealed_chunks: list[str] | None = Field(default=None, description="The first and last that it holds.")


class Schema(BaseModel, extra="allow"):
    dataset: str
    protect: str
    query: dict[str, float | None] = Field(description="A query's default epsilon and delta; max_epsilon.")
    tables: list[Table]
    rollups: list[Rollup]


class HistoryEntry(BaseModel):
    id: int
    time: str
    sql: str
    cost: Amount
    options: dict[str, Any] = Field(description="The fields with which the query finds its answer again.")


class History(BaseModel):
    history: list[HistoryEntry] = Field(description="Newest first.")


class Health(BaseModel):
    status: Literal["ok"]


class Offer(BaseModel):
    label: str
    sql: str
    approximate: bool


class Problem(BaseModel):
    code: str = Field(examples=["refused", "unauthorized", "budget_exhausted", "too_large", "rate_limited"])
    message: str = Field(description="The cause.")
    hint: str = Field(description="The way out.")
    offers: list[Offer] | None = Field(default=None, description="The nearest queries that can be answered.")
    owner_can_help: bool | None = Field(default=None, description="Whether a new rollup would answer it.")


class Error(BaseModel):
    error: Problem
