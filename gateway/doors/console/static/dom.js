// The only way in which the scripts make elements. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

export const el = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace what is in `node`. Arrays are flattened, and null, undefined and false are left out. */
export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) node.append(child);
  }
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return fill(node, children);
}

export const problemBox = ({ message, hint }) => el("p", { class: "problem" }, el("strong", {}, message), hint);

export const pick = (title, click, content) => el("button", { type: "button", class: "pick", title, click }, content);

export const button = (text, click) => el("button", { type: "button", click }, text);
