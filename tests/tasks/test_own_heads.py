"""Heads against those of transformers, in both directions. They share this file because importing it is slow."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import multihead as mh
from multihead import backbones, heads
from multihead.backbones.writing import transformers_config, transformers_weights
from multihead.core.batch import Batch
from multihead.engine.selection import choose_backend
from multihead.heads.portable import Takeover
from multihead.model.hub_model import read_hub_model
from multihead.model.network import Network
from tests.backbones.test_against_transformers import AUTO, written

ARCHITECTURES = ["bert", "ernie", "roberta", "xlm-roberta", "distilbert", "albert", "modernbert", "modernbert/biases"]
ONE = {"id2label": {0: "LABEL_0"}}
TASKS = {
    "classify": ("sequence", {}),
    "multi_label": ("sequence", {"problem_type": "multi_label_classification"}),
    "regression": ("sequence", ONE | {"problem_type": "regression"}),
    "match": ("sequence", ONE),
    "sequence_label": ("token", {}),
    "mrc": ("qa", {}),
    "mask_lm": ("mlm", {}),
}
CASES = [
    *((name, task, {}) for name in ARCHITECTURES for task in ("classify", "sequence_label", "mrc", "mask_lm")),
    *(("bert", task, {}) for task in ("multi_label", "regression", "match")),
    *(("modernbert", task, {"classifier_activation": "silu"}) for task in ("classify", "mrc", "mask_lm")),
    ("modernbert", "mask_lm", {"tie_word_embeddings": False}),
    *((name, "mask_lm", {"tie_word_embeddings": False}) for name in ("bert", "roberta", "albert")),
    ("roberta", "mask_lm", {"hidden_act": "relu"}),
]
GIVEN = {"text": "a b c", "text_b": "d e", "question": "f", "context": "g h i"}


def one_batch(task):
    given = {"text": "a [MASK] b [MASK]"} if task.name == "mask_lm" else GIVEN
    return task.collate([mh.Example(task.reader.take(given))], "predict", [0])


def logits_of(model, batch):
    inputs = {"input_ids": torch.tensor(batch.tokens.token_ids)[None]}
    if getattr(model.config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = torch.tensor(batch.tokens.segment_ids)[None]
    with torch.no_grad():
        output = model(**inputs)
    logits = output.logits if "logits" in output else torch.stack([output.start_logits, output.end_logits], -1)
    return logits.reshape(-1, logits.shape[-1]).numpy()[batch.fields.get("masked", slice(None))]


def exported(folder, backbone, head):
    own = head.as_own_head()
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(transformers_config(backbone, own)))
    save_file(transformers_weights(backbone, own), folder / "model.safetensors", {"format": "pt"})
    return AUTO[own.kind].from_pretrained(folder).eval()


@pytest.mark.parametrize(("architecture", "name", "changes"), CASES)
def test_a_fine_tuned_checkpoint_gives_its_own_logits_and_can_go_back(tmp_path, architecture, name, changes):
    kind, options = TASKS[name]
    model = written(tmp_path, architecture, kind, **options, **changes)
    network, tasks = read_hub_model(str(tmp_path), fused=False)
    batch = one_batch(tasks[name])
    ours = network.scores(Batch.merge({name: batch}))[name]["logits"]
    np.testing.assert_allclose(ours, logits_of(model, batch), atol=1e-4)
    again = exported(tmp_path / "back", network.backbone, network.heads[name])
    np.testing.assert_allclose(ours, logits_of(again, batch), atol=1e-4)


def test_a_hub_classifier_takes_one_text_or_a_pair(tmp_path):
    written(tmp_path, "bert", "sequence")
    alone, paired = mh.load(tmp_path, fused=False).predict(["a b", {"text": "a b", "text_b": "c"}])
    assert alone["classify"]["score"] != paired["classify"]["score"]


def test_a_plugin_does_not_change_what_a_checkpoint_loads_as(tmp_path):
    @mh.register_head("a_greedy_classifier")
    class Greedy(heads.Classify):
        @classmethod
        def takes_over(cls, pretrained):
            return Takeover()

    written(tmp_path / "tagger", "bert", "token")
    assert list(mh.load(tmp_path / "tagger", fused=False).tasks) == ["sequence_label"]
    written(tmp_path / "bare", "bert")
    with pytest.raises(mh.CheckpointError, match="bare encoder"):
        mh.load(tmp_path / "bare")


def test_a_checkpoint_that_predicts_several_numbers_is_refused(tmp_path):
    written(tmp_path, "bert", "sequence", problem_type="regression")
    with pytest.raises(mh.CheckpointError, match="predicts 3 numbers at once"):
        mh.load(tmp_path)


def test_a_bare_encoder_cannot_predict(tmp_path):
    written(tmp_path, "bert")
    with pytest.raises(mh.CheckpointError, match="bare encoder"):
        mh.load(tmp_path)


def test_training_adopts_a_classifier_only_for_the_same_labels_and_pooling(tmp_path):
    model = written(tmp_path, "bert", "sequence")
    backbone, theirs = backbones.load(tmp_path), model.classifier.weight.detach().numpy().T

    def started(pooling, *labels):
        head = heads.Classify(pooling=pooling)
        head.attach(backbone.info, mh.Schema(labels))
        head.start_from(backbone.own_head)
        return head

    assert np.array_equal(started("pooler", "maybe", "no", "yes").classifier.weight.numpy(), theirs[:, [1, 0, 2]])
    other = started("pooler", "a", "b", "c")
    assert np.array_equal(other.pooler.dense.bias.numpy(), model.bert.pooler.dense.bias.detach().numpy())
    for head in (other, started("first", "no", "maybe", "yes")):
        assert not np.isin(head.classifier.weight.numpy(), theirs).any()


def test_an_exported_regression_head_answers_on_the_users_scale(tmp_path):
    written(tmp_path, "bert", "sequence")
    task = read_hub_model(str(tmp_path), fused=False)[1]["classify"]
    backbone, head, batch = backbones.load(tmp_path), heads.Regression(pooling="pooler"), one_batch(task)
    head.attach(backbone.info, mh.Schema(facts={"mean": 100.0, "std": 3000.0}))
    ours = Network(backbone, {"r": head}, choose_backend(False)).scores(Batch.merge({"r": batch}))["r"]["logits"]
    theirs = logits_of(exported(tmp_path / "back", backbone, head), batch)
    np.testing.assert_allclose((theirs - 100) / 3000, ours, atol=1e-6)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "albert"])
def test_a_head_on_the_bare_first_token_goes_through_the_pooler_of_transformers(tmp_path, architecture):
    written(tmp_path, architecture, "sequence")
    batch = one_batch(read_hub_model(str(tmp_path), fused=False)[1]["classify"])
    backbone, head = backbones.load(tmp_path), heads.Classify()
    head.attach(backbone.info, mh.Schema(("a", "b", "c")))
    head.set_classifier(np.random.default_rng(0).normal(size=(backbone.info.width, 3)), np.arange(3))
    ours = Network(backbone, {"c": head}, choose_backend(False)).scores(Batch.merge({"c": batch}))["c"]["logits"]
    np.testing.assert_allclose(logits_of(exported(tmp_path / "back", backbone, head), batch), ours, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "remedy"), [({"pooling": "max"}, "pooling: pooler"), ({"pooling": "pooler", "layer": 1}, "layer: -1")]
)
def test_a_head_that_transformers_lacks_is_refused_with_the_remedy(tmp_path, options, remedy):
    written(tmp_path, "bert")
    head = heads.Classify(**options)
    head.attach(backbones.load(tmp_path).info, mh.Schema(("a", "b")))
    with pytest.raises(mh.ConfigError, match=remedy):
        head.as_own_head()
