// Cells as text. Each noisy number is rounded to two digits of its margin.

// Control characters, and marks that reorder or break a line.
const UNSAFE = /[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
const MOST_DIGITS = 6;

export const isNumber = (column) => /^(BIGINT|HUGEINT|DOUBLE|DECIMAL)/.test(column.type);
export const isTime = (column) => column.type === "DATE" || column.type === "TIMESTAMP";

export function visible(text, keep = "") {
  return text.replace(UNSAFE, (char) => {
    if (keep.includes(char)) return char;
    const code = char.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

export function label(value) {
  const hasDust = typeof value === "number" && !Number.isInteger(value);
  return value === null ? "NULL" : visible(String(hasDust ? Number(value.toPrecision(12)) : value));
}

/** How much of an ISO time tells these apart: the year, the month, the day or the minute. */
export function timeLetters(times) {
  const start = "0000-01-01T00:00:00";
  return [4, 7, 10].find((n) => times.every((time) => time.slice(n) === start.slice(n, time.length))) ?? 16;
}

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
export function noisyCells({ rows, intervals, columns, modelled }, index) {
  return rows.map((row, at) => {
    if (row[index] === null) return { number: "NULL", margin: "", ends: "" };
    const [value, interval] = [Number(row[index]), readInterval(intervals[at][index], columns[index])];
    const places = placesFor(value, interval, /INT/.test(columns[index].type));
    const to = (round, number) => round(Number((number * 10 ** places).toPrecision(14))) / 10 ** places + 0;
    const decimals = { minimumFractionDigits: Math.max(places, 0), maximumFractionDigits: Math.max(places, 0) };
    const text = (number) => (Number.isFinite(number) ? number.toLocaleString("en-US", decimals) : "unbounded");
    const shown = to(Math.round, value);
    const number = `${modelled ? "≈" : ""}${text(shown)}`;
    if (!interval) return { number, margin: "", ends: "" };
    // Rounding outwards keeps the printed interval as safe as the real one.
    const ends = `[${text(to(Math.floor, interval[0]))}, ${text(to(Math.ceil, interval[1]))}]`;
    const margin = marginOf(shown, interval);
    return { number, ends, margin: Number.isFinite(margin) && !modelled ? `± ${text(to(Math.ceil, margin))}` : ends };
  });
}

/** The median cell's half-width over its value, or null. */
export function relativeError({ rows, intervals, columns }) {
  const errors = rows.flatMap((row, at) =>
    row.map((value, index) => {
      const [low, high] = readInterval(intervals[at][index], columns[index]) ?? [];
      return (high - low) / 2 / Math.abs(Number(value));
    }),
  );
  const known = errors.filter(Number.isFinite).sort((a, b) => a - b);
  return known[known.length >> 1] ?? null;
}

/** The longer side, so that value ± margin holds all of a lopsided interval. */
const marginOf = (value, [low, high]) => Math.max(Math.abs(value - low), Math.abs(high - value));

/** Decimal places, which are negative for tens and hundreds. A value keeps at least its first two digits. */
function placesFor(value, interval, isWhole) {
  const magnitude = (number) => Math.floor(Math.log10(Math.abs(number) || 1));
  const sides = (interval ?? []).map((end) => Math.abs(end - value)).filter(Number.isFinite);
  const margin = Math.max(0, ...sides);
  const most = isWhole ? 0 : Math.max(MOST_DIGITS - 1 - magnitude(value), 0);
  let places = Math.min(margin ? Math.max(1 - magnitude(margin), Math.min(1 - magnitude(value), 0)) : most, most, 20);
  const isExact = (at) => Number(value.toFixed(at)) === Number(value.toPrecision(MOST_DIGITS));
  while (margin < Math.abs(value) * 1e-9 && places > 0 && isExact(places - 1)) places--;
  return places;
}
