"""The public half of a query. It runs before the charge, so whatever fails here costs nothing."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from chunks.querying.at_rest import RestRollupSource
from chunks.querying.coverage import cover
from chunks.querying.engine import Engine, QuerySession
from chunks.querying.presence import checked_layers
from chunks.querying.recent import Recent
from chunks.store.home import Snapshot
from gateway.answering.results.estimating import MOST_ROWS, offer_keys
from gateway.answering.results.finish import finish
from gateway.answering.results.tables import empty_release, publish_rest
from gateway.answering.time_price import check_fan_out, public_count, release_price
from policy.errors import TooLarge
from rewriter.facts import Facts
from rewriter.patience import Dropped, unwanted
from rewriter.plan import Domain, Plan, Release

MAX_KEYS = 200_000
_PLANS_KEPT = 64


@dataclass(frozen=True)
class PreparedRelease:
    release: Release
    domain: pa.Table | None = None
    """The public keys, unless they wait for an earlier release."""
    fan_out: int = 1
    """How often public joins may repeat one sealed cell."""
    too_many_keys: bool = False
    """The public keys were too many to list, so the release selects its keys privately."""
    price: Counter[str] = field(default_factory=Counter)
    """The nanoseconds that one person can add, by what takes them."""
    at_rest: Mapping[str, float] = field(default_factory=dict)
    """By measure, the median variance of a group's noise at rest. Quantiles and distinct counts have none."""
    unites: bool = False
    """A distinct count needs the sketches at rest."""


class Preparations:
    """Prepares plans, and remembers the latest. All that it keeps is public."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kept: Recent[tuple[PreparedRelease, ...]] = Recent(_PLANS_KEPT)
        self._bound: Recent[None] = Recent(_PLANS_KEPT)

    def of(self, plan: Plan, snapshot: Snapshot, timeout: float) -> tuple[PreparedRelease, ...]:
        """Queries that differ only in what follows their releases share one."""

        def prepare() -> tuple[PreparedRelease, ...]:
            with self._session(snapshot, timeout) as session:
                return self._prepare(plan, session, snapshot.facts)

        prepared = self._kept.get(
            (*(release.text for release in plan.releases), snapshot.facts.version), prepare
        )
        return tuple(
            each if each.release is own else replace(each, release=replace(each.release, meaning=own.meaning))
            for each, own in zip(prepared, plan.releases, strict=True)
        )

    def check_finish(
        self, plan: Plan, prepared: Sequence[PreparedRelease], snapshot: Snapshot, timeout: float
    ) -> None:
        """SQL that can't run must fail before the charge."""

        def check() -> None:
            with self._session(snapshot, timeout) as session:
                for each in prepared:
                    _stand_in(each, session)
                _check_binds(session, plan.finish_sql)

        self._bound.get((plan.text, snapshot.facts.version), check)

    def ready_finish(self, plan: Plan, snapshot: Snapshot) -> None:
        """Has DuckDB prepare the statement that will finish the query, by running it on no rows."""
        if plan.simple_finish:
            with self._session(snapshot, snapshot.facts.policy.limits.seconds) as session:
                for release in plan.releases:
                    _stand_in(PreparedRelease(release), session)
                finish(session, plan)

    @contextmanager
    def _session(self, snapshot: Snapshot, timeout: float) -> Iterator[QuerySession]:
        with self._engine.session(snapshot, timeout) as session:
            session.give_up_when(is_unwanted := unwanted())
            try:
                yield session
            except TooLarge:
                if is_unwanted():
                    raise Dropped from None
                raise

    def price(self, prepared: PreparedRelease, session: QuerySession, facts: Facts) -> Counter[str]:
        """With the earlier releases that `session` has."""
        release, count = prepared.release, partial(public_count, session)
        groups = len(prepared.domain) if prepared.domain is not None else None if release.keys else 0
        check_fan_out(prepared.fan_out, facts.policy.limits)
        return release_price(release, groups, facts, count)

    def _prepare(self, plan: Plan, session: QuerySession, facts: Facts) -> tuple[PreparedRelease, ...]:
        prepared = []
        for release in plan.releases:
            each = _prepare_release(release, session)
            price = self.price(each, session, facts)
            at_rest, unites = _look_at_rest(each, session)
            prepared.append(replace(each, price=price, at_rest=at_rest, unites=unites))
            _stand_in(each, session)
            _check_estimates(each, session)
        return tuple(prepared)


