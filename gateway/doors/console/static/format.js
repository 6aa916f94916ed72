// Cells as text. Noisy numbers are rounded as in the shell: to two digits of their margin.

// Control characters, and marks that reorder or break a line.
const UNSAFE = /[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
const MOST_DIGITS = 10;

export const isNumber = (column) => /^(BIGINT|HUGEINT|DOUBLE|DECIMAL)/.test(column.type);
export const isTime = (column) => column.type === "DATE" || column.type === "TIMESTAMP";

export function visible(text, keep = "") {
  return text.replace(UNSAFE, (char) => {
    if (keep.includes(char)) return char;
    const code = char.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

export const label = (value) => (value === null ? "NULL" : visible(String(value)));

/** An epsilon or a delta. */
export function amount(value) {
  const short = Number(Number(value).toPrecision(6));
  return short && short < 1e-4 ? short.toExponential() : String(short);
}

export const spend = ({ epsilon, delta }) => `ε ${amount(epsilon)}${delta ? `, δ ${amount(delta)}` : ""}`;

export const roughly = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 2 });

/** JSON has no infinity, so an unbounded end arrives as 1e30 or as the limit of its integer type. */
export function readInterval(ends, column) {
  if (!ends || !isNumber(column)) return null;
  const limit = column.type === "BIGINT" ? 9.2e18 : 1e30;
  const [low, high] = ends.map(Number);
  return [low <= -limit ? -Infinity : low, high >= limit ? Infinity : high];
}

/** For each row of a noisy column: its `number`, its `margin` and both `ends`, as text. */
export function noisyCells(answer, index) {
  const cells = answer.rows.map((row, at) => ({
    value: row[index] === null ? null : Number(row[index]),
    interval: readInterval(answer.intervals[at][index], answer.columns[index]),
  }));
  const places = cells.reduce((most, cell) => Math.max(most, placesFor(cell)), 0);
  const digits = new Intl.NumberFormat("en-US", { minimumFractionDigits: places, maximumFractionDigits: places });
  const unit = 10 ** places;
  const rounded = (number, round) =>
    Number.isFinite(number) ? digits.format(round(number * unit) / unit + 0) : "unbounded";

  return cells.map(({ value, interval }) => {
    const number = value === null ? "NULL" : rounded(value, Math.round);
    if (value === null || !interval) return { number, margin: "", ends: "" };
    // Rounding outwards keeps the printed interval as safe as the real one.
    const ends = `[${rounded(interval[0], Math.floor)}, ${rounded(interval[1], Math.ceil)}]`;
    const margin = marginOf(value, interval);
    return { number, ends, margin: Number.isFinite(margin) ? `± ${rounded(margin, Math.ceil)}` : ends };
  });
}

/** The longer side, so that value ± margin holds all of a lopsided interval. */
const marginOf = (value, [low, high]) => Math.max(Math.abs(value - low), Math.abs(high - value));

function placesFor({ value, interval }) {
  if (value === null || Number.isInteger(value)) return 0;
  const magnitude = (number) => Math.floor(Math.log10(Math.abs(number)));
  const margin = interval ? marginOf(value, interval) : 0;
  const wanted = margin && Number.isFinite(margin) ? 1 - magnitude(margin) : 5 - magnitude(value);
  return Math.max(0, Math.min(wanted, MOST_DIGITS - 1 - magnitude(value), 20));
}
