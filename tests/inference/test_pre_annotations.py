"""`predict` for the next round of labelling."""

import json

import pytest

import multihead as mh
from multihead.readers import ClassifyReader, SequenceLabelReader
from tests.inference.models import TAGGED, write_random
from tests.inference.test_predict_command import predict, written

TEXTS = ["go", "go to oslo", "rain, or not?", "🌧 in oslo now"]
CONFIG = """\
<View>
  <Choices name="urgent" toName="shown"><Choice value="very"/></Choices>
  <Choices name="wish" toName="shown">{}</Choices>
  <Labels name="label" toName="shown">{}</Labels>
  <Text name="shown" value="$body"/>
</View>
"""


@pytest.fixture
def texts(tmp_path):
    return written(tmp_path / "texts.txt", "\n".join(TEXTS))


def tasks_of(*arguments, folder):
    predict(*arguments, "-o", folder / "tasks.json")
    return json.loads((folder / "tasks.json").read_text("utf-8"))


def test_pre_annotations_that_are_accepted_read_back_as_the_models_answers(nlu, texts, tmp_path):
    tasks, answers = tasks_of(nlu, texts, "--label-studio", folder=tmp_path), mh.load(nlu).predict(TEXTS)
    accepted = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    intents = ClassifyReader(accepted, label="intent").read()
    assert [(e.inputs["text"], e.target) for e in intents] == [
        (t, a["intent"]["label"]) for t, a in zip(TEXTS, answers, strict=True)
    ]
    assert any(answer["slots"]["spans"] for answer in answers)
    assert [list(e.target) for e in SequenceLabelReader(accepted).read()] == [a["slots"]["tags"] for a in answers]
    assert predict(nlu, tmp_path / "tasks.json") == predict(nlu, texts)


def test_a_labeling_config_gives_each_task_the_control_that_has_its_labels(nlu, texts, tmp_path):
    answers = mh.load(nlu).predict(TEXTS)
    intent, slot = answers[0]["intent"]["label"], next(s["label"] for a in answers for s in a["slots"]["spans"])
    config = written(tmp_path / "config.xml", CONFIG.format(f'<Choice value="{intent}"/>', f'<Label value="{slot}"/>'))
    tasks = tasks_of(nlu, texts, "--labeling-config", config, folder=tmp_path)
    results = [result for task in tasks for result in task["predictions"][0]["result"]]
    named = {(result["type"], result["from_name"], result["to_name"]) for result in results}
    assert named == {("choices", "wish", "shown"), ("labels", "label", "shown")}
    assert [task["data"]["body"] for task in tasks] == TEXTS

    with pytest.raises(mh.ConfigError, match=r"No task here .* has a control in Label Studio"):
        predict(nlu, texts, "--labeling-config", written(config, CONFIG.format("", "")))
    with pytest.raises(mh.ConfigError, match=r"config.xml cannot be read"):
        predict(nlu, texts, "--labeling-config", written(config, "<View>"))


def test_the_least_certain_inputs_come_first_if_asked(nlu, texts, tmp_path):
    def lowest(answer):
        return min([answer["intent"]["score"], *(span["score"] for span in answer["slots"]["spans"])])

    answers = predict(nlu, texts)
    assert predict(nlu, texts, "--least-certain-first") == sorted(answers, key=lowest) != answers
    tasks = tasks_of(nlu, texts, "--label-studio", "--least-certain-first", folder=tmp_path)
    assert [task["predictions"][0]["score"] for task in tasks] == sorted(map(lowest, answers))


def test_no_inputs_give_an_empty_list(nlu, tmp_path):
    with pytest.warns(mh.MultiheadWarning, match="no inputs"):
        assert tasks_of(nlu, written(tmp_path / "none.txt", ""), "--label-studio", folder=tmp_path) == []


def test_a_task_keeps_its_columns_and_the_text_as_it_was_before_the_ops(tmp_path):
    ops = ["lowercase", {"type": "replace", "pattern": "^please ", "replacement": ""}]
    model = write_random(
        tmp_path / "model", {"slots": (SequenceLabelReader(TAGGED, ops=ops), mh.heads.SequenceLabel())}
    )
    row = {"text": "Please GO to Oslo now", "url": "a/b"}
    [task] = tasks_of(model, written(tmp_path / "in.jsonl", json.dumps(row)), "--label-studio", folder=tmp_path)
    spans = mh.load(model).predict(row["text"])["slots"]["spans"]
    assert task["data"] == row
    assert (
        [result["value"]["text"].lower() for result in task["predictions"][0]["result"]]
        == [s["text"] for s in spans]
        != []
    )
