"""PaddleNLP's folders. The oracle is Paddle's own TransformerEncoder, put together as PaddleNLP does it."""

import collections
import json
import os
import pickle
import random

import numpy as np
import pytest

from multihead import backbones
from multihead.core.errors import CheckpointError
from multihead.engine import paddle
from tests.backbones.folders import CONFIG, WORDS, last_states, mentions, write_vocabulary

nn = paddle.nn
SIZES = {key: value for key, value in CONFIG.items() if key != "model_type"}
ROW, SEGMENTS = [2, 7, 9, 3, 30, 3], [0, 0, 0, 0, 1, 1]


def model_of(prefix, **head):
    paddle.seed(0)
    tables = {"word": len(WORDS), "position": 20, "token_type": 2} | ({"task_type": 3} if prefix == "ernie" else {})
    embeddings = {f"{name}_embeddings": nn.Embedding(rows, 16) for name, rows in tables.items()}
    encoder = {
        "embeddings": nn.LayerDict(embeddings | {"layer_norm": nn.LayerNorm(16)}),
        "encoder": nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, activation="gelu"), 2),
        "pooler": nn.LayerDict({"dense": nn.Linear(16, 16)}),
    }
    model = nn.LayerDict({prefix: nn.LayerDict(encoder), **head})
    for parameter in model.parameters():
        parameter.set_value(paddle.normal(0.0, 0.4, parameter.shape))
    for layer in model.sublayers():
        if isinstance(layer, nn.LayerNorm):
            layer._epsilon = 1e-12
    model.eval()
    return model


def their_states(encoder, first_position=0, task=0):
    tables = encoder["embeddings"]
    ids = {"word": ROW, "position": np.arange(6) + first_position, "token_type": SEGMENTS, "task_type": [task] * 6}
    rows = [tables[f"{n}_embeddings"](paddle.to_tensor(own)) for n, own in ids.items() if f"{n}_embeddings" in tables]
    return encoder["encoder"](tables["layer_norm"](sum(rows)).unsqueeze(0))[0].numpy()


def write(folder, state, config, file="config.json", words=WORDS, protocol=4):
    write_vocabulary(folder, words)
    (folder / file).write_text(json.dumps(config))
    paddle.save(state, str(folder / "model_state.pdparams"), protocol=protocol)
    return folder


def assert_same(backbone, expected):
    np.testing.assert_allclose(last_states(backbone, [ROW], [SEGMENTS]), expected, atol=1e-4)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_bare_bert_loads(tmp_path, protocol):
    encoder = model_of("bert")["bert"]
    config = SIZES | {"init_class": "BertModel"}
    backbone = backbones.load(write(tmp_path, encoder.state_dict(), config, "model_config.json", protocol=protocol))
    assert_same(backbone, their_states(encoder))
    np.testing.assert_array_equal(backbone.own_head.weights["pooler.weight"], encoder["pooler"]["dense"].weight.numpy())


def test_ernie_loads_with_its_task_type_and_classifier_from_a_nested_config(tmp_path):
    model = model_of("ernie", classifier=nn.Linear(16, 3))
    inner = SIZES | {"use_task_id": True, "task_id": 1, "init_class": "ErnieModel"}
    config = {"init_args": [inner], "num_classes": 3, "init_class": "ErnieForSequenceClassification"}
    backbone = backbones.load(write(tmp_path, model.state_dict(), config, "model_config.json"))
    assert_same(backbone, their_states(model["ernie"], task=1))
    assert (backbone.own_head.kind, len(backbone.own_head.labels)) == ("sequence", 3)
    np.testing.assert_array_equal(backbone.own_head.weights["classifier.weight"], model["classifier"].weight.numpy())


@pytest.mark.parametrize(("words", "first"), [(WORDS, 0), (["[CLS]", "[PAD]", "[UNK]", *WORDS[3:]], 2)])
def test_robertas_positions_shift_only_if_sequences_open_with_id_zero(tmp_path, words, first):
    model = model_of("roberta", classifier=nn.Linear(16, 2))
    config = CONFIG | {"model_type": "roberta", "pad_token_id": 1, "architectures": ["RobertaForQuestionAnswering"]}
    backbone = backbones.load(write(tmp_path, model.state_dict(), config, words=words))
    assert_same(backbone, their_states(model["roberta"], first))
    assert backbone.info.max_len == 20 - first
    np.testing.assert_array_equal(backbone.own_head.weights["qa.weight"], model["classifier"].weight.numpy())


def test_the_language_model_head_comes_without_its_tied_table(tmp_path):
    parts = nn.LayerDict({"transform": nn.Linear(16, 16), "layer_norm": nn.LayerNorm(16)})
    state = model_of("bert", cls=nn.LayerDict({"predictions": parts})).state_dict()
    state["cls.predictions.decoder_weight"] = state["bert.embeddings.word_embeddings.weight"]
    state["cls.predictions.decoder_bias"] = paddle.ones([len(WORDS)])
    head = backbones.load(write(tmp_path, state, CONFIG)).own_head
    assert (head.kind, "mlm.decoder.weight" in head.weights) == ("mlm", False)
    np.testing.assert_array_equal(head.weights["mlm.dense.weight"], parts["transform"].weight.numpy())


@pytest.mark.parametrize("form", ["named", "by column", "protocol 5", "bfloat16"])
def test_other_forms_of_the_pickle_load(tmp_path, form):
    encoder = model_of("bert")["bert"]
    for parameter in encoder.parameters():
        parameter.set_value(parameter.astype("bfloat16").astype("float32"))
    stored = {
        "named": lambda tensor: ("linear_0.w_0", tensor.numpy()),
        "by column": lambda tensor: np.asfortranarray(tensor.numpy()),
        "protocol 5": lambda tensor: np.asfortranarray(tensor.numpy()),
        "bfloat16": lambda tensor: tensor.astype("bfloat16").numpy(),
    }[form]
    state = collections.OrderedDict((name, stored(tensor)) for name, tensor in encoder.state_dict().items())
    write(tmp_path, encoder.state_dict(), CONFIG)
    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(state, 5 if form == "protocol 5" else 3))
    assert_same(backbones.load(tmp_path), their_states(encoder))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("way", ["mkdir", "eval", "numpy", "inside an array"])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, way):
    mark = tmp_path / "ran.npy"
    call = {
        "mkdir": Call(os.mkdir, str(mark)),
        "eval": Call(eval, f"open({str(mark)!r}, 'w').close()"),
        "numpy": Call(np.save, str(mark), [1]),
        "inside an array": np.array([Call(os.mkdir, str(mark))], dtype=object),
    }[way]
    write(tmp_path, model_of("bert").state_dict(), CONFIG)
    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps({"weight": call}))
    with pytest.raises(CheckpointError, match=mentions("model_state.pdparams", "refused", "run code")):
        backbones.load(tmp_path)
    assert not mark.exists()


def test_a_pickle_that_is_cut_short_or_holds_something_else_is_explained(tmp_path):
    file = write(tmp_path, model_of("bert").state_dict(), CONFIG) / "model_state.pdparams"
    data, rng = file.read_bytes(), random.Random(0)
    others = [pickle.dumps(value) for value in ([1, 2], {"weight": np.array([None])})]
    for damaged in [b"", *others, *(data[: rng.randrange(len(data))] for _ in range(10))]:
        file.write_bytes(damaged)
        with pytest.raises(CheckpointError, match=mentions("model_state.pdparams", "damaged")):
            backbones.load(tmp_path)
