"""A planner of some later release, which gives a rollup's columns each other's names, in another order."""

from unittest.mock import patch

from rewriter import rollup_shape


def renaming_planner():
    name_totals = rollup_shape.name_totals

    def reversed_names(written):
        (rows, count), *others = name_totals(written).items()
        totals, names = [total for total, _ in others], [name for _, name in others]
        return {rows: count} | dict(zip(reversed(totals), names, strict=True))

    return patch.multiple(
        rollup_shape, name_totals=reversed_names, dimension_name=lambda place: f"d{place ^ 1}"
    )
