from pathlib import Path

import pytest
import yaml

import multihead as mh
from multihead import readers
from multihead.config.file import ConfigFile
from multihead.config.yaml_text import dump_yaml, parse_overrides, parse_yaml
from tests.micro import (
    dev_readers,
    fitted_trainer,
    requests,
    reviews,
    same,
    saved_weights,
    three_tasks,
    write_config,
    write_rows,
)


def recipe(config, *overrides):
    return ConfigFile(config, parse_overrides(overrides))


def train(recipe):
    return fitted_trainer(recipe).train(recipe.output, dev=recipe.readers("dev"))


def test_an_override_within_a_section_keeps_what_its_short_form_said(micro, tmp_path):
    config = write_config(tmp_path, micro, mixing="annealed", lora=16)
    heads = ("tasks.mood.head=match", "tasks.mood.head.dropout=0.2")
    found = recipe(config, "mixing.temperature=3", "lora.lr_scale=20", *heads).content
    assert found["mixing"] == {"type": "annealed", "temperature": 3}
    assert found["lora"] == {"rank": 16, "lr_scale": 20}
    assert found["tasks"]["mood"]["head"] == {"type": "match", "dropout": 0.2}
    assert recipe(config, "lora=true", "lora.alpha=4").content["lora"] == {"alpha": 4}


def test_a_tasks_key_at_the_top_is_sent_to_its_place(micro, tmp_path):
    with pytest.raises(mh.ConfigError, match=r"Move it to tasks\.NAME\.private_layers\.$"):
        recipe(write_config(tmp_path, micro), "private_layers=1")


def test_an_optimizers_key_at_the_top_is_sent_to_its_place(micro, tmp_path):
    with pytest.raises(mh.ConfigError, match=r"Move it to optimizer\.lr\.$"):
        recipe(write_config(tmp_path, micro), "lr=1e-4")


