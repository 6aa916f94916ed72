// The tables, what each can still answer and for which dates, and the rollups.

import { byId, el, fill, pick } from "./dom.js";
import { insert, quoteName } from "./editor.js";
import { offer } from "./form.js";
import { isTime, label } from "./format.js";
import { watch } from "./state.js";

const MOST_VALUES = 12;
const BAND = /BAND\(((?:[^,()"]|"[^"]*")+)(?:, 'year')?\)/gi;

watch(["schema"], ({ schema }) => {
  const { dataset, tables = [], rollups = [] } = schema ?? {};
  fill(byId("dataset"), dataset);
  fill(byId("tables"), tables.map((table) => describeTable(table, rollups, tables.length <= 2)));
  const purpose = rollups.length ? "What is kept of sealed time. A query needs one that covers it." : "There are none.";
  const described = rollups.map((rollup, at) => describeRollup(rollup, tables, at === 0));
  fill(byId("rollups"), el("p", {}, el("small", {}, purpose)), el("div", { class: "scroll" }, described));
});

export function firstQuery({ rollups, tables }) {
  const table = tables.find((each) => !each.public) ?? tables[0];
  const short = rollups.find(({ sql }) => sql.length < 160);
  return short ? example(short, tables) : `SELECT COUNT(*) FROM ${quoteName(table.name)}`;
}

/** A rollup's own SQL, with edges in place of the bands that only a rollup can have. */
function example({ sql }, tables) {
  const times = tables.flatMap(({ columns }) => columns.filter(isTime).map(({ name }) => name));
  const isDate = (column) => times.includes(column.split(".").at(-1).replaceAll('"', ""));
  const ranges = (x) => `CASE WHEN ${x} < 2 THEN 0 WHEN ${x} < 10 THEN 2 WHEN ${x} < 100 THEN 10 WHEN ${x} >= 100 THEN 100 END`;
  return sql.replace(BAND, (_, column) => (isDate(column) ? `YEAR(${column})` : ranges(column)));
}

const plainly = (dimension) => dimension.replace(BAND, "$1 in ranges");
const listed = (items) => [...new Set(items)].join(", ");

function entry(name, tag, open, ...content) {
  const summary = el("summary", {}, el("code", {}, label(name)), tag && el("span", { class: "tag" }, tag));
  return el("details", { class: "entry", open: open && "" }, summary, content);
}

function facts(pairs) {
  const stated = Object.entries(pairs).filter(([, fact]) => fact);
  return el("dl", {}, stated.map(([term, fact]) => [el("dt", {}, term), el("dd", {}, fact)]));
}

/** What can be asked of the open time, and what of the sealed. */
function describeReach({ name, sealed, dates, time }, rollups) {
  const own = rollups.filter((each) => each.tables?.length === 1 && each.tables[0] === name);
  const direct = own.filter((each) => !/\(\s*SELECT/i.test(each.sql));
  const joined = rollups.filter((each) => each.tables?.length > 1 && each.tables.includes(name));
  const part = (span, title, content) => [el("h3", {}, span ? `${title}, ${span.join(" to ")}` : title), facts(content)];
  const keys = direct.flatMap((each) => each.dimensions.map(plainly));
  if (time) keys.push(`${time.column} by ${time.chunk} or coarser`);
  return [
    (dates ? dates.open : sealed === "none") && part(dates?.open, "Open", { Answers: "any aggregate, by any column" }),
    (dates ? dates.sealed : sealed !== "none") &&
      part(dates?.sealed, "Sealed", {
        Answers: listed(direct.flatMap((each) => each.measures)) || "nothing by itself",
        "Group, filter": direct.length && listed(keys),
        "By a join": listed(joined.flatMap((each) => each.dimensions.map(plainly))),
        "Per person": own.length > direct.length && `totals within one ${time?.chunk ?? "batch"}`,
      }),
    dates && !dates.open && !dates.sealed && el("small", {}, "Nothing has been ingested yet."),
  ];
}

function describeTable(table, rollups, open) {
  const { name, public: isPublic, sealed, watermark, unit, time, columns } = table;
  const state = isPublic ? "public" : { none: "open rows", all: "sealed", part: `sealed before ${watermark}` }[sealed];
  return entry(
    name,
    state,
    open,
    facts({
      Person: unit?.via ? `${unit.via} → ${unit.references}` : (unit ?? (isPublic ? null : "each row")),
      Time: time && `by ${time.chunk}, ${time.from} to ${time.to ?? "today"}${time.zone === "UTC" ? "" : `, in ${time.zone}`}`,
    }),
    !isPublic && describeReach(table, rollups),
    el("h3", {}, "Columns"),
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

function describeRollup(rollup, allTables, open) {
  const { name, sql, noise, tables, dimensions = [], measures, filtered, time, sealed_chunks, published } = rollup;
  const keys = [...dimensions.map(plainly), ...(time ? [`${time.column} by ${time.chunk} or coarser`] : [])];
  return entry(
    name,
    noise === "seal" ? "free to query" : published && "published",
    open,
    facts({
      Answers: measures?.join(", "),
      "Group, filter": keys.join(", "),
      From: tables?.join(" joined to "),
      Chunks: sealed_chunks?.join(" to "),
      Only: filtered && "for queries that repeat its filter",
    }),
    (filtered || !measures) && el("pre", {}, sql),
    el("button", { type: "button", class: "quiet", click: () => offer({ sql: example(rollup, allTables) }) }, "Start from its query"),
  );
}
