"""Small taught runs, and a way to see the soft targets that a student is given."""

import json

import yaml
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from tests.micro import requests, reviews, write_config

QUICK = {"num_epochs": 2}


def write_taught(folder, backbone, teacher=QUICK, **changes):
    """The three tasks of `write_config`, each with a teacher, on one file of raw text."""
    (folder / "raw.txt").write_text("".join(row["text"] + "\n" for row in requests(40, 5) + reviews(40, 5)))
    file = write_config(folder, backbone, **{"unlabelled": "raw.txt", "unlabelled_epochs": 0.2} | changes)
    config = yaml.safe_load(file.read_text())
    for task in config["tasks"].values():
        task["teacher"] = teacher
    file.write_text(yaml.safe_dump(config, sort_keys=False))
    return file


def student_of(backbone, teachers, unlabelled, readers=None, **options):
    """A fitted trainer. `teachers` has each task's `teacher`."""
    encoder = mh.backbones.load(backbone)
    tasks = [mh.Trainer(name, encoder, teacher=teacher) for name, teacher in teachers.items()]
    options = {"progress": False, "unlabelled_epochs": 1, "batch_size": 8} | options
    trainer = mh.MultiHeadTrainer(tasks, unlabelled=unlabelled, **options)
    trainer.fit_readers_with_mixratio(readers or {})
    return trainer


def taught_batches(trainer, task):
    """The task's part of each of the plan's batches that has one."""
    batches = (trainer.get_one_batch().batch for _ in range(trainer.plan.total_steps))
    return [batch.tasks[task] for batch in batches if task in batch.tasks]


def cli(*arguments):
    """Runs a command in this process."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def scores_of(run):
    return json.loads((run / "scores.json").read_text())


def kept(run):
    """When each of the teachers' models and files of soft targets was written."""
    files = [*(run / "teachers").glob("*/model/model.safetensors"), *(run / "teachers").glob("*.targets")]
    return {str(file.relative_to(run)): file.stat().st_mtime_ns for file in files}
