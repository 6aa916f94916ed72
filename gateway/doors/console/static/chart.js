// One column with its intervals, as SVG: a heat map, lines over time, or bars.

import { svg } from "./dom.js";
import { isNumber, isTime, label, noisyCells, readInterval, timeLetters } from "./format.js";
import { drawHeatMap, gridKeys } from "./heatmap.js";

const MOST_SERIES = 8; // The colours that base.css has.
const MOST_BARS = 40;
const MOST_POINTS = 2000;
const CHAR_WIDTH = 7;
const AXIS_HEIGHT = 22;

export function drawChart(answer, index, width) {
  const { columns, rows } = answer;
  const [column, grid] = [columns[index], gridKeys(answer, index)];
  if (grid) return drawHeatMap(answer, index, grid, width);
  const keys = [...columns.keys()].filter((at) => at !== index && !columns[at].noisy);
  const time = keys.find((at) => isTime(columns[at]) && rows.every((row) => Number.isFinite(instant(row[at]))));
  const splitters = keys.filter((at) => at !== time && (column.noisy || !isNumber(columns[at])));
  const nameOf = (row, parts) => parts.map((at) => label(row[at])).join(" · ");

  const texts = column.noisy && noisyCells(answer, index);
  const points = rows.map((row, at) => ({
    name: nameOf(row, keys),
    series: nameOf(row, splitters),
    time: time === undefined ? null : row[time],
    value: row[index] === null ? null : Number(row[index]),
    interval: readInterval(answer.intervals[at][index], column),
    text: texts ? `${texts[at].number} ${texts[at].ends}` : label(row[index]),
  }));
  const series = [...new Set(points.map((point) => point.series))];
  const overTime = time !== undefined && series.length <= MOST_SERIES && points.length <= MOST_POINTS;
  const drawn = overTime ? points : points.slice(0, MOST_BARS);
  const [height, marks] = overTime ? lines(drawn, series, width) : bars(drawn, width);

  const description = `Chart of ${label(column.name)}. The table below has the same values.`;
  const caption = [
    drawn.some((point) => point.interval) && "Whiskers are 95% intervals.",
    drawn.some((point) => point.interval && !point.interval.every(Number.isFinite)) && "Dashed ones have no end.",
    drawn.length < points.length && `Only the first ${drawn.length} rows are drawn.`,
  ];
  return {
    picture: svg("svg", { width, height, role: "img", "aria-label": description }, marks),
    legend: overTime && series.length > 1 ? series : [],
    caption: caption.filter(Boolean).join(" "),
  };
}

const instant = (text) => (text === null ? NaN : Date.parse(text.includes("T") ? `${text}Z` : text));
const tooltip = (point) => svg("title", {}, `${point.name}${point.name && ": "}${point.text}`);
const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);

function bars(points, width) {
  const rowHeight = 24;
  const longest = Math.max(...points.map((point) => point.name.length));
  const letters = Math.min(longest, Math.floor((0.4 * width) / CHAR_WIDTH));
  const left = letters * CHAR_WIDTH + 16;
  const bottom = points.length * rowHeight + 8;
  const scale = valueScale(points, left, width - 24, (width - left) / 100);
  const axis = scale.ticks.map(({ at, name }) => [
    svg("path", { class: "grid", d: `M${at} 4V${bottom}` }),
    text(at, bottom + 15, "middle", name),
  ]);
  const marks = points.map((point, row) => {
    const y = 6 + (row + 0.5) * rowHeight;
    const [zero, x] = [scale.place(0), scale.place(point.value ?? 0)];
    const name = point.name.length > letters ? `${point.name.slice(0, letters - 1)}…` : point.name;
    return svg(
      "g",
      { class: "s0" },
      tooltip(point),
      text(left - 8, y + 4, "end", name),
      svg("rect", { class: "block", x: Math.min(zero, x), y: y - 8, width: Math.abs(x - zero), height: 16, rx: 2 }),
      whisker(point, scale, (end) => `${end} ${y}`, "m0 -4v8"),
      point.value !== null && svg("circle", { class: "dot", cx: x, cy: y, r: 3 }),
    );
  });
  return [bottom + AXIS_HEIGHT, [axis, marks]];
}

