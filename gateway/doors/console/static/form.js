// The query's form. It is kept in the tab, also while nobody is signed in.

import { byId, fill } from "./dom.js";
import { highlight, setSql } from "./editor.js";
import { amount } from "./format.js";
import { inTab, state, update, watch } from "./state.js";

const TEXTS = ["epsilon", "delta", "max_cost", "error", "gamma"];
const CHOICES = { mechanism: "auto", weights: "", dialect: "duckdb" };
const TICKS = ["fresh", "approximate"];

/** Amounts go as typed, so that the server reads them as exact decimals and explains bad ones. */
function read() {
  return {
    sql: byId("sql").value,
    ...Object.fromEntries([...TEXTS, ...Object.keys(CHOICES)].map((name) => [name, byId(name).value.trim() || null])),
    ...Object.fromEntries(TICKS.map((name) => [name, byId(name).checked])),
  };
}

function changed() {
  const query = read();
  // Paying again should take a decision each time.
  inTab((tab) => tab.setItem("hushql.query", JSON.stringify({ ...query, fresh: false })));
  update({ query, preview: null, problem: null });
}

export function setFields(fields) {
  for (const [name, value] of Object.entries(fields)) {
    if (TICKS.includes(name)) byId(name).checked = Boolean(value);
    else if (name in CHOICES || TEXTS.includes(name)) byId(name).value = value ?? CHOICES[name] ?? "";
  }
  changed();
}

/** Puts a query into the editor, and the editor into view. */
export function offer({ sql, ...fields }) {
  setSql(sql);
  setFields(fields);
  byId("query").scrollIntoView({ block: "start" });
}

/** Every option that is not given goes back to its default. */
export const withDefaults = (options) => ({
  ...Object.fromEntries([...TEXTS, ...TICKS, ...Object.keys(CHOICES)].map((name) => [name, null])),
  max_cost: byId("max_cost").value,
  ...options,
});

export function restore(firstSql) {
  const { sql, ...fields } = inTab((tab) => JSON.parse(tab.getItem("hushql.query"))) ?? state.query ?? {};
  byId("sql").value = sql ?? firstSql;
  highlight();
  setFields(fields);
}

watch(["schema"], ({ schema }) => {
  if (!schema) return;
  for (const name of ["epsilon", "delta"]) byId(name).placeholder = amount(schema.query[name]);
  const [chosen, names] = [byId("weights").value, schema.weights.filter((each) => each.version).map((each) => each.name)];
  fill(byId("weights"), ["", ...names].map((name) => new Option(name || "none", name, false, name === chosen)));
  byId("weighting").hidden = byId("hidden-bias").hidden = !names.length;
});

watch(["budget"], ({ budget }) => {
  const { max_cost = null, error = null } = budget?.defaults ?? {};
  byId("max_cost").placeholder = max_cost === null ? "none" : amount(max_cost);
  byId("error").placeholder = error === null ? "other" : `${amount(100 * error)}%`;
});

watch(["query"], ({ query }) => {
  for (const button of byId("accuracies").children) button.ariaPressed = button.value === (query.error ?? "");
});

byId("query").addEventListener("input", changed);
for (const button of byId("accuracies").children) button.addEventListener("click", () => setFields({ error: button.value }));
