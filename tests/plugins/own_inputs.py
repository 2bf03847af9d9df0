"""Tasks of a user's own whose inputs are more than text. Their readers write only `columns`, `parse` and `collate`."""

from dataclasses import replace

import numpy as np

import multihead as mh
from multihead import heads, readers
from multihead.engine import paddle
from multihead.readers import Column
from multihead.text.truncation import fit

FIRST_TOKEN = {"first_token": mh.Spec("float32", ("sequences", "width"))}
RIGHT = {"right": mh.Spec("float32", ("sequences",), target=True)}
STARTS = {"starts": mh.Spec("int64", ("sequences",))}


@mh.register_reader("pick")
class PickReader(readers.Reader):
    """Which of the choices is in the text? Each choice is a sequence."""

    outputs_attr = {**readers.Reader.outputs_attr, **RIGHT}

    def columns(self):
        text, choices = Column("text", ("text",), kind="text"), Column("choices", ("choices",), kind="texts")
        return [text, choices, Column("label", ("label",), target=True)]

    def parse(self, values, where, notes):
        if len(values["choices"]) < 2:
            raise mh.DataError(f"{where}: give two choices or more.")
        label = int(values["label"]) if "label" in values else None
        return mh.Example({"text": values["text"], "choices": values["choices"]}, label)

    def collate(self, examples, mode, seeds):
        pairs = [(i, at, choice) for i, e in enumerate(examples) for at, choice in enumerate(e.inputs["choices"])]
        owners, numbers, choices = zip(*pairs, strict=True)
        sequences, _ = fit(self.tokenizer, [examples[i].inputs["text"] for i in owners], choices, self.max_len)
        right = np.array([examples[i].target == at for i, at in zip(owners, numbers, strict=True)], np.float32)
        fields = {} if mode == "predict" else {"right": right}
        return mh.TaskBatch(examples, mh.Tokens.pack(sequences), fields, np.array(owners, np.int64))


@mh.register_reader("mention")
class MentionReader(readers.Reader):
    """Is the word at `span` a city? The span comes first, so nothing may take the first input for a text."""

    outputs_attr = {**readers.Reader.outputs_attr, **RIGHT, **STARTS}

    def columns(self):
        span, text = Column("span", ("span",), kind="span"), Column("text", ("text",), kind="text")
        return [span, text, Column("label", ("label",), target=True)]

    def parse(self, values, where, notes):
        start, end = values["span"]
        if not start < end <= len(values["text"]):
            raise mh.DataError(f"{where}: the span is not in the text.")
        label = int(values["label"]) if "label" in values else None
        return mh.Example({"span": (start, end), "text": values["text"]}, label)

    def collate(self, examples, mode, seeds):
        texts = self.tokenizer.pieces(example.inputs["text"] for example in examples)
        sequences = [self.tokenizer.frame(pieces.ids[: self.max_len - 2]) for pieces in texts]
        tokens = mh.Tokens.pack(sequences)
        before = [(p.offsets[:, 1] <= e.inputs["span"][0]).sum() for p, e in zip(texts, examples, strict=True)]
        fields = {"starts": tokens.offsets[:-1] + [sequence.first_start for sequence in sequences] + before}
        if mode != "predict":
            fields["right"] = np.array([example.target for example in examples], np.float32)
        return mh.TaskBatch(examples, tokens, fields)


class NoKinds:
    def columns(self):
        return [replace(column, kind=None) for column in super().columns()]


@mh.register_reader("plain_pick")
class PlainPickReader(NoKinds, PickReader):
    pass


@mh.register_reader("plain_mention")
class PlainMentionReader(NoKinds, MentionReader):
    pass


@mh.register_head("pick")
class Pick(heads.Head):
    decoder = "pick"
    inputs_attrs = {"reader": RIGHT, "backbone": FIRST_TOKEN}

    def build(self, encoder, schema):
        self.dense = paddle.nn.Linear(encoder.width, 1)

    def forward(self, inputs):
        return {"logits": self.dense(inputs["first_token"])}

    def loss(self, scores, inputs):
        cross_entropy = paddle.nn.functional.binary_cross_entropy_with_logits
        return cross_entropy(scores["logits"][:, 0], inputs["right"], reduction="sum"), len(inputs["right"])


@mh.register_head("mention")
class Mention(Pick):
    decoder = "mention"
    inputs_attrs = {"reader": RIGHT | STARTS, "backbone": {"token_states": mh.Spec("float32", ("tokens", "width"))}}

    def forward(self, inputs):
        return {"logits": self.dense(paddle.gather(inputs["token_states"], inputs["starts"]))}


@mh.register_decoder("pick")
class PickDecoder(mh.Decoder):
    view = mh.View("choice", "answer", score=None, input="choices")

    def decode(self, scores, batch, *, top_k=None):
        by_example = [scores["logits"][batch.owners == index, 0] for index in range(len(batch.examples))]
        return [{"answer": int(logits.argmax()), "logits": logits.tolist()} for logits in by_example]

    def metrics(self, judged):
        return {"accuracy": sum(example.target == said["answer"] for example, said in judged) / len(judged)}


@mh.register_decoder("mention")
class MentionDecoder(PickDecoder):
    view = mh.View("number", "logit")

    def decode(self, scores, batch, *, top_k=None):
        return [{"answer": int(logit > 0), "logit": logit} for logit in scores["logits"][:, 0].tolist()]
