"""A query's steps: prepare, check, describe and run. They block, and change nothing in the session.

Only `run` reads data or charges, through `answer`. The others see public facts only.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.answer import answer
from gateway.answering.purchase import Json
from gateway.answering.quotes.marks import marks, respelled
from gateway.answering.quotes.request import MAX_PARAMS, QueryRequest
from gateway.answering.weights.store import load_fit
from gateway.dataset import Dataset
from gateway.doors.postgres import inference
from gateway.doors.postgres.catalog.contents import Viewer
from gateway.doors.postgres.catalog.functions import Change
from gateway.doors.postgres.catalog.routing import Route, column_types, parse_for_catalog, route
from gateway.doors.postgres.catalog.sandbox import TIMEOUT_SECONDS, Sandbox
from gateway.doors.postgres.catalog.translation import translate
from gateway.doors.postgres.errors import PgError, as_pg_error
from gateway.doors.postgres.probes import NO_ROW, Shape, shape_of
from gateway.doors.postgres.startup import Login
from gateway.doors.postgres.values import INTERVAL, TEXT, TYPES, Field, PgType
from gateway.text.numbers import spend
from policy.errors import Refused, TooLarge
from rewriter.binding.parse import parse
from rewriter.facts import Facts
from rewriter.lowering import lists_people
from rewriter.patience import in_time
from rewriter.plan import Plan
from rewriter.planner import plan_query
from rewriter.sealed.suggestion import NotCovered
from rewriter.unmatched import Unmatched

_UNKNOWN_OIDS = (0, 705)
_UNKNOWN_NAME = ("42P01", "42703", "42883")
_CAST_TO_INTERVAL = re.compile(r"\s*+(::|as)\s*+interval\b", re.IGNORECASE)
_MAX_COLUMNS = 1664


@dataclass(frozen=True)
class Query:
    sql: str
    types: tuple[PgType, ...]
    """Of its parameters."""
    declared: tuple[bool, ...]
    """Which of those the client named."""
    used: int
    """A client may declare more parameters than the text has."""
    on_catalog: bool
    explain: bool


@dataclass(frozen=True)
class Options:
    """The session's settings, as they stood when the parameters were bound."""

    request: Mapping[str, Any]
    shown: Mapping[str, str]


@dataclass(frozen=True)
class Result:
    fields: Sequence[Field]
    rows: Sequence[Sequence[Any]]
    notices: list[str] = field(default_factory=list)
    settings: Sequence[Change] = ()
    """What its calls of set_config ask for."""


