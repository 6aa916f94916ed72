// The schema, what each rollup can answer, the history and the budget.

import { byId, el, fill } from "./dom.js";
import { insert, quoteName, setSql } from "./editor.js";
import { amount, label, spend } from "./format.js";

const MOST_VALUES = 12;

export function showSchema({ dataset, tables, rollups }) {
  fill(byId("dataset"), dataset);
  fill(byId("tables"), tables.map((table) => describeTable(table, tables.length <= 2)));
  const purpose = rollups.length ? "Sealed time keeps no rows. These are the questions it can answer." : "There are none.";
  fill(byId("rollups"), el("p", {}, el("small", {}, purpose)), rollups.map(describeRollup));
}

export function showHistory({ history }) {
  const entries = history.map(({ sql, time, cost }) => {
    const when = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    const lines = [el("code", {}, sql), el("small", {}, `${spend(cost)} · ${when}`)];
    const recall = () => {
      byId("epsilon").value = cost.epsilon; // An answer is stored for its epsilon, and free only at that one.
      setSql(sql);
    };
    return el("li", {}, pick("Put this query in the editor", recall, lines));
  });
  fill(byId("history"), entries.length ? el("ol", {}, entries) : el("small", {}, "Queries that you pay for appear here."));
}

export function showBudget({ spent, remaining, saved }) {
  const left = Number(remaining.epsilon);
  fill(byId("budget-left"), `ε ${amount(left)} left`);
  const spared = saved.answers ? ` · ε ${amount(saved.epsilon)} saved` : "";
  fill(byId("budget-detail"), `ε ${amount(spent.epsilon)} spent${spared} · δ ${amount(remaining.delta)} left`);
  Object.assign(byId("budget-meter"), { max: left + Number(spent.epsilon) || 1, value: left });
}

const pick = (title, click, content) => el("button", { type: "button", class: "pick", title, click }, content);

function entry(name, tag, open, ...content) {
  const summary = el("summary", {}, el("code", {}, label(name)), tag && el("span", { class: "tag" }, tag));
  return el("details", { class: "entry", open: open && "" }, summary, content);
}

function facts(pairs) {
  const stated = Object.entries(pairs).filter(([, fact]) => fact);
  return el("dl", {}, stated.map(([term, fact]) => [el("dt", {}, term), el("dd", {}, fact)]));
}

function describeTable({ name, public: isPublic, sealed, watermark, unit, time, columns }, open) {
  const state = isPublic ? "public" : { none: "open rows", all: "sealed", part: `sealed before ${watermark}` }[sealed];
  return entry(
    name,
    state,
    open,
    facts({
      Person: unit?.via ? `${unit.via} → ${unit.references}` : (unit ?? (isPublic ? null : "each row")),
      Time: time && `by ${time.chunk}, ${time.from} to ${time.to ?? "today"}${time.zone === "UTC" ? "" : `, in ${time.zone}`}`,
    }),
    el("ul", {}, columns.map(describeColumn)),
  );
}

function describeColumn({ name, type, values, min, max }) {
  let domain = [min !== undefined && `from ${min}`, max !== undefined && `up to ${max}`].filter(Boolean).join(" ");
  if (values) {
    domain = values.slice(0, MOST_VALUES).map(label).join(", ");
    if (values.length > MOST_VALUES) domain += ` and ${values.length - MOST_VALUES} more`;
  }
  return el(
    "li",
    {},
    pick("Insert at the cursor", () => insert(quoteName(name)), label(name)),
    el("small", {}, type.toLowerCase()),
    domain && el("small", { class: "values" }, domain),
  );
}

function describeRollup({ name, sql, noise, tables, dimensions = [], measures, filtered, time, sealed_chunks, published }, at) {
  const keys = time ? [...dimensions, `${time.column} by ${time.chunk} or coarser`] : dimensions;
  return entry(
    name,
    noise === "seal" ? "free to query" : published && "published",
    at === 0,
    facts({
      Answers: measures?.join(", "),
      "Group, filter": keys.join(", "),
      From: tables?.join(" joined to "),
      Chunks: sealed_chunks?.join(" to "),
      Only: filtered && "for queries that repeat its filter",
    }),
    (filtered || !measures) && el("pre", {}, sql),
    el("button", { type: "button", class: "quiet", click: () => setSql(sql) }, "Start from its query"),
  );
}
