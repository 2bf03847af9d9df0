"""One command trains the teachers, labels the texts and trains the student. What it has made is kept."""

import json
import shutil
import signal
import subprocess
import time

import pytest
import yaml

import multihead as mh
from multihead.cli.train import run_training
from multihead.config.file import ConfigFile
from multihead.decoding.classify import ClassifyDecoder
from tests.distributed.mix import write_mix
from tests.distributed.parts import train_here
from tests.micro import command, history, requests, run_command, same, saved_weights, write_backbone, write_config
from tests.teaching.parts import QUICK, cli, kept, scores_of, write_taught

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


@pytest.fixture
def copy(taught, tmp_path):
    return shutil.copytree(taught.parent, tmp_path / "copy") / taught.name


def teacher_run(run, task):
    [folder] = (path for path in (run / "teachers").glob(f"{task}-*") if path.is_dir())
    return folder


def test_a_teacher_alone_is_the_model_that_its_task_gives_by_itself(taught, micro, tmp_path):
    config = yaml.safe_load(write_config(tmp_path, micro, **QUICK).read_text())
    config["tasks"] = {"mood": config["tasks"]["mood"] | {"mix_ratio": 1}}
    (tmp_path / "mood.yml").write_text(yaml.safe_dump(config))
    train_here(tmp_path / "mood.yml", tmp_path / "mood")
    run = taught.parent / "run"
    assert same(saved_weights(teacher_run(run, "mood")), saved_weights(tmp_path / "mood"))
    alone = scores_of(tmp_path / "mood")["dev"]["mood"]["accuracy"]
    assert scores_of(run)["teachers"]["mood"]["teacher"]["dev"] == {"mood": alone}


def test_the_plan_lists_the_stages_that_were_run_and_one_pass_trains_every_head(taught):
    plan, run = json.loads(cli("plan", taught, "--json").stdout), taught.parent / "run"
    assert [stage["kind"] for stage in plan["stages"]] == ["train teacher", "label"] * 3 + ["train student"]
    for stage in (stage for stage in plan["stages"] if stage["steps"]):
        steps = history(run if stage["kind"] == "train student" else teacher_run(run, *stage["tasks"]))
        assert (stage["steps"], stage["examples"]) == (len(steps), sum(step["examples"] for step in steps))
    together = [step for step in history(run) if "mood/unlabelled" in step["tasks"]]
    assert len(together) == plan["tasks"]["mood/unlabelled"]["steps"] and {len(s["losses"]) for s in together} == {3}
    assert mh.load(run).tasks == ["intent", "slots", "mood"]


def test_teachers_and_targets_are_reused_until_what_they_depend_on_changes(copy):
    run = copy.parent / "run"
    before = kept(run)
    assert len(before) == 6
    cli("train", copy, "--overwrite", "num_epochs=1", "backbone.layers=1")
    assert kept(run) == before

    with (copy.parent / "reviews.train.jsonl").open("a") as file:
        file.write('{"text": "such a stay", "label": "bad"}\n')
    cli("train", copy, "--overwrite", "num_epochs=1")
    new = kept(run).items() - before.items()
    assert len(new) == 2 and all("mood" in name for name, _ in new)


def test_a_run_takes_its_teachers_from_the_run_beside_it(copy):
    assert cli("train", copy, f"output={copy.parent / 'second'}").stderr.count(": reusing ") == 6
    assert same(saved_weights(copy.parent / "second"), saved_weights(copy.parent / "run"))


def test_a_resume_refuses_other_text_or_another_teacher_before_it_trains_one(copy):
    run, before = copy.parent / "run", kept(copy.parent / "run")
    with pytest.raises(mh.ConfigError, match=r"tasks\.mood\.teacher\.num_epochs: 2.0 in"):
        train_here(copy, run, resume=True, **{"tasks.mood.teacher": "alone"})
    (copy.parent / "raw.txt").write_text("now\n" + (copy.parent / "raw.txt").read_text())
    with pytest.raises(mh.ConfigError, match=r"tasks\.mood\.unlabelled: "):
        train_here(copy, run, resume=True)
    assert kept(run) == before


def test_a_runs_own_config_gives_the_same_teachers_although_it_pins_what_was_chosen_for_the_student(micro, tmp_path):
    wider = str(write_backbone(tmp_path / "wider", width=24))
    config = yaml.safe_load(write_taught(tmp_path, micro, num_epochs="auto", optimizer={}, max_steps=20).read_text())
    config["tasks"] = {"mood": config["tasks"]["mood"] | {"teacher": {"backbone": wider, "max_len": 6}}}
    (file := tmp_path / "mood.yml").write_text(yaml.safe_dump(config))
    train_here(file, run := tmp_path / "run")
    before = kept(run)
    train_here(run / "config.yaml", run, resume=True)
    assert kept(run) == before
    assert json.loads((teacher_run(run, "mood") / "model" / "model.json").read_text())["tasks"]["mood"]["max_len"] == 6


