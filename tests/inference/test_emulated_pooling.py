"""Heads that transformers has no class for, in folders that its stock classes open."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import multihead as mh
from multihead import heads, readers
from multihead.backbones.loading import open_backbone
from tests.adapting.parts import SPECIAL, TEXTS, fitted, logits, random_backbone
from tests.inference.models import CONFIGS, LABELLED, PAIRS, near, write_random
from tests.micro import run_command, same, weights_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]

UNEVEN = ["go to new york", "a", "will it rain in oslo or in lima today?"]
ENCODERS = [
    *((name, {}) for name in CONFIGS),
    ("bert", {"layer_norm_eps": 1e-5, "dtype": "float16"}),
    ("albert", {"inner_group_num": 2}),
    ("modernbert", {"norm_bias": True, "classifier_bias": True}),
]


def saved(folder, architecture="bert", head=None, reader=None, **config):
    parts = {"task": (reader or readers.ClassifyReader(LABELLED), head or heads.Classify(pooling="mean"))}
    return write_random(folder / "model", parts, architecture, config=CONFIGS[architecture] | SPECIAL | config)


def exported(run, task="task"):
    return mh.export(run, run.parent / "hf", format="transformers", tasks=[task]).path


def their_model(folder):
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


def their_logits(folder, *texts):
    batch = transformers.AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        return their_model(folder)(**batch).logits.numpy()


def check_logits(run, texts=UNEVEN, task="task"):
    ours = logits(mh.load(run), {task: texts})[task]
    np.testing.assert_allclose(their_logits(exported(run, task), texts), ours, rtol=0, atol=1e-4)


@pytest.mark.parametrize("pooling", ["mean", "first", "mean_pooler"])
@pytest.mark.parametrize(("architecture", "config"), ENCODERS)
def test_transformers_gives_the_same_logits_and_we_get_the_model_back(tmp_path, architecture, config, pooling):
    run = saved(tmp_path, architecture, heads.Classify(pooling=pooling), **config)
    if architecture == "mpnet" and pooling != "first":
        with pytest.raises(mh.ConfigError, match="cannot be made to take the mean"):
            exported(run)
        return
    check_logits(run)
    ours, back = mh.load(run), mh.load(tmp_path / "hf")
    assert [a["classify"] for a in back.predict(UNEVEN)] == near([a["task"] for a in ours.predict(UNEVEN)], 1e-6)
    np.testing.assert_array_equal(back.embed(UNEVEN[0]), ours.embed(UNEVEN[0]))
    assert open_backbone(tmp_path / "hf", weights=False).info == mh.backbones.load(run).info


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_there_may_be_more_labels_than_the_encoder_is_wide_and_large_weights(tmp_path, architecture):
    run = saved(tmp_path, architecture, reader=readers.ClassifyReader([{"text": "a", "label": n} for n in range(40)]))
    weights = load_file(run / "model.safetensors")
    weights["heads.task.classifier.weight"] *= 20
    save_file(weights, run / "model.safetensors")
    check_logits(run)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "modernbert"])
def test_the_other_sentence_tasks_give_the_same_answers(tmp_path, architecture):
    stars = [{"text": "a", "label": 1}, {"text": "b", "label": 5}]
    parts = {
        "multi_label": (readers.MultiLabelReader(LABELLED), heads.MultiLabel(pooling="mean")),
        "regression": (readers.RegressionReader(stars), heads.Regression(pooling="mean")),
        "match": (readers.MatchReader(PAIRS), heads.Match(pooling="mean")),
    }
    run = write_random(tmp_path / "model", parts, architecture, config=CONFIGS[architecture] | SPECIAL)
    check_logits(run, task="multi_label")
    assert mh.load(tmp_path / "hf").predict(UNEVEN) == near(mh.load(run).predict(UNEVEN, tasks=["multi_label"]))
    pairs = [{"text": text, "text_b": "b c"} for text in UNEVEN]
    for task, inputs, texts in (("regression", UNEVEN, [UNEVEN]), ("match", pairs, [UNEVEN, ["b c"] * 3])):
        answers, folder = mh.load(run).predict(inputs, tasks=[task]), exported(run, task)
        assert mh.load(folder).predict(inputs) == near(answers)
        theirs = their_logits(folder, *texts)[:, 0]
        key, theirs = ("value", theirs) if task == "regression" else ("score", 1 / (1 + np.exp(-theirs)))
        assert [answer[task][key] for answer in answers] == near(theirs.tolist())


@pytest.mark.parametrize("architecture", ["bert", "albert", "modernbert"])
def test_a_default_head_with_private_layers_on_an_adapted_trunk_is_exported(tmp_path, architecture):
    trainer = fitted(random_backbone(architecture), {"intent": {"private_layers": 1}, "mood": {}}, lora=2)
    trainer.train()
    trainer.save(tmp_path / "model")
    for task in ("intent", "mood"):
        check_logits(tmp_path / "model", TEXTS, task)


def test_distilbert_refuses_more_labels_than_its_pooler_can_pass_on(tmp_path):
    run = saved(tmp_path, "distilbert", reader=readers.ClassifyReader([{"text": "a", "label": n} for n in range(9)]))
    with pytest.raises(mh.ConfigError, match=r"(?s)of 8 labels.*pooling: pooler"):
        exported(run)


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_a_folder_that_must_not_be_trained_says_so(tmp_path, pooling):
    with pytest.warns(mh.MultiheadWarning, match="must not be trained further.*encoder alone.*pooling: pooler"):
        folder = exported(saved(tmp_path, head=heads.Classify(pooling=pooling)))
    assert "Do not train this model further" in (folder / "README.md").read_text()


def test_the_command_says_so_too_and_that_windows_are_lost(tmp_path):
    run = saved(tmp_path, reader=readers.ClassifyReader(LABELLED, windows=True))
    done = run_command("export", run, "-o", tmp_path / "hf", "--format", "transformers", "--tasks", "task")
    said = " ".join(done.stderr.split())
    assert done.returncode == 0
    assert "must not be trained further" in said
    assert "reads only their start" in said


@pytest.mark.filterwarnings("error::multihead.MultiheadWarning")
def test_a_folder_that_can_be_trained_has_no_warning(tmp_path):
    assert not (exported(saved(tmp_path, head=heads.Classify(pooling="pooler"))) / "README.md").exists()


def test_our_own_readme_is_replaced_but_one_that_was_edited_is_not(tmp_path):
    run = saved(tmp_path)
    readme = exported(run) / "README.md"
    mh.export(run, readme.parent, format="transformers")
    assert not readme.exists()
    exported(run)
    readme.write_text(readme.read_text() + "Trained on our tickets.\n")
    with pytest.raises(mh.ConfigError, match="is there already"):
        exported(run)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "modernbert"])
def test_as_a_backbone_an_export_has_the_weights_that_were_trained(tmp_path, architecture):
    run = saved(tmp_path, architecture)
    backbone, trained = mh.backbones.load(exported(run)), load_file(run / "model.safetensors")
    assert same(weights_of(backbone), weights_of(mh.backbones.load(run)))
    assert same(
        backbone.own_head.weights, {k.removeprefix("heads.task."): v for k, v in trained.items() if "heads" in k}
    )
    assert "multihead_emulated_pooling" not in backbone.config


def test_the_scaled_pooler_of_an_export_with_no_mark_is_dropped_too(tmp_path):
    folder = exported(saved(tmp_path, head=heads.Classify(pooling="first")))
    config = json.loads((folder / "config.json").read_text())
    del config["multihead_emulated_pooling"]
    (folder / "config.json").write_text(json.dumps(config))
    assert set(mh.backbones.load(folder).own_head.weights) == {"classifier.weight", "classifier.bias"}


def test_an_export_that_was_trained_anyway_is_loaded_as_it_is_with_a_warning(tmp_path):
    folder = exported(saved(tmp_path))
    model = their_model(folder)
    model(input_ids=torch.tensor([[2, 7, 3]]), labels=torch.tensor([0])).loss.backward()
    torch.optim.AdamW(model.parameters(), lr=1e-5).step()
    model.save_pretrained(tmp_path / "trained")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "trained")
    with pytest.warns(mh.MultiheadWarning, match="has been changed since"):
        assert mh.backbones.load(tmp_path / "trained").info.depth == 4
