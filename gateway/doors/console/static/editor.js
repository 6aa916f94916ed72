// A plain textarea over a highlighted copy, so that undo, Tab and screen readers work as usual.

import { byId, el, fill } from "./dom.js";

const KEYWORDS = (
  "all and as asc between by case cast cross cube date desc distinct else end exists explain false filter " +
  "from full group having ilike in inner interval is join left like limit not null offset on or order " +
  "over partition qualify right rollup select table then timestamp true union using values when where with"
).split(" ");
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>--.*|/\*[^]*?(?:\*/|$))`,
    String.raw`(?<literal>'[^']*'?|\d[\d.]*)`,
    String.raw`(?<keyword>(?:${KEYWORDS.join("|")})\b)`,
    String.raw`(?<function>\w+(?=\())`,
    String.raw`"[^"]*"?|\w+|\s+|[^]`,
  ].join("|"),
  "gi",
);
const MOST_HIGHLIGHTED = 20_000;

const area = byId("sql");

export function quoteName(name) {
  const plain = /^[a-z_]\w*$/i.test(name) && !KEYWORDS.includes(name.toLowerCase());
  return plain ? name : `"${name.replaceAll('"', '""')}"`;
}

export function setSql(sql) {
  area.select();
  insert(sql);
}

/** Put text at the cursor, as a step that Undo takes back. */
export function insert(text) {
  area.focus();
  area.scrollIntoView({ block: "nearest" });
  if (!document.execCommand("insertText", false, text)) {
    area.setRangeText(text, area.selectionStart, area.selectionEnd, "end");
    area.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

export function highlight() {
  const text = area.value;
  const tokens = [...text.slice(0, MOST_HIGHLIGHTED).matchAll(TOKEN)].map((token) => {
    const kind = Object.keys(token.groups).find((name) => token.groups[name]);
    return kind ? el("span", { class: kind }, token[0]) : token[0];
  });
  fill(byId("highlighted"), tokens, text.slice(MOST_HIGHLIGHTED), "\n");
}

area.addEventListener("input", highlight);
