"""How much faster a student answers CLINC150's queries than its base-sized teacher does in onnxruntime.

    python benchmarks/student_speed.py TEACHER STUDENT

Both are runs, as `teaching.py clinc clinc_shallow` leaves them. The sides and their turns are those of inference.py.
"""

import argparse
import json
import tempfile
from pathlib import Path

import inference
from harness import data_folder, multihead, run_json

PAIRS = [
    ("student onnxruntime", "teacher onnxruntime"),
    ("student run", "teacher onnxruntime"),
    ("student onnxruntime_int8", "teacher onnxruntime_int8"),
    ("student export_int8", "teacher onnxruntime_int8"),
    ("student export_int8", "teacher onnxruntime"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("teacher", type=Path)
    parser.add_argument("student", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options, data = parser.parse_args(), data_folder() / "clinc150"
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: (getattr(options, name), Path(scratch, name)) for name in ("teacher", "student")}
        for run, work in models.values():
            inference.write_models(run, work)
        scored = {name: run for name, (run, _) in models.items()} | {
            "student int8": Path(scratch, "student/export_int8")
        }
        for name, model in scored.items():
            scores = {
                split: run_json(multihead("evaluate", model, data / split, "--json")) for split in ("valid", "test")
            }
            print(
                json.dumps({name: {split: found["intent"]["accuracy"] for split, found in scores.items()}}), flush=True
            )
        sides = {name: (name.split()[1], *models[name.split()[0]]) for pair in PAIRS for name in pair}
        found = inference.measure(sides, data / "train" / "seq.in", options.rounds)
    for name in sides:
        print(json.dumps({name: inference.summary(found, name)}))
    for side, peer in PAIRS:
        print(json.dumps({f"{side} against {peer}": inference.speed_up(found, side, peer)}))


if __name__ == "__main__":
    main()
