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
from gateway.text.tables import tell
from hushql.models.encoding import Floats
from hushql.models.expressions import codes_of, predictor_codes
from hushql.models.format import Design, Input
from hushql.models.strangers import Strangers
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
        report = read_file(db, path, "given", Expected(declared, known, picks=True), scratch=Path(folder))
        for warning in report.warnings:
            tell(f"Warning: {warning}")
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


def labelled_codes(path: Path, design: Design, strangers: Strangers | None = None) -> tuple[Floats, Floats]:
    """The predictors' and the target's codes, for the rows that the model would have learned from.

    `strangers` is told of the values for which labelled rows were left out.
    """
    kept = []
    for rows in read_rows(path, design.inputs_of(design.predictors + design.labels)):
        with shared_errors():
            labels = codes_of(design, design.labels, rows)
            target = labels[:, 0]
            known = np.isin(target, range(len(design.classes))) if design.classes else np.isfinite(target)
            known &= labels[:, -1] == 1 if design.where else True
            codes, usable, found = predictor_codes(design, rows.filter(pa.array(known)))
        if strangers is not None:
            strangers.update(found)
        kept.append(np.column_stack([codes, target[known]])[usable])
    if not sum(map(len, kept)):
        raise BadInput(
            f"{path} has no row to score with a value for {design.target.name}.", "Use a labelled file."
        )
    codes = np.concatenate(kept)
    return codes[:, :-1], codes[:, -1]