def test_the_same_weights_label_again_once_they_read_the_texts_otherwise(micro, tmp_path):
    config = yaml.safe_load(write_taught(tmp_path, micro, max_len=16, max_steps=2).read_text())
    (tmp_path / "raw.txt").write_text("now " * 20 + "such an awful stay")
    (file := tmp_path / "mood.yml").write_text(yaml.safe_dump(config | {"tasks": {"mood": config["tasks"]["mood"]}}))
    for windows in (False, True):
        cli("train", file, "--overwrite", f"tasks.mood.windows={windows}")
    assert len(list((tmp_path / "run" / "teachers").glob("*.targets"))) == 2


def test_an_overwriting_run_that_is_interrupted_in_a_teacher_can_be_resumed(copy, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ClassifyDecoder, "soft_targets", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_training(ConfigFile(copy, {"tasks.mood.teacher.num_epochs": 1, "max_len": 32}), overwrite=True)
    train_here(copy, copy.parent / "run", resume=True, **{"tasks.mood.teacher.num_epochs": 1, "max_len": 32})
    assert yaml.safe_load((copy.parent / "run" / "config.yaml").read_text())["max_len"] == 32


def test_damaged_targets_are_named_and_made_again_once_removed(copy, taught):
    run = copy.parent / "run"
    [file] = (run / "teachers").glob("slots-*.targets")
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(mh.MultiheadError, match=f"{file.name} is damaged.*Remove it"):
        train_here(copy, copy.parent / "second")
    for place in (run, copy.parent / "second"):
        (place / "teachers" / file.name).unlink()
    train_here(copy, copy.parent / "second", resume=True)
    assert same(saved_weights(copy.parent / "second"), saved_weights(taught.parent / "run"))


def test_a_kill_in_any_stage_resumes_to_the_same_weights(taught, micro, tmp_path):
    config, run = write_taught(tmp_path, micro, checkpoint={"every": 6}), tmp_path / "run"
    # A teacher's checkpoint; targets of which a part is written; and the student's checkpoint.
    signs = (
        lambda: any(run.glob("teachers/intent-*/checkpoints/step-*")),
        lambda: any(file.stat().st_size > 20_000 for file in run.glob("teachers/slots-*.partial")),
        lambda: any(run.glob("checkpoints/step-*")),
    )
    for is_there in signs:
        with subprocess.Popen(command("train", config, "--resume"), stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not is_there():
                time.sleep(0.0002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    train_here(config, run, resume=True)
    assert same(saved_weights(run), saved_weights(taught.parent / "run"))
    assert history(run) == history(taught.parent / "run")


def test_two_processes_share_every_stage_and_end_as_one_does(micro, tmp_path):
    """Every kind that can be taught, beside two that cannot, with one teacher on another backbone."""
    config = yaml.safe_load(write_mix(tmp_path, micro, num_epochs=1, frozen_layers=0).read_text())
    for name in ("intent", "slots", "flags", "length", "pairs", "answers"):
        config["tasks"][name] |= {"teacher": {"num_epochs": 1}, "unlabelled": False}
    wider = {"name": str(write_backbone(tmp_path / "wider", width=24)), "dropout": 0.0}
    config["tasks"]["intent"] |= {"teacher": {"num_epochs": 1, "backbone": wider}, "unlabelled": "raw.txt"}
    (tmp_path / "raw.txt").write_text("\n".join(row["text"] for row in requests(99, 7)))
    (file := tmp_path / "taught.yml").write_text(yaml.safe_dump(config | {"unlabelled_epochs": 0.05}, sort_keys=False))

    one, two = tmp_path / "one" / "run", tmp_path / "two" / "run"
    train_here(file, one)
    done = run_command("train", file, f"output={two}", "--nproc", 2)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("The teacher of intent labels") == 1
    first, second = saved_weights(one), saved_weights(two)
    assert 0 < max(abs(first[name] - second[name]).max() for name in first) < 1e-3
    assert saved_weights(teacher_run(two, "intent"))["heads.intent.classifier.weight"].shape[0] == 24
    assert all(step["losses"] for step in history(two) if step["tasks"][0].endswith("/unlabelled"))


def test_compare_holds_a_taught_task_to_a_plain_model_with_as_many_steps(copy):
    config = yaml.safe_load(copy.read_text())
    copy.write_text(yaml.safe_dump(config | {"progress": False, "tasks": {"mood": config["tasks"]["mood"]}}))
    [found] = mh.compare(copy, seeds=1).values()
    [alone], [together] = found["alone_runs"], found["together_runs"]
    alone, together = (history(copy.parent / run) for run in (alone, together))
    assert {task for step in alone for task in step["tasks"]} == {"mood"}
    assert {task for step in together for task in step["tasks"]} == {"mood", "mood/unlabelled"}
    assert len(alone) == len(together) == found["budget"]
