"""A private answer: its rows, their intervals, and what it cost."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from hushql import frames, plotting
from hushql.errors import OperationalError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    from matplotlib.axes import Axes

_PARSERS: dict[str, Callable[[str], date]] = {"DATE": date.fromisoformat, "TIMESTAMP": datetime.fromisoformat}


class Paid:
    """What every reply that can cost budget has: an answer, a fit or a vote."""

    def __init__(self, served: dict[str, Any]) -> None:
        if not served.keys() >= {"cost", "remaining", "mechanism", "cached", "notes"}:
            raise OperationalError("The reply is not a hushql answer.", "Check the URL.")
        self._served = served
        self.cost: dict[str, float] = served["cost"]
        self.remaining: dict[str, float] = served["remaining"]
        self.mechanism: str | None = served["mechanism"]
        self.cached: bool = served["cached"]
        self.notes: list[str] = served["notes"]
        self.explain: list[str] | None = served.get("explain")

    def to_json(self) -> dict[str, Any]:
        """The reply as the gateway served it."""
        return self._served


class Answer(Paid):
    """The fields of the gateway's JSON, with DATE and TIMESTAMP cells as date and datetime objects."""

    def __init__(self, served: dict[str, Any]) -> None:
        super().__init__(served)
        self.columns: list[dict[str, Any]] = served["columns"]
        self.forecast: dict[str, Any] | None = served.get("forecast")
        self.weights: dict[str, Any] | None = served.get("weights")
        self.modelled: list[dict[str, Any]] | None = served.get("modelled")
        types = [column["type"] for column in self.columns]
        self.rows: list[list[Any]] = [list(map(_decode, row, types)) for row in served["rows"]]
        self.intervals: list[list[Any]] = [list(map(_decode, row, types)) for row in served["intervals"]]

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.rows)

    def __repr__(self) -> str:
        names = [column["name"] for column in self.columns]
        return f"<hushql.Answer columns={names} rows={len(self.rows)} cost={self.cost}>"

    def _repr_html_(self) -> str:
        from hushql.notebook import html_of  # Only notebooks wait for its tables of entities.

        return html_of(self)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets DuckDB, Polars and others read an answer as they would an Arrow table."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self, *, intervals: bool = False) -> "pandas.DataFrame":
        """With `intervals`, each noisy column x is followed by x_low and x_high."""
        return frames.to_pandas(self, intervals)

    def to_polars(self, *, intervals: bool = False) -> "polars.DataFrame":
        """With `intervals`, each noisy column x is followed by x_low and x_high."""
        return frames.to_polars(self, intervals)

    def to_arrow(self, *, intervals: bool = False) -> "pyarrow.Table":
        """With `intervals`, each noisy column x is followed by x_low and x_high."""
        return frames.to_arrow(self, intervals)

    def plot(
        self, x: str | None = None, y: str | None = None, *, by: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `y` against `x` with its 95% intervals, and one series for each value of `by`.

        By default `y` is the first noisy column, `x` is a time or else the first key, and the other keys
        make the series.
        """
        return plotting.plot(self, x, y, by, ax)


def _decode(cell: Any, sql_type: str) -> Any:
    if sql_type not in _PARSERS or cell is None:
        return cell
    if isinstance(cell, list):
        return [_decode(end, sql_type) for end in cell]
    try:
        return _PARSERS[sql_type](cell)
    except ValueError:  # outside Python's years 1 to 9999; the answer is paid for, so keep its text
        return cell
