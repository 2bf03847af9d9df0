"""A setting has one value, whether it was given to the constructor or set afterwards."""

import pytest
import yaml

import multihead as mh
from multihead import backbones, heads, readers
from tests.micro import StopAt, requests, run_command, same, saved_weights, three_tasks, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


def written(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def unfitted(backbone, **options):
    task = mh.Trainer("intent", backbones.load(backbone), heads.Classify())
    return mh.MultiHeadTrainer([task], **{"batch_size": 8, "num_epochs": 1, "progress": False} | options)


@pytest.mark.parametrize("when", ["before fitting", "after fitting"])
@pytest.mark.parametrize(
    "option", [{"seed": 7}, {"batch_size": 16}, {"max_steps": 3}, {"lora": 2}, {"optimizer": {"head_lr_scale": 2.0}}]
)
def test_a_setting_that_is_set_later_trains_as_if_the_constructor_had_got_it(micro, tmp_path, when, option):
    def reader():
        return [readers.ClassifyReader(iter(requests(48)), dev_fraction=0.25)]

    given = unfitted(micro, **option)
    given.fit_readers_with_mixratio(reader())
    given.train(tmp_path / "given")

    later = unfitted(micro)
    if when == "after fitting":
        later.fit_readers_with_mixratio(reader())
    setattr(later, *next(iter(option.items())))
    if when == "before fitting":
        later.fit_readers_with_mixratio(reader())
    later.train(tmp_path / "later")

    assert same(saved_weights(tmp_path / "later"), saved_weights(tmp_path / "given"))
    assert written(tmp_path / "later") | {"output": None} == written(tmp_path / "given") | {"output": None}


def test_a_task_that_trains_alone_follows_a_setting_that_is_set_after_fitting(micro):
    task = mh.Trainer("intent", backbones.load(micro), heads.Classify(), mix_ratio=0.5)
    assert task.fit_reader(readers.ClassifyReader(requests(16)), num_epochs=1, progress=False).total_steps == 1
    task.batch_size = 8
    assert task.train().steps == 2


@pytest.mark.slow
def test_the_written_config_repeats_a_run_whose_parts_were_changed(micro, tmp_path):
    trainer, reader = unfitted(micro), readers.ClassifyReader(write_rows(tmp_path / "rows.jsonl", requests(48)))
    task = trainer.trainers["intent"]
    task.head.layer, reader.dev_fraction = 1, 0.25
    trainer.fit_readers_with_mixratio([reader])
    trainer.seed, trainer.optimizer.lr, task.loss_weight = 7, 5e-3, 0.5
    trainer.train(tmp_path / "run")

    config = written(tmp_path / "run")
    intent = config["tasks"]["intent"]
    assert (config["seed"], config["optimizer"]["lr"]) == (7, 5e-3)
    assert (intent["loss_weight"], intent["head"]["layer"], intent["dev_fraction"]) == (0.5, 1, 0.25)
    done = run_command("train", tmp_path / "run" / "config.yaml", f"output={tmp_path / 'again'}")
    assert done.returncode == 0, done.stderr
    assert same(saved_weights(tmp_path / "again"), saved_weights(tmp_path / "run"))


def test_the_resume_check_sees_a_setting_that_was_set_later(micro, tmp_path):
    three_tasks(micro, hooks=[StopAt(2)]).train(tmp_path)
    changed = three_tasks(micro)
    changed.optimizer.lr = 5e-5
    with pytest.raises(mh.ConfigError, match=r"optimizer\.lr: 0\.003 in the checkpoint, 5e-05 now"):
        changed.train(tmp_path, resume=True)


def test_a_rate_that_is_set_between_steps_is_the_next_steps(micro):
    trainer = three_tasks(micro, optimizer={"lr": 1e-3, "schedule": "constant", "warmup": 0})
    assert trainer.train_one_step(trainer.get_one_batch()).lr == 1e-3
    trainer.optimizer.lr = 2e-3
    record = trainer.train_one_step(trainer.get_one_batch())
    assert (record.step, record.lr) == (2, 2e-3)


def test_a_bad_value_is_refused_when_it_is_set_and_changes_nothing(micro):
    trainer = unfitted(micro)
    with pytest.raises(mh.ConfigError, match="lr is -1"):
        trainer.optimizer.lr = -1
    with pytest.raises(mh.ConfigError, match="batch_size is 0"):
        trainer.batch_size = 0
    assert (trainer.optimizer.get_config()["lr"], trainer.get_config()["batch_size"]) == (1e-4, 8)
