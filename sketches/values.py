"""From a column to hashes, such that two parties' equal values hash alike whatever held them."""

import re
import struct
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from policy.errors import BadInput
from sketches.hashing import Hashes
from sketches.sketch import ValueType

Hasher = Callable[[pa.Array], Hashes]

_SHORT_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"  # surely fits 64 bits
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_ZERO_FRACTION = re.compile(r"(-?[0-9]+)\.0+")
_UUID = re.compile(r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}")


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


_HOLDS: dict[str, Callable[[pa.DataType], bool]] = {
    "integer": pa.types.is_integer,
    "double": pa.types.is_floating,
    "text": _is_text,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
}


def as_column(values: Iterable[Any]) -> pa.Array:
    """Any list, numpy array, Series or Arrow array. None and NaN become NULL."""
    if isinstance(values, str | bytes):
        raise BadInput("The values must be a column, not one string.", "Pass a list or an array.")
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise BadInput(f"The values are not a column of one type: {error}", "Pass ids as text.") from None
    column: pa.Array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.large_string()) if _is_text(column.type) else column


def hash_column(column: pa.Array, value_type: ValueType, hasher: Hasher) -> Hashes:
    """Hashes a column without NULLs, after checking that it holds values of `value_type`."""
    if value_type != "id" and value_type not in _HOLDS:
        raise BadInput(f"{value_type!r} is not a type of value.", f"Choose from: id, {', '.join(_HOLDS)}.")
    if len(column) == 0:
        return np.empty(0, dtype=np.uint64)
    if value_type == "id":
        return _hash_ids(column, hasher)
    if not _HOLDS[value_type](column.type):
        raise BadInput(
            f"The values are {column.type}, not {value_type}.", "Convert them, or change the type."
        )
    if column.type == pa.uint64() and pc.max(column).as_py() >= 2**63:
        raise BadInput("An integer is too large for 64 signed bits.", "Use the type id.")
    return hasher(column)


def _hash_ids(column: pa.Array, hasher: Hasher) -> Hashes:
    """A whole number is hashed as a 64-bit integer, and anything else as text.

    The choice is made for each value alone, so one odd row can't change how the others are hashed.
    """
    kind = column.type
    if pa.types.is_integer(kind) and (kind != pa.uint64() or pc.max(column).as_py() < 2**63):
        return hasher(column)
    if pa.types.is_floating(kind):
        doubles = column.cast(pa.float64()).to_numpy()
        if not ((np.abs(doubles) < 2**53) & (doubles == np.floor(doubles))).all():
            raise not_ids("fractions, or numbers too large to be exact")
        return hasher(pa.array(doubles.astype(np.int64)))
    if pa.types.is_decimal(kind):
        if not pc.all(pc.equal(pc.trunc(column), column)).as_py():
            raise not_ids("fractions")
        column = pa.array([str(int(value)) for value in column.to_pylist()])
    elif not (_is_text(kind) or pa.types.is_integer(kind)):
        raise not_ids(f"of type {kind}")
    texts = column.cast(pa.large_string())
    plain = pc.match_substring_regex(texts, _SHORT_INTEGER).to_numpy(zero_copy_only=False)
    hashes = np.empty(len(texts), dtype=np.uint64)
    hashes[plain] = hasher(texts.filter(plain).cast(pa.int64()))
    rest = texts.filter(~plain).dictionary_encode()
    spelled = pa.array([_id_bytes(text) for text in rest.dictionary.to_pylist()], pa.large_binary())
    hashes[~plain] = hasher(spelled)[rest.indices.to_numpy()]
    return hashes


def _id_bytes(text: str) -> bytes:
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()
    if whole := _ZERO_FRACTION.fullmatch(text):
        text = whole[1]
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return struct.pack("<q", int(text))
    return (text.lower() if _UUID.fullmatch(text) else text).encode()


def not_ids(what: str) -> BadInput:
    return BadInput(
        f"The values are {what}, so another party's file could spell the same one differently.",
        "Ids are whole numbers or text. Otherwise both parties state a type: double, date or timestamp.",
    )
