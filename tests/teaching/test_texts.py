"""Which texts a teacher is given, and how many steps they get."""

import gzip
import json
import random
import re

import pytest

import multihead as mh
from multihead import heads, readers
from multihead.config.file import ConfigFile
from multihead.training.from_config import plan_config
from tests.micro import FILLERS, requests, reviews, three_tasks
from tests.teaching.parts import QUICK, student_of, taught_batches, write_taught

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

TEXTS = list(dict.fromkeys(row["text"] for row in requests(12, 5)))


def originals(trainer, task):
    examples = [example for batch in taught_batches(trainer, task) for example in batch.examples]
    texts = [e.inputs.get("text") or " ".join(e.inputs["words"]) for e in examples if "a copy" not in e.where]
    return set(texts)


def write(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


FORMS = {
    "lines": lambda folder: str(write(folder / "raw.txt", "\n\n".join(TEXTS))),
    "gzip": lambda folder: write(folder / "raw.txt.gz", "\n".join(TEXTS)),
    "jsonl": lambda folder: write(folder / "raw.jsonl", "\n".join(json.dumps({"text": text}) for text in TEXTS)),
    "column": lambda folder: {
        "path": write(folder / "raw.csv", "id,message\n" + "".join(f"7,{text}\n" for text in TEXTS)),
        "text": "message",
    },
    "conll": lambda folder: write(folder / "raw.conll", "".join(t.replace(" ", "\tO\n") + "\tO\n\n" for t in TEXTS)),
    "files": lambda folder: [str(write(folder / f"{at}.txt", "\n".join(TEXTS[at::2]))) for at in (0, 1)],
    "strings": lambda _: TEXTS,
    "records": lambda _: [{"words": text.split()} for text in TEXTS],
}


@pytest.mark.parametrize("form", FORMS)
def test_unlabelled_text_is_read_in_any_form_and_its_tasks_share_a_pass(form, micro, stranger, tmp_path):
    teachers = dict.fromkeys(("intent", "slots"), mh.load(stranger))
    trainer = student_of(micro, teachers, FORMS[form](tmp_path), batch_size=1)
    assert trainer.plan.groups == [["intent", "slots"]]
    assert originals(trainer, "intent") == set(TEXTS)


def test_dev_and_test_texts_of_any_task_are_left_out_and_counted_whatever_their_case_and_blanks(micro, stranger):
    teachers = dict.fromkeys(("intent", "slots"), mh.load(stranger))
    raw = [*TEXTS, TEXTS[4].upper(), "taxi, now"]
    trainer = student_of(micro, teachers, raw, batch_size=1, max_steps=1)
    dev = {"intent": [{"text": TEXTS[0].title(), "label": "x"}]}
    test = {
        "slots": [{"words": words, "tags": ["O"] * len(words)} for words in (TEXTS[1].split(), ["taxi", ",", "now"])]
    }
    trainer.train(dev=dev, test=test)
    [note] = [note for note in trainer.plan.notes if "to label" in note]
    assert f"{len(TEXTS) - 2} from the texts in memory" in note and "3 in dev or test, 1 repeated" in note


def test_a_dev_text_is_left_out_for_all_though_its_own_task_sees_it_through_an_op(micro, tmp_path):
    ops = {
        "tasks.mood.ops": [{"type": "replace", "pattern": "stay", "replacement": "taxi"}],
        "tasks.mood.teacher": None,
    }
    config = write_taught(tmp_path, micro)
    (tmp_path / "raw.txt").write_text("\n".join([*(row["text"] for row in reviews(24, 1)[:3]), "oslo"]))
    [note] = [note for note in plan_config(ConfigFile(config, ops)).plan.notes if "to label" in note]
    assert "intent, slots: 1 from" in note and "3 in dev or test" in note


def test_a_look_at_a_batch_does_not_let_dev_texts_in(micro, stranger):
    trainer = student_of(micro, {"intent": mh.load(stranger)}, TEXTS, max_steps=1)
    trainer.get_one_batch()
    trainer.train(dev={"intent": [{"text": TEXTS[0], "label": "x"}]})
    assert any("1 in dev or test" in note for note in trainer.plan.notes)


def test_a_teacher_is_trained_through_the_last_phase_of_its_data(micro, tmp_path):
    changes = {"tasks.mood.train": {0: "reviews.train.jsonl", 40: "reviews.test.jsonl"}, "tasks.mood.teacher": "alone"}
    plan = plan_config(ConfigFile(write_taught(tmp_path, micro, num_epochs=42), changes)).plan
    [stage] = [stage for stage in plan.stages if (stage.kind, stage.tasks) == ("train teacher", ("mood",))]
    assert stage.steps == 40 * 8 + 2 * 2


@pytest.mark.parametrize("seed", range(3))
def test_no_text_that_is_scored_reaches_a_teacher_even_as_a_copy(seed, micro, tmp_path):
    """Texts of two words have few copies, so that many of those would be dev texts."""
    draw = random.Random(seed)
    rows = [{"text": f"{a} {b}", "label": draw.choice("pq")} for a in FILLERS for b in FILLERS]
    encoder = mh.backbones.load(micro)
    task = mh.Trainer("pair", encoder, heads.Classify(), teacher={"num_epochs": 1})
    trainer = mh.MultiHeadTrainer([task], seed=seed, progress=False, batch_size=1, unlabelled_epochs=1)
    trainer.fit_readers_with_mixratio([readers.ClassifyReader(rows, dev_fraction=0.5)], num_epochs=1)
    batches = [trainer.get_one_batch().batch for _ in range(trainer.plan.total_steps)]
    texts = {
        name: {b.tasks[name].examples[0].inputs["text"] for b in batches if name in b.tasks}
        for name in trainer.plan.tasks
    }
    held_out = {row["text"] for row in rows} - texts["pair"]
    assert len(held_out) == 18 and texts["pair"] < texts["pair/unlabelled"]
    assert not held_out & texts["pair/unlabelled"]


def test_with_no_unlabelled_text_tasks_on_one_file_get_the_same_copies_and_share_their_pass(micro):
    taught = {"teacher": QUICK}
    plan = three_tasks(micro, intent=taught, slots=taught, mood=taught).plan
    assert ["intent/unlabelled", "slots/unlabelled"] in plan.groups and ["mood/unlabelled"] in plan.groups
    assert plan.tasks["intent/unlabelled"].examples > 5 * plan.tasks["intent"].examples
    assert plan.budgets | {"intent": 24, "slots": 24, "mood": 12} == plan.budgets


def test_text_without_blanks_is_altered_character_by_character(micro, stranger):
    texts = ["北京是首都北京", "首都是北京是首都"]
    trainer = student_of(micro, {"intent": mh.load(stranger)}, texts, batch_size=1)
    copies = {batch.examples[0].inputs["text"] for batch in taught_batches(trainer, "intent")} - set(texts)
    assert len(copies) > 5 and all(re.fullmatch("[北京是首都]+", copy) for copy in copies)


@pytest.mark.parametrize("seed", range(6))
def test_taught_steps_are_exact_and_leave_the_labelled_budgets_as_they_were(seed, micro):
    draw = random.Random(seed)
    options = {"epochs": draw.choice([1, 2.5, 7]), "mixing": draw.choice([None, "temperature", "annealed"])}
    options["batch_size"] = draw.choice([5, 8, {0: 8, 1: 4}] if options["epochs"] > 1 else [5, 8])
    mood, passes = {"mix_ratio": draw.choice([0.5, 2])}, draw.choice([0.3, 1, 4])
    plain = three_tasks(micro, mood=mood, **options).plan
    raw = [row["text"] for row in reviews(30, seed)]
    taught = {"intent": {"teacher": QUICK}, "mood": mood | {"teacher": QUICK}}
    plan = three_tasks(micro, **taught, unlabelled=raw, unlabelled_epochs=passes, **options).plan

    assert {name: plan.budgets[name] for name in plain.budgets} == plain.budgets
    assert ["intent/unlabelled", "mood/unlabelled"] in plan.groups
    stream = plan.tasks["mood/unlabelled"]
    assert 0 <= stream.steps - passes * stream.steps_per_epoch < 1
    assert plan.total_steps == plain.total_steps + stream.steps


def test_a_task_that_cannot_read_the_runs_text_falls_back_on_its_own_with_a_warning(micro):
    pairs = [row | {"text_b": "now"} for row in reviews(16)]
    taught = {"intent": {"teacher": QUICK}, "mood": {"teacher": QUICK}}
    with pytest.warns(mh.MultiheadWarning, match="'mood'.* can use nothing in.* training texts"):
        plan = three_tasks(micro, **taught, unlabelled=TEXTS, data={"mood": readers.ClassifyReader(pairs)}).plan
    assert ["mood/unlabelled"] in plan.groups


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"unlabelled": "missing.txt"}, "missing.txt"),
        ({"unlabelled": {"path": "requests.train.jsonl", "text": "message"}}, "no column 'message'.*\n.*unlabelled: "),
        ({"unlabelled": {"path": "raw.txt", "txet": 0}}, "unlabelled: .*'txet'.*text"),
        ({"unlabelled": 7}, "unlabelled is 7. Give a path"),
        ({f"tasks.{name}.teacher": None for name in ("intent", "slots", "mood")}, "no task has a teacher"),
        ({"tasks.mood.teacher": None, "tasks.mood.unlabelled": "raw.txt"}, "'mood' has `unlabelled` text, but no"),
        ({"tasks.mood.teacher": True}, "teacher is True. Give alone"),
        ({"tasks.mood.teacher.epochs": 3}, "teacher key 'epochs'.*num_epochs"),
        ({"tasks.mood.teacher.optimizer.rate": 3}, "teacher.optimizer key 'rate'"),
        ({"tasks.mood.teacher.model": "other/run"}, "teacher.num_epochs is for a teacher that is yet to be trained"),
        ({"tasks.mood.teacher.task": "mood"}, "Give that `model` too"),
        ({"tasks.mood.teacher.backbone": "./nowhere"}, "nowhere"),
        ({"tasks.mood.teacher.max_len": 999}, "max_len 999"),
        ({"tasks.mood.train": None}, "Give the task its training data"),
        ({"tasks.mood.type": "mask_lm"}, "'mood' cannot learn from a teacher.*Drop its `teacher`"),
        ({"unlabelled.encoding": 3}, "unlabelled.encoding is 3"),
        ({"unlabelled.text": []}, r"unlabelled.text is \[\]"),
        ({"tasks.mood.teacher": {"backbone": "./micro"}, "tasks.mood.teacher.backbone.layers": 9}, "layers is 9"),
        ({"tasks.mood.teacher.head.poling": "max"}, "'poling'"),
        ({"tasks.mood.reuse_head_with": "intent"}, "share a head but have different labels"),
        ({"backbone.layers": 3}, "layers is 3, but .* has 2"),
    ],
)
def test_a_mistake_is_named_by_the_plan(overrides, words, micro, tmp_path):
    (tmp_path / "micro").symlink_to(micro)
    with pytest.raises(mh.MultiheadError, match=words):
        plan_config(ConfigFile(write_taught(tmp_path, micro), overrides))


def test_the_copies_stay_as_they_are_since_a_resume_needs_the_same_ones(micro, stranger):
    trainer = student_of(
        micro, {"intent": mh.load(stranger)}, ["book a table in oslo now", "will it rain"], batch_size=1
    )
    texts = sorted(batch.examples[0].inputs["text"] for batch in taught_batches(trainer, "intent"))
    assert texts == [
        "book a table in oslo",
        "book a table in oslo now",
        "book a table oslo now",
        "book now table in now",
        "book table in now",
        "it it rain",
        "it rain rain",
        "now in oslo now",
        "rain oslo table in oslo now",
        "will a table in oslo now",
        "will a table oslo now",
        "will it",
        "will it rain",
        "will rain",
        "will will rain",
    ]
