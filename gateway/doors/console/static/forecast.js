// What a preview says: the price and the noise to expect, or why it is refused and what to ask instead.

import { leaveRequest, showFree } from "./asking.js";
import { button, byId, el, fill, problemBox } from "./dom.js";
import { offer } from "./form.js";
import { amount, label, roughly, spend } from "./format.js";
import { state, watch } from "./state.js";

watch(["preview", "query", "requested", "problem"], ({ preview, query, budget, problem }) => {
  const inSteps = query?.error ?? budget?.defaults.error;
  const awaited = query?.sql.trim() && el("p", { class: "muted" }, "Working out the price…");
  const refusal = preview?.problem && describeRefusal(preview.problem, preview.problem.message === problem?.message);
  fill(byId("forecast"), preview ? refusal || describeDryRun(preview.reply, inSteps, preview.hasFree) : awaited || null);
});

watch(["problem"], ({ problem }) => fill(byId("problem"), problem && problemBox(problem)));

function describeDryRun({ cost, remaining, mechanism, notes, explain, columns, forecast }, inSteps, hasFree) {
  forecast ??= { noise: [], affordable: cost.epsilon <= remaining.epsilon }; // A model's dry run has none.
  const noisy = columns.some((column) => column.noisy);
  let price;
  if (forecast.stored) {
    price = [el("strong", {}, "Free:"), " this answer is stored. Tick Fresh to pay for new noise."];
  } else if (!cost.epsilon) {
    price = [el("strong", {}, "Free:"), noisy ? " its noise was added at the seal." : " it reads no private table."];
  } else if (forecast.affordable) {
    const left = amount(Math.max(Number(remaining.epsilon) - Number(cost.epsilon), 0));
    const [upTo, about] = inSteps ? ["up to ", "at least"] : ["", "about"];
    price = [el("strong", {}, `Costs ${upTo}${spend(cost)}`), ` with ${mechanism} noise, and leaves ${about} ε ${left}.`];
  } else {
    const limit = notes.some((note) => note.includes("max_cost")) ? "its max cost" : "you have left";
    price = el("strong", { class: "refusal" }, `Costs ${spend(cost)}, which is more than ${limit}.`);
  }
  const plan = el("details", {}, el("summary", {}, "Plan"), el("pre", {}, explain.join("\n")));
  if (forecast.stored) return [el("p", {}, price), plan];
  return [
    el("p", {}, price),
    hasFree && el("p", {}, "A rougher answer is paid for already. ", button("Show it, free", showFree)),
    forecast.noise.length > 0 && [
      el("ul", { class: "expected", "aria-label": "Expected noise" }, forecast.noise.map(describeNoise)),
      el("p", {}, el("small", {}, "Noise on each group's total, 19 times in 20. Intervals also allow for clipping.")),
    ],
    el("ul", { class: "notes" }, notes.map((note) => el("li", {}, note))),
    plan,
  ];
}

/** Where buttons give the ways on, the hint that spells them out is folded. */
function describeRefusal({ message, hint, offers = [], owner_can_help }, isShownBelow) {
  const ways = offers.map(({ label, sql, approximate }) => button(label, () => offer({ sql, approximate })));
  const isLeft = state.requested === state.query.sql;
  if (owner_can_help) ways.push(isLeft ? el("small", {}, "The owner has your request.") : button("Ask the owner to keep this", leaveRequest));
  const details = owner_can_help ? el("details", {}, el("summary", {}, "More"), hint) : el("p", {}, hint);
  return [
    !isShownBelow && el("div", { class: "refusal" }, el("strong", {}, message), " ", details),
    ways.length > 0 && el("div", { class: "ways" }, ways),
    isShownBelow && !ways.length && el("p", { class: "muted" }, "Refused, and nothing was charged."),
  ];
}

function describeNoise({ measure, half_width, half_width_per_bound, sketch }) {
  let size = "error depends on the data";
  if (half_width !== null) size = `± ${roughly(half_width)}`;
  else if (half_width_per_bound !== null) size = `about ± ${roughly(half_width_per_bound)} × the most one person may add`;
  return el("li", {}, el("code", {}, label(measure)), " ", size, sketch && ", plus sketch error");
}
