"""`Answer.plot()`: values with their intervals, on matplotlib."""

import importlib
import math
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from hushql.columns import AnswerData, Column, columns_of, label
from hushql.errors import ProgrammingError
from hushql.extras import optional_imports

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 40
_LONGEST_LABEL = 30
_MOST_IN_LEGEND = 12


def plot(answer: AnswerData, x: str | None, y: str | None, by: str | None, ax: "Axes | None") -> "Axes":
    with optional_imports("plot()", "plot"):
        import matplotlib.pyplot as pyplot
    if not answer.rows:
        raise ProgrammingError("The answer has no rows to plot.", "A dry run never has any.")
    across, value, splitters = _roles(columns_of(answer), x, y, by)
    axes: Axes = ax or pyplot.subplots(figsize=(8, 4.5), layout="constrained")[1]

    series: dict[tuple[object, ...], list[int]] = {}
    for row in range(len(answer.rows)):
        series.setdefault(tuple(column.values[row] for column in splitters), []).append(row)
    if across and _is_continuous(across):
        places, marks = across.values, _draw_lines(axes, across, value, list(series.values()))
        # Lines share their places, so only colour tells whose error bar is whose.
        inks = {row: m.get_color() for m, rows in zip(marks, series.values(), strict=True) for row in rows}
    else:
        places, marks = _draw_bars(axes, across, value, list(series.values()))
        inks = dict.fromkeys(range(len(places)), pyplot.rcParams["text.color"])
    _draw_intervals(axes, places, value, inks)

    axes.set_xlabel(_plain(across.name) if across else "")
    axes.set_ylabel(_plain(value.name) + (" (with 95% intervals)" if value.noisy else ""))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    if 1 < len(series) <= _MOST_IN_LEGEND:
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        names = [" " + ", ".join(map(_plain, key)) for key in series]
        title = ", ".join(_plain(column.name) for column in splitters)
        axes.legend(marks, names, title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def _roles(
    columns: list[Column], x: str | None, y: str | None, by: str | None
) -> tuple[Column | None, Column, list[Column]]:
    """The column along the axis, the one to draw, and those that split it into series."""

    def named(name: str) -> Column:
        for column in columns:
            if column.name == name:
                return column
        names = ", ".join(column.name for column in columns)
        raise ProgrammingError(f"The answer has no column {name!r}.", f"Its columns are {names}.")

    numbers = [column for column in columns if column.is_number and column.name not in (x, by)]
    value = named(y) if y else next((c for c in numbers if c.noisy), numbers[-1] if numbers else None)
    if value is None or not value.is_number:
        raise ProgrammingError("There are no numbers to plot.", "Name a column of numbers as y.")
    keys = [c for c in columns if not c.noisy and c is not value and c.name != by]
    across = named(x) if x else next((c for c in keys if c.is_time), keys[0] if keys else None)
    # Without noise, nothing tells a key from a result, so only text and the like make series.
    others = [c for c in keys if c is not across and (value.noisy or not c.is_number)]
    return across, value, [named(by), *others] if by else others


def _is_continuous(column: Column) -> bool:
    """Whether a column can be a continuous axis. With a NULL it can't, or that row would vanish."""
    return all(isinstance(cell, date) or type(cell) in (int, float) for cell in column.values)


def _plain(value: object) -> str:
    """Writes a value as a label, escaped so that matplotlib reads no $...$ as a formula."""
    text = label(value)
    return (text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…").replace("$", r"\$")


def _heights(value: Column, rows: Sequence[int]) -> list[float]:
    return [math.nan if value.values[row] is None else float(value.values[row]) for row in rows]


def _draw_lines(axes: "Axes", across: Column, value: Column, series: list[list[int]]) -> list[Any]:
    marks = []
    for rows in series:
        rows = sorted(rows, key=across.values.__getitem__)
        marks += axes.plot([across.values[row] for row in rows], _heights(value, rows), "o-", markersize=4)
    if across.is_time:
        dates = importlib.import_module("matplotlib.dates")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    return marks


def _draw_bars(
    axes: "Axes", across: Column | None, value: Column, series: list[list[int]]
) -> tuple[list[Any], list[Any]]:
    """Draws grouped bars. Returns each row's place on the axis, and a legend mark for each series."""
    keys = across.values if across else [""] * len(value.values)
    # A key that a series repeats gets another slot, so that no bar hides behind another.
    slot_keys: list[tuple[object, int]] = [(key, 0) for key in keys]
    for rows in series:
        seen: dict[object, int] = {}
        for row in rows:
            seen[keys[row]] = seen.get(keys[row], -1) + 1
            slot_keys[row] = (keys[row], seen[keys[row]])
    slots = {key: slot for slot, key in enumerate(dict.fromkeys(slot_keys))}

    width, places, marks = 0.8 / len(series), [0.0] * len(keys), []
    for number, rows in enumerate(series):
        for row in rows:
            places[row] = slots[slot_keys[row]] - 0.4 + (number + 0.5) * width
        marks.append(axes.bar([places[row] for row in rows], _heights(value, rows), width, alpha=0.85))
    ticks = range(0, len(slots), math.ceil(len(slots) / _MOST_TICKS))
    names = [_plain(key) for key, _ in slots][:: ticks.step]
    crowded = max(map(len, names)) * len(names) > 70
    axes.set_xticks(ticks, names, rotation=45 if crowded else 0, ha="right" if crowded else "center")
    return places, marks


def _draw_intervals(axes: "Axes", places: Sequence[Any], value: Column, inks: dict[int, Any]) -> None:
    """Draws the error bars. An unbounded end runs, dotted, to the edge of the plot."""
    spans = {row: (float(span[0]), float(span[1])) for row, span in enumerate(value.spans()) if span}
    if not spans:
        return
    caps = [(row, end) for row, span in spans.items() for end in span if math.isfinite(end)]
    if caps:
        rows, ends = zip(*caps, strict=True)
        axes.scatter([places[r] for r in rows], ends, marker="_", color=[inks[r] for r in rows], linewidths=1)
    bottom, top = axes.get_ylim()
    styles: Any = ["solid" if math.isfinite(high - low) else "dotted" for low, high in spans.values()]
    axes.vlines(
        [places[row] for row in spans],
        [max(low, bottom) for low, _ in spans.values()],
        [min(high, top) for _, high in spans.values()],
        colors=[inks[row] for row in spans],
        linewidths=1,
        linestyles=styles,
    )
    axes.set_ylim(bottom, top)