function lines(points, series, width) {
  const bottom = 210;
  const scale = valueScale(points, bottom, 12, 4);
  const left = Math.max(...scale.ticks.map((tick) => tick.name.length)) * CHAR_WIDTH + 10;
  const times = [...new Set(points.map((point) => point.time))].sort((a, b) => instant(a) - instant(b));
  const [first, last] = [instant(times[0]), instant(times.at(-1))];
  const room = width - left - 40;
  const xOf = (time) => left + 20 + room * (last > first ? (instant(time) - first) / (last - first) : 0.5);

  const axes = scale.ticks.map(({ at, name }) => [
    svg("path", { class: "grid", d: `M${left} ${at}H${width}` }),
    text(left - 6, at + 4, "end", name),
  ]);
  const letters = timeLetters(times);
  const half = (letters * CHAR_WIDTH) / 2;
  let free = 0;
  for (const time of times) {
    const x = Math.min(xOf(time), width - half);
    if (x - half < free) continue;
    axes.push(text(x, bottom + 17, "middle", time.slice(0, letters).replace("T", " ")));
    free = x + half + 14;
  }

  // Series stand a little apart, so that their whiskers don't hide each other.
  const apart = Math.min(4, room / times.length / series.length / 2);
  const marks = series.map((name, number) => {
    const own = points.filter((point) => point.series === name).sort((a, b) => instant(a.time) - instant(b.time));
    const x = (point) => xOf(point.time) + (number - (series.length - 1) / 2) * apart;
    const trend = own.map((point, at) => {
      if (point.value === null) return "";
      return `${at && own[at - 1].value !== null ? "L" : "M"}${x(point)} ${scale.place(point.value)}`;
    });
    const dots = own.filter((point) => point.value !== null).map((point) =>
      svg(
        "g",
        {},
        tooltip(point),
        whisker(point, scale, (end) => `${x(point)} ${end}`, "m-3 0h6"),
        svg("circle", { class: "dot", cx: x(point), cy: scale.place(point.value), r: own.length > 60 ? 1.5 : 3 }),
      ),
    );
    return svg("g", { class: `s${number}` }, svg("path", { class: "trend", d: trend.join("") }), dots);
  });
  return [bottom + AXIS_HEIGHT, [axes, marks]];
}

function whisker({ interval }, scale, pointAt, cap) {
  if (!interval) return null;
  const [low, high] = interval.map((end) => pointAt(scale.place(end)));
  const caps = [low, high].filter((_, side) => Number.isFinite(interval[side])).map((end) => `M${end}${cap}`);
  const kind = caps.length === 2 ? "interval" : "interval unbounded";
  return svg("path", { class: kind, d: `M${low}L${high}${caps.join("")}` });
}

/** A scale with round ticks that holds zero, every value and every finite end. Infinity goes to its edge. */
function valueScale(points, from, to, wantedTicks) {
  const values = points.flatMap((point) => [point.value, ...(point.interval ?? [])]).filter(Number.isFinite);
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = (most - least || 1) / Math.max(wantedTicks, 2);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough * 0.8) ?? 10);
  const first = Math.floor(least / step);
  const steps = Math.max(Math.ceil(most / step) - first, 1);
  const place = (value) => from + (to - from) * Math.min(Math.max((value / step - first) / steps, 0), 1);
  const notation = step < 1e-4 || step > 1e14 ? "scientific" : "compact";
  const digits = new Intl.NumberFormat("en-US", { notation, maximumSignificantDigits: 4 });
  const ticks = Array.from({ length: steps + 1 }, (_, n) => (first + n) * step);
  return { place, ticks: ticks.map((value) => ({ at: place(value), name: digits.format(value) })) };
}
