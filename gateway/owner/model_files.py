"""Reads the file that a model is applied to, as ingest would read it. Nothing of it is kept."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from chunks.reading import Expected, read_file
from chunks.store.duck import connect
from gateway.answering.quotes.model_errors import shared_errors
from hushql.models.encoding import Floats
from hushql.models.expressions import codes_of
from hushql.models.format import Design, Input
from policy import types
from policy.errors import BadInput
from policy.formats import decimal_mark
from policy.model import Column

_BATCH_ROWS = 100_000
_TYPES = {
    each.sql: each
    for each in (types.BOOLEAN, types.INTEGER, types.DOUBLE, types.TEXT, types.DATE, types.TIMESTAMP)
}


def read_rows(path: Path, inputs: Mapping[str, Input]) -> Iterator[pa.Table]:
    """These columns, in the file's order and a batch at a time."""
    declared = {name: _column(name, column) for name, column in inputs.items()}
    if not path.is_file():
        raise BadInput(f"There is no file {path}.", "Check the path.")
    with tempfile.TemporaryDirectory(prefix="hushql-") as folder, closing(connect(Path(folder))) as db:
        known = {name: each.type for name, each in declared.items()}
        read_file(db, path, "given", Expected(declared, known), scratch=Path(folder))
        for batch in db.sql("SELECT * EXCLUDE (_line) FROM given ORDER BY _line").to_arrow_reader(
            _BATCH_ROWS
        ):
            yield pa.Table.from_batches([batch])


def _column(name: str, column: Input) -> Column:
    kind = _TYPES.get(column.type) or types.SqlType("decimal", *map(int, re.findall(r"\d+", column.type)))
    bad_decimal = kind.kind == "decimal" and not max(kind.scale, 1) <= kind.digits <= 38
    if bad_decimal or (kind.is_number and column.format and decimal_mark(column.format) is None):
        raise BadInput(f"The model gives {name} an impossible type or format.", "Fit it again.")
    return Column(type=kind, format=column.format)


def labelled_codes(path: Path, design: Design) -> tuple[Floats, Floats]:
    """The features' and the target's codes, for the rows that the model would have learned from."""
    variables, count, kept = design.features + design.labels, len(design.features), []
    for rows in read_rows(path, design.inputs_of(variables)):
        with shared_errors():
            codes = codes_of(design, variables, rows)
        known = (
            np.isin(codes[:, count], range(len(design.classes)))
            if design.classes
            else np.isfinite(codes[:, count])
        )
        kept.append(codes[known & (codes[:, -1] == 1 if design.where else True)])
    if not sum(map(len, kept)):
        raise BadInput(f"{path} has no row with a value for {design.target.name}.", "Use a labelled file.")
    codes = np.concatenate(kept)
    return codes[:, :count], codes[:, count]
