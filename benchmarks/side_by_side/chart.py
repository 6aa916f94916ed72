"""One picture: time against DuckDB, and error, for each query."""

from collections.abc import Mapping
from pathlib import Path

Series = Mapping[str, Mapping[str, float]]

_STYLES = {
    "hushql, open rows": ("o", "#0b62a4"),
    "hushql, sealed": ("D", "#2e9e6b"),
    "smartnoise": ("^", "#999999"),
    "opendp": ("s", "#d98c21"),
}
_NAMES = {"smartnoise": "SmartNoise SQL", "opendp": "OpenDP"}


def draw(times: Series, errors: Series, out: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, width_ratios=(2, 3))
    titles = "Time, as a multiple of plain DuckDB's", "Median error at epsilon 1, in %"
    for axes, series, title in zip(panels, (times, errors), titles, strict=True):
        for name, values in series.items():
            marker, colour = _STYLES[name]
            axes.plot([*values], [*values.values()], marker, color=colour, label=_NAMES.get(name, name))
        axes.set(yscale="log", title=title)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(out, dpi=90)
