// The API reference, drawn from the OpenAPI description.

import { byId, el, fill, problemBox } from "./dom.js";

function table(header, rows) {
  if (!rows.length) return null;
  const head = el("thead", {}, el("tr", {}, header.map((name) => el("th", { scope: "col" }, name))));
  const body = el("tbody", {}, rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell)))));
  return el("div", { class: "scroll", tabindex: 0 }, el("table", {}, head, body));
}

function typeOf(schema = {}) {
  const joined = (parts, word) => parts.map((part, at) => [at > 0 && word, typeOf(part)]);
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return el("a", { href: `#${name}` }, name);
  }
  if (schema.anyOf) return joined(schema.anyOf, " or ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(", ");
  if (schema.prefixItems) return ["[", joined(schema.prefixItems, ", "), "]"];
  if (schema.type === "array") return ["list of ", typeOf(schema.items)];
  return schema.type ?? "any";
}

function fields({ properties = {}, required = [] }) {
  const rows = Object.entries(properties).map(([name, field]) => [
    [el("code", {}, name), required.includes(name) && [" ", el("small", {}, "required")]],
    typeOf(field),
    [field.description, field.default != null && ` Default: ${JSON.stringify(field.default)}.`],
  ]);
  return table(["Field", "Type", "Meaning"], rows);
}

function describeRoute(path, method, { description, parameters = [], requestBody, responses, security }) {
  const json = (part) => part?.content?.["application/json"];
  const body = json(requestBody);
  const curl = [
    `curl ${new URL(path.slice(1), location.href)}`,
    security && '-H "Authorization: Bearer $HUSHQL_TOKEN"',
    body && `-H "Content-Type: application/json" -d '${JSON.stringify(body.example)}'`,
  ];
  return el(
    "section",
    { class: "card" },
    el("h2", {}, el("span", { class: "tag" }, method.toUpperCase()), " ", path),
    el("p", {}, description),
    (!body || body.example) && el("pre", { class: "muted" }, curl.filter(Boolean).join(" \\\n  ")),
    body && (body.schema.$ref ? el("p", {}, "Body: ", typeOf(body.schema)) : fields(body.schema)),
    table(
      ["Parameter", "In", "Type", "Meaning"],
      parameters.map((each) => [el("code", {}, each.name), each.in, typeOf(each.schema), each.description]),
    ),
    table(
      ["Status", "Meaning", "Reply"],
      Object.entries(responses).map(([status, reply]) => [status, reply.description, typeOf(json(reply)?.schema)]),
    ),
  );
}

try {
  const { info, paths, components } = await (await fetch("openapi.json")).json();
  fill(
    byId("reference"),
    el("p", {}, `${info.summary} Version ${info.version}. The examples are free, and take your token from `, el("code", {}, "HUSHQL_TOKEN"), "."),
    Object.entries(paths).map(([path, methods]) =>
      Object.entries(methods).map(([method, route]) => describeRoute(path, method, route)),
    ),
    Object.entries(components.schemas).map(([name, schema]) =>
      el("section", { class: "card", id: name }, el("h2", {}, name), fields(schema)),
    ),
  );
} catch {
  fill(byId("reference"), problemBox({ message: "Can't load openapi.json.", hint: "Reload the page." }));
}
