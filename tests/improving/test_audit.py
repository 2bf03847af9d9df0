import random
import re

import pytest

import multihead as mh
from multihead.readers import ClassifyReader
from multihead.training.data.sets import Source
from multihead.training.data.stratify import choose_folds
from tests.gpu.parts import write_every_kind
from tests.micro import requests, write_config, write_rows
from tests.tasks.toys import quizzes

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

ROWS = list({row["text"]: row | {"topics": [row["label"]]} for row in requests(150)}.values())[:90]
WRONG = (5, 40, 71)


def with_mistakes():
    rows = [dict(row) for row in ROWS]
    for at in WRONG:
        other = next(label for label in ("book", "taxi") if label != rows[at]["label"])
        rows[at] |= {"label": other, "topics": [other], "tags": ["B-city"] + ["O"] * (len(rows[at]["words"]) - 1)}
    return rows


def config_of(folder, micro, rows, **task):
    write_rows(folder / "rows.jsonl", rows)
    return write_config(folder, micro, tasks={"task": {"train": "rows.jsonl", "test": "absent.jsonl", **task}})


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ({"type": "classify"}, ()),
        ({"type": "classify"}, ("--fine-tune",)),
        ({"type": "multi_label", "label": "topics"}, ()),
        ({"type": "sequence_label"}, ()),
    ],
)
def test_the_rows_with_wrong_labels_come_first(invoke, micro, tmp_path, task, options):
    found = invoke("audit", config_of(tmp_path, micro, with_mistakes(), **task), "--folds", 3, *options, "--json")
    lines = [int(suspect["where"].split()[-1]) for suspect in found["task"]["suspects"]]
    assert sorted(lines) == list(range(1, 91)) and set(lines[:3]) == {at + 1 for at in WRONG}
    assert not (tmp_path / "run").exists()


def test_equal_texts_with_different_labels_are_listed_and_shown(invoke, micro, tmp_path):
    rows = [*ROWS[:30], {"text": ROWS[3]["text"].upper(), "label": "typo"}, ROWS[4]]
    config = config_of(tmp_path, micro, rows, type="classify")
    [group] = invoke("audit", config, "--folds", 2, "--json")["task"]["conflicts"]
    assert sorted(row["where"].split()[-1] for row in group) == ["31", "4"]
    suspects, conflicts = invoke("audit", config, "--folds", 2, "--top", 1).stdout.split("Equal texts")
    assert "line 31" in suspects and "typo" in suspects and "line 4 " in conflicts


def test_a_misspelt_label_among_several_comes_first_and_their_order_is_no_conflict(invoke, micro, tmp_path):
    twins = [ROWS[0] | {"topics": topics} for topics in (["book", "taxi"], ["taxi", "book"])]
    rows = [*twins, *ROWS[1:30], ROWS[30] | {"topics": [ROWS[30]["label"], "tpyo"]}]
    found = invoke("audit", config_of(tmp_path, micro, rows, type="multi_label", label="topics"), "--json")["task"]
    assert "tpyo" in found["suspects"][0]["example"]["label"] and found["conflicts"] == []


@pytest.mark.slow
def test_every_kind_of_task_is_shown_in_plain_words(invoke, micro, tmp_path):
    shown = invoke("audit", write_every_kind(tmp_path, micro), "--folds", 2, "--top", 2).stdout
    assert shown.count("out of fold") > 12 and not re.search(r"[({]|\[(?!MASK)", shown), shown


def test_a_head_with_no_frozen_fit_is_trained_in_each_fold(invoke, micro, tmp_path):
    config = config_of(tmp_path, micro, quizzes(24), type="multiple_choice")
    found = invoke("audit", config, "num_epochs=1", "--folds", 2, "--json")["task"]
    wrong = [row["example"]["label"] != row["prediction"]["choice"] for row in found["suspects"]]
    assert len(wrong) == 24 and wrong == sorted(wrong, reverse=True)


def test_an_unknown_task_and_too_many_folds_are_refused(invoke, micro, tmp_path):
    config = config_of(tmp_path, micro, ROWS[:3], type="classify")
    with pytest.raises(mh.ConfigError, match="Did you mean 'task'"):
        invoke("audit", config, "--task", "tasks")
    with pytest.raises(mh.ConfigError, match="too few distinct texts for 5 folds"):
        invoke("audit", config)


@pytest.mark.parametrize("seed", range(10))
def test_folds_hold_each_row_out_once_and_keep_equal_texts_together(seed):
    draw = random.Random(seed)
    rows, count = requests(draw.randint(40, 200), seed), draw.randint(2, 6)
    sources = {key: Source(ClassifyReader(rows, label=key, dev_fraction=0.1)) for key in ("label", "text")}
    folds = choose_folds(sources, seed, count)
    assert sorted(row for fold in folds for row in fold["label"]) == list(range(len(rows)))
    texts = [{rows[row]["text"] for row in fold["label"]} for fold in folds]
    assert sum(map(len, texts)) == len({row["text"] for row in rows})
    assert all(fold["label"] == fold["text"] for fold in folds)
    assert all(len({rows[row]["label"] for row in fold["label"]}) == 3 for fold in folds)
