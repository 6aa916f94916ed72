// Signing in and out, and keeping the budget, the history and the schema up to date.

import { Gateway } from "./api.js";
import { byId, fill, problemBox } from "./dom.js";
import { restore } from "./form.js";
import { firstQuery } from "./schema.js";
import { asText, inTab, state, update } from "./state.js";

const REFRESH_MS = 4000;
const REFRESHES_PER_SCHEMA = 8;

function showSignedIn(signedIn, problem) {
  for (const id of ["workspace", "budget", "sign-out"]) byId(id).hidden = !signedIn;
  byId("sign-in").hidden = signedIn;
  fill(byId("sign-in-problem"), problem && problemBox(problem));
  byId(signedIn ? "sql" : "token").focus();
}

async function signIn(token) {
  const gateway = new Gateway(token);
  try {
    const [schema, budget, { history }] = await Promise.all([gateway.schema(), gateway.budget(), gateway.history()]);
    update({ gateway, schema, budget, history });
  } catch (problem) {
    return showSignedIn(false, problem);
  }
  inTab((tab) => tab.setItem("hushql.token", token));
  byId("token").value = "";
  restore(firstQuery(state.schema));
  showSignedIn(true);
}

export function signOut(problem) {
  inTab((tab) => tab.removeItem("hushql.token"));
  const nothing = ["gateway", "schema", "budget", "preview", "problem", "answer", "sharper", "requested"];
  update({ ...Object.fromEntries(nothing.map((name) => [name, null])), history: [] });
  showSignedIn(false, problem);
}

/** Returns whether it could. What has not changed is not drawn again, which would fold what is open. */
export async function refresh({ schema = true } = {}) {
  const { gateway } = state;
  try {
    const found = { budget: await gateway.budget() };
    if (schema || asText(found.budget) !== asText(state.budget)) found.history = (await gateway.history()).history;
    if (schema) found.schema = await gateway.schema();
    const news = Object.entries(found).filter(([name, value]) => asText(value) !== asText(state[name]));
    if (gateway === state.gateway) update(Object.fromEntries(news));
    return true;
  } catch (problem) {
    if (problem.code === "unauthorized" && gateway === state.gateway) signOut(problem);
    return false;
  }
}

export function start() {
  // The browser knows whether the page came over TLS or from loopback. If not, signing in takes a tick.
  byId("plain-http").hidden = isSecureContext;
  byId("allow-http").required = !isSecureContext;
  byId("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    signIn(byId("token").value.trim());
  });
  byId("token").addEventListener("input", () => fill(byId("sign-in-problem")));
  byId("sign-out").addEventListener("click", () => signOut(null));

  let turn = 0;
  const follow = (schema) => state.gateway && !document.hidden && refresh({ schema });
  setInterval(() => follow(++turn % REFRESHES_PER_SCHEMA === 0), REFRESH_MS);
  addEventListener("focus", () => follow(true));

  const saved = inTab((tab) => tab.getItem("hushql.token"));
  if (saved) signIn(saved);
  else showSignedIn(false);
}
