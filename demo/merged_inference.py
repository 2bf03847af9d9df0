"""Serves several tasks from one model, in both ways. Run `multihead demo` first.

python demo/merged_inference.py [RUN_OR_EXPORT]
"""

import sys

import multihead as mh
from multihead import readers


def show(task, prediction):
    answer = prediction["label"] if task == "intent" else {span["label"]: span["text"] for span in prediction["spans"]}
    print(f"  {task}: {answer}")


model = mh.load(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")

print("The same texts for every task, through one encoder pass.")
texts = ["Book a table for four in Helsinki on Friday", "Will it rain in Tallinn tomorrow?"]
for text, answers in zip(texts, model.predict(texts, tasks=["intent", "slots"]), strict=True):
    print(text)
    for task, prediction in answers.items():
        show(task, prediction)

print("\nOther inputs for each task. A reader takes a path just as well, and needs no labels.")
batches = model.merge_inference_readers(
    {
        "intent": readers.ClassifyReader([{"text": "I need a cab"}, {"text": "Cancel my hotel room"}]),
        "slots": readers.SequenceLabelReader([{"text": "Fly to Oslo on Monday"}, {"words": ["Riga", "at", "6pm"]}]),
    }
)
for task in ("intent", "slots"):
    for batch in batches(task):
        for example, prediction in zip(batch.examples, model.predict_one_batch(task, batch), strict=True):
            print(*example.inputs.values())
            show(task, prediction)
