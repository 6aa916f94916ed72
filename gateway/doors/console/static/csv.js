// The answer as a CSV file, with the cells of `hushql query --format csv --intervals`.

import { el } from "./dom.js";
import { readInterval, visible } from "./format.js";

// Spreadsheets skip leading blanks, and some take the full-width signs too.
const FORMULA = /^(?:[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])/;
const NEGATIVE_NUMBER = /^-\d+(\.\d+)?(e[-+]?\d+)?$/i;
// Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
const FORMULA_AFTER_SEPARATOR = /([;\t\n])(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])/g;
const BYTE_ORDER_MARK = "\ufeff"; // Excel reads UTF-8 only with it.

export function downloadCsv(answer) {
  const url = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, toCsv(answer)], { type: "text/csv" }));
  el("a", { href: url, download: "hushql-answer.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

function toCsv({ columns, rows, intervals }) {
  const header = columns.flatMap(({ name, noisy }) => (noisy ? [name, `${name}_low`, `${name}_high`] : [name]));
  const lines = rows.map((row, at) =>
    columns.flatMap((column, index) => {
      if (!column.noisy) return [row[index]];
      const ends = readInterval(intervals[at][index], column) ?? [null, null];
      return [row[index], ...ends.map((end) => (Number.isFinite(end) ? end : null))];
    }),
  );
  // A lone empty cell is quoted, or its row would read as a blank line.
  return [header, ...lines].map((line) => `${line.map(cell).join(",") || '""'}\r\n`).join("");
}

function cell(value) {
  let text = String(value ?? "");
  if (FORMULA.test(text) && !NEGATIVE_NUMBER.test(text)) text = `'${text}`;
  text = visible(text, "\t\n").replace(FORMULA_AFTER_SEPARATOR, "$1'");
  return /[",;\t\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
