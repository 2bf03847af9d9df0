"""A saved Paddle program becomes an ONNX graph.

paddle2onnx runs in a process of its own, because it prints from C++ and aborts at an op that it does not know.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import onnx

from multihead.core.errors import CheckpointError
from multihead.exporting.editing import rename

OPSET = 17

# With any `optimize_tool`, it would run pip to install one.
_CONVERT = f"""
import sys, paddle2onnx
stem = sys.argv[1]
files = (stem + suffix for suffix in (".json", ".pdiparams", ".onnx"))
paddle2onnx.export(*files, opset_version={OPSET}, optimize_tool=None)
"""


def convert(stem: Path, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """Takes what `trace` wrote and returned."""
    # -P keeps the modules of the working folder from standing in for the converter's own.
    done = subprocess.run(
        [sys.executable, "-P", "-c", _CONVERT, str(stem)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    file = stem.with_suffix(".onnx")
    if done.returncode or not file.is_file() or not file.stat().st_size:
        lines = [line.strip() for line in done.stdout.partition("C++ Traceback")[0].splitlines() if line.strip("- ")]
        raise CheckpointError(
            f"paddle2onnx could not convert the model: {lines[-1] if lines else 'it crashed.':.500}\n"
            "If a part of your own uses an op that ONNX lacks, replace it, or export the other tasks with --tasks."
        )
    model = onnx.load(file)
    del model.graph.output[len(outputs) :]
    names = {f"input_{number}": name for number, name in enumerate(inputs)}
    names |= {value.name: name for value, name in zip(model.graph.output, outputs, strict=True)}
    rename(model.graph, names)
    return model
