"""Random backbones of every architecture, and short runs on them."""

import tempfile
from pathlib import Path

import numpy as np

import multihead as mh
from multihead.core.batch import Batch
from multihead.core.registry import BACKBONES
from multihead.text.tokenizer import Tokenizer
from tests.inference.models import CONFIGS
from tests.micro import WORDS, requests, reviews

TEXTS = [row["text"] for row in (*requests(4, 5), *reviews(3, 5))]
SPECIAL = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}


def random_backbone(architecture="bert", *, kind=None, **config):
    """Three layers, with the same weights on every call."""
    with tempfile.TemporaryDirectory() as place:
        Path(place, "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]) + "\n")
        tokenizer = Tokenizer.from_folder(place)
    backbone = (kind or BACKBONES.get(architecture))(CONFIGS[architecture] | SPECIAL | config, tokenizer)
    draw = np.random.default_rng(0)
    for name, weight in backbone.named_parameters():
        gain = weight.ndim == 1 and name.endswith("weight")
        weight.set_value(draw.normal(float(gain), 0.1 if gain else 0.2, weight.shape).astype(np.float32))
    return backbone


def fitted(backbone, tasks, *, steps=4, **options):
    """`tasks` gives each task's options, with its head's under `head`. `mood` has texts of its own; `slots` tags."""
    trainers, readers = [], {}
    for name, given in tasks.items():
        own, tagging = dict(given), name == "slots"
        head = (mh.heads.SequenceLabel if tagging else mh.heads.Classify)(**own.pop("head", {}))
        trainers.append(mh.Trainer(name, backbone, head, **own))
        reader = mh.readers.SequenceLabelReader if tagging else mh.readers.ClassifyReader
        readers[name] = reader((reviews if name == "mood" else requests)(8 * steps))
    optimizer = {"lr": 3e-3, "schedule": "constant", "warmup": 0, "clip": None} | options.pop("optimizer", {})
    trainer = mh.MultiHeadTrainer(trainers, batch_size=8, optimizer=optimizer, progress=False, **options)
    trainer.fit_readers_with_mixratio(readers, num_epochs=1)
    return trainer


def weights(trainer):
    return {name: np.array(tensor.numpy()) for name, tensor in trainer.predictor()._runtime.weights().items()}


def logits(model, texts):
    """The raw scores of one pass, given each task's texts."""
    batches = model.merge_inference_readers({task: [{"text": text} for text in own] for task, own in texts.items()})
    scores = model._runtime.scores(Batch.merge({task: next(batches(task)) for task in texts}))
    return {task: own["logits"] for task, own in scores.items()}


def close(one, other, tolerance=1e-5):
    return one.keys() == other.keys() and all(np.allclose(one[k], other[k], rtol=0, atol=tolerance) for k in one)
