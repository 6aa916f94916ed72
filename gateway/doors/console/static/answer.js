// The answer's card: summary, notes, chart, table and download.

import { sharpen } from "./asking.js";
import { drawChart } from "./chart.js";
import { downloadCsv } from "./csv.js";
import { button, byId, el, fill } from "./dom.js";
import { amount, isNumber, label, noisyCells, spend } from "./format.js";
import { asText, watch } from "./state.js";

const PAGE_ROWS = 200;

// How far the reply is drawn.
let answer = null;
let noisy = [];
let shownRows = 0;
let chartWidth = 0;

watch(["answer"], (state) => showAnswer(state.answer?.reply ?? null));

watch(["answer", "query", "sharper"], ({ answer, query, sharper }) => {
  const asked = (fields) => asText({ ...fields, fresh: null, max_cost: null });
  const isOld = Boolean(answer) && asked(answer.query) !== asked(query);
  byId("answer").classList.toggle("old", isOld);
  fill(byId("old"), isOld && ["This is an old answer, to ", el("code", {}, answer.query.sql)]);
  const price = sharper && `${sharper.inSteps ? "up to " : ""}ε ${amount(sharper.cost.epsilon)} more`;
  fill(byId("sharpen"), sharper && !isOld && button(`Sharpen, for ${price}`, sharpen));
});

/** With null, forget the answer and all that shows of it. */
function showAnswer(served) {
  answer = served;
  byId("answer").hidden = !answer;
  byId("answer").classList.toggle("modelled", Boolean(answer?.modelled));
  byId("modelled").hidden = !answer?.modelled;
  if (!answer) {
    for (const id of ["summary", "notes", "charted", "legend", "chart", "table"]) fill(byId(id));
    return;
  }
  const { columns, rows, notes } = answer;
  noisy = columns.map((column, index) => column.noisy && isNumber(column) && noisyCells(answer, index));
  shownRows = PAGE_ROWS;
  fill(byId("summary"), summary());
  fill(byId("notes"), notes.map((note) => el("li", {}, note)));

  // Exact numbers beside noisy ones are keys, and not worth a chart.
  const anyNoisy = noisy.some(Boolean);
  const choices = [...columns.keys()].filter((index) => (anyNoisy ? noisy[index] : isNumber(columns[index])));
  fill(byId("charted"), choices.map((index) => el("option", { value: index }, label(columns[index].name))));
  if (!anyNoisy) byId("charted").selectedIndex = choices.length - 1;
  byId("figure").hidden = !choices.length || !rows.length;
  byId("ends").parentElement.hidden = !anyNoisy;
  showChart();
  showTable();
}

function summary() {
  const { rows, cost, cached, mechanism, explain } = answer;
  if (explain) return "The plan. Nothing was spent.";
  const count = `${rows.length.toLocaleString("en-US")} row${rows.length === 1 ? "" : "s"}`;
  if (cached) return `${count} · a stored answer, free`;
  return cost.epsilon ? `${count} · cost ${spend(cost)} · ${mechanism} noise` : `${count} · free`;
}

function showChart() {
  chartWidth = byId("chart").clientWidth;
  if (!answer || byId("figure").hidden) return;
  const { picture, legend, caption } = drawChart(answer, Number(byId("charted").value), chartWidth);
  fill(byId("chart"), picture);
  fill(byId("legend"), legend.map((name, series) => el("li", { class: `s${series}` }, name)));
  fill(byId("caption"), caption);
}

function showTable() {
  const { columns, rows } = answer;
  const header = columns.map((column, index) =>
    el(
      "th",
      { scope: "col", class: isNumber(column) && "number", colspan: noisy[index] && 2, title: column.type },
      label(column.name),
    ),
  );
  const body = rows.slice(0, shownRows).map((_, at) => el("tr", {}, columns.map((_, index) => cellsAt(at, index))));
  fill(byId("table"), el("table", {}, el("thead", {}, el("tr", {}, header)), el("tbody", {}, body)));
  byId("more").hidden = rows.length <= shownRows;
  fill(byId("more"), `Show more (${(rows.length - shownRows).toLocaleString("en-US")} left)`);
}

function cellsAt(at, index) {
  const value = answer.rows[at][index];
  const kind = `${isNumber(answer.columns[index]) ? "number" : ""} ${value === null ? "null" : ""}`;
  if (!noisy[index]) return el("td", { class: kind }, label(value));
  const { number, margin, ends } = noisy[index][at];
  return [
    el("td", { class: `${kind} value` }, number),
    el("td", { class: "margin", title: ends && `95% interval ${ends}` }, byId("ends").checked ? ends : margin),
  ];
}

byId("charted").addEventListener("change", showChart);
byId("ends").addEventListener("change", showTable);
byId("download").addEventListener("click", () => downloadCsv(answer));
byId("more").addEventListener("click", () => {
  shownRows += 5 * PAGE_ROWS;
  showTable();
  if (byId("more").hidden) byId("table").focus();
});
addEventListener("resize", () => byId("chart").clientWidth !== chartWidth && showChart());
