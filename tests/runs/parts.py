"""One small task, for tests that start many runs."""

from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from tests.micro import reviews, write_rows


def train(backbone, run, *, resume=False, overwrite=False, rows=40, **options):
    """Eight steps on 32 of the 40 rows, with dev scores and a checkpoint after every second."""
    file = write_rows(run.with_name(f"reviews-{rows}.jsonl"), reviews(rows))
    task = mh.Trainer("mood", mh.backbones.load(backbone), mh.heads.Classify(), batch_size=4)
    usual = {"checkpoint": {"every": 2}, "evaluation": {"every": 2}, "progress": False, "defaults": 1}
    task.fit_reader(mh.readers.ClassifyReader(file, dev_fraction=0.2), num_epochs=1, **usual | options)
    return task.train(run, resume=resume, overwrite=overwrite)


def contents(folder):
    """Every file under the folder, by its relative path."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def invoke(*arguments):
    """What a command printed on both streams. Its errors are raised."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output