def list_keys(session: QuerySession, domain: Domain) -> pa.Table | None:
    """The domain's rows in a fixed order, or None if they are too many."""
    keys = session.public_rows(f"SELECT * FROM ({domain.sql}) LIMIT {MAX_KEYS + 1}", MAX_KEYS + 1)
    return (
        keys.sort_by([(name, "ascending") for name in keys.column_names]) if len(keys) <= MAX_KEYS else None
    )


def pools(release: Release) -> bool:
    """Whether a last group, which is never shown, holds the rows of all other keys."""
    return not release.domain.complete if release.domain else bool(release.keys) and release.regrouping.rest


def too_many_keys() -> TooLarge:
    return TooLarge(
        f"The query has more than {MAX_KEYS:,} public groups.",
        "Group by fewer or coarser keys, or narrow them with a filter.",
    )


def _stand_in(prepared: PreparedRelease, session: QuerySession) -> None:
    """Adds what is known of a release beforehand: its public keys, with NULL for every value."""
    table, keys = empty_release(prepared.release), prepared.domain
    if keys is not None:
        values = [pa.nulls(len(keys), type) for type in table.schema.types[keys.num_columns :]]
        table = pa.table([*keys.columns, *values], schema=table.schema)
    session.add_table(prepared.release.name, table)
    publish_rest(session, prepared.release, {})
    for estimate in prepared.release.completes:
        _stand_in(PreparedRelease(estimate.release), session)


def _check_estimates(prepared: PreparedRelease, session: QuerySession) -> None:
    """Tries their joins on the keys that are public already, since a model may have too many rows."""
    release, keys = prepared.release, prepared.domain
    if release.is_part:
        if keys is None:
            listed = RestRollupSource.shared(session, release).keys_with() if release.at_rest else None
            keys = empty_release(release).select(range(len(release.keys))) if listed is None else listed
        offer_keys(session, release, keys)
    for estimate in release.completes:
        most = MOST_ROWS // 10
        rows = session.public_rows(f"FROM ({estimate.sql}) LIMIT {most}", most)
        if len(rows) == most:
            raise TooLarge(f"The estimate would have over {most:,} cells.", "Group by fewer or coarser keys.")
        own = rows.select(range(len(estimate.release.keys)))
        keys = own.group_by(own.column_names).aggregate([]) if own.num_columns else own
        _check_estimates(PreparedRelease(estimate.release, keys), session)


def _prepare_release(release: Release, session: QuerySession) -> PreparedRelease:
    factors = release.sealed.fan_out_sql if release.sealed else ()
    fan_out = math.prod(public_count(session, sql) for sql in factors)
    if release.domain is None:
        return PreparedRelease(release, None, fan_out)
    if release.domain.after_release:
        _check_binds(session, release.domain.sql)
        return PreparedRelease(release, None, fan_out)
    keys = list_keys(session, release.domain)
    if keys is None:
        return PreparedRelease(replace(release, domain=None), None, fan_out, too_many_keys=True)
    return PreparedRelease(release, keys, fan_out)


def _look_at_rest(prepared: PreparedRelease, session: QuerySession) -> tuple[dict[str, float], bool]:
    """`PreparedRelease.at_rest` and `unites`. It refuses, for free, a distinct count that can't be given."""
    release = prepared.release
    if release.presence:
        checked_layers(session, release.presence)
    if not release.at_rest:
        return {}, False
    rest, variances, unites = RestRollupSource.shared(session, release), {}, False
    keys = rest.keys_with() if prepared.domain is None else prepared.domain
    rest = rest.placed(keys, (len(keys) if release.keys else 1) + pools(release))
    for measure in release.measures:
        if measure.kind == "distinct":
            unites |= bool(cover(rest, measure).united)
        elif not measure.adds_up:
            rest.edges(measure)
        elif len(found := rest.first_band_variances(measure)):
            variances[measure.name] = float(np.median(found))
    return variances, unites


def _check_binds(session: QuerySession, sql: str) -> None:
    session.public_rows(f"SELECT * FROM ({sql}) LIMIT 0", 1)
