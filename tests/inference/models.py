"""Small models with random weights and every kind of task, and ways to compare their answers."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

from multihead import heads, readers
from multihead.core.registry import BACKBONES
from multihead.engine.selection import choose_backend
from multihead.model.manifest import new_task
from multihead.model.network import Network
from multihead.model.store import write_model
from multihead.text.tokenizer import Tokenizer

LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS), *".,?=+-@'[]北京"]
VOCABULARY += [f"[unused{number}]" for number in range(1024)]
COMMON = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 200, "pad_token_id": 0}
SIZES = COMMON | {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
CONFIGS = {
    "bert": SIZES,
    "ernie": SIZES | {"use_task_id": True, "task_id": 1, "type_vocab_size": 4, "hidden_act": "relu"},
    "roberta": SIZES | {"type_vocab_size": 1},
    "xlm-roberta": SIZES | {"type_vocab_size": 1},
    "distilbert": COMMON | {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24},
    "albert": SIZES | {"embedding_size": 8},
    "modernbert": SIZES | {"local_attention": 6},
    "camembert": SIZES | {"type_vocab_size": 1},
    "electra": SIZES | {"embedding_size": 8},
    "mpnet": SIZES,
    "deberta-v2": SIZES
    | {"relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 16, "share_att_key": True}
    | {"position_biased_input": False, "norm_rel_ebd": "layer_norm", "conv_kernel_size": 3},
}
TAGGED = [{"words": ["go", "to", "new", "york", "now"], "tags": ["O", "O", "B-city", "I-city", "B-time"]}]
LABELLED = [
    {"text": "go to oslo", "label": "travel"},
    {"text": "rain?", "label": "weather"},
    {"text": "a", "label": "x"},
]
PAIRS = [{"text": "a b", "text_b": "c", "label": 1}, {"text": "a b", "text_b": "d", "label": 0}]
TREES = [{"words": ["we", "go", "home"], "heads": [2, 0, 2], "relations": ["nsubj", "root", "obj"]}]
ASKED = [{"question": "who?", "context": "it was ann", "answers": [{"text": "ann", "answer_start": 7}]}]
NESTED = [
    {
        "text": "go to new york",
        "spans": [[3, 5, "way"], [6, 14, "city"], [10, 14, "name"]],
        "relations": [{"subject": [3, 5], "object": [6, 14], "label": "leads"}],
    }
]


def two_tasks():
    return {
        "intent": (readers.ClassifyReader(LABELLED), heads.Classify()),
        "slots": (readers.SequenceLabelReader(TAGGED), heads.SequenceLabel()),
    }


def every_task():
    """A string in place of a head names the task whose head is shared."""
    return two_tasks() | {
        "again": (readers.ClassifyReader(LABELLED, max_len=12), "intent"),
        "topics": (readers.MultiLabelReader([{"text": "a", "label": ["p", "q"]}]), heads.MultiLabel(pooling="max")),
        "stars": (readers.RegressionReader(PAIRS, text="text"), heads.Regression(pooling="mean", layer=1)),
        "match": (readers.MatchReader(PAIRS), heads.Match(pooling="pooler")),
        "crf": (readers.SequenceLabelReader(TAGGED, max_len=24), heads.SequenceLabel(crf=True, layer="mix")),
        "tree": (readers.DependencyReader(TREES), heads.Dependency(arc_size=256)),
        "qa": (readers.MRCReader(ASKED, max_len=48), heads.MRC()),
        "lm": (readers.MaskLMReader(LABELLED), heads.MaskLM()),
        "nested": (readers.SpansReader(NESTED, max_len=24), heads.Spans(min_score=0.9)),
        "links": (readers.RelationReader(NESTED, entities="slots"), heads.Relation(size=8)),
        "pick": (
            readers.MultipleChoiceReader([{"text": "a", "choices": ["b", "c"], "label": 1}]),
            heads.MultipleChoice(),
        ),
        "lemmas": (readers.LemmaReader([{"words": ["Cats", "go"], "lemmas": ["cat", "go"]}]), heads.Lemma()),
        "vectors": (readers.EmbeddingReader(PAIRS), heads.Embedding()),
    }


def write_random(folder, parts, architecture="bert", *, seed=0, auxiliary=(), config=None):
    with tempfile.TemporaryDirectory() as place:
        Path(place, "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
        tokenizer = Tokenizer.from_folder(place)
    backbone = BACKBONES.get(architecture)(config or CONFIGS[architecture], tokenizer)
    tasks, built = {}, {}
    for name, (reader, head) in parts.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            bound = reader.bind(tokenizer, reader.learn(reader.read()), reader.get_config()["max_len"] or 192)
        owner = head if isinstance(head, str) else name
        if owner == name:
            head.attach(backbone.info, bound.schema)
        built[name] = built.get(owner, head)
        tasks[name] = new_task(name, bound, built[name], head_of=owner, auxiliary=name in auxiliary)
    network, random = Network(backbone, built, choose_backend(False)), np.random.default_rng(seed)
    for name, weight in network.weights().items():
        if weight.stop_gradient:
            continue
        gain = weight.ndim == 1 and name.endswith("weight")
        weight.set_value(random.normal(float(gain), 0.1 if gain else 0.3, weight.shape).astype(np.float32))
    folder.mkdir(parents=True)
    write_model(folder, network, tasks)
    return folder


def random_inputs(random, count, longest=30):
    """Texts of many lengths, some with masks, and each with a random choice of what the other tasks need."""

    def text():
        size = random.choice([0, 1, 3, 6, longest])
        words = ["".join(random.choices(LETTERS, k=random.randint(1, 4))) for _ in range(size)]
        return " ".join([*words, *random.sample(["[MASK]", "北京?", "a,b", "\u200b"], random.randint(0, 2))])

    extras = ((), (), ("text_b",), ("question", "context"))
    inputs = [{key: text() for key in ("text", *random.choice(extras))} for _ in range(count)]
    return [one | {"choices": ["a b", "c", "d e f"][at % 3 :]} if at % 4 == 0 else one for at, one in enumerate(inputs)]


def near(value, tolerance=1e-4):
    """Equal to an answer whose numbers are within the tolerance, and whose other parts are the same."""
    if isinstance(value, dict):
        return {key: near(item, tolerance) for key, item in value.items()}
    if isinstance(value, list):
        return [near(item, tolerance) for item in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value
