"""Small checkpoints written without transformers, and a way to run a backbone on lists of ids."""

import json
import re

import numpy as np
from safetensors.numpy import save_file

from multihead.core.batch import Framed, Tokens
from multihead.engine.layout import Layout
from multihead.engine.selection import choose_backend

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 20,
    "type_vocab_size": 2,
}
ROWS = [[2, 7, 9, 30, 3], [2, 11, 3]]


def bert_weights(seed=0):
    """Random weights for CONFIG, under transformers' names."""
    rng, width = np.random.default_rng(seed), CONFIG["hidden_size"]
    tables = {"word": len(WORDS), "position": 20, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
    parts = {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
    for number in range(2):
        own = dict.fromkeys(("self.query", "self.key", "self.value", "output.dense"), (width, width))
        own = {f"attention.{name}": shape for name, shape in (own | {"output.LayerNorm": (width,)}).items()}
        own |= {"intermediate.dense": (24, width), "output.dense": (width, 24), "output.LayerNorm": (width,)}
        parts |= {f"encoder.layer.{number}.{name}": shape for name, shape in own.items()}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def write_vocabulary(folder, words=WORDS):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")


def write_bert(folder, weights=None, **config):
    write_vocabulary(folder)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    save_file(bert_weights() if weights is None else weights, folder / "model.safetensors")
    return folder


def layout_of(rows, segments=None):
    segments = segments or [[0] * len(row) for row in rows]
    return Layout.of(Tokens.pack([Framed(np.array(a), np.array(b)) for a, b in zip(rows, segments, strict=True)]))


def last_states(backbone, rows=ROWS, segments=None, *, seed=None, fused=False, first_only=False):
    depth, backend = backbone.info.depth, choose_backend(fused)
    return backbone(layout_of(rows, segments), backend, [depth], seed, first_only=first_only)[depth].numpy()


def mentions(*parts):
    """A pattern for a message that has each of the parts, in order."""
    return "(?s)" + ".*".join(re.escape(str(part)) for part in parts)
