// The budget and the history.

import { byId, el, fill, pick } from "./dom.js";
import { offer, withDefaults } from "./form.js";
import { amount, spend } from "./format.js";
import { asText, watch } from "./state.js";

/** The steps toward one `error` are one entry. */
function merged(history) {
  const entries = [];
  for (const entry of history) {
    const last = entries.at(-1);
    if (!(entry.options.error && last?.sql === entry.sql && asText(last.options) === asText(entry.options))) {
      entries.push({ ...entry, cost: { ...entry.cost } });
    } else for (const part of ["epsilon", "delta"]) last.cost[part] += entry.cost[part];
  }
  return entries;
}

watch(["history"], ({ history }) => {
  const entries = merged(history).map(({ sql, time, cost, options }) => {
    const when = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    const lines = [el("code", {}, sql), el("small", {}, `${spend(cost)} · ${when}`)];
    // An answer is stored for its options, and free only with those.
    const error = options.error ? `${amount(100 * options.error)}%` : null;
    const recall = () => offer(withDefaults({ sql, epsilon: cost.epsilon, ...options, error }));
    return el("li", {}, pick("Put this query in the editor", recall, lines));
  });
  fill(byId("history"), entries.length ? el("ol", {}, entries) : el("small", {}, "Queries that you pay for appear here."));
});

watch(["budget"], ({ budget }) => {
  if (!budget) return;
  const { spent, remaining, saved } = budget;
  const left = Number(remaining.epsilon);
  fill(byId("budget-left"), `ε ${amount(left)} left`);
  const spared = saved.answers ? ` · ε ${amount(saved.epsilon)} saved` : "";
  fill(byId("budget-detail"), `ε ${amount(spent.epsilon)} spent${spared} · δ ${amount(remaining.delta)} left`);
  Object.assign(byId("budget-meter"), { max: left + Number(spent.epsilon) || 1, value: left });
});
