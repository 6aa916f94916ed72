// Signing in, and the way from the editor to a forecast and an answer.

import { showAnswer } from "./answer.js";
import { Gateway } from "./api.js";
import { byId, fill, problemBox } from "./dom.js";
import { highlight, quoteName } from "./editor.js";
import { describeDryRun, describeRefusal } from "./forecast.js";
import { amount } from "./format.js";
import { showBudget, showHistory, showSchema } from "./sidebar.js";

const TYPING_PAUSE_MS = 350;

let gateway = null;
let defaults = {};
let running = false;
let forecastTimer;
let latestForecast = 0;

/** Kept for this tab only. A browser may refuse storage, and the console then just forgets on reload. */
function inTab(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function showSignedIn(signedIn) {
  for (const id of ["workspace", "budget", "sign-out"]) byId(id).hidden = !signedIn;
  byId("sign-in").hidden = signedIn;
  byId(signedIn ? "sql" : "token").focus();
}

async function signIn(token) {
  const candidate = new Gateway(token);
  try {
    const schema = await candidate.schema();
    gateway = candidate;
    await refresh();
    inTab((tab) => tab.setItem("hushql.token", token));
    for (const name of ["epsilon", "delta"]) byId(name).placeholder = amount(schema.query[name]);
    byId("sql").value = inTab((tab) => tab.getItem("hushql.draft")) ?? firstQuery(schema);
  } catch (problem) {
    gateway = null;
    fill(byId("sign-in-problem"), problemBox(problem));
    return showSignedIn(false);
  }
  byId("token").value = "";
  fill(byId("sign-in-problem"));
  highlight();
  showSignedIn(true);
  scheduleForecast(0);
}

/** A token that stopped working leaves the draft in place, for when a new one is entered. */
function signOut(problem) {
  gateway = null;
  inTab((tab) => ["hushql.token", ...(problem ? [] : ["hushql.draft"])].forEach((key) => tab.removeItem(key)));
  byId("query").reset();
  highlight();
  showAnswer(null);
  for (const id of ["dataset", "tables", "rollups", "history", "forecast", "problem"]) fill(byId(id));
  fill(byId("sign-in-problem"), problem && problemBox(problem));
  showSignedIn(false);
}

function firstQuery({ rollups, tables }) {
  const table = tables.find((each) => !each.public) ?? tables[0];
  return rollups[0]?.sql ?? `SELECT COUNT(*) FROM ${quoteName(table.name)}`;
}

let shownSchema = null;

async function refresh() {
  const asked = gateway;
  const [schema, budget, history] = await Promise.all([asked.schema(), asked.budget(), asked.history()]);
  if (asked !== gateway) return;
  // Drawing the schema again would fold what the analyst has opened, so it waits for a change.
  const described = JSON.stringify(schema, (_, value) => (typeof value === "bigint" ? String(value) : value));
  if (described !== shownSchema || !byId("tables").hasChildNodes()) showSchema(schema);
  if (described !== shownSchema) offerWeights(schema.weights);
  shownSchema = described;
  showBudget(budget);
  defaults = budget.defaults;
  const { max_cost, error } = defaults;
  byId("max_cost").placeholder = max_cost === null ? "none" : amount(max_cost);
  byId("error").placeholder = error === null ? "none" : `${amount(100 * error)}%`;
  showHistory(history);
}

function offerWeights(declared) {
  const [chosen, names] = [byId("weights").value, declared.filter((each) => each.version).map((each) => each.name)];
  fill(byId("weights"), ["", ...names].map((name) => new Option(name || "none", name, false, name === chosen)));
  byId("weighting").hidden = byId("hidden-bias").hidden = !names.length;
}

/** Amounts go as typed, so that the server reads them as exact decimals and explains bad ones. */
function currentQuery() {
  return {
    sql: byId("sql").value,
    epsilon: byId("epsilon").value.trim() || null,
    delta: byId("delta").value.trim() || null,
    max_cost: byId("max_cost").value.trim() || null,
    error: byId("error").value.trim() || null,
    mechanism: byId("mechanism").value,
    fresh: byId("fresh").checked,
    approximate: byId("approximate").checked,
    weights: byId("weights").value || null,
    gamma: byId("gamma").value.trim() || null,
  };
}

function scheduleForecast(pause) {
  const turn = ++latestForecast;
  byId("forecast").classList.add("stale");
  clearTimeout(forecastTimer);
  forecastTimer = setTimeout(async () => {
    const [asked, query] = [gateway, currentQuery()];
    const describe = (reply) => describeDryRun(reply, query.error ?? defaults.error);
    const content = asked && query.sql.trim() ? await asked.dryRun(query).then(describe, describeRefusal) : null;
    if (turn !== latestForecast || asked !== gateway) return;
    fill(byId("forecast"), content).classList.remove("stale");
  }, pause);
}

function setRunning(now) {
  running = now;
  // Not `disabled`, which would take the keyboard's focus away.
  fill(byId("run"), now ? "Running…" : "Run").setAttribute("aria-disabled", now);
}

async function run() {
  const [asked, query] = [gateway, currentQuery()];
  if (running || !query.sql.trim()) return;
  setRunning(true);
  const { answer, problem } = await asked.run(query).then((answer) => ({ answer }), (problem) => ({ problem }));
  setRunning(false);
  if (asked !== gateway) return;
  if (problem?.code === "unauthorized") return signOut(problem);
  fill(byId("problem"), problem && problemBox(problem));
  showAnswer(answer ?? null);
  if (answer) byId("fresh").checked = false; // Paying again should take a decision each time.
  scheduleForecast(0);
  await refresh().catch(() => {}); // The answer stands; the next run brings the budget up to date.
}

// The browser knows whether the page came over TLS or from loopback. If not, signing in takes a tick.
byId("plain-http").hidden = isSecureContext;
byId("allow-http").required = !isSecureContext;
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
});
byId("sign-out").addEventListener("click", () => signOut(null));
byId("query").addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
byId("query").addEventListener("input", () => {
  inTab((tab) => tab.setItem("hushql.draft", byId("sql").value));
  scheduleForecast(TYPING_PAUSE_MS);
});
byId("query").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  const shortcut = event.ctrlKey || event.metaKey;
  // A bare Enter in a field would submit the form, and spend before the new cost was seen.
  if (shortcut || event.target.matches("input, select")) event.preventDefault();
  if (shortcut && !event.repeat) run();
});

const saved = inTab((tab) => tab.getItem("hushql.token"));
if (saved) signIn(saved);
else showSignedIn(false);
