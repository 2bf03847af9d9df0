// Draws a prediction as its decoder declares. `View` in decoding/base.py describes the declaration.
import { json, make, table } from "./dom.js";

const VECTOR_SHOWN = 8;

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const rounded = (number) => Number(number.toFixed(3)) || Number(number.toPrecision(3));
const note = (text) => make("p.note", text);
const scope = ({ in_scope: share }) => (typeof share === "number" ? note(`In scope: ${percent(share)}`) : null);
const candidates = (prediction) => prediction.top_k ?? [prediction];

function plain(value) {
  if (value === undefined || typeof value === "object") throw new TypeError("not a text or a number");
  return value;
}

function bars(pairs, chosen = 1) {
  const rows = pairs.map(([label, share], rank) => {
    if (!(plain(share) >= 0 && share <= 1)) throw new RangeError("not a probability");
    const fill = make("i");
    fill.style.width = percent(share);
    const cells = [make("span.name", plain(label)), make("span.track", fill), make("span.share", percent(share))];
    return make(rank < chosen ? "div.bar.chosen" : "div.bar", cells);
  });
  return make("div.bars", rows);
}

function hue(label) {
  return [...label].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 997, 0) * 137.5;
}

function passage(text, spans) {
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
  const element = make("p.passage", parts, points.slice(at).join(""));
  element.dir = "auto";
  return element;
}

// Spans that overlap go on separate copies of the text.
function passages(text, spans) {
  const layers = [[]];
  for (const span of [...spans].sort((a, b) => a.start - b.start || b.end - a.end)) {
    const free = layers.find((layer) => !layer.length || layer.at(-1).end <= span.start);
    if (free) free.push(span);
    else layers.push([span]);
  }
  return layers.map((layer) => passage(text, layer));
}

function ranked(prediction, { key, score }, name = (label) => label) {
  if (score === null) return make("p.value", plain(name(prediction[key])));
  return bars(candidates(prediction).map((candidate) => [name(candidate[key]), candidate[score]]));
}

// A row for each word, then a cell for each of `columns`, which holds lists by their headings.
function wordTable(words, columns) {
  const lists = Object.values(columns);
  if (lists.some((list) => list.length !== words.length)) throw new RangeError("not a value for each word");
  const rows = words.map((word, at) => [make("span.note", at + 1), make("b", word), ...lists.map((list) => list[at])]);
  return table(["", "Word", ...Object.keys(columns)], rows);
}

function links(found) {
  const rows = found.map(({ subject, label, object, score }) => {
    return [make("bdi", plain(subject.text)), make("b", plain(label)), make("bdi", plain(object.text)), percent(score)];
  });
  return rows.length ? table(["Subject", "Relation", "Object", "Score"], rows) : note("No relations.");
}

// By the kind of view. Each takes the prediction, the declaration, and the input that the declaration names.
const KINDS = {
  label: (prediction, declared) => [ranked(prediction, declared), scope(prediction)],
  choice: (prediction, declared, choices) => ranked(prediction, declared, (index) => choices[index]),
  number: (prediction, { key }) => make("p.value", rounded(prediction[key])),
  probability: (prediction, { key }) => bars([[key, prediction[key]]]),
  words: (prediction, { key, words }) => wordTable(prediction[words], { [key]: prediction[key].map(plain) }),

  labels(prediction, { key, score }) {
    const chosen = prediction[key].map((label, at) => [label, prediction[score][at]]);
    const others = (prediction.top_k ?? [])
      .filter(({ label }) => !prediction[key].includes(label))
      .map((other) => [other.label, other.score]);
    return [chosen.length ? null : note("No label reaches the threshold."), bars([...chosen, ...others], chosen.length)];
  },

  vector(prediction, { key }) {
    const { length } = prediction[key];
    const first = prediction[key].slice(0, VECTOR_SHOWN).map(rounded).join(", ");
    return [make("p", length > VECTOR_SHOWN ? `${first}, …` : first), note(`${length} numbers`)];
  },

  spans(prediction, { key, tags, offsets }, text) {
    let spans = prediction[key];
    if (!spans.length && tags) {
      // Plain tags, such as parts of speech, make no spans.
      const words = prediction[offsets].map(([start, end], at) => ({ start, end, label: prediction[tags][at] }));
      spans = words.filter((word) => word.label !== "O");
    }
    return [...passages(text, spans), spans.length ? null : note("No spans.")];
  },

  excerpt(prediction, declared, text) {
    const { start, end, [declared.key]: excerpt, [declared.score]: score } = prediction;
    const marked = excerpt ? passage(text, [{ start, end, score }]) : note(`The ${declared.input} holds no answer.`);
    return [marked, ranked(prediction, declared, (answer) => plain(answer) || "(no answer)")];
  },

  masks(prediction, { key }, text) {
    const masks = prediction[key].map((mask) => ({ ...mask, label: mask.token }));
    if (!masks.length) return note("Put the model's mask token, such as [MASK] or <mask>, in the text.");
    return [passage(text, masks), ...masks.map((mask) => ranked(mask, { key: "token", score: "score" }))];
  },

  tree(prediction, { key, words, tags }) {
    const word = (number) => make("bdi", plain(prediction[words][number - 1]));
    const Head = prediction[key].map((number) => (number ? [word(number), make("span.note", ` ${number}`)] : "(root)"));
    return wordTable(prediction[words], tags ? { Relation: prediction[tags].map(plain), Head } : { Head });
  },
};

// `input` is what was sent to the server, by key. `declared` is the task's `asdict(view_of(decoder))`.
export function view(prediction, input, declared) {
  if (!Object.hasOwn(KINDS, declared?.kind)) return json(prediction);
  try {
    const linked = declared.links && prediction[declared.links];
    const drawn = linked ? links(linked) : KINDS[declared.kind](prediction, declared, input[declared.input]);
    return [drawn, make("details", make("summary", "JSON"), json(prediction))].flat();
  } catch {
    return json(prediction); // A subclass may change the keys of its predictions and still inherit a view.
  }
}