class Queries:
    def __init__(self, dataset: Dataset, sandbox: Sandbox, login: Login) -> None:
        self._dataset = dataset
        self._sandbox = sandbox
        self._login = login
        # Describing a catalog query runs it, so the result is kept for the same portal's execution.
        self._described: tuple[object, Result] = None, Result((), ())

    def prepare(self, sql: str, oids: Sequence[int], options: Options) -> Query:
        dialect, facts = QueryRequest(sql=sql, **options.request).dialect, self.facts()
        return in_time(facts.policy.limits.seconds, lambda: self._prepare(sql, oids, dialect, facts))

    def _prepare(self, sql: str, oids: Sequence[int], dialect: str, facts: Facts) -> Query:
        on_catalog = route(sql, tuple(facts.policy.tables)) == Route.CATALOG
        statement = parse_for_catalog(sql) if on_catalog else parse(sql, dialect)
        if statement.parameters > MAX_PARAMS:
            raise TooLarge("The query has too many parameters.", f"Use at most {MAX_PARAMS:,}.")
        oids = [*oids, *[0] * (statement.parameters - len(oids))]
        declared = tuple(oid not in _UNKNOWN_OIDS for oid in oids)
        guessed = {}
        if not all(declared):
            tables = column_types(statement.query) if on_catalog else _column_types(facts)
            guessed = inference.parameter_types(statement.query, tables)
        types = tuple(_type_of(oid, number, guessed) for number, oid in enumerate(oids, 1))
        if INTERVAL in types:
            sql = _with_intervals_cast(
                sql, dialect, {n for n, oid in enumerate(oids, 1) if oid == INTERVAL.oid}
            )
        return Query(sql, types, declared, statement.parameters, on_catalog, statement.explain)

    def check(self, query: Query, options: Options) -> None:
        """Raises at Parse, as Postgres does, what no value of a parameter could mend."""
        try:
            if not query.on_catalog:
                self._with_stand_ins(query, options)
        except Refused as refusal:
            if not query.used or as_pg_error(refusal).state in _UNKNOWN_NAME:
                raise

    def describe(self, query: Query, params: Sequence[Any] | None, options: Options) -> Sequence[Field]:
        """Without `params`, stand-ins take their place."""
        if query.on_catalog:
            params = [None] * query.used if params is None else params
            result = self._ask_catalog(query, params, options)
            self._described = params, result
            return result.fields
        if query.explain:
            return [Field("explain", TEXT)]
        if params is None and query.used:
            return _few(self._with_stand_ins(query, options).fields)
        request = _request(query, params or [], options)
        if probe := self._probe(request):
            return _few(probe.fields)
        try:
            return _few([Field.of(column.name, column.type.sql) for column in self._plan(request).columns])
        except (NotCovered, Unmatched):  # A dry run adds what to ask instead, and tells the owner's advice.
            dry_run = request.model_copy(update={"dry_run": True})
            return _few(_fields(answer(self._dataset, self._login.user, dry_run)))

    def run(self, query: Query, params: Sequence[Any], options: Options) -> Result:
        if query.on_catalog:
            asked, result = self._described
            return result if asked is params else self._ask_catalog(query, params, options)
        request = _request(query, params, options)
        if not query.explain and (probe := self._probe(request)):
            return probe
        reply = answer(self._dataset, self._login.user, request)
        plan_lines = [] if query.explain else reply.get("explain", [])
        return Result(_fields(reply), reply["rows"], [*plan_lines, *_cost_notice(reply), *reply["notes"]])

    def facts(self) -> Facts:
        with self._dataset.home.reading() as snapshot:
            return snapshot.facts

    def defaults(self) -> dict[str, Any]:
        return self._dataset.ledger.defaults(self._login.user)

    def _with_stand_ins(self, query: Query, options: Options) -> Shape:
        """It stops short of a plan, which could refuse a made-up date."""
        facts, dialect = self.facts(), QueryRequest(sql=query.sql, **options.request).dialect

        def first_that_fits() -> Shape:
            refusals = []
            for params in inference.stand_ins(parse(query.sql, dialect).query, query.types):
                try:
                    return shape_of(_request(query, params, options), facts)
                except Refused as refusal:
                    refusals.append(refusal)
            raise refusals[0]

        return in_time(facts.policy.limits.seconds, first_that_fits)

    def _probe(self, request: QueryRequest) -> Result | None:
        """The columns and no rows, if that is all that the query can get."""
        facts = self.facts()
        shape = in_time(facts.policy.limits.seconds, lambda: shape_of(request, facts))
        if shape.has_no_rows:
            return Result(shape.fields, [])
        if shape.asks_for_any_row:
            try:
                self._plan(request)
            except Refused as refusal:
                if refusal.message == lists_people().message:
                    return Result(shape.fields, [], [NO_ROW])
        return None

    def _plan(self, request: QueryRequest) -> Plan:
        facts = self.facts()
        # Weights can make a query answerable from a rollup that keeps its value as a dimension.
        fit = load_fit(self._dataset.home, facts.policy, request.weights) if request.weights else None
        return plan_query(
            request.sql,
            request.params or (),
            facts,
            request.dialect,
            weighting=fit.weighting if fit else None,
            listing=not fit,
            approximate=request.approximate,
        )

    def _ask_catalog(self, query: Query, params: Sequence[Any], options: Options) -> Result:
        scalars = [item for value in params for item in (value if isinstance(value, list) else [value])]
        QueryRequest(sql=query.sql, params=scalars)  # The same limits as on any parameter.
        viewer = Viewer(self._login.user, self._login.database, options.shown, self._dataset.schema())
        seconds = min(self.facts().policy.limits.seconds, TIMEOUT_SECONDS)
        script, changes = in_time(seconds, lambda: translate(query.sql, params, query.types, viewer))
        columns, rows = self._sandbox.ask(script, self._login.user)
        return Result(_few([Field.of(name, type) for name, type in columns]), rows, settings=changes)


def _request(query: Query, params: Sequence[Any], options: Options) -> QueryRequest:
    return QueryRequest(sql=query.sql, params=list(params[: query.used]), **options.request)


def _fields(reply: Json) -> list[Field]:
    return [Field.of(column["name"], column["type"]) for column in reply["columns"]]


def _column_types(facts: Facts) -> dict[str, dict[str, str]]:
    return {
        table: {name: t.sql for name, t in known.columns.items()} for table, known in facts.tables.items()
    }


def _with_intervals_cast(sql: str, dialect: str, numbers: Collection[int]) -> str:
    """The planner has no value for an interval, so one travels as its text."""
    found = [
        mark
        for mark in marks(sql, dialect)
        if mark.number in numbers and not _CAST_TO_INTERVAL.match(sql, mark.end)
    ]
    return respelled(sql, found, lambda mark: f"CAST({sql[mark.start : mark.end]} AS INTERVAL)")


def _type_of(oid: int, number: int, guessed: Mapping[int, PgType]) -> PgType:
    if oid in _UNKNOWN_OIDS:
        return guessed.get(number, TEXT)
    if oid not in TYPES:
        message = f"Parameter ${number} has a type that is not supported (OID {oid})."
        raise PgError("0A000", message, "Pass text, a number, a boolean, a date, a timestamp or an interval.")
    return TYPES[oid]


def _few(fields: Sequence[Field]) -> Sequence[Field]:
    if len(fields) > _MAX_COLUMNS:
        raise TooLarge(f"A result can have at most {_MAX_COLUMNS:,} columns.", "Select fewer.")
    return fields


def _cost_notice(reply: Json) -> list[str]:
    cost, left = spend(reply["cost"]), spend(reply["remaining"])
    if "explain" in reply:
        return [f"Dry run. It would cost {cost}. Remaining: {left}."]
    if reply["cached"]:
        return [f"Stored answer, free. Remaining: {left}."]
    return [f"Cost: {cost}. Remaining: {left}."] if any(reply["cost"].values()) else []
