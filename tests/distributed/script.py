"""A user's script under a launch. Each rank writes what it saw to RANK.json, for `test_script.py` to judge."""

import json
import os
import sys
import warnings
from pathlib import Path

import multihead as mh
from multihead.distributed.collectives import get_world
from multihead.engine import paddle, setup
from tests.distributed.mix import TEXTS
from tests.distributed.parts import listening, norms_with_a_layer_in_two_heads, train_here
from tests.micro import dev_readers, reviews, three_tasks, weights_of

config, backbone, folder = map(Path, sys.argv[1:])
rank, seen = int(os.environ["PADDLE_TRAINER_ID"]), {}
warnings.simplefilter("ignore")


class Stop(mh.Hook):
    calls = 0

    def on_step_end(self, run, record):
        Stop.calls += 1
        if record.step == 3:
            run.stop()


class Buggy(mh.Hook):
    def on_step_end(self, run, record):
        raise ZeroDivisionError("a hook's own bug")


class Poisoned(mh.heads.Regression):
    def loss(self, scores, inputs):
        total, count = super().loss(scores, inputs)
        return total + paddle.where(inputs["values"] > 2, float("nan"), 0.0).sum(), count


def error_of(work):
    try:
        work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def poisoned():
    rows = [{"text": "oslo", "label": 1000.0 * (row == 5)} for row in range(9)]
    task = mh.Trainer("size", mh.backbones.load(backbone), Poisoned())
    task.fit_reader(mh.readers.RegressionReader(rows), batch_size=9, progress=False)
    task.train()


seen["scores"] = train_here(config, folder / "whole", micro_batch_size=2).scores
seen["listeners"], seen["threads"] = listening(), setup.report()["threads_from"]
# Only the leader may need the folder, as on machines that share no disk.
train_here(config, folder / ("resumed" if rank == 0 else "unseen"), resume=True)

trainer = three_tasks(backbone)
batches = [trainer.get_one_batch() for _ in range(3)]
seen["own rows"] = [[e.where for p in b.micro_batches for e in p.batch.tasks[b.tasks[0]].examples] for b in batches]
seen["all rows"] = [[e.where for e in b.batch.tasks[b.tasks[0]].examples] for b in batches]
seen["losses"] = [dict(trainer.train_one_step(batch).losses) for batch in batches]
seen["weights"] = {name: w.tobytes().hex() for name, w in weights_of(trainer.trainers["intent"].backbone).items()}

seen["shares memory"] = get_world().shares_memory
seen["tied"] = norms_with_a_layer_in_two_heads(backbone)
seen["one output"] = three_tasks(backbone, epochs=1).train(None if rank else folder / "one output").steps

seen["stopped"] = three_tasks(backbone, hooks=[Stop()]).train().steps, Stop.calls
patient = three_tasks(backbone, optimizer={"lr": 0}, evaluation={"every": 2, "patience": 1})
seen["patience"] = patient.train(dev=dev_readers()).steps
seen["not finite"] = error_of(poisoned)
seen["hook"] = error_of(lambda: three_tasks(backbone, hooks=[Buggy()]).train())
seen["unlike"] = error_of(lambda: three_tasks(backbone, data={"mood": mh.readers.ClassifyReader(reviews(64, rank))}))
seen["missing"] = error_of(
    lambda: three_tasks(backbone, data={"mood": mh.readers.ClassifyReader("no.tsv")} if rank == 2 else {})
)

alone = mh.load(config.parent / "run")
model, passes = alone.sharded(), []
alone._runtime.backbone.register_forward_pre_hook(lambda _, given: passes.append(given[0].starts.shape[0]))
with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    seen["predicted"] = model.predict(TEXTS, tasks=["intent", "slots", "trees"], batch_size=4)
seen["warnings"], seen["texts predicted"] = [str(one.message) for one in said], sum(passes)
passes.clear()
seen["evaluated"] = model.evaluate({"intent": config.parent / "requests.dev.jsonl"}, mistakes=folder / f"{rank}.wrong")
seen["texts evaluated"] = sum(passes)
passes.clear()
files = {"mood": "reviews", "answers": "questions"}
merged = model.merge_inference_readers({n: config.parent / f"{f}.dev.jsonl" for n, f in files.items()}, batch_size=4)
for name in files:
    seen[name] = [answer for batch in merged(name) for answer in model.predict_one_batch(name, batch)]
    seen.setdefault("texts merged", sum(passes))
seen["other inputs"] = error_of(lambda: model.predict(["oslo"] * (1 + rank)))
if rank == 1:
    seen["alone"] = alone.predict("book oslo", tasks=["intent"])
(folder / f"{rank}.json").write_text(json.dumps(seen))
