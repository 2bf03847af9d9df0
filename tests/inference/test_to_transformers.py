import numpy as np
import pytest
import torch
import transformers

import multihead as mh
from multihead import heads, readers
from tests.adapting.parts import TEXTS, fitted, logits, random_backbone
from tests.inference.models import ASKED, CONFIGS, LABELLED, TAGGED, write_random

TEXT = "go to new york"
SPECIAL = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}


@pytest.fixture(scope="module", params=["bert", "distilbert", "modernbert"])
def run(request, tmp_path_factory):
    parts = {
        "intent": (readers.ClassifyReader(LABELLED), heads.Classify(pooling="pooler")),
        "slots": (readers.SequenceLabelReader(TAGGED), heads.SequenceLabel()),
        "qa": (readers.MRCReader(ASKED), heads.MRC()),
    }
    folder = tmp_path_factory.mktemp("run") / "model"
    return write_random(folder, parts, request.param, config=CONFIGS[request.param] | SPECIAL)


def their_outputs(auto, folder, *texts):
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not [key for key in report["missing_keys"] if auto is not transformers.AutoModel or "pooler" not in key]
    assert not report["unexpected_keys"]
    with torch.no_grad():
        return model, model(**transformers.AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt"))


def our_logits(run, task, given):
    from multihead.core.batch import Batch

    model = mh.load(run)
    batch = next(model.merge_inference_readers({task: [given]})(task))
    return model._runtime.scores(Batch.merge({task: batch}))[task]["logits"]


def test_the_encoder_alone_gives_the_same_vectors(run, tmp_path):
    _, outputs = their_outputs(
        transformers.AutoModel, mh.export(run, tmp_path / "hf", format="transformers").path, TEXT
    )
    np.testing.assert_allclose(outputs.last_hidden_state[0], mh.load(run).embed(TEXT), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "auto"),
    [
        ("intent", transformers.AutoModelForSequenceClassification),
        ("slots", transformers.AutoModelForTokenClassification),
    ],
)
def test_a_classifier_or_a_tagger_gives_the_same_logits_and_labels(run, tmp_path, task, auto):
    model, outputs = their_outputs(
        auto, mh.export(run, tmp_path / "hf", format="transformers", tasks=[task]).path, TEXT
    )
    ours = our_logits(run, task, {"text": TEXT})
    np.testing.assert_allclose(outputs.logits.reshape(ours.shape), ours, atol=1e-4)
    assert list(model.config.id2label.values()) == mh.load(run).labels[task]


def test_a_question_gets_the_same_starts_and_ends(run, tmp_path):
    mh.export(run, tmp_path / "hf", format="transformers")
    folder = mh.export(run, tmp_path / "hf", format="transformers", tasks=["qa"]).path
    _, outputs = their_outputs(transformers.AutoModelForQuestionAnswering, folder, "where?", TEXT)
    ours = our_logits(run, "qa", {"question": "where?", "context": TEXT})
    np.testing.assert_allclose(torch.cat([outputs.start_logits, outputs.end_logits]).T, ours, atol=1e-4)


def test_a_classifier_with_the_default_pooling_gives_the_same_logits(nlu, tmp_path):
    folder = mh.export(nlu, tmp_path / "hf", format="transformers", tasks=["intent"]).path
    _, outputs = their_outputs(transformers.AutoModelForSequenceClassification, folder, TEXT)
    np.testing.assert_allclose(outputs.logits, our_logits(nlu, "intent", {"text": TEXT}), atol=1e-4)


def test_an_export_says_that_it_loses_the_unknown_label(tmp_path):
    parts = {"intent": (readers.ClassifyReader(LABELLED, unknown="other"), heads.Classify(pooling="pooler"))}
    with pytest.warns(mh.MultiheadWarning, match="no text is turned away as 'other'"):
        mh.export(write_random(tmp_path / "model", parts), tmp_path / "hf", format="transformers", tasks=["intent"])


@pytest.mark.parametrize(
    ("tasks", "message"),
    [(["crf"], "last|CRF"), (["tree"], "no class for the head Dependency"), (["intent", "slots"], "has one head")],
)
def test_what_transformers_cannot_hold_is_refused(whole, tmp_path, tasks, message):
    with pytest.raises(mh.ConfigError, match=message):
        mh.export(whole, tmp_path / "hf", format="transformers", tasks=tasks)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_from_elsewhere_is_not_written_over(nlu, tmp_path):
    transformers.BertModel(transformers.BertConfig(**CONFIGS["bert"])).save_pretrained(tmp_path / "theirs")
    with pytest.raises(mh.ConfigError, match="is there already"):
        mh.export(nlu, tmp_path / "theirs", format="transformers")


@pytest.mark.parametrize(
    ("architecture", "config"), [("modernbert", {}), ("albert", {}), ("albert", {"inner_group_num": 2})]
)
def test_a_task_with_private_layers_on_an_adapted_trunk_is_one_plain_model(architecture, config, tmp_path):
    trainer = fitted(random_backbone(architecture, **config), {"slots": {"private_layers": 1}, "intent": {}}, lora=2)
    trainer.train()
    trainer.save(tmp_path / "model")
    folder = mh.export(tmp_path / "model", tmp_path / "hf", format="transformers", tasks=["slots"]).path
    _, outputs = their_outputs(transformers.AutoModelForTokenClassification, folder, TEXTS[0])
    np.testing.assert_allclose(outputs.logits[0], logits(trainer.predictor(), {"slots": TEXTS[:1]})["slots"], atol=1e-4)
