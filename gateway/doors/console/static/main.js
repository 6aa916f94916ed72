// Starts the console: its views, and the keys and buttons that run a query.

import "./answer.js";
import "./books.js";
import "./forecast.js";
import { run } from "./asking.js";
import { byId, fill } from "./dom.js";
import { start } from "./session.js";
import { watch } from "./state.js";

// Not `disabled`, which would take the keyboard's focus away.
watch(["running"], ({ running }) => fill(byId("run"), running ? "Running…" : "Run").setAttribute("aria-disabled", running));

byId("query").addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
byId("query").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  const shortcut = event.ctrlKey || event.metaKey;
  // A bare Enter in a field would submit the form, and spend before the new cost was seen.
  if (shortcut || event.target.matches("input, select")) event.preventDefault();
  if (shortcut && !event.repeat) run();
});

start();
