"""A query with opt-in weights: weighted releases, the fit's name and warnings, and hidden-bias ranges.

An answer is stored with its released tables, so another gamma or a later drift check costs nothing.
"""

import base64
from typing import Any

import pyarrow as pa

from chunks.querying.engine import QuerySession
from chunks.store.home import Home
from gateway.answering.preparation import PreparedRelease
from gateway.answering.purchase import Context, Json
from gateway.answering.quotes.query import QueryQuote
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.finish import Interval, Result, finish
from gateway.answering.shares import ReleaseFunds
from gateway.answering.sources.run import run_release
from gateway.answering.sources.weighted import run_weighted, under_hidden_bias
from gateway.answering.weights.periods import Stacked, weighting_of
from gateway.answering.weights.report import warnings_about
from gateway.answering.weights.store import Fit, fits_up_to, load_drift, load_fit, versions
from mechanisms.allowance import Allowance
from policy.errors import Refused
from policy.model import Policy
from rewriter.plan import UNBOUNDED, Release, rest_table
from rewriter.weighting import STAMPS_APART

_KEPT = "released"
_ROWS_TOLD = 12


class WeightedQuote(QueryQuote):
    def __init__(self, context: Context, request: QueryRequest) -> None:
        assert request.weights
        policy = context.snapshot.facts.policy
        self._fit = load_fit(context.home, policy, request.weights)
        fits = fits_up_to(context.home, self._fit)
        self._by_stamp, self._weighting = {fit.span.stamp: fit for fit in fits}, weighting_of(fits)
        self._gamma = request.gamma or policy.weights[self._fit.name].gamma
        self._tables: dict[str, str] = {}
        super().__init__(context, request, self._weighting)
        if self.plan.model:
            raise Refused("A model's coefficients can't be weighted.", "Ask for them without weights.")
        if self.plan.releases and request.mechanism == "gaussian":
            raise Refused("Gaussian noise can't be used with weights.", "Use Laplace noise, or auto.")

    def explain(self, *, stored: bool, shortfall: str | None) -> Json:
        body = super().explain(stored=stored, shortfall=shortfall)
        return self._named(body) if self.plan.releases else body

    def run(self, allowance: Allowance) -> Json:
        body = super().run(allowance)
        return body | {_KEPT: self._tables} if self.plan.releases else body

    def present(self, released: Json) -> Json:
        if not self.plan.releases:
            return released
        body = self._named(released)
        widened = self._widened(body.pop(_KEPT))
        # A query that reads its own intervals may give other rows now, and those get no range.
        found: dict[str, list[list[Interval]]] = {}
        for row, ends in zip(widened.rows, widened.intervals, strict=True):
            found.setdefault(repr(row), []).append(ends)
        unknown: list[Interval] = [None] * len(self.plan.columns)
        ranges = [same.pop(0) if (same := found.get(repr(row))) else unknown for row in body["rows"]]
        body["weights"]["ranges"] = ranges
        body["notes"][1:1] = _range_notes(body, ranges, self._gamma)
        return body

    def _run_release(
        self, session: QuerySession, release: Release, paid: PreparedRelease, funds: ReleaseFunds
    ) -> tuple[None, list[str]]:
        name = release.name
        if release.weighted:
            fits = Stacked(self._fits_of(release), self._weighting.levels)
            table, notes = run_weighted(session, paid, funds, fits)
            session.add_table(name, table)
        else:  # It lists keys, and has no number to weight.
            notes = run_release(session, paid, funds)
        for each in [name, rest_table(name)] if release.rest_columns else [name]:
            table, sink = session.public_rows(f"FROM {each}", 2**31), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            self._tables[each] = base64.b64encode(sink.getvalue()).decode()
        return None, notes

    def _fits_of(self, release: Release) -> list[Fit]:
        stamps = release.weighted.fit.split(STAMPS_APART) if release.weighted else []
        return [self._by_stamp[stamp] for stamp in stamps]

    def _named(self, body: Json) -> Json:
        """Adds to a reply which fits weighted it, and their warnings."""
        used = {fit.version: fit for release in self.plan.releases for fit in self._fits_of(release)}
        used = dict(sorted(used.items())) or {self._fit.version: self._fit}
        fit, warnings = used[max(used)], dict[str, list[str]]()
        for each in used.values():
            drift = load_drift(self._context.home, each)
            for warning in warnings_about(
                each, drift if drift and drift.period.meets(each.census.period) else None
            ):
                warnings.setdefault(warning, []).append(str(each.census.first or "the start"))
        said = [
            f"{text} (Fits from {', '.join(days)}.)" if len(used) > 1 else text
            for text, days in warnings.items()
        ]
        named = (
            f"version {fit.version}"
            if len(used) == 1
            else f"versions {', '.join(map(str, used))}, each in its own time"
        )
        told = (
            f"Weighted to the population {fit.declared.population} by {fit.name}, {named}. "
            "Intervals cover sampling, noise and the fit, and assume that only its features tie opting in "
            "to the answer."
        )
        described = {"name": fit.name, "version": fit.version, "gamma": self._gamma, "ranges": []}
        return body | {"notes": [told, *said, *body["notes"]], "weights": described}

    def _widened(self, tables: dict[str, str]) -> Result:
        """Finishes the query again from its stored tables, with each interval widened for hidden bias."""
        releases = {release.name: release for release in self.plan.releases}
        with self._context.engine.session(self._context.snapshot, self._limits.seconds) as session:
            for name, text in tables.items():
                table = pa.ipc.open_stream(base64.b64decode(text)).read_all()
                if name in releases:
                    table = under_hidden_bias(releases[name], table, self._gamma)
                session.add_table(name, table)
            return finish(session, self.plan)


def describe_weights(home: Home, policy: Policy) -> list[Json]:
    """Lists the policy's weights for the public schema, each with its latest fitted version."""
    return [
        {
            "name": name,
            "table": weights.table,
            "features": [feature.label for feature in weights.features],
            "population": weights.population,
            "gamma": weights.gamma,
            "version": max(versions(home, name), default=None),
        }
        for name, weights in policy.weights.items()
    ]


def _range_notes(body: Json, ranges: list[list[Interval]], gamma: float) -> list[str]:
    """Puts the first rows' hidden-bias ranges in a note, since some doors pass on only rows and notes."""
    told = []
    for row, ends in zip(body["rows"][:_ROWS_TOLD], ranges, strict=False):
        cells = list(zip(body["columns"], row, ends, strict=True))
        keys = ", ".join(str(value) for column, value, _ in cells if not column["noisy"])
        spans = [f"{column['name']} {_short(end[0])} to {_short(end[1])}" for column, _, end in cells if end]
        told += [", ".join(spans) + (f" ({keys})" if keys else "")] if spans else []
    more = " The answer's JSON has every row's range." if len(ranges) > _ROWS_TOLD else ""
    assumed = f"If hidden traits move the odds of opting in by up to a factor of {gamma:g}"
    return [f"{assumed}: {'; '.join(told)}.{more}"] if told else []


def _short(end: Any) -> str:
    if not isinstance(end, int | float):
        return str(end)
    if abs(end) >= min(UNBOUNDED, 9e18):
        return "no limit"
    return f"{end:,.0f}" if abs(end) >= 100 else f"{end:.3g}"
