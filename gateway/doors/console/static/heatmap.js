// A result with two ordered keys, such as a cohort table, as a grid of shaded cells.

import { svg } from "./dom.js";
import { isNumber, isTime, label, noisyCells, timeLetters } from "./format.js";

const MOST_SIDE = 60;
const ROW_HEIGHT = 22;
const CHAR_WIDTH = 7;

/** The places of its row key and its column key, or null if it suits another chart better. */
export function gridKeys({ columns, rows }, index) {
  const keys = [...columns.keys()].filter((at) => !columns[at].noisy);
  const ordered = (at) => (isTime(columns[at]) || isNumber(columns[at])) && rows.every((row) => row[at] !== null);
  if (!columns[index].noisy || keys.length !== 2 || !keys.every(ordered)) return null;
  const least = keys.every((at) => isTime(columns[at])) || /cohort|first/i.test(columns[keys[0]].name) ? 2 : 9;
  const sizes = keys.map((at) => new Set(rows.map((row) => row[at])).size);
  return Math.max(...sizes) <= MOST_SIDE && Math.min(...sizes) >= least ? keys : null;
}

export function drawHeatMap(answer, index, keys, width) {
  const { columns, rows } = answer;
  const [down, across] = keys.map((at) => {
    const values = [...new Set(rows.map((row) => row[at]))].sort((a, b) => (a < b ? -1 : 1));
    const letters = isTime(columns[at]) ? timeLetters(values) : undefined;
    const names = values.map((value) => label(value).slice(0, letters));
    return { names, place: (row) => values.indexOf(row[at]), width: Math.max(...names.map((n) => n.length)) * CHAR_WIDTH + 10 };
  });
  const side = Math.min((width - down.width) / across.names.length, 90);
  const every = Math.ceil(across.width / side);
  const x = (place) => down.width + place * side;
  const y = (place) => (place + 1) * ROW_HEIGHT;

  const texts = noisyCells(answer, index);
  const most = Math.max(...rows.map((row) => Math.abs(Number(row[index])))) || 1;
  const hasRoom = texts.every(({ number }) => number.length * CHAR_WIDTH < side);
  const cells = rows.map((row, at) => {
    const [left, top] = [x(across.place(row)), y(down.place(row))];
    // By the root, or a cohort's first month would leave all the others pale.
    const shade = 0.05 + 0.6 * Math.sqrt(Math.abs(Number(row[index])) / most);
    return svg(
      "g",
      { class: "s0" },
      svg("title", {}, `${down.names[down.place(row)]} · ${across.names[across.place(row)]}: ${texts[at].number} ${texts[at].ends}`),
      svg("rect", { class: "heat", x: left, y: top, width: Math.max(side - 1, 1), height: ROW_HEIGHT - 1, "fill-opacity": shade }),
      hasRoom && svg("text", { class: "figure", x: left + side / 2, y: top + 15, "text-anchor": "middle" }, texts[at].number),
    );
  });
  const fits = (place) => place % every === 0 && x(place) + across.width - 10 <= width;
  const axes = [
    down.names.map((name, place) => svg("text", { x: down.width - 6, y: y(place) + 15, "text-anchor": "end" }, name)),
    across.names.map((name, place) => fits(place) && svg("text", { x: x(place), y: 14 }, name)),
  ];
  const [rowName, columnName] = keys.map((at) => label(columns[at].name));
  const description = `Heat map of ${label(columns[index].name)}. The table below has the same values.`;
  return {
    picture: svg("svg", { width, height: y(down.names.length) + 2, role: "img", "aria-label": description }, axes, cells),
    legend: [],
    caption: `A row for each ${rowName} and a column for each ${columnName}. A stronger shade is a larger value.`,
  };
}
