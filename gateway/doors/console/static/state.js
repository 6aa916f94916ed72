// All that the page knows. Actions change it with `update`, and views follow it with `watch`.

export const state = {
  gateway: null,
  schema: null,
  budget: null,
  history: [],
  /** The form, as the fields of a request. */
  query: null,
  /** Of `query`: `{ reply, hasFree }` or `{ problem }`, or null while it is awaited. */
  preview: null,
  running: false,
  /** Why the last run gave no answer. It goes when the query changes. */
  problem: null,
  /** While a run is unanswered: the id of the last charge before it. */
  lastCharge: null,
  /** `{ query, reply }` */
  answer: null,
  /** `{ query, cost }`: how the answer can be made more accurate. */
  sharper: null,
  /** The SQL of the last request that was left for the owner. */
  requested: null,
};

const views = [];

export function watch(names, view) {
  views.push({ names, view });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((name) => changes[name] !== state[name]);
  Object.assign(state, changes);
  for (const { names, view } of views) if (names.some((name) => changed.includes(name))) view(state);
}

export const asText = (value) => JSON.stringify(value, (_, each) => (typeof each === "bigint" ? String(each) : each));

/** Kept for this tab only. A browser may refuse storage, and the console then just forgets on reload. */
export function inTab(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
