"""A private answer: its rows, their intervals, and what it cost."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from hushql.errors import InterfaceError

if TYPE_CHECKING:
    import pandas

_PARSERS: dict[str, Callable[[str], date]] = {"DATE": date.fromisoformat, "TIMESTAMP": datetime.fromisoformat}


class Answer:
    """The fields of the gateway's JSON, with DATE and TIMESTAMP cells as date and datetime objects."""

    def __init__(self, served: dict[str, Any]) -> None:
        self._served = served
        self.columns: list[dict[str, Any]] = served["columns"]
        self.cost: dict[str, float] = served["cost"]
        self.remaining: dict[str, float] = served["remaining"]
        self.mechanism: str | None = served["mechanism"]
        self.cached: bool = served["cached"]
        self.notes: list[str] = served["notes"]
        self.explain: list[str] | None = served.get("explain")
        types = [column["type"] for column in self.columns]
        self.rows: list[list[Any]] = [list(map(_decode, row, types)) for row in served["rows"]]
        self.intervals: list[list[Any]] = [list(map(_decode, row, types)) for row in served["intervals"]]

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.rows)

    def __repr__(self) -> str:
        names = [column["name"] for column in self.columns]
        return f"<hushql.Answer columns={names} rows={len(self.rows)} cost={self.cost}>"

    def to_json(self) -> dict[str, Any]:
        """The answer as the gateway served it."""
        return self._served

    def to_pandas(self, *, intervals: bool = False) -> "pandas.DataFrame":
        """With `intervals`, each noisy column x is followed by x_low and x_high."""
        try:
            import pandas
        except ImportError:
            raise InterfaceError("to_pandas() needs pandas.", "Run `pip install pandas`.") from None
        series = []
        for index, column in enumerate(self.columns):
            parts = {column["name"]: [row[index] for row in self.rows]}
            if intervals and column["noisy"]:
                for end, suffix in enumerate(("_low", "_high")):
                    parts[column["name"] + suffix] = [r[index] and r[index][end] for r in self.intervals]
            series += [
                pandas.Series(cells, name=name, dtype=_dtype(column["type"], cells))
                for name, cells in parts.items()
            ]
        frame = pandas.concat(series, axis=1) if series else pandas.DataFrame()
        frame.attrs.update(cost=self.cost, notes=self.notes)
        return frame


def _decode(cell: Any, sql_type: str) -> Any:
    if sql_type not in _PARSERS or cell is None:
        return cell
    if isinstance(cell, list):
        return [_decode(end, sql_type) for end in cell]
    try:
        return _PARSERS[sql_type](cell)
    except ValueError:  # outside Python's years 1 to 9999; the answer is paid for, so keep its text
        return cell


def _dtype(sql_type: str, cells: list[Any]) -> str | None:
    """None leaves the choice to pandas."""
    present = [cell for cell in cells if cell is not None]
    if sql_type in _PARSERS and all(isinstance(cell, date) for cell in present):
        return "datetime64[us]"
    if sql_type == "BIGINT" and all(isinstance(cell, int) and abs(cell) < 2**63 for cell in present):
        return "int64" if len(present) == len(cells) else "Int64"
    return "float64" if sql_type == "DOUBLE" else None
