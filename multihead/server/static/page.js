import { make } from "./dom.js";
import { view } from "./views.js";

// How a value of each kind is typed. One that cannot be read is sent as it is, and the server says what is wrong.
const FIELDS = {
  text: { rows: 2, hint: "Type, and every task answers", read: (typed) => typed },
  words: { rows: 2, hint: "Words, with spaces between them", read: (typed) => typed.trim().split(/\s+/) },
  texts: { rows: 3, hint: "One on each line", read: (typed) => typed.split("\n").filter((line) => line.trim()) },
  span: { rows: 1, hint: "The start and the end, as in 0, 5", read: readSpan },
};
const UNDECLARED = { rows: 2, hint: 'A text, or JSON such as ["yes", "no"]', read: readJson };
const PAUSE_MS = 250;
const TOP_K = 3;

const form = document.querySelector("form");
const answers = document.querySelector("#answers");
const problem = document.querySelector("[role=alert]");
const button = form.querySelector("button");
const keyField = form.querySelector("#key");
const notes = document.querySelector("#notes");
const fields = new Map();
let health, timer, pending;

function readSpan(typed) {
  const offsets = typed.match(/^[\s[]*(\d+)[\s,:-]+(\d+)[\s\]]*$/);
  return offsets ? offsets.slice(1).map(Number) : typed;
}

function readJson(typed) {
  try {
    return JSON.parse(typed);
  } catch {
    return typed;
  }
}

// The second of a pair has the suffix _b.
const nameOf = (key) => key.replace(/^(.+)_b$/, "second $1").replaceAll("_", " ");

function addFields() {
  for (const task of health.tasks) {
    for (const key of health.needs[task].filter((key) => !fields.has(key))) {
      const kind = health.tasks.map((name) => health.kinds[name][key]).find(Boolean);
      const { rows, hint, read } = FIELDS[kind] ?? UNDECLARED;
      const placeholder = kind === "text" && fields.size ? "" : hint;
      const area = Object.assign(make("textarea"), { name: key, rows, placeholder, dir: "auto" });
      button.before(make("label", make("span", nameOf(key)), area));
      fields.set(key, { area, read });
    }
  }
}

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Check that it is still running.");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.detail ?? `The server answered with status ${response.status}.`);
  return body;
}

function show(predictions, input) {
  const cards = health.tasks.map((task) => {
    if (Object.hasOwn(predictions, task)) {
      return make("section", make("h2", task), view(predictions[task], input, health.views[task]));
    }
    const article = (key) => (health.kinds[task][key] !== "text" ? "the" : /^[aeio]/.test(nameOf(key)) ? "an" : "a");
    const missing = health.needs[task].filter((key) => !Object.hasOwn(input, key));
    const hint = `Needs ${missing.map((key) => `${article(key)} ${nameOf(key)}`).join(" and ")}.`;
    return make("section.idle", make("h2", task), make("p.note", hint));
  });
  answers.replaceChildren(...cards);
}

async function update() {
  clearTimeout(timer);
  pending?.abort();
  const { signal } = (pending = new AbortController());
  answers.ariaBusy = "true";
  try {
    health ??= await ask("health");
    addFields();
    keyField.hidden = !health.needs_key;
    const filled = [...fields].filter(([, { area }]) => area.value.trim());
    const input = Object.fromEntries(filled.map(([key, { area, read }]) => [key, read(area.value)]));
    const tasks = health.tasks.filter((task) => health.needs[task].every((key) => Object.hasOwn(input, key)));
    const body = JSON.stringify({ inputs: [input], tasks, top_k: Math.min(TOP_K, health.limits.max_top_k) });
    const headers = new Headers({ "Content-Type": "application/json" });
    if (health.needs_key) headers.set("Authorization", `Bearer ${keyField.control.value}`);
    const said = tasks.length ? await ask("predict", { method: "POST", headers, body, signal }) : { predictions: [{}] };
    if (signal.aborted) return;
    show(said.predictions[0], input);
    notes.textContent = said.notes?.[0].note ?? "";
    notes.hidden = !said.notes;
    problem.hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    answers.replaceChildren();
    notes.hidden = true;
    problem.textContent = error.message;
    problem.hidden = false;
  }
  answers.ariaBusy = "false";
}

form.addEventListener("input", () => {
  clearTimeout(timer);
  pending?.abort();
  answers.ariaBusy = "true";
  timer = setTimeout(update, PAUSE_MS);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  update();
});
await update();
form.querySelector("textarea")?.focus();
