import { make } from "./dom.js";
import { view } from "./views.js";

const NAMES = { text: "a text", text_b: "a second text", question: "a question", context: "a context" };
const PAUSE_MS = 250;
const TOP_K = 3;

const form = document.querySelector("form");
const answers = document.querySelector("#answers");
const problem = document.querySelector("[role=alert]");
let health, timer, pending;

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
    if (Object.hasOwn(predictions, task)) return make("section", make("h2", task), view(predictions[task], input));
    const missing = health.needs[task]?.filter((key) => !(key in input)).map((key) => NAMES[key]);
    const hint = missing ? `Needs ${missing.join(" and ")}.` : "Needs inputs of its own. Ask it through the API.";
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
    const fields = [...form.querySelectorAll("textarea")];
    for (const field of fields) field.parentElement.hidden = !Object.values(health.needs).flat().includes(field.name);
    const input = Object.fromEntries(fields.filter((one) => one.value.trim()).map((one) => [one.name, one.value]));
    const tasks = health.tasks.filter((task) => health.needs[task]?.every((key) => key in input));
    const body = JSON.stringify({ inputs: [input], tasks, top_k: Math.min(TOP_K, health.limits.max_top_k) });
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body, signal };
    const predictions = tasks.length ? (await ask("predict", request)).predictions[0] : {};
    if (signal.aborted) return;
    show(predictions, input);
    problem.hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    answers.replaceChildren();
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
form.querySelector("label:not([hidden]) textarea")?.focus();
