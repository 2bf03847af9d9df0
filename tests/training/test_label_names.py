"""A task with many labels and few examples is also trained on the labels' names."""

import numpy as np
import pytest

import multihead as mh
from multihead import backbones, heads, readers
from tests.micro import CITIES, FILLERS, StopAt, same, saved_weights

NAMES = [f"{city}_{filler}" for city in CITIES[:2] for filler in FILLERS]


def rows(labels=NAMES, each=2, **more):
    return [{"text": f"a {'stay ' * at}", "label": label, **more} for at, label in enumerate(labels)] * each


def fitted(backbone, *sets, epochs=2, **options):
    encoder = backbones.load(backbone)
    tasks = [mh.Trainer(f"t{at}", encoder, heads.Classify()) for at in range(len(sets))]
    trainer = mh.MultiHeadTrainer(tasks, **{"batch_size": 6, "progress": False} | options)
    trainer.fit_readers_with_mixratio(sets, num_epochs=epochs)
    return trainer


def names_drawn(trainer):
    batches = [trainer.get_one_batch().batch.tasks.get("t0") for _ in range(trainer.plan.total_steps)]
    examples = [example for batch in batches if batch for example in batch.examples]
    return {example.inputs["text"]: example.target for example in examples if example.inputs["text"][:2] != "a "}


def test_names_that_are_words_are_drawn_with_the_examples_and_add_no_steps(micro):
    labels = [*NAMES, "BookTable", "card-lost/stolen", "LABEL_3", "7", "b", "other"]
    data = rows(labels) + [{"text": "a table", "label": "common"}] * 50
    trainer = fitted(micro, readers.ClassifyReader(data, unknown="other"))
    assert trainer.plan.budgets == {"t0": 2 * (86 // 6)}
    assert "t0 has few examples of 14 labels, and is also trained on their names." in trainer.plan.notes
    assert names_drawn(trainer) == {name.replace("_", " "): name for name in NAMES} | {
        "book table": "BookTable",
        "card lost stolen": "card-lost/stolen",
    }


def test_an_op_that_runs_on_every_pass_leaves_the_names_as_they_are(micro):
    trainer = fitted(micro, readers.ClassifyReader(rows(), ops=[readers.ops.WordDropout()]), epochs=3)
    assert {name.replace("_", " "): name for name in NAMES}.items() <= names_drawn(trainer).items()


class ByNumber(readers.ClassifyReader):
    def targets(self, examples):
        return super().targets(examples) | {"numbers": np.array([int(example.id) for example in examples])}


@pytest.mark.parametrize(
    ("sets", "options"),
    [
        ([readers.ClassifyReader(rows(), learn_names=False)], {}),
        ([readers.ClassifyReader(rows())], {"defaults": 1}),
        ([readers.ClassifyReader(rows(NAMES[:9]))], {}),
        ([readers.ClassifyReader(rows(text_b="a taxi"))], {}),
        ([readers.ClassifyReader(rows()), readers.ClassifyReader(rows(NAMES[::-1]))], {}),
        ([ByNumber(rows(id=1))], {}),
    ],
    ids=["off", "first defaults", "few labels", "pairs", "shared pass", "own targets"],
)
def test_where_no_names_are_drawn(micro, sets, options):
    trainer = fitted(micro, *sets, **options)
    assert names_drawn(trainer) == {} and len(trainer.plan.groups) == 1


@pytest.mark.slow
def test_a_model_knows_a_label_by_words_that_only_its_name_has(micro):
    def right(learn_names):
        reader = readers.ClassifyReader(rows(), learn_names=learn_names)
        trainer = fitted(micro, reader, epochs=60, optimizer={"lr": 5e-3})
        trainer.train()
        answers = trainer.predictor().predict([name.replace("_", " ") for name in NAMES])
        return sum(answer["t0"]["label"] == name for answer, name in zip(answers, NAMES, strict=True))

    assert right(True) == len(NAMES) and right(False) < len(NAMES) / 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_a_run_with_names_resumes_to_the_same_weights(micro, tmp_path):
    fitted(micro, readers.ClassifyReader(rows())).train(tmp_path / "whole")
    fitted(micro, readers.ClassifyReader(rows()), hooks=[StopAt(3)]).train(tmp_path / "parts")
    fitted(micro, readers.ClassifyReader(rows())).train(tmp_path / "parts", resume=True)
    assert same(saved_weights(tmp_path / "whole"), saved_weights(tmp_path / "parts"))
