"""Loading from a folder: the forms that it comes in, and what is said when it is wrong."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from multihead import backbones
from multihead.backbones.checkpoints import weights as checkpoint
from multihead.core.encoder import EncoderInfo
from multihead.core.errors import CheckpointError, ConfigError, MultiheadWarning
from multihead.engine import paddle
from tests.backbones.folders import WORDS, bert_weights, last_states, mentions, write_bert, write_vocabulary


@pytest.fixture
def folder(tmp_path):
    return write_bert(tmp_path / "bert")


def test_the_origin_of_a_relative_folder_loads_it_again_from_anywhere(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    backbone = backbones.load("bert", dropout="0.2")
    assert backbone.origin == {"name": str(folder), "revision": None, "dropout": 0.2, "type": None}
    monkeypatch.chdir(folder)
    assert backbones.load(**backbone.get_config()).config == backbone.config


def test_the_stored_config_has_no_path_of_this_machine(tmp_path):
    folder = write_bert(tmp_path, _name_or_path=str(tmp_path), cache_dir=str(tmp_path))
    assert str(tmp_path) not in json.dumps(backbones.load(folder).config)


def test_parameter_names_stay_as_saved_models_have_them(folder):
    parts = ["qkv", "out", "attention_norm", "up", "down", "output_norm"]
    modules = ["embeddings.norm", *(f"layers.{number}.{part}" for number in (0, 1) for part in parts)]
    expected = {f"{module}.{leaf}" for module in modules for leaf in ("weight", "bias")}
    expected |= {f"embeddings.{table}.weight" for table in ("words", "positions", "segments")}
    assert backbones.load(folder).state_dict().keys() == expected


def test_loading_draws_no_random_numbers(folder):
    paddle.seed(0)
    expected = paddle.rand([3]).numpy()
    paddle.seed(0)
    backbones.load(folder)
    np.testing.assert_array_equal(paddle.rand([3]).numpy(), expected)


def test_weights_that_span_many_blocks_are_read_whole(folder, monkeypatch):
    expected = last_states(backbones.load(folder))
    monkeypatch.setattr(checkpoint, "_BLOCK_ELEMENTS", 50)
    np.testing.assert_array_equal(last_states(backbones.load(folder)), expected)


@pytest.mark.parametrize("prefix", ["bert.", "model.encoder_one."])
def test_a_prefix_and_the_old_names_of_norms_change_nothing(folder, tmp_path, prefix):
    weights = {
        prefix + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in bert_weights().items()
    }
    old = backbones.load(write_bert(tmp_path / "old", weights))
    np.testing.assert_array_equal(last_states(old), last_states(backbones.load(folder)))
    assert old.own_head.kind is None
    np.testing.assert_array_equal(old.own_head.weights["pooler.weight"], weights[f"{prefix}pooler.dense.weight"].T)


def test_type_stands_in_for_the_configs_model_type(folder, tmp_path):
    other = write_bert(tmp_path / "other", model_type="my-bert")
    with pytest.raises(CheckpointError, match=mentions("'my-bert'", "bert, ernie, roberta", "modernbert", "`type`")):
        backbones.load(other)
    np.testing.assert_array_equal(last_states(backbones.load(other, type="bert")), last_states(backbones.load(folder)))


class Bag(backbones.Backbone):
    def __init__(self, config, tokenizer):
        super().__init__(config, tokenizer)
        self.info = EncoderInfo("bag", 4, 0, len(WORDS), 4, 99)
        self.table = self.create_parameter([len(WORDS), 4])
        self.layers = paddle.nn.LayerList()

    def embed(self, layout, path, seed):
        return path.lookup(self.table, layout.token_ids)


class RenamedBag(Bag):
    def load_pretrained(self, checkpoint):
        self.table.set_value(checkpoint.read("vectors"))


@pytest.mark.parametrize(("cls", "stored"), [(Bag, "table"), (RenamedBag, "vectors")])
def test_a_users_backbone_loads_by_its_own_names_or_its_own_hook(tmp_path, cls, stored):
    table = np.arange(4 * len(WORDS), dtype=np.float32).reshape(-1, 4)
    backbone = backbones.load(write_bert(tmp_path, {stored: table}), type=f"{__name__}:{cls.__name__}", dropout=0.4)
    np.testing.assert_array_equal(last_states(backbone, [[5, 9]]), table[[5, 9]])
    assert backbone.config["dropout"] == 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": 3}, "name is 3"),
        ({"name": ""}, "name is ''"),
        ({"dropout": 1}, "dropout is 1"),
        ({"dropout": True}, "dropout is True"),
        ({"revision": "main"}, "is a folder"),
        ({"type": "brt"}, "Did you mean 'bert'"),
    ],
)
def test_a_bad_argument_is_named(folder, arguments, message):
    with pytest.raises(ConfigError, match=message):
        backbones.load(**{"name": folder} | arguments)


@pytest.mark.parametrize("name", ["./absent", "../absent", "~/absent/model", "a/b/c", Path("absent")])
def test_a_path_that_does_not_exist_is_not_sought_on_the_hub(name):
    with pytest.raises(CheckpointError, match=r"folder .* does not exist"):
        backbones.load(name)


def test_a_file_in_place_of_its_folder_is_explained(folder):
    with pytest.raises(CheckpointError, match="Give the folder"):
        backbones.load(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("file", "message"),
    [("config.json", "no config.json"), ("vocab.txt", "no tokenizer"), ("model.safetensors", "no w")],
)
def test_a_missing_file_is_named(folder, file, message):
    (folder / file).unlink()
    with pytest.raises(CheckpointError, match=message):
        backbones.load(folder)


def test_another_file_under_the_name_of_pytorchs_is_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(
        CheckpointError, match=mentions(folder, "pytorch_model.bin", "not a state dict that PyTorch saved")
    ):
        backbones.load(folder)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_file_that_was_cut_short_is_named(folder, file, share):
    data = (folder / file).read_bytes()
    (folder / file).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(CheckpointError, match=mentions(file, "again")):
        backbones.load(folder)


@pytest.mark.parametrize(
    ("places", "message"),
    [({"a": "gone.safetensors"}, "no gone.safetensors"), ({"a": "../x"}, "beside it"), (None, "weight_map")],
)
def test_a_bad_index_of_shards_is_explained(folder, places, message):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    with pytest.raises(CheckpointError, match=message):
        backbones.load(folder)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "lacks"),
        (np.zeros((16, 15), np.float32), "[16, 15] and not [16, 16]"),
        (np.zeros((16, 16), np.int8), "quantized"),
        (np.full((16, 16), np.nan, np.float32), "NaN"),
    ],
)
def test_a_weight_that_is_absent_or_unfit_is_named(folder, values, message):
    name = "encoder.layer.1.attention.self.key.weight"
    weights = {key: value for key, value in (bert_weights() | {name: values}).items() if value is not None}
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(CheckpointError, match=mentions(message)) as caught:
        backbones.load(folder)
    assert name in str(caught.value)


@pytest.mark.parametrize(
    "change",
    [
        {"position_embedding_type": "relative_key"},
        {"is_decoder": True},
        {"hidden_act": "mystery"},
        {"hidden_size": "wide"},
        {"num_attention_heads": 5},
        {"hidden_dropout_prob": 7},
    ],
)
def test_a_config_value_that_is_not_supported_is_refused(tmp_path, change):
    with pytest.raises(CheckpointError, match=mentions("config of", tmp_path, "cannot be used", *change.values())):
        backbones.load(write_bert(tmp_path, **change))


def test_a_tokenizer_with_more_tokens_than_the_table_is_refused(folder):
    write_vocabulary(folder, [*WORDS, "extra"])
    with pytest.raises(CheckpointError, match=mentions("32 tokens", "31")):
        backbones.load(folder)


def test_layers_that_the_config_leaves_out_are_reported(tmp_path):
    with pytest.warns(MultiheadWarning, match=r"encoder\.layer\.1\."):
        assert backbones.load(write_bert(tmp_path, num_hidden_layers=1)).info.depth == 1


def with_classifier(tmp_path, kind, without=(), **config):
    head = {"classifier.weight": np.ones((2, 16), np.float32), "classifier.bias": np.ones(2, np.float32)}
    weights = {name: values for name, values in (bert_weights() | head).items() if name not in without}
    return backbones.load(write_bert(tmp_path, weights, architectures=[f"BertFor{kind}Classification"], **config))


def test_a_token_classifier_leaves_the_unused_pooler_behind(tmp_path):
    head = with_classifier(tmp_path, "Token").own_head
    assert (head.weights.keys(), head.labels) == ({"classifier.weight", "classifier.bias"}, ("LABEL_0", "LABEL_1"))


def test_part_of_a_head_is_an_error_and_none_of_it_a_bare_encoder(tmp_path):
    with pytest.raises(CheckpointError, match=mentions("lacks", "pooler.dense.weight")):
        with_classifier(tmp_path, "Sequence", ["pooler.dense.weight"])
    assert with_classifier(tmp_path, "Sequence", ["classifier.weight", "classifier.bias"]).own_head.kind is None


def test_labels_that_do_not_fit_the_head_are_reported(tmp_path):
    with pytest.warns(MultiheadWarning, match="id2label"):
        assert with_classifier(tmp_path, "Sequence", id2label={"0": "only"}).own_head.labels == ("LABEL_0", "LABEL_1")
