// Draws the OpenAPI schema.
import { json, make, table } from "./dom.js";

const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? make("code", part) : part));

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.filter((one) => one.type !== "null").map(typeOf).join(" or ");
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  return schema.type ?? "any";
}

const bodyOf = ({ content }) => make("code", typeOf(content["application/json"].schema));

function operation(path, method, { description, requestBody, responses }) {
  const rows = Object.entries(responses).map(([status, one]) => [status, bodyOf(one), prose(one.description)]);
  const takes = requestBody ? [" The body is a ", bodyOf(requestBody), "."] : [];
  const title = make("h2", `${method.toUpperCase()} ${path}`);
  return make("section", title, make("p", prose(description), takes), table(["Status", "Body", "Meaning"], rows));
}

function definition(name, { description, properties, required = [], examples = [] }) {
  const rows = Object.entries(properties).map(([key, one]) => [
    make("code", key),
    typeOf(one) + (required.includes(key) ? "" : ", optional"),
    prose(one.description ?? (one.default === undefined ? "" : `${one.default} by default.`)),
  ]);
  const keys = table(["Key", "Type", "Meaning"], rows);
  return make("section", make("h2", name), make("p", prose(description)), keys, examples.map(json));
}

const { paths, components } = await (await fetch("openapi.json")).json();
document.querySelector("main").append(
  ...Object.entries(paths).flatMap(([path, all]) => Object.entries(all).map((one) => operation(path, ...one))),
  ...Object.entries(components.schemas).map((one) => definition(...one)),
);
