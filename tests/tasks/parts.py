"""A task's reader, head and decoder on their own, with a tokenizer that makes a piece of every letter."""

import functools
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

from multihead.core.encoder import EncoderInfo
from multihead.core.records import Example
from multihead.core.spec import check_arrays
from multihead.engine import paddle
from multihead.text.tokenizer import Tokenizer

LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS), *".,?[]北京是首都"]
INFO = EncoderInfo("bert", width=8, depth=2, vocab_size=len(VOCABULARY), embedding_width=8, max_len=512)


@functools.cache
def letters():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
        return Tokenizer.from_folder(folder)


def bound(reader, max_len=64):
    """The reader as training leaves it, and its examples. Warnings have tests of their own."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        examples = reader.read()
        return reader.bind(letters(), reader.learn(examples), max_len), examples


def collated(reader, examples, mode="train", seeds=None):
    batch = reader.collate(examples, mode, range(len(examples)) if seeds is None else seeds)
    check_arrays(batch.arrays, reader.outputs_attr, type(reader).__name__, targets=mode != "predict")
    return batch


def loss_of(head, reader, batch, logits):
    """The head's summed loss, its count, and the gradient, for given logits."""
    head.attach(INFO, reader.schema)
    scores = paddle.to_tensor(np.asarray(logits, np.float32), stop_gradient=False)
    total, count = head.loss({"logits": scores}, {name: paddle.to_tensor(a) for name, a in batch.arrays.items()})
    total.backward()
    return float(total), float(count), None if scores.grad is None else scores.grad.numpy()


def judged(targets, predictions, **inputs):
    return [(Example(inputs, target), prediction) for target, prediction in zip(targets, predictions, strict=True)]


def peak_bytes(work):
    """The result of the work, and the most memory that Python and numpy held for it."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def spelled(sequence):
    return " ".join(letters().tokens(sequence.ids)).replace(" ##", "")