def test_scalars_are_read_as_people_mean_them_and_survive_writing():
    read = parse_yaml("{lr: 1e-4, labels: [no, yes, 007, 7:30, 2024-01-02, '1e-4', 3], on: true}", "text")
    assert read == {"lr": 1e-4, "labels": ["no", "yes", "007", "7:30", "2024-01-02", "1e-4", 3], "on": True}
    assert parse_yaml(dump_yaml(read), "text") == read == yaml.safe_load(dump_yaml(read))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3.*'a' is given twice"),
        ("a: [1\nb: 2", "line 2.*not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- a", "not a config"),
        ("[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "100,000 nodes"),
        ("k0: &k0 [0]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12)), "100,000 nodes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_config_is_refused(tmp_path, text, message):
    (tmp_path / "config.yml").write_text(text)
    with pytest.raises(mh.ConfigError, match=message):
        ConfigFile(tmp_path / "config.yml")


def test_all_faults_come_at_once_each_with_its_place(micro, tmp_path):
    faults = (
        "epochs=2",
        "optimizer.lrate=1",
        "tasks.mood.mixratio=1",
        "tasks.slots.type=ner",
        "tasks.intent.max_len=0",
    )
    with pytest.raises(mh.ConfigError) as error:
        recipe(write_config(tmp_path, micro), *faults, "sampling_reference=intents", "seed=x")
    for expected in (
        "'epochs'. Did you mean 'num_epochs'?",
        "optimizer key 'lrate'",
        "tasks.mood: Unknown key 'mixratio'. Did you mean 'mix_ratio'?",
        "tasks.slots: Unknown reader 'ner'",
        "max_len is 0",
        "Did you mean 'intent'?",
        "seed is 'x'",
    ):
        assert expected in str(error.value)


def test_paths_are_relative_to_the_file_and_overrides_to_the_working_folder(micro, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    config = write_config(tmp_path / "project", micro)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACE", "project")
    write_rows(tmp_path / "other.jsonl", reviews(3))
    made = recipe(config, "tasks.mood.dev=other.jsonl", "tasks.mood.test=${PLACE}/reviews.test.jsonl")
    assert [len(made.reader("mood", split).read()) for split in ("train", "dev", "test")] == [64, 3, 16]
    assert (made.output, recipe(config, "output=out").output) == (tmp_path / "project" / "run", tmp_path / "out")
    with pytest.raises(mh.ConfigError, match="environment variable NOWHERE"):
        recipe(config, "tasks.mood.dev=${NOWHERE}/dev.tsv")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")
def test_yaml_and_python_train_the_same_model(micro, tmp_path):
    train(recipe(write_config(tmp_path, micro), "tasks.mood.mix_ratio={0: 0.5, 2: 1}", "backbone.dropout=0.1"))
    three_tasks(micro, mood={"mix_ratio": mh.Scheduler({0: 0.5, 2: 1})}).train(tmp_path / "python", dev=dev_readers())
    assert same(saved_weights(tmp_path / "run"), saved_weights(tmp_path / "python"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::multihead.MultiheadWarning")
def test_a_run_set_up_in_python_writes_a_config_that_repeats_it(micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels.txt").write_text("good\nbad\n")
    renamed = [{"review": row["text"], "label": row["label"]} for row in reviews(40)]
    noise = {"type": "word_dropout", "inputs": "text", "rate": 0.3}
    early = readers.ClassifyReader(write_rows(Path("early.jsonl"), renamed), text="review", labels="labels.txt")
    late = readers.ClassifyReader(write_rows(Path("late.jsonl"), reviews(50, 3)), labels="labels.txt", ops=[noise])
    file = write_rows(Path("requests.jsonl"), requests(64))
    data = {
        "intent": readers.ClassifyReader([file, file], dev_fraction=0.25, max_len=20),
        "slots": readers.SequenceLabelReader(str(file)),
        "mood": mh.Scheduler({0: early, 1: late}),
    }
    options = {"seed": 4, "optimizer": mh.AdamW(2e-3, schedule="cosine"), "frozen_layers": mh.Scheduler({0: 1, 1: 0})}
    trainer = three_tasks(micro, data=data, dropout=0.2, slots={"auxiliary": True, "loss_weight": 2}, **options)
    dev = {"mood": {"a": readers.ClassifyReader("late.jsonl"), "b": "early.jsonl"}}
    result = trainer.train("first", dev=dev)

    monkeypatch.chdir(tmp_path / "first")
    assert train(recipe(Path("config.yaml"), "output=../second")).scores == result.scores
    assert same(saved_weights(tmp_path / "first"), saved_weights(tmp_path / "second"))
    written = yaml.safe_load(Path("config.yaml").read_text())
    assert written["optimizer"]["weight_decay"] == 0.01 and written["tasks"]["slots"]["head"]["crf"] is False


def test_what_cannot_be_written_down_is_named(micro, tmp_path):
    shout = readers.ops.Map(lambda text: text.upper(), inputs="text")
    trainer = three_tasks(micro, epochs=1, data={"mood": readers.ClassifyReader(reviews(8), ops=[shout])})
    with pytest.warns(mh.MultiheadWarning, match=r"tasks.intent.train \(records in memory\).*tasks.mood.ops\[0\]"):
        trainer.train(tmp_path)
    assert mh.load(tmp_path).tasks == ["intent", "slots", "mood"]


def test_ops_and_data_take_schedules_in_yaml(micro, tmp_path):
    ops = "tasks.mood.ops={0: [], 1: [{type: replace, inputs: text, pattern: stay, replacement: taxi}]}"
    data = "tasks.mood.train={0: reviews.train.jsonl, 2: reviews.dev.jsonl}"
    trainer = fitted_trainer(recipe(write_config(tmp_path, micro), ops, data))
    batches = [trainer.get_one_batch() for _ in range(trainer.plan.total_steps)]
    seen = {
        (one.step.epoch, "taxi" in example.inputs["text"], "dev.jsonl" in example.where)
        for one in batches
        if "mood" in one.tasks
        for example in one.batch.tasks["mood"].examples
    }
    assert seen == {(0, False, False), (1, True, False), (2, True, True)}


def test_an_override_of_an_item_keeps_the_rest_of_its_list(tmp_path, micro, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    files = {"a": tmp_path, "b": tmp_path, "c": tmp_path / "elsewhere"}
    for size, (name, folder) in enumerate(files.items(), 1):
        write_rows(folder / f"{name}.jsonl", reviews(10 * size))
    write_rows(tmp_path / "elsewhere" / "b.jsonl", reviews(1))
    task = {"type": "classify", "train": ["a.jsonl", "b.jsonl"], "ops": ["lowercase", {"type": "word_dropout"}]}
    config = write_config(tmp_path, micro, tasks={"t": task})
    monkeypatch.chdir(tmp_path / "elsewhere")

    reader = recipe(config, "tasks.t.train.0=c.jsonl", "tasks.t.ops.1.rate=0.25").reader("t", "train")
    assert reader.paths == [tmp_path / "elsewhere" / "c.jsonl", tmp_path / "b.jsonl"]
    assert [op.name for op in reader.ops] == ["lowercase", "word_dropout"]
    assert reader.ops[1].get_config()["rate"] == 0.25
    for key in ("2", "path"):
        with pytest.raises(mh.ConfigError, match=r"tasks\.t\.train is a list with the items 0 to 1"):
            recipe(config, f"tasks.t.train.{key}=c.jsonl")


def test_an_override_that_takes_the_place_of_a_path_says_so(tmp_path, micro):
    with pytest.warns(mh.MultiheadWarning, match=r"no longer holds 'reviews\.dev\.jsonl'"):
        recipe(write_config(tmp_path, micro), "tasks.mood.dev.hard=reviews.test.jsonl")
