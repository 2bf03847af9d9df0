// node predict.js EXPORT "a text" prints the answers of the export's classifiers and taggers.
import { readFileSync } from "node:fs";
import { Tokenizer } from "@huggingface/tokenizers";
import { InferenceSession, Tensor } from "onnxruntime-node";

const [folder, ...texts] = process.argv.slice(2);
const read = (name) => JSON.parse(readFileSync(`${folder}/${name}`, "utf8"));
const model = read("model.json");
const tokenizer = new Tokenizer(read("tokenizer.json"), read("tokenizer_config.json"));
const session = await InferenceSession.create(`${folder}/model.onnx`);

const WORD = /[@#]?[\p{L}\p{N}\p{M}_]+(?:['’.:/@&+-][\p{L}\p{N}\p{M}_]+)*|\S/gu;
const room = Math.max(...Object.values(model.tasks).map((task) => task.max_len)) - 2;
const row = (numbers) => new Tensor("int64", BigInt64Array.from(numbers, BigInt), [1, numbers.length]);

async function predict(text) {
  const words = [...text.matchAll(WORD)];
  const [opening, closing] = tokenizer.encode("").ids;
  const pieces = words.map(([word], at) => tokenizer.encode(at ? ` ${word}` : word, { add_special_tokens: false }).ids);
  const ids = [opening, ...pieces.flat().slice(0, room), closing];
  // A mask of 2 tells the taggers where a word starts.
  const mask = [1, ...pieces.flatMap((word) => word.map((_, at) => (at ? 1 : 2))).slice(0, room), 1];
  const found = await session.run({ input_ids: row(ids), attention_mask: row(mask), token_type_ids: row(ids.map(() => 0)) });

  const answers = {};
  for (const [task, { span_labels }] of Object.entries(model.onnx.answers)) {
    const { labels, facts } = model.tasks[task].schema;
    const output = (name) => Array.from(found[`${task}/${name}`].data, Number);
    if (span_labels) {
      const spans = output("span_scores").map((score, at) => {
        const [, first, stop, label] = output("spans").slice(4 * at);
        const end = words[stop - 1].index + words[stop - 1][0].length;
        return { text: text.slice(words[first].index, end), label: span_labels[label], score };
      });
      answers[task] = { spans };
    } else if (found[`${task}/chosen`]) {
      answers[task] = { labels: labels.filter((_, at) => output("chosen")[at]) };
    } else {
      answers[task] = { label: labels[output("label")[0]] ?? facts.unknown, score: output("score")[0] };
    }
  }
  return answers;
}

for (const text of texts) console.log(JSON.stringify(await predict(text)));
