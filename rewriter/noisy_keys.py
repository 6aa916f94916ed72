"""Which cells a rollup with noise has whatever the rows, and which dimensions need a threshold."""

from dataclasses import replace

from policy.errors import Refused
from policy.types import DATE, SqlType
from rewriter import tree
from rewriter.bands import band_kind, check_no_band
from rewriter.domains import find_domain
from rewriter.facts import Facts
from rewriter.plan import CHUNK, NoisyKeys
from rewriter.render import PUBLIC
from rewriter.rollup_shape import RollupShape
from rewriter.scalars import dates
from rewriter.spelling import spell
from rewriter.timeline import time_origin
from rewriter.tree import Col, Expr, Names


class _FreshNames(Names):
    """The shape's columns were numbered by another `Names`."""

    def column(self, type: SqlType, origin: tuple[str, str] | None = None, source: str = "") -> Col:
        column = super().column(type, origin, source)
        return replace(column, id=f"key_{column.id}")


def check_bands(shape: RollupShape) -> None:
    aggregate, keeps_bands = shape.aggregate, shape.policy.rollups[shape.name].noise != "seal"
    others = (key for _, key in aggregate.keys if not (keeps_bands and band_kind(key)))
    check_no_band(aggregate.input, *others, *(agg for _, agg in aggregate.aggs))


def noisy_keys(shape: RollupShape, facts: Facts, only: int | None = None) -> NoisyKeys:
    """For all its dimensions together, or `only` the one at that place."""
    rows, names = shape.aggregate.input, _FreshNames()
    public: list[tuple[Col, Expr]] = []
    private: dict[str, Expr] = {}
    dimensions = list(zip(shape.dimensions, shape.aggregate.keys, strict=True))
    keys = [key for _, (_, key) in dimensions]
    if only is not None and (kind := band_kind(keys[only])):
        selects = kind != "year" and facts.policy.seal.delta > 0
        whole = all(column.type.kind == "integer" for column in tree.free_columns(keys[only]))
        return NoisyKeys(None, False, False, (shape.dimensions[only][0].id,) * selects, kind, whole)
    for (column, _), (_, key) in dimensions if only is None else [dimensions[only]]:
        if find_domain(rows, (*public, (column, key)), facts, names, at_seal=only is not None):
            public.append((column, key))
        else:
            private[column.id] = key
    if private and not facts.policy.seal.delta:
        raise Refused(
            f"The values of {', '.join(map(spell, private.values()))} are private, so a seal can keep "
            "only those that pass a threshold, which needs a seal.delta above 0.",
            "Remove seal.delta or set it to 1.0e-7, or declare the column's `values`.",
        )
    # A dimension made of time has other values in each chunk.
    clock, origin = facts.policy.time_of(shape.table), time_origin(shape.table, facts)
    times = [c for _, key in public for c in tree.free_columns(key) if origin and c.origin == origin]
    if clock and times:
        public.insert(0, (Col(DATE, CHUNK), dates.to_date(dates.truncate(clock.chunk, times[0]))))
    domain = find_domain(rows, tuple(public), facts, names, at_seal=only is not None) if public else None
    return NoisyKeys(
        PUBLIC.select(domain.relation, [(column.id, column) for column, _ in public]) if domain else None,
        by_chunk=bool(times),
        declared=bool(domain and domain.declared),
        private=tuple(private),
    )
