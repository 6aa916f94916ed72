"""An answer as HTML for notebooks. All text from the data or the server is escaped."""

from html import escape

from hushql.columns import AnswerData, Column, columns_of, label
from hushql.rounding import noisy_cells

MAX_ROWS = 50

# These classes keep MathJax from reading $...$ in a cell as a formula.
_FRAME = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'


def html_of(answer: AnswerData) -> str:
    if answer.explain is not None:
        body = "<pre>" + "\n".join(map(_text, answer.explain)) + "</pre>"
    else:
        body = _table(columns_of(answer, MAX_ROWS))
    lines = [_summary(answer), *(f"Note: {note}" for note in answer.notes)]
    return _FRAME.format(f"{body}<p><small>{'<br>'.join(map(_text, lines))}</small></p>")


def _text(value: object) -> str:
    return escape(label(value))


def _table(columns: list[Column]) -> str:
    head = "".join(f"<th {_align(column)}>{_text(column.name)}</th>" for column in columns)
    rows = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*map(_cells, columns), strict=True))
    return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"


def _align(column: Column) -> str:
    return f'style="text-align:{"right" if column.is_number else "left"}"'


def _cells(column: Column) -> list[str]:
    if not (column.noisy and column.is_number):
        return [f"<td {_align(column)}>{_text(value)}</td>" for value in column.values]
    margins, ends = (noisy_cells(column.values, column.spans(), ends) for ends in (False, True))
    return [
        f'<td {_align(column)} title="{span.strip()}">{number}<span style="opacity:.65">{margin}</span></td>'
        for (number, margin), (_, span) in zip(margins, ends, strict=True)
    ]


def _summary(answer: AnswerData) -> str:
    cost, left = (f"ε {s['epsilon']:.8g}, δ {s['delta']:.8g}" for s in (answer.cost, answer.remaining))
    if answer.explain is not None:
        return f"Dry run, nothing spent. It would cost {cost}. Remaining: {left}."
    count = len(answer.rows)
    rows = f"{count:,} row{'' if count == 1 else 's'}"
    if count > MAX_ROWS:
        rows = f"The first {MAX_ROWS} of {rows}"
    if any(column["noisy"] for column in answer.columns):
        rows += ", with 95% intervals"
    paid = "A stored answer, free" if answer.cached else f"Cost: {cost}" if answer.cost["epsilon"] else "Free"
    return f"{rows}. {paid}. Remaining: {left}."
