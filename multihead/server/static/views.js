// Draws a prediction. Its shape chooses the view, so a task of the user's own gets one that fits, or else plain JSON.
import { json, make, table } from "./dom.js";

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const note = (text) => make("p.note", text);

function bars(pairs, chosen = 1) {
  const rows = pairs.map(([label, share], rank) => {
    if (typeof label === "object" || !(share >= 0 && share <= 1)) throw new TypeError("not a label with a share");
    const fill = make("i");
    fill.style.width = percent(share);
    const cells = [make("span.name", label), make("span.track", fill), make("span.share", percent(share))];
    return make(rank < chosen ? "div.bar.chosen" : "div.bar", cells);
  });
  return make("div.bars", rows);
}

function hue(label) {
  return [...label].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 997, 0) * 137.5;
}

function highlighted(text, spans) {
  // The server counts code points, where a JavaScript string counts UTF-16 units.
  const points = Array.from(text);
  const parts = [];
  let at = 0;
  for (const { start, end, label, score } of spans) {
    if (!(at <= start && start <= end && end <= points.length)) throw new RangeError("the spans do not fit the text");
    const mark = make("mark", make("span", points.slice(start, end).join("")), label ? make("small", label) : null);
    if (label) mark.style.setProperty("--hue", hue(label));
    if (score !== undefined) mark.title = percent(score);
    parts.push(points.slice(at, start).join(""), mark);
    at = end;
  }
  const passage = make("p.passage", parts, points.slice(at).join(""));
  passage.dir = "auto";
  return passage;
}

function tagged({ offsets, tags, spans }, { text }) {
  // Plain tags, such as parts of speech, make no spans.
  const words = tags.map((label, at) => ({ start: offsets[at][0], end: offsets[at][1], label }));
  const shown = spans.length ? spans : words.filter((word) => word.label !== "O");
  return [highlighted(text, shown), shown.length ? null : note("No spans.")];
}

function answered(best, { context }) {
  const choices = bars((best.top_k ?? [best]).map((one) => [one.answer || "(no answer)", one.score]));
  return [best.answer ? highlighted(context, [best]) : note("The context holds no answer."), choices];
}

function filled({ masks }, { text }) {
  if (!masks.length) return note("Put the model's mask token, such as [MASK] or <mask>, in the text.");
  const spans = masks.map((mask) => ({ ...mask, label: mask.token }));
  return [highlighted(text, spans), ...masks.map((mask) => bars(mask.top_k.map((one) => [one.token, one.score])))];
}

function parsed({ words, heads, relations }) {
  if (heads.length !== words.length) throw new RangeError("not a head for each word");
  const head = (number) => (number ? [make("bdi", words[number - 1]), make("span.note", ` ${number}`)] : "(root)");
  const rows = words.map((word, at) => [make("span.note", at + 1), make("b", word), relations[at], head(heads[at])]);
  return table(["", "Word", "Relation", "Head"], rows);
}

function labelled({ labels, scores, top_k = [] }) {
  const others = top_k.slice(labels.length).map((one) => [one.label, one.score]);
  const all = bars([...labels.map((label, at) => [label, scores[at]]), ...others], labels.length);
  return [labels.length ? null : note("No label reaches the threshold."), all];
}

// By a prediction's keys, sorted, and without `top_k`.
const VIEWS = new Map([
  ["label score", (best) => bars((best.top_k ?? [best]).map((one) => [one.label, one.score]))],
  ["labels scores", labelled],
  ["value", ({ value }) => make("p.value", Number(value.toFixed(3)) || Number(value.toPrecision(3)))],
  ["score", ({ score }) => bars([["score", score]])],
  ["offsets spans tags words", tagged],
  ["answer end score start", answered],
  ["masks", filled],
  ["heads offsets relations words", parsed],
]);

export function view(prediction, input) {
  const shape = Object.keys(prediction ?? {}).filter((key) => key !== "top_k").sort().join(" ");
  if (!VIEWS.has(shape)) return json(prediction);
  try {
    return [VIEWS.get(shape)(prediction, input), make("details", make("summary", "JSON"), json(prediction))].flat();
  } catch {
    return json(prediction); // the usual keys, with other things under them
  }
}
