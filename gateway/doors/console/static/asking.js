// Previews and runs. A run may never cost more than its preview showed.

import { Problem } from "./api.js";
import { setFields } from "./form.js";
import { amount, relativeError, spend } from "./format.js";
import { refresh, signOut } from "./session.js";
import { state, update, watch } from "./state.js";

const TYPING_PAUSE_MS = 350;

const settled = (promise) => promise.then((reply) => ({ reply }), (problem) => ({ problem }));

/** The most epsilon that running it would be charged. */
export const priceOf = ({ cost, forecast }) => (forecast?.stored ? 0 : cost.epsilon);

async function preview() {
  const { gateway, query } = state;
  if (!gateway || !query.sql.trim()) return null;
  const found = await settled(gateway.dryRun(query));
  if (found.reply && priceOf(found.reply) && !query.fresh) {
    found.hasFree = (await settled(gateway.dryRun({ ...query, max_cost: 0 }))).reply?.forecast?.stored;
  }
  if (gateway !== state.gateway || query !== state.query) return null;
  if (found.problem?.code === "unauthorized") return signOut(found.problem);
  update({ preview: found });
  return found;
}

export async function run() {
  if (state.running || !state.query.sql.trim()) return;
  const { query } = state;
  update({ running: true, problem: null });
  const shown = state.preview?.reply ? state.preview : await preview();
  update({ running: false, problem: shown?.problem ?? null });
  if (!shown?.reply) return;
  const limit = query.max_cost ?? state.budget.defaults.max_cost ?? Infinity;
  const price = priceOf(shown.reply);
  await buy(query, price > Number(limit) ? limit : price, { isPreviewed: price <= Number(limit) });
}

export const showFree = () => buy(state.query, 0, { isPreviewed: true });

export function sharpen() {
  const { query, cost } = state.sharper;
  setFields(query);
  return buy(state.query, cost.epsilon, { isPreviewed: true });
}

async function buy(query, max_cost, { isPreviewed }) {
  if (state.running) return;
  const { gateway, history } = state;
  update({ running: true, problem: null, lastCharge: state.lastCharge ?? history[0]?.id ?? 0 });
  let { reply, problem } = await settled(gateway.run({ ...query, max_cost }));
  if (gateway !== state.gateway) return update({ running: false });
  if (problem?.code === "unauthorized") {
    update({ running: false });
    return signOut(problem);
  }
  // The price that stood there may be paid now.
  if (reply) update({ answer: { query, reply }, sharper: null, preview: null });
  await refresh();
  if (problem?.code === "reply_lost") problem = lostReply(query);
  if (isPreviewed && problem?.message.includes("max_cost")) problem = new Problem(PRICE_ROSE);
  if (reply && query.fresh) setFields({ fresh: false });
  if (problem?.code !== "no_reply") await preview();
  if (problem?.code !== "no_reply") update({ lastCharge: null });
  update({ running: false, problem: query === state.query ? (problem ?? null) : null });
  if (reply) await findSharper(state.answer);
}

const PRICE_ROSE = {
  code: "price_rose",
  message: "Nothing was charged: the price has risen since the preview, as it does when new data arrives.",
  hint: "Run again to pay the price that is shown now.",
};

/** The gateway lost the answer. Only its books can tell whether it had charged. */
function lostReply(query) {
  const charge = state.history.find(({ id, sql }) => sql === query.sql && id > state.lastCharge);
  const message = charge
    ? `The gateway charged ${spend(charge.cost)} for this query and stopped before it had the answer.`
    : "The gateway stopped during this query. History shows whether it had charged.";
  return new Problem({ code: "reply_lost", message, hint: "Running it again is a new query, at the price shown." });
}

/** Half the error, or else twice the epsilon. The gateway prices only the difference. */
async function findSharper(answer) {
  const { gateway, schema } = state;
  const error = answer && relativeError(answer.reply);
  if (!error || answer.reply.modelled) return;
  const epsilon = Number(answer.query.epsilon ?? schema.query.epsilon);
  const more = Math.min(2 * epsilon, schema.query.max_epsilon ?? Infinity);
  const inSteps = answer.query.error ?? state.budget.defaults.error;
  const change = inSteps ? { error: `${Number(Math.min(50 * error, 100).toPrecision(2))}%` } : { epsilon: amount(more) };
  const query = { ...answer.query, fresh: false, ...change };
  const { reply } = inSteps || more > epsilon ? await settled(gateway.dryRun(query)) : {};
  const isOffered = reply?.forecast?.affordable && priceOf(reply) && (inSteps || priceOf(reply) < more);
  if (isOffered && answer === state.answer) update({ sharper: { query, cost: reply.cost, inSteps } });
}

export async function leaveRequest() {
  const { gateway, query } = state;
  const { problem } = await settled(gateway.leaveRequest({ sql: query.sql, dialect: query.dialect }));
  update(problem ? { problem } : { requested: query.sql });
}

let timer;
watch(["query"], () => {
  clearTimeout(timer);
  timer = setTimeout(() => state.preview || preview(), TYPING_PAUSE_MS);
});
